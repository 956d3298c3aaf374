//! The agent's output, less what a terminal library may put in front of a message.

use std::io;

use crate::jsonrpc::{Line, Source};

pub(super) struct Undecorated<S>(pub(super) S);

impl<S: Source> Source for Undecorated<S> {
    fn read(&mut self, buffer: &mut Vec<u8>, limit: usize) -> io::Result<Line> {
        let line = self.0.read(buffer, limit)?;
        let mut rest = &buffer[..];
        while let Some(after) = skip_one(rest) {
            rest = after;
        }
        buffer.drain(..buffer.len() - rest.len());
        Ok(line)
    }
}

/// Skips a byte order mark, a control character or an escape sequence, by the grammar of ECMA-48.
fn skip_one(text: &[u8]) -> Option<&[u8]> {
    let after = |rest: &[u8], is_last: fn(&u8) -> bool| {
        Some(text.len() - rest.len() + rest.iter().position(is_last)? + 1)
    };
    let skipped = match text {
        [0xef, 0xbb, 0xbf, ..] => 3,
        [0x1b, b'[', rest @ ..] => after(rest, |byte| (0x40..=0x7e).contains(byte))?,
        // A string, such as a window's title. BEL ends it, or another escape, which is skipped
        // next.
        [0x1b, b']' | b'P' | b'X' | b'^' | b'_', rest @ ..] => {
            after(rest, |byte| matches!(byte, 0x07 | 0x1b))? - 1
        }
        [0x1b, rest @ ..] => after(rest, |byte| !(0x20..=0x2f).contains(byte))?,
        [0..=0x20, ..] => 1,
        _ => return None,
    };
    Some(&text[skipped..])
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::jsonrpc::Lines;

    fn read(text: &[u8]) -> Vec<u8> {
        let mut line = Vec::new();
        Undecorated(Lines::new(text)).read(&mut line, 1000).unwrap();
        line
    }

    #[test]
    fn a_message_survives_whatever_is_in_front_of_it() {
        let decorations = [
            "",
            "\u{feff}",
            "\x1b[0;32m",
            "\x1b]0;{\"a\"}\x07",
            "\x1b]2;é\x1b\\",
            "\r\x1b(B\x1b[?25l",
        ];
        for (first, second) in decorations
            .iter()
            .flat_map(|first| decorations.map(|second| (first, second)))
        {
            assert_eq!(
                read(format!("{first}{second}{{\"id\":1}}\n").as_bytes()),
                b"{\"id\":1}"
            );
        }
    }

    #[test]
    fn any_line_keeps_its_end() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let line: Vec<u8> = (0..random.usize(..9))
                .map(|_| *random.choice(b"\x1b\x1b[]P\x07\\ m{\xef\xbb\xbf").unwrap())
                .collect();
            assert!(line.ends_with(&read(&line)));
        }
    }
}
