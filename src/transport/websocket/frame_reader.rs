//! Reads frames, checks them, and joins them into messages in the caller's buffer.

use std::io::{self, BufReader, Cursor, Read};
use std::time::Instant;

use tungstenite::protocol::Role;
use tungstenite::protocol::frame::FrameHeader;
use tungstenite::protocol::frame::coding::{CloseCode, Control, Data, OpCode};

use super::frame_writer::apply_mask;
use super::input::{Input, Wait};
use crate::jsonrpc::Line;

const LONGEST_CONTROL_PAYLOAD: u64 = 125;

/// Why no message came.
pub(super) enum Stop {
    /// The peer sent a Close, with this code.
    Closed(Option<CloseCode>),
    /// The peer broke the protocol, and is to be told so with this code.
    Violation(CloseCode),
    Io(io::Error),
}

const PROTOCOL_ERROR: Stop = Stop::Violation(CloseCode::Protocol);
const NOT_UTF8: Stop = Stop::Violation(CloseCode::Invalid);

impl From<io::Error> for Stop {
    fn from(error: io::Error) -> Self {
        Self::Io(error)
    }
}

/// It keeps its place in a frame when a read fails, so that it can still find the peer's Close.
pub(super) struct FrameReader {
    input: BufReader<Input>,
    role: Role,
    /// As much of the next header as has come.
    header: Vec<u8>,
    /// What is left of the current frame's payload.
    unread: u64,
}

impl FrameReader {
    pub(super) fn new(input: BufReader<Input>, role: Role) -> Self {
        Self {
            input,
            role,
            header: Vec::new(),
            unread: 0,
        }
    }

    /// Puts up to `limit` bytes of the next text message in the empty `buffer`, and skips the
    /// rest. Binary messages are skipped whole.
    pub(super) fn read_text(
        &mut self,
        buffer: &mut Vec<u8>,
        limit: usize,
        on_ping: impl Fn(&[u8]) -> io::Result<()>,
    ) -> Result<Line, Stop> {
        let (mut unfinished, mut is_too_long) = (None, false);
        loop {
            let header = self.next_header()?;
            let kind = match (header.opcode, unfinished) {
                (OpCode::Control(control), _) => {
                    let mut payload = Vec::new();
                    self.read_payload(&header, u64::MAX, &mut payload)?;
                    match control {
                        Control::Close => return Err(Stop::Closed(close_code(&payload)?)),
                        Control::Ping => on_ping(&payload)?,
                        _ => {}
                    }
                    continue;
                }
                (OpCode::Data(kind @ (Data::Text | Data::Binary)), None) => kind,
                (OpCode::Data(Data::Continue), Some(kind)) => kind,
                _ => return Err(PROTOCOL_ERROR),
            };
            unfinished = (!header.is_final).then_some(kind);
            if kind != Data::Text {
                continue;
            }
            let room = limit.saturating_sub(buffer.len()) as u64;
            is_too_long |= self.unread > room;
            self.read_payload(&header, room, buffer)?;
            if header.is_final && is_too_long {
                return Ok(Line::TooLong);
            }
            if header.is_final {
                simdutf8::basic::from_utf8(buffer).map_err(|_| NOT_UTF8)?;
                return Ok(Line::Whole);
            }
        }
    }

    /// Discards frames up to the peer's Close, the end of the input or the deadline.
    pub(super) fn discard_until_close(&mut self, deadline: Instant) {
        self.input.get_mut().wait = Wait::Until(deadline);
        loop {
            match self.next_header() {
                Ok(header) if header.opcode != OpCode::Control(Control::Close) => {}
                Ok(_) => return drop(self.skip_payload()),
                Err(_) => return self.discard_until_end(deadline),
            }
        }
    }

    /// For input in which frames can no longer be told apart.
    pub(super) fn discard_until_end(&mut self, deadline: Instant) {
        self.input.get_mut().discard_until_end(deadline);
    }

    fn next_header(&mut self) -> Result<FrameHeader, Stop> {
        self.skip_payload()?;
        let (header, len) = loop {
            let mut byte = [0];
            self.input.read_exact(&mut byte)?;
            self.header.extend(byte);
            let parsed = FrameHeader::parse(&mut Cursor::new(&self.header));
            if let Some(parsed) = parsed.map_err(|_| PROTOCOL_ERROR)? {
                break parsed;
            }
        };
        self.header.clear();
        self.unread = len;
        let is_control = matches!(header.opcode, OpCode::Control(_));
        let has_reserved_bit = header.rsv1 || header.rsv2 || header.rsv3 || len >> 63 != 0;
        if has_reserved_bit
            || header.mask.is_some() != (self.role == Role::Server)
            || is_control && (!header.is_final || len > LONGEST_CONTROL_PAYLOAD)
        {
            return Err(PROTOCOL_ERROR);
        }
        Ok(header)
    }

    /// Appends up to `most` bytes, and skips the rest. The buffer grows with what has come, not
    /// with what the header claims.
    fn read_payload(
        &mut self,
        header: &FrameHeader,
        most: u64,
        buffer: &mut Vec<u8>,
    ) -> io::Result<()> {
        let start = buffer.len();
        let read = (&mut self.input)
            .take(self.unread.min(most))
            .read_to_end(buffer);
        self.unread -= (buffer.len() - start) as u64;
        read?;
        apply_mask(&mut buffer[start..], header.mask);
        self.skip_payload()
    }

    fn skip_payload(&mut self) -> io::Result<()> {
        if self.unread == 0 {
            return Ok(());
        }
        let mut payload = (&mut self.input).take(self.unread);
        let skipped = io::copy(&mut payload, &mut io::sink());
        self.unread = payload.limit();
        skipped?;
        if self.unread > 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        Ok(())
    }
}

fn close_code(payload: &[u8]) -> Result<Option<CloseCode>, Stop> {
    if payload.is_empty() {
        return Ok(None);
    }
    let (code, reason) = payload.split_first_chunk().ok_or(PROTOCOL_ERROR)?;
    let code = u16::from_be_bytes(*code);
    if !matches!(code, 1000..=1003 | 1007..=1014 | 3000..=4999) {
        return Err(PROTOCOL_ERROR);
    }
    str::from_utf8(reason).map_err(|_| NOT_UTF8)?;
    Ok(Some(code.into()))
}
