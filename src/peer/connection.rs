//! The handshake, and the two halves of a connection.

use std::io::ErrorKind;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::Duration;

use super::streams::Streams;
use crate::error::{Error, Result, RpcError};
use crate::jsonrpc::{self, Message, Reader, Source, Writer};
use crate::offers::Offers;
use crate::random::random_hex;

pub(crate) const MOST_UNSENT_BYTES: usize = 64 << 20;
/// The largest record, and its frame.
const LONGEST_LINE: usize = (1 << 30) + 4096;
/// How long a closing connection waits for the server to take one more message.
const CLOSE_PATIENCE: Duration = Duration::from_secs(5);

/// Sends `initialize`, and does not wait for [`Heard::Greeting`]. Requests may follow at once.
pub(crate) fn open(streams: Streams, offers: &Offers) -> Result<(Incoming, Outgoing)> {
    let limit_name = "bytes that the server has not read";
    let outgoing = Outgoing {
        writer: Writer::start("peer-out", streams.sink, limit_name, MOST_UNSENT_BYTES)?,
        socket: streams.socket,
    };
    let hello = offers.hello().to_string();
    // No caller has this id, not even one that relays the handshake of another peer.
    let hello_id = format!(r#""rejoin.hello.{}""#, random_hex::<8>()?);
    outgoing.send(jsonrpc::raw_call(Some(&hello_id), "initialize", &hello))?;
    let reader = Reader::new(streams.source);
    Ok((Incoming { reader, hello_id }, outgoing))
}

pub(crate) enum Heard<'a> {
    /// The response to the handshake.
    Greeting(Result<&'a str, RpcError>),
    Message(Message<'a>),
    Garbled,
}

impl<'a> Heard<'a> {
    pub(crate) fn in_line(line: &'a str, hello_id: &str) -> Self {
        match jsonrpc::parse(line) {
            Ok(Message::Response { id, result }) if id == hello_id => Self::Greeting(result),
            Ok(message) => Self::Message(message),
            Err(_) => Self::Garbled,
        }
    }
}

pub(crate) struct Incoming {
    reader: Reader<Box<dyn Source>>,
    /// As JSON text.
    pub(crate) hello_id: String,
}

/// It fails only when the connection is lost. A line that is too long or no UTF-8 is empty.
fn next_line(reader: &mut Reader<Box<dyn Source>>) -> Result<&str> {
    let line = reader.next_verbatim(LONGEST_LINE);
    let line = line.and_then(|line| line.ok_or(ErrorKind::UnexpectedEof.into()));
    line.map_err(|cause| Error::io("talk to the server", cause))
}

impl Incoming {
    #[cfg(feature = "web")]
    pub(crate) fn next_line(&mut self) -> Result<&str> {
        next_line(&mut self.reader)
    }

    pub(crate) fn next(&mut self) -> Result<Heard<'_>> {
        next_line(&mut self.reader).map(|line| Heard::in_line(line, &self.hello_id))
    }

    /// The size in bytes of the last message.
    pub(crate) fn last_len(&self) -> usize {
        self.reader.last_len()
    }

    /// Whether the next line is sure to need no wait.
    #[cfg(feature = "web")]
    pub(crate) fn has_line(&self) -> bool {
        self.reader.source.has_line()
    }
}

/// Dropping it is the same as [`close`](Self::close).
pub(crate) struct Outgoing {
    writer: Writer,
    socket: Option<Arc<dyn AsFd + Send + Sync>>,
}

impl Outgoing {
    /// It never waits. It is [`Error::Limit`] while too much is unsent, and
    /// [`Error::Disconnected`] after a close or a failed write.
    pub(crate) fn send(&self, line: String) -> Result<()> {
        self.writer.send(line).map_err(for_caller)
    }

    /// For a cancel or an answer, which has room when a request has none. It keeps its place.
    pub(crate) fn send_urgent(&self, line: String) -> Result<()> {
        self.writer.send_urgent(line).map_err(for_caller)
    }

    /// What is queued is still written. The server then ends the connection.
    pub(crate) fn close(&self) {
        self.writer.close();
    }

    /// Ends the connection whatever the server does, once that has stopped taking what is queued.
    /// It may wait, so it must not be called under a lock.
    pub(crate) fn hang_up(&self) {
        self.writer.close_and_wait(CLOSE_PATIENCE);
        if let Some(socket) = &self.socket {
            // It fails only if the connection has ended already.
            let _ = rustix::net::shutdown(socket.as_fd(), rustix::net::Shutdown::Both);
        }
    }

    /// Whether [`hang_up`](Self::hang_up) ends a read that is blocked on the other half.
    pub(crate) fn can_interrupt_reads(&self) -> bool {
        self.socket.is_some()
    }
}

fn for_caller(error: Error) -> Error {
    match error {
        Error::Io { .. } => Error::Disconnected,
        other => other,
    }
}
