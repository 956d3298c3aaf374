//! A session's text may come from anywhere. These make it safe to print.

use std::borrow::Cow;

const ESCAPE: char = '\x1b';
/// Room for a foreground and a background in 24 bits, and some styles.
const LONGEST_CODE: usize = 64;

/// The text without a terminal's colour codes. Other escapes stay.
pub fn without_colours(text: &str) -> Cow<'_, str> {
    if memchr::memchr(ESCAPE as u8, text.as_bytes()).is_none() {
        return text.into();
    }
    let (mut plain, mut rest) = (String::with_capacity(text.len()), text);
    while let Some((before, after)) = rest.split_once(ESCAPE) {
        plain.push_str(before);
        rest = match code(after) {
            Code::Colour(len) => &after[len..],
            Code::Unfinished | Code::Other => {
                plain.push(ESCAPE);
                after
            }
        };
    }
    (plain + rest).into()
}

/// The text with each character spelled out that a terminal would act on, or that reorders its
/// neighbours. Tabs and line ends stay.
pub fn escaped(text: &str) -> Cow<'_, str> {
    let is_unsafe = |c: char| {
        c.is_control() && c != '\n' && c != '\t'
            || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    };
    if !text.contains(is_unsafe) {
        return text.into();
    }
    let mut shown = String::with_capacity(text.len());
    for (at, c) in text.char_indices() {
        match c {
            '\r' if text[at..].starts_with("\r\n") => {}
            c if is_unsafe(c) => shown.extend(c.escape_default()),
            c => shown.push(c),
        }
    }
    shown.into()
}

/// The text [without colours](without_colours), and then [`escaped`].
pub fn printable(text: &str) -> Cow<'_, str> {
    match without_colours(text) {
        Cow::Borrowed(text) => escaped(text),
        Cow::Owned(text) => escaped(&text).into_owned().into(),
    }
}

enum Code {
    /// With its length after the escape.
    Colour(usize),
    Unfinished,
    Other,
}

/// `grep` ends a colour with "erase to the end of the line", and `tput` with "use ASCII".
fn code(after_escape: &str) -> Code {
    match after_escape.as_bytes() {
        [] | [b'('] => Code::Unfinished,
        [b'(', b'B', ..] => Code::Colour(2),
        [b'[', rest @ ..] => {
            let is_parameter = |byte: &&u8| matches!(byte, b'0'..=b';');
            let count = rest
                .iter()
                .take(LONGEST_CODE)
                .take_while(is_parameter)
                .count();
            match rest.get(count) {
                Some(b'm' | b'K') => Code::Colour(count + 2),
                Some(_) => Code::Other,
                None => Code::Unfinished,
            }
        }
        _ => Code::Other,
    }
}

/// Takes the colours out of text that comes in chunks, which may end within a code.
#[derive(Debug, Default)]
pub(super) struct ColourFilter {
    held: String,
}

impl ColourFilter {
    #[inline]
    pub(super) fn pass<'a>(&mut self, chunk: &'a str) -> Cow<'a, str> {
        // With no early exit this is vectorized, and most chunks are too short to repay a call.
        let has_escape = (chunk.bytes()).fold(false, |seen, byte| seen | (byte == ESCAPE as u8));
        match has_escape || !self.held.is_empty() {
            true => self.filter(chunk).into(),
            false => chunk.into(),
        }
    }

    fn filter(&mut self, chunk: &str) -> String {
        let mut text = self.rest() + chunk;
        let last = text.rfind(ESCAPE);
        if let Some(at) = last.filter(|at| matches!(code(&text[at + 1..]), Code::Unfinished)) {
            self.held = text.split_off(at);
        }
        without_colours(&text).into_owned()
    }

    /// What turned out to be no code, since nothing followed.
    pub(super) fn rest(&mut self) -> String {
        std::mem::take(&mut self.held)
    }
}
