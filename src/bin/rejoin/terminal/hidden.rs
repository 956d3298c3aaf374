//! Lines that are typed or pasted, and not shown.
//!
//! The terminal stays raw from the first to the last. In its own line mode a change of the echo drops
//! the rest of a paste, a long line is cut short, and Ctrl-C leaves the echo off.

use std::io;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::termios::{OptionalActions, tcgetattr, tcsetattr};

/// An empty line with more input this close behind it is part of a paste.
const PASTE_GAP: Timespec = Timespec {
    tv_sec: 0,
    tv_nsec: 100_000_000,
};
const CTRL_C: u8 = 0x03;
const CTRL_D: u8 = 0x04;
const CTRL_U: u8 = 0x15;

/// Reads stdin up to an empty line or Ctrl-D, or until it has more than `most` bytes.
pub fn read_hidden(prompt: &str, most: usize) -> io::Result<Vec<u8>> {
    let original = tcgetattr(io::stdin())?;
    let mut raw = original.clone();
    raw.make_raw();
    tcsetattr(io::stdin(), OptionalActions::Drain, &raw)?;
    // To the terminal itself, since stdout and stderr may both be files.
    let prompt = format!("{prompt}\r\n");
    if rustix::io::write(io::stdin(), prompt.as_bytes()).is_err() {
        crate::report::note(prompt.trim_end());
    }
    let text = read_lines(most);
    // What is unread must not reach the shell.
    tcsetattr(io::stdin(), OptionalActions::Flush, &original)?;
    text
}

fn read_lines(most: usize) -> io::Result<Vec<u8>> {
    let (stdin, mut keys) = (io::stdin(), [0; 8192]);
    let (mut text, mut line, mut previous) = (Vec::new(), 0, 0);
    while text.len() <= most {
        let (count, mut is_ended) = (rustix::io::read(&stdin, &mut keys)?, false);
        if count == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        for key in keys[..count].iter().copied() {
            match (std::mem::replace(&mut previous, key), key) {
                (b'\r', b'\n') => continue,
                (_, CTRL_C) => return Err(io::Error::other("interrupted")),
                (_, CTRL_D) => return Ok(text),
                (_, CTRL_U) => text.truncate(line),
                (_, 0x08 | 0x7f) => {
                    let starts_character = |byte: &u8| !(0x80..0xc0).contains(byte);
                    let kept = text[line..].iter().rposition(starts_character);
                    text.truncate(line + kept.unwrap_or(0));
                }
                (_, b'\r' | b'\n') => {
                    is_ended = text.len() == line;
                    text.push(b'\n');
                    line = text.len();
                    continue;
                }
                _ => text.push(key),
            }
            is_ended = false;
        }
        if is_ended && poll(&mut [PollFd::new(&stdin, PollFlags::IN)], Some(&PASTE_GAP))? == 0 {
            break;
        }
    }
    Ok(text)
}
