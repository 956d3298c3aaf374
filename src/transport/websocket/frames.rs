//! A WebSocket as two halves, so that one thread can block reading while another writes.
//!
//! Each half has a `tungstenite` state of its own. Both write whole frames under one lock.

use std::io::{self, BufReader, Cursor, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tungstenite::protocol::frame::FrameHeader;
use tungstenite::protocol::frame::coding::OpCode;
use tungstenite::protocol::{Role, WebSocketConfig};
use tungstenite::{Message, WebSocket};

use crate::acp::{Line, Sink, Source};
use crate::transport::listener::Shared;

/// When the peer was last heard from.
pub(crate) struct Pulse {
    interval: Duration,
    last: Mutex<Instant>,
}

impl Pulse {
    pub(crate) fn new(interval: Duration) -> Self {
        Self { interval, last: Mutex::new(Instant::now()) }
    }

    pub(super) fn is_beating(&self) -> bool {
        self.last.lock().elapsed() < self.interval.saturating_mul(3)
    }
}

pub(crate) fn split(socket: &Arc<TcpStream>, role: Role, pulse: Arc<Pulse>) -> (Messages, Frames) {
    let config = WebSocketConfig::default().read_buffer_size(4096).max_message_size(None).max_frame_size(None);
    let output = Output { socket: Arc::clone(socket), turn: Arc::default() };
    let (interval, socket) = (pulse.interval, BufReader::new(Shared(Arc::clone(socket))));
    let sieve = Sieve {
        socket,
        output: output.clone(),
        pulse,
        header: Cursor::default(),
        payload_left: 0,
        message_len: 0,
        limit: 0,
    };
    let frames =
        Frames { link: WebSocket::from_raw_socket(output, role, Some(config)), interval, last_ping: Instant::now() };
    (Messages(WebSocket::from_raw_socket(sieve, role, Some(config))), frames)
}

pub(crate) struct Messages(WebSocket<Sieve>);

impl Source for Messages {
    fn read(&mut self, buffer: &mut Vec<u8>, limit: usize) -> io::Result<Line> {
        self.0.get_mut().limit = limit as u64;
        loop {
            match self.0.read() {
                Ok(Message::Text(text)) => {
                    buffer.extend_from_slice(text.as_bytes());
                    let is_whole = self.0.get_ref().message_len <= limit as u64;
                    return Ok(if is_whole { Line::Whole } else { Line::TooLong });
                }
                Ok(_) => {}
                Err(tungstenite::Error::ConnectionClosed | tungstenite::Error::AlreadyClosed) => return Ok(Line::End),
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
        for line in str::from_utf8(lines).map_err(io::Error::other)?.split_terminator('\n') {
            self.link.write(Message::text(line)).map_err(into_io)?;
        }
        self.link.flush().map_err(into_io)
    }

    fn keep_alive(&mut self) -> io::Result<Option<Instant>> {
        if self.last_ping.elapsed() >= self.interval {
            self.last_ping = Instant::now();
            self.link.send(Message::Ping(Default::default())).map_err(into_io)?;
        }
        Ok(self.last_ping.checked_add(self.interval))
    }

    fn close(&mut self) {
        // A peer that is not reading must not keep us here.
        let socket = Arc::clone(&self.link.get_ref().socket);
        drop(socket.set_write_timeout(Some(Duration::from_secs(1))));
        drop(self.link.close(None));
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
    turn: Arc<Mutex<()>>,
}

impl Write for Output {
    fn write(&mut self, frames: &[u8]) -> io::Result<usize> {
        let _turn = self.turn.lock();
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

/// Empties the frames of a message once it is over the limit. `tungstenite` could only end the connection over it.
///
/// It hands on one frame at a time, so `message_len` is that of the message which `tungstenite` has just returned.
struct Sieve {
    socket: BufReader<Shared<TcpStream>>,
    output: Output,
    pulse: Arc<Pulse>,
    header: Cursor<Vec<u8>>,
    payload_left: u64,
    message_len: u64,
    limit: u64,
}

impl Sieve {
    fn next_frame(&mut self) -> io::Result<()> {
        let mut bytes = Vec::new();
        let (header, len) = loop {
            let mut byte = [0];
            self.socket.read_exact(&mut byte)?;
            bytes.extend(byte);
            if let Some(parsed) = FrameHeader::parse(&mut Cursor::new(&bytes)).map_err(into_io)? {
                break parsed;
            }
        };
        let is_over = match header.opcode {
            OpCode::Control(_) if len > 125 => return Err(io::Error::other("a control frame is too long")),
            OpCode::Control(_) => false,
            OpCode::Data(data) => {
                let is_first = data != tungstenite::protocol::frame::coding::Data::Continue;
                self.message_len = len.saturating_add(if is_first { 0 } else { self.message_len });
                self.message_len > self.limit
            }
        };
        self.payload_left = if is_over { 0 } else { len };
        if is_over {
            io::copy(&mut self.socket.by_ref().take(len), &mut io::sink())?;
            bytes.clear();
            header.format(0, &mut bytes).map_err(into_io)?;
        }
        self.header = Cursor::new(bytes);
        Ok(())
    }
}

impl Read for Sieve {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.header.position() == self.header.get_ref().len() as u64 && self.payload_left == 0 {
            self.next_frame()?;
        }
        let mut read = self.header.read(buffer)?;
        if read == 0 {
            read = self.socket.by_ref().take(self.payload_left).read(buffer)?;
            self.payload_left -= read as u64;
        }
        *self.pulse.last.lock() = Instant::now();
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
