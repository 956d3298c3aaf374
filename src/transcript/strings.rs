//! Reads the strings of a payload, which the journal has checked to be JSON, several times faster
//! than a parser would.

/// A string that is no key. Both texts still have their escapes.
#[derive(Debug, PartialEq)]
pub(crate) struct Member<'a> {
    /// The latest key before it.
    pub(crate) key: &'a str,
    pub(crate) value: &'a str,
}

pub(crate) struct Strings<'a> {
    rest: &'a str,
    key: &'a str,
}

impl<'a> Strings<'a> {
    pub(crate) fn new(json: &'a str) -> Self {
        Self {
            rest: json,
            key: "",
        }
    }
}

impl<'a> Iterator for Strings<'a> {
    type Item = Member<'a>;

    #[inline]
    fn next(&mut self) -> Option<Member<'a>> {
        loop {
            let (value, rest) = split_string(self.rest.split_once('"')?.1)?;
            self.rest = rest.trim_ascii_start();
            let Some(rest) = self.rest.strip_prefix(':') else {
                return Some(Member {
                    key: self.key,
                    value,
                });
            };
            (self.rest, self.key) = (rest, value);
        }
    }
}

/// Splits what follows an opening quote at the closing one.
#[inline]
fn split_string(json: &str) -> Option<(&str, &str)> {
    let (bytes, mut at) = (json.as_bytes(), 0);
    loop {
        at += find_special(bytes.get(at..)?)?;
        if bytes[at] == b'"' {
            return Some((&json[..at], &json[at + 1..]));
        }
        at += 2;
    }
}

/// The text of the string whose opening quote was before `json`, and what follows the string. One
/// that has escapes is put in `buffer`. `None` if it has half of a surrogate pair.
#[inline]
pub(super) fn read_string<'a>(json: &'a str, buffer: &'a mut String) -> Option<(&'a str, &'a str)> {
    let at = find_special(json.as_bytes())?;
    if let Some(rest) = json[at..].strip_prefix('"') {
        return Some((&json[..at], rest));
    }
    buffer.clear();
    let (rest, is_whole) = unescape(json, buffer);
    is_whole.then_some((buffer, rest))
}

/// The first quote or backslash. Most strings are too short to repay a call of `memchr`.
#[inline]
fn find_special(bytes: &[u8]) -> Option<usize> {
    const ONES: u64 = u64::from_le_bytes([1; 8]);
    let mut at = 0;
    while at < 24
        && let Some(word) = bytes[at..].first_chunk()
    {
        let word = u64::from_le_bytes(*word);
        let equal_to = |byte: u8| {
            let difference = word ^ (ONES * u64::from(byte));
            difference.wrapping_sub(ONES) & !difference & (ONES << 7)
        };
        match equal_to(b'"') | equal_to(b'\\') {
            0 => at += 8,
            found => return Some(at + found.trailing_zeros() as usize / 8),
        }
    }
    Some(at + memchr::memchr2(b'"', b'\\', &bytes[at..])?)
}

/// Appends a string's text, up to its closing quote if `json` has that. Returns what follows, and
/// whether every surrogate had its other half.
pub(crate) fn unescape<'a>(mut json: &'a str, out: &mut String) -> (&'a str, bool) {
    let mut is_whole = true;
    while let Some(at) = find_special(json.as_bytes()) {
        out.push_str(&json[..at]);
        if let Some(rest) = json[at..].strip_prefix('"') {
            return (rest, is_whole);
        }
        let mut rest = json[at + 1..].chars();
        let letter = rest.next();
        json = rest.as_str();
        match letter {
            Some('n') => out.push('\n'),
            Some('t') => out.push('\t'),
            Some('r') => out.push('\r'),
            Some('b') => out.push('\x08'),
            Some('f') => out.push('\x0c'),
            Some('u') => {
                let first = code_unit(&mut json);
                let low = json.strip_prefix("\\u");
                let second = (low.filter(|_| (0xd800..0xdc00).contains(&first))).map(|low| {
                    json = low;
                    code_unit(&mut json)
                });
                for c in char::decode_utf16([first].into_iter().chain(second)) {
                    is_whole &= c.is_ok();
                    out.push(c.unwrap_or(char::REPLACEMENT_CHARACTER));
                }
            }
            other => out.extend(other),
        }
    }
    out.push_str(json);
    ("", is_whole)
}

fn code_unit(json: &mut &str) -> u16 {
    let (digits, rest) = json.split_at_checked(4).unwrap_or_default();
    *json = rest;
    u16::from_str_radix(digits, 16).unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_string_reads_as_serde_json_reads_it() {
        let mut random = fastrand::Rng::with_seed(17);
        let pieces = [
            "a",
            "word ",
            "é",
            "😀",
            "\\n",
            "\\\"",
            "\\\\",
            "\\/",
            "\\u00e9",
            "\\ud83d\\ude00",
            "\\b",
            "{",
            ":",
            "}",
        ];
        for _ in 0..2000 {
            let text: String = (0..random.usize(..40))
                .map(|_| pieces[random.usize(..pieces.len())])
                .collect();
            let json = format!(r#"{{"n" : 1, "{text}":{{}}, "outer": [{{"k": "{text}"}}]}}"#);
            let [member] = &Strings::new(&json).collect::<Vec<_>>()[..] else {
                panic!("{json}");
            };
            assert_eq!(member.key, "k");
            let mut read = String::new();
            unescape(member.value, &mut read);
            let wanted: String = serde_json::from_str(&format!("\"{text}\"")).unwrap();
            assert_eq!(read, wanted);
        }
    }
}
