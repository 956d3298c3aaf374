//! Makes JSON text fit to be stored and spliced into frames.
//!
//! `serde_json` can check the grammar, but it allocates to do so, and it passes over raw values
//! without bounding their nesting or seeing lone surrogates and line breaks. This is one pass that
//! does all four and allocates only to mend.

use std::borrow::Cow;

use crate::error::Error;

/// `serde_json` reads no deeper than this.
const MAX_DEPTH: usize = 128;

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Flaw {
    Syntax { at: usize },
    TooDeep { most: usize },
}

impl From<Flaw> for Error {
    fn from(flaw: Flaw) -> Self {
        match flaw {
            Flaw::Syntax { at } => Self::Invalid(format!("invalid JSON at byte {at}")),
            Flaw::TooDeep { most } => Self::Limit {
                name: "json_depth",
                value: most,
            },
        }
    }
}

/// Checks that `text` is one JSON value. Returns it trimmed, on one line, with U+FFFD for each lone
/// surrogate.
#[inline]
pub(crate) fn clean(text: &str, depth: usize) -> Result<Cow<'_, str>, Flaw> {
    clean_and_find(text, depth, None).map(|(text, _)| text)
}

/// Like [`clean`], and returns the text of the outermost object's member called `key`, which is
/// given with its quotes.
#[inline(always)]
pub(crate) fn clean_and_find<'a>(
    text: &'a str,
    depth: usize,
    key: Option<&'static str>,
) -> Result<(Cow<'a, str>, Option<&'a str>), Flaw> {
    let most = depth.min(MAX_DEPTH);
    let mut scan = Scan {
        text,
        bytes: text.as_bytes(),
        most,
        too_deep: false,
        key,
        found: None,
        mended: None,
    };
    let start = text.len() - text.trim_start_matches([' ', '\t', '\r', '\n']).len();
    let end = scan.value(start, 0).map_err(|at| {
        if scan.too_deep {
            Flaw::TooDeep { most }
        } else {
            Flaw::Syntax { at }
        }
    })?;
    if !scan.bytes[end..]
        .iter()
        .all(|byte| matches!(byte, b' ' | b'\t' | b'\r' | b'\n'))
    {
        return Err(Flaw::Syntax { at: end });
    }
    let cleaned = match scan.mended {
        Some(mended) => Cow::Owned(String::from_utf8_lossy(&mended[start..end]).into_owned()),
        None => Cow::Borrowed(&text[start..end]),
    };
    Ok((cleaned, scan.found))
}

/// How many bytes a value takes as JSON text.
pub(crate) fn size(value: &impl serde::Serialize) -> usize {
    struct Count(usize);

    impl std::io::Write for Count {
        fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
            self.0 += bytes.len();
            Ok(bytes.len())
        }

        fn flush(&mut self) -> std::io::Result<()> {
            Ok(())
        }
    }

    let mut count = Count(0);
    drop(serde_json::to_writer(&mut count, value));
    count.0
}

/// Whether `text` can stand between quotes as it is.
#[inline]
pub(crate) fn needs_no_escape(text: &str) -> bool {
    let (chunks, rest) = text.as_bytes().as_chunks::<16>();
    !chunks.iter().any(|chunk| has_special(chunk)) && !has_special(rest)
}

/// Flipping this bit puts the quote just above the control characters, so that one comparison finds
/// both.
const FLIP: u8 = b'"' ^ 0x20;

/// Whether there is a quote, a backslash or a control character. With no early exit, the compiler
/// uses vectors.
#[inline(always)]
fn has_special(bytes: &[u8]) -> bool {
    bytes.iter().fold(false, |found, &byte| {
        found | (byte ^ FLIP <= 0x20) | (byte == b'\\')
    })
}

/// Where the first of those is.
#[inline(always)]
fn first_special(bytes: &[u8; 8]) -> Option<usize> {
    let each = |byte: u8| u64::from_le_bytes([byte; 8]);
    let below = |word: u64, limit: u8| word.wrapping_sub(each(limit)) & !word;
    let word = u64::from_le_bytes(*bytes);
    let found = (below(word ^ each(FLIP), 0x21) | below(word ^ each(b'\\'), 1)) & each(0x80);
    (found != 0).then(|| found.trailing_zeros() as usize / 8)
}

