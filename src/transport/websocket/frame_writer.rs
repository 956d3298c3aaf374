//! Writes frames for two threads: one sends messages and may block, and the other reads and must
//! not. If the reader waited to send a pong, two peers with full buffers would wait for each other.

use std::io;
use std::sync::Arc;

use parking_lot::Mutex;
use rustix::net::SendFlags;
use tungstenite::protocol::Role;
use tungstenite::protocol::frame::FrameHeader;
use tungstenite::protocol::frame::coding::{CloseCode, Control, Data, OpCode};

use super::stream::Stream;
use crate::transport::socket::{send, send_all};

/// Past this many unsent bytes a ping gets no pong. A peer that does not read is not waiting for
/// one.
const MOST_CONTROL_BYTES: usize = 4096;

pub(super) struct FrameWriter {
    socket: Arc<Stream>,
    role: Role,
    /// Held through a write, so that frames do not mix. Whoever waits for it must not hold
    /// `control`.
    writing: Mutex<()>,
    control: Mutex<ControlFrames>,
}

#[derive(Default)]
struct ControlFrames {
    /// These go out before any further message. The first may be partly sent.
    unsent: Vec<u8>,
    /// A Close is sent or in `unsent`, and nothing may follow it.
    is_closed: bool,
}

impl FrameWriter {
    pub(super) fn new(socket: Arc<Stream>, role: Role) -> Self {
        Self {
            socket,
            role,
            writing: Mutex::default(),
            control: Mutex::default(),
        }
    }

    pub(super) fn is_closed(&self) -> bool {
        self.control.lock().is_closed
    }

    /// Sends each line as a text message.
    pub(super) fn write_lines(&self, lines: &[u8]) -> io::Result<()> {
        let mut frames = Vec::with_capacity(lines.len() + 64);
        let mut start = 0;
        for end in memchr::memchr_iter(b'\n', lines) {
            self.encode(OpCode::Data(Data::Text), &lines[start..end], &mut frames)?;
            start = end + 1;
        }
        self.write(&frames)
    }

    pub(super) fn write_ping(&self) -> io::Result<()> {
        let mut frame = Vec::new();
        self.encode(OpCode::Control(Control::Ping), &[], &mut frame)?;
        self.write(&frame)
    }

    /// Never blocks.
    pub(super) fn queue_pong(&self, payload: &[u8]) -> io::Result<()> {
        let mut control = self.control.lock();
        if !control.is_closed && control.unsent.len() < MOST_CONTROL_BYTES {
            self.encode(OpCode::Control(Control::Pong), payload, &mut control.unsent)?;
        }
        self.try_flush(&mut control);
        Ok(())
    }

    /// Never blocks. Only the first call counts.
    pub(super) fn queue_close(&self, code: Option<CloseCode>) -> io::Result<()> {
        let mut control = self.control.lock();
        if !std::mem::replace(&mut control.is_closed, true) {
            let code = code.map(|code| u16::from(code).to_be_bytes());
            let payload = code.as_slice().as_flattened();
            self.encode(
                OpCode::Control(Control::Close),
                payload,
                &mut control.unsent,
            )?;
        }
        self.try_flush(&mut control);
        Ok(())
    }

    /// Waits until the control frames are written.
    pub(super) fn flush(&self) -> io::Result<()> {
        let _writing = self.writing.lock();
        let unsent = std::mem::take(&mut self.control.lock().unsent);
        send_all(&self.socket, &unsent)
    }

    fn write(&self, frames: &[u8]) -> io::Result<()> {
        let writing = self.writing.lock();
        let mut control = self.control.lock();
        if control.is_closed {
            return Err(io::ErrorKind::BrokenPipe.into());
        }
        let unsent = std::mem::take(&mut control.unsent);
        drop(control);
        send_all(&self.socket, &unsent)?;
        send_all(&self.socket, frames)?;
        drop(writing);
        self.try_flush(&mut self.control.lock());
        Ok(())
    }

    /// Sends as much as the socket takes at once. The rest, and any failure, is left to the next
    /// write.
    fn try_flush(&self, control: &mut ControlFrames) {
        if !control.unsent.is_empty()
            && let Some(_writing) = self.writing.try_lock()
            && let Ok(sent) = send(&self.socket, &control.unsent, SendFlags::DONTWAIT)
        {
            control.unsent.drain(..sent);
        }
    }

    fn encode(&self, opcode: OpCode, payload: &[u8], out: &mut Vec<u8>) -> io::Result<()> {
        let mask = match self.role {
            Role::Client => Some(crate::random::random_bytes().map_err(io::Error::other)?),
            Role::Server => None,
        };
        let header = FrameHeader {
            opcode,
            mask,
            ..FrameHeader::default()
        };
        header
            .format(payload.len() as u64, out)
            .map_err(io::Error::other)?;
        let start = out.len();
        out.extend_from_slice(payload);
        apply_mask(&mut out[start..], mask);
        Ok(())
    }
}

/// Masks or unmasks a payload from its first byte.
pub(super) fn apply_mask(payload: &mut [u8], mask: Option<[u8; 4]>) {
    let Some(mask) = mask else { return };
    let (words, rest) = payload.as_chunks_mut::<4>();
    for word in words {
        *word = (u32::from_ne_bytes(*word) ^ u32::from_ne_bytes(mask)).to_ne_bytes();
    }
    for (byte, key) in rest.iter_mut().zip(mask) {
        *byte ^= key;
    }
}
