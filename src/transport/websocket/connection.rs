//! An open WebSocket as a source and a sink for two threads, and its closing handshake.

use std::io::{self, BufReader};
use std::net::Shutdown;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tungstenite::protocol::Role;
use tungstenite::protocol::frame::coding::CloseCode;

use super::frame_reader::{FrameReader, Stop};
use super::frame_writer::FrameWriter;
use super::input::Input;
use super::stream::Stream;
use crate::jsonrpc::{Line, Sink, Source};

/// How long the peer gets to read what is left and to answer our Close.
pub(super) const CLOSE_TIMEOUT: Duration = Duration::from_secs(5);

pub(super) struct Connection {
    socket: Arc<Stream>,
    role: Role,
    /// Held through a blocked read. The closing handshake takes it over from the source, whose
    /// thread may have stopped reading.
    reader: Mutex<FrameReader>,
    writer: FrameWriter,
    peer: Mutex<PeerState>,
}

#[derive(Clone, Copy, PartialEq)]
enum PeerState {
    Open,
    SentClose(Option<CloseCode>),
    BrokeProtocol(CloseCode),
}

impl Connection {
    pub(super) fn new(input: BufReader<Input>, role: Role) -> Arc<Self> {
        let socket = Arc::clone(input.get_ref().socket());
        Arc::new(Self {
            writer: FrameWriter::new(Arc::clone(&socket), role),
            reader: Mutex::new(FrameReader::new(input, role)),
            socket,
            role,
            peer: Mutex::new(PeerState::Open),
        })
    }

    pub(super) fn split(self: Arc<Self>, ping_interval: Duration) -> (MessageSource, MessageSink) {
        let sink = MessageSink {
            connection: Arc::clone(&self),
            ping_interval,
            last_ping: Instant::now(),
            has_failed: false,
        };
        (MessageSource(self), sink)
    }

    /// Sends a Close ahead of the messages that are not yet written, and never blocks.
    pub(super) fn start_closing(&self, code: CloseCode) {
        drop(self.writer.queue_close(Some(code)));
    }

    fn peer(&self) -> PeerState {
        *self.peer.lock()
    }

    fn closing_handshake(&self) -> io::Result<()> {
        self.writer.queue_close(match (self.peer(), self.role) {
            (PeerState::SentClose(code), _) => code,
            (PeerState::BrokeProtocol(code), _) => Some(code),
            (PeerState::Open, Role::Server) => Some(CloseCode::Away),
            (PeerState::Open, Role::Client) => Some(CloseCode::Normal),
        })?;
        let deadline = Instant::now() + CLOSE_TIMEOUT;
        self.socket.set_write_timeout(CLOSE_TIMEOUT)?;
        self.writer.flush()?;
        if let Some(mut reader) = self.reader.try_lock_until(deadline) {
            match self.peer() {
                PeerState::Open => reader.discard_until_close(deadline),
                PeerState::BrokeProtocol(_) => reader.discard_until_end(deadline),
                PeerState::SentClose(_) => {}
            }
        }
        Ok(())
    }
}

pub(crate) struct MessageSource(Arc<Connection>);

impl Source for MessageSource {
    fn read(&mut self, buffer: &mut Vec<u8>, limit: usize) -> io::Result<Line> {
        let Connection { writer, peer, .. } = &*self.0;
        let mut reader = self.0.reader.lock();
        if self.0.peer() != PeerState::Open || writer.is_closed() {
            return Ok(Line::End);
        }
        match reader.read_text(buffer, limit, |ping| writer.queue_pong(ping)) {
            // It could not be answered.
            Ok(_) if writer.is_closed() => Ok(Line::End),
            Ok(line) => Ok(line),
            Err(Stop::Closed(code)) => {
                *peer.lock() = PeerState::SentClose(code);
                Ok(Line::End)
            }
            Err(Stop::Violation(code)) => {
                *peer.lock() = PeerState::BrokeProtocol(code);
                Err(io::Error::other("the peer broke the WebSocket protocol"))
            }
            Err(Stop::Io(error)) => Err(error),
        }
    }
}

pub(crate) struct MessageSink {
    connection: Arc<Connection>,
    ping_interval: Duration,
    last_ping: Instant,
    /// The socket failed, perhaps in the middle of a frame, so no Close can follow.
    has_failed: bool,
}

impl MessageSink {
    fn send(&mut self, write: impl FnOnce(&FrameWriter) -> io::Result<()>) -> io::Result<()> {
        let writer = &self.connection.writer;
        // A peer that has sent its Close waits for ours, not for the rest of a long history.
        if matches!(self.connection.peer(), PeerState::SentClose(_)) {
            return Err(io::ErrorKind::BrokenPipe.into());
        }
        let written = write(writer);
        self.has_failed |= written.is_err() && !writer.is_closed();
        written
    }
}

impl Sink for MessageSink {
    fn write(&mut self, lines: &[u8]) -> io::Result<()> {
        self.send(|writer| writer.write_lines(lines))
    }

    fn keep_alive(&mut self) -> io::Result<Option<Instant>> {
        if self.last_ping.elapsed() >= self.ping_interval {
            self.last_ping = Instant::now();
            self.send(FrameWriter::write_ping)?;
        }
        Ok(self.last_ping.checked_add(self.ping_interval))
    }

    fn close(&mut self) {
        if !self.has_failed
            && let Err(error) = self.connection.closing_handshake()
        {
            tracing::debug!(%error, "cannot close a WebSocket in order");
        }
        drop(self.connection.socket.shutdown(Shutdown::Both));
    }
}
