//! A WebSocket as two halves, so that one thread can block reading while another writes.
//!
//! Each half has a `tungstenite` state of its own. Both write whole frames under one lock.

use std::io::{self, BufReader, Cursor, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tungstenite::protocol::frame::FrameHeader;
use tungstenite::protocol::frame::coding::{CloseCode, Data, OpCode};
use tungstenite::protocol::{CloseFrame, Role, WebSocketConfig};
use tungstenite::{Message, WebSocket};

use crate::jsonrpc::{Line, Sink, Source};

/// When the peer was last heard from.
pub(crate) struct Pulse {
    interval: Duration,
    last: Mutex<Instant>,
}

impl Pulse {
    pub(crate) fn new(interval: Duration) -> Self {
        Self {
            interval,
            last: Mutex::new(Instant::now()),
        }
    }

    pub(super) fn is_beating(&self) -> bool {
        self.last.lock().elapsed() < self.interval.saturating_mul(3)
    }
}

pub(crate) fn split(socket: &Arc<TcpStream>, role: Role, pulse: Arc<Pulse>) -> (Messages, Frames) {
    let config = WebSocketConfig::default()
        .read_buffer_size(4096)
        .max_message_size(None)
        .max_frame_size(None);
    let output = Output {
        socket: Arc::clone(socket),
        is_closed: Arc::default(),
        is_last: false,
    };
    let (interval, socket) = (
        pulse.interval,
        BufReader::new(Input {
            socket: Arc::clone(socket),
            pulse,
        }),
    );
    let (header, to_pass, to_skip, message, limit) = Default::default();
    let sieve = Sieve {
        socket,
        output: output.clone(),
        header,
        to_pass,
        to_skip,
        message,
        limit,
    };
    let frames = Frames {
        link: WebSocket::from_raw_socket(output, role, Some(config)),
        interval,
        last_ping: Instant::now(),
    };
    (
        Messages(WebSocket::from_raw_socket(sieve, role, Some(config))),
        frames,
    )
}

pub(crate) struct Messages(WebSocket<Sieve>);

impl Source for Messages {
    fn read(&mut self, buffer: &mut Vec<u8>, limit: usize) -> io::Result<Line> {
        self.0.get_mut().limit = limit as u64;
        loop {
            match self.0.read() {
                Ok(Message::Binary(text)) if self.0.get_ref().message.is_text => {
                    buffer.extend_from_slice(&text);
                    let is_whole = self.0.get_ref().message.len <= limit as u64;
                    return Ok(if is_whole { Line::Whole } else { Line::TooLong });
                }
                Ok(Message::Close(_)) => {
                    // This sends the reply, which the other half must not follow with anything.
                    self.0.get_mut().output.is_last = true;
                    drop(self.0.flush());
                    return Ok(Line::End);
                }
                Ok(_) => {}
                Err(tungstenite::Error::ConnectionClosed | tungstenite::Error::AlreadyClosed) => {
                    return Ok(Line::End);
                }
                Err(error) => return Err(into_io(error)),
            }
        }
    }
}

pub(crate) struct Frames {
    link: WebSocket<Output>,
    interval: Duration,
    last_ping: Instant,
}

impl Sink for Frames {
    fn write(&mut self, lines: &[u8]) -> io::Result<()> {
        for line in str::from_utf8(lines)
            .map_err(io::Error::other)?
            .split_terminator('\n')
        {
            self.link.write(Message::text(line)).map_err(into_io)?;
        }
        self.link.flush().map_err(into_io)
    }

    fn keep_alive(&mut self) -> io::Result<Option<Instant>> {
        if self.last_ping.elapsed() >= self.interval {
            self.last_ping = Instant::now();
            self.link
                .send(Message::Ping(Default::default()))
                .map_err(into_io)?;
        }
        Ok(self.last_ping.checked_add(self.interval))
    }

    fn close(&mut self) {
        // A peer that is not reading must not keep us here.
        let socket = Arc::clone(&self.link.get_ref().socket);
        drop(socket.set_write_timeout(Some(Duration::from_secs(1))));
        self.link.get_mut().is_last = true;
        drop(self.link.close(Some(CloseFrame {
            code: CloseCode::Normal,
            reason: "".into(),
        })));
        drop(socket.shutdown(Shutdown::Both));
    }
}

fn into_io(error: tungstenite::Error) -> io::Error {
    // The other errors may quote a message.
    if let tungstenite::Error::Io(error) = error {
        error
    } else {
        io::Error::other("the peer broke the WebSocket protocol")
    }
}

#[derive(Clone)]
struct Output {
    socket: Arc<TcpStream>,
    /// Whether either half has sent its close frame.
    is_closed: Arc<Mutex<bool>>,
    /// The next write ends with a close frame.
    is_last: bool,
}

impl Write for Output {
    fn write(&mut self, frames: &[u8]) -> io::Result<usize> {
        let mut is_closed = self.is_closed.lock();
        if *is_closed {
            return Err(io::ErrorKind::BrokenPipe.into());
        }
        *is_closed = self.is_last;
        (&*self.socket).write_all(frames).map(|()| frames.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Read for Output {
    fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
        Ok(0)
    }
}

/// The socket's reading side. Any byte from the peer is a sign of life.
struct Input {
    socket: Arc<TcpStream>,
    pulse: Arc<Pulse>,
}

impl Read for Input {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        // A socket that has a timeout is interrupted by every signal.
        let read = rustix::io::retry_on_intr(|| rustix::io::read(&*self.socket, &mut *buffer))?;
        *self.pulse.last.lock() = Instant::now();
        Ok(read)
    }
}

/// Cuts a message short at the limit, and passes text off as binary. `tungstenite` would end the
/// connection over a long message or bad UTF-8, where we answer with an error that has the
/// request's id.
///
/// It hands on one frame at a time, so `message` is the one which `tungstenite` has just returned.
struct Sieve {
    socket: BufReader<Input>,
    output: Output,
    header: Cursor<Vec<u8>>,
    /// What is left of the frame in hand: to hand on, and then to skip.
    to_pass: u64,
    to_skip: u64,
    message: Sifted,
    limit: u64,
}

#[derive(Default, Clone, Copy)]
struct Sifted {
    is_text: bool,
    len: u64,
}

impl Sieve {
    fn next_frame(&mut self) -> io::Result<()> {
        io::copy(
            &mut self.socket.by_ref().take(std::mem::take(&mut self.to_skip)),
            &mut io::sink(),
        )?;
        let mut bytes = Vec::new();
        let (mut header, len) = loop {
            let mut byte = [0];
            self.socket.read_exact(&mut byte)?;
            bytes.extend(byte);
            if let Some(parsed) = FrameHeader::parse(&mut Cursor::new(&bytes)).map_err(into_io)? {
                break parsed;
            }
        };
        self.to_pass = match header.opcode {
            OpCode::Control(_) if len > 125 => {
                return Err(io::Error::other("a control frame is too long"));
            }
            OpCode::Control(_) => len,
            OpCode::Data(data) => {
                if data != Data::Continue {
                    self.message = Sifted {
                        is_text: data == Data::Text,
                        len: 0,
                    };
                    header.opcode = OpCode::Data(Data::Binary);
                }
                let room = if self.message.is_text {
                    self.limit.saturating_sub(self.message.len)
                } else {
                    0
                };
                self.message.len = self.message.len.saturating_add(len);
                len.min(room)
            }
        };
        self.to_skip = len - self.to_pass;
        bytes.clear();
        header.format(self.to_pass, &mut bytes).map_err(into_io)?;
        self.header = Cursor::new(bytes);
        Ok(())
    }
}

impl Read for Sieve {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.header.position() == self.header.get_ref().len() as u64 && self.to_pass == 0 {
            self.next_frame()?;
        }
        let mut read = self.header.read(buffer)?;
        if read == 0 {
            read = self.socket.by_ref().take(self.to_pass).read(buffer)?;
            self.to_pass -= read as u64;
        }
        Ok(read)
    }
}

impl Write for Sieve {
    fn write(&mut self, frames: &[u8]) -> io::Result<usize> {
        self.output.write(frames)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