/// Each method takes the position of its first byte, and returns the one after its last or the
/// place of the flaw.
struct Scan<'a> {
    text: &'a str,
    bytes: &'a [u8],
    most: usize,
    too_deep: bool,
    key: Option<&'static str>,
    found: Option<&'a str>,
    mended: Option<Vec<u8>>,
}

type Step = Result<usize, usize>;

impl Scan<'_> {
    /// NUL stands for the end, since JSON has no place for it.
    #[inline(always)]
    fn peek(&self, at: usize) -> u8 {
        self.bytes.get(at).copied().unwrap_or(0)
    }

    /// Every mend keeps the length, so positions hold in both copies.
    #[cold]
    fn mend(&mut self, at: usize, with: &[u8]) {
        self.mended.get_or_insert_with(|| self.bytes.to_vec())[at..at + with.len()]
            .copy_from_slice(with);
    }

    #[inline(always)]
    fn spaces(&mut self, mut at: usize) -> usize {
        while self.peek(at) <= b' ' {
            match self.peek(at) {
                b' ' | b'\t' => {}
                b'\n' | b'\r' => self.mend(at, b" "),
                _ => break,
            }
            at += 1;
        }
        at
    }

    #[inline(always)]
    fn value(&mut self, at: usize, depth: usize) -> Step {
        match self.peek(at) {
            b'"' => self.string(at),
            b'{' => self.container(at, depth + 1, b'}'),
            b'[' => self.container(at, depth + 1, b']'),
            b't' => self.word(at, b"true"),
            b'f' => self.word(at, b"false"),
            b'n' => self.word(at, b"null"),
            _ => self.number(at),
        }
    }

    fn container(&mut self, open: usize, depth: usize, close: u8) -> Step {
        if depth > self.most {
            self.too_deep = true;
            return Err(open);
        }
        let mut at = self.spaces(open + 1);
        if self.peek(at) == close {
            return Ok(at + 1);
        }
        loop {
            at = if close == b'}' {
                self.member(at, depth)?
            } else {
                self.value(at, depth)?
            };
            at = self.spaces(at);
            match self.peek(at) {
                b',' => at = self.spaces(at + 1),
                byte if byte == close => return Ok(at + 1),
                _ => return Err(at),
            }
        }
    }

    #[inline(always)]
    fn member(&mut self, at: usize, depth: usize) -> Step {
        if self.peek(at) != b'"' {
            return Err(at);
        }
        let key_end = self.string(at)?;
        let colon = self.spaces(key_end);
        if self.peek(colon) != b':' {
            return Err(colon);
        }
        let start = self.spaces(colon + 1);
        let end = self.value(start, depth)?;
        if depth == 1
            && self
                .key
                .is_some_and(|key| key.as_bytes() == &self.bytes[at..key_end])
        {
            self.found = self.text.get(start..end);
        }
        Ok(end)
    }

    #[inline(always)]
    fn string(&mut self, quote: usize) -> Step {
        let mut at = quote + 1;
        loop {
            at = self.plain_text(at);
            match self.peek(at) {
                b'"' => return Ok(at + 1),
                b'\\' => at = self.escape(at)?,
                0..=0x1f => return Err(at),
                _ => at += 1,
            }
        }
    }

    /// Skips up to a quote, a backslash, a control character or the last few bytes.
    #[inline(always)]
    fn plain_text(&self, mut at: usize) -> usize {
        while let Some(chunk) = self.bytes.get(at..).and_then(<[u8]>::first_chunk::<16>) {
            if has_special(chunk) {
                let (halves, _) = chunk.as_chunks();
                return first_special(&halves[0]).map_or_else(
                    || at + 8 + first_special(&halves[1]).unwrap_or(8),
                    |first| at + first,
                );
            }
            at += 16;
        }
        let half = self.bytes.get(at..).and_then(<[u8]>::first_chunk);
        at + half.map_or(0, |half| first_special(half).unwrap_or(8))
    }

    fn escape(&mut self, at: usize) -> Step {
        if matches!(
            self.peek(at + 1),
            b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't'
        ) {
            return Ok(at + 2);
        }
        match (self.code_unit(at).ok_or(at)?, self.code_unit(at + 6)) {
            (0xd800..=0xdbff, Some(0xdc00..=0xdfff)) => return Ok(at + 12),
            (0xd800..=0xdfff, _) => self.mend(at, br"\ufffd"),
            _ => {}
        }
        Ok(at + 6)
    }

    fn code_unit(&self, at: usize) -> Option<u32> {
        let digits = self.bytes.get(at..at + 6)?.strip_prefix(br"\u")?;
        digits.iter().try_fold(0, |unit, &digit| {
            Some(unit * 16 + char::from(digit).to_digit(16)?)
        })
    }

    fn word(&self, at: usize, word: &[u8]) -> Step {
        if self.bytes[at..].starts_with(word) {
            Ok(at + word.len())
        } else {
            Err(at)
        }
    }

    fn number(&self, mut at: usize) -> Step {
        at += usize::from(self.peek(at) == b'-');
        at = if self.peek(at) == b'0' {
            at + 1
        } else {
            self.digits(at)?
        };
        if self.peek(at) == b'.' {
            at = self.digits(at + 1)?;
        }
        if matches!(self.peek(at), b'e' | b'E') {
            at = self.digits(at + 1 + usize::from(matches!(self.peek(at + 1), b'+' | b'-')))?;
        }
        Ok(at)
    }

    fn digits(&self, start: usize) -> Step {
        let mut at = start;
        while self.peek(at).is_ascii_digit() {
            at += 1;
        }
        if at == start { Err(at) } else { Ok(at) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn line_breaks_and_lone_surrogates_are_mended() {
        let text = "\n {\"a\":\r\n[\"\\ud83d\", \"\\ud83d\\ude00\", \"\\udc00x\"]}\n";
        assert_eq!(
            clean(text, 8).unwrap(),
            r#"{"a":  ["\ufffd", "\ud83d\ude00", "\ufffdx"]}"#
        );
        assert!(matches!(
            clean(r#" {"a":"é"} "#, 8),
            Ok(Cow::Borrowed(r#"{"a":"é"}"#))
        ));
    }

    #[test]
    fn text_needs_no_escape_just_when_serde_json_adds_none() {
        for text in ('\0'..='\u{100}').map(|char| format!("some text before {char} and some after"))
        {
            assert_eq!(
                needs_no_escape(&text),
                serde_json::to_string(&text).unwrap() == format!("\"{text}\"")
            );
        }
    }

    #[test]
    fn every_character_is_judged_alike_wherever_it_is_in_a_string() {
        for (char, before, after) in ('\0'..='\u{a0}')
            .flat_map(|char| (0..34).flat_map(move |at| [(char, at, 0), (char, at, 20)]))
        {
            let text = format!("\"{}{char}{}\"", "x".repeat(before), "x".repeat(after));
            assert_eq!(
                clean(&text, 1).is_ok(),
                serde_json::from_str::<String>(&text).is_ok(),
                "{text}"
            );
        }
    }

    #[test]
    fn nesting_is_bounded() {
        assert!(clean("[[[]]]", 3).is_ok());
        assert_eq!(clean("[[[]]]", 2), Err(Flaw::TooDeep { most: 2 }));
        assert_eq!(
            clean(&"[".repeat(100_000), usize::MAX),
            Err(Flaw::TooDeep { most: 128 })
        );
    }

    #[test]
    fn only_an_outermost_member_is_found() {
        let find = |text| clean_and_find(text, 8, Some("\"k\"")).unwrap().1;
        assert_eq!(find(r#"{"a":{"k":1}, "k" : "v"}"#), Some("\"v\""));
        assert_eq!(find(r#"[{"k":1}]"#), None);
    }

    #[test]
    fn the_grammar_is_that_of_serde_json() {
        let sample =
            r#"{"a":[0,-1.5e+3,true,false,null],"long key, é":"tab\t \u00e9 \ud83d\ude00","c":{}}"#;
        let alphabet: Vec<char> = "{}[]\",:\\u0 1-+.eEdt\n\u{1}é".chars().collect();
        let mut random = fastrand::Rng::with_seed(1);
        let mut valid = 0;
        for _ in 0..20_000 {
            let mut chars: Vec<char> = sample.chars().collect();
            for _ in 0..random.usize(1..3) {
                let (at, new) = (
                    random.usize(..chars.len()),
                    alphabet[random.usize(..alphabet.len())],
                );
                match random.u8(..3) {
                    0 => chars[at] = new,
                    1 => chars.insert(at, new),
                    _ => drop(chars.remove(at)),
                }
            }
            let text: String = chars.into_iter().collect();
            let expected = serde_json::from_str::<serde::de::IgnoredAny>(&text).is_ok();
            assert_eq!(clean(&text, 128).is_ok(), expected, "{text}");
            valid += usize::from(expected);
        }
        assert!(valid > 2000);
    }
}
