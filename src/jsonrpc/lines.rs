//! What a transport has to provide, and the form that it takes on a byte stream.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::time::Instant;

pub(crate) enum Line {
    Whole,
    /// The buffer has its start, if the transport could keep that; the rest was skipped.
    TooLong,
    End,
}

pub(crate) trait Source: Send {
    /// Puts the next message in the empty `buffer`.
    fn read(&mut self, buffer: &mut Vec<u8>, limit: usize) -> io::Result<Line>;
}

impl Source for Box<dyn Source> {
    fn read(&mut self, buffer: &mut Vec<u8>, limit: usize) -> io::Result<Line> {
        (**self).read(buffer, limit)
    }
}

pub(crate) trait Sink: Send {
    /// Sends a batch of whole messages, each ended by LF.
    fn write(&mut self, lines: &[u8]) -> io::Result<()>;

    /// Does whatever keeps a quiet link alive, and returns when to be called again.
    fn keep_alive(&mut self) -> io::Result<Option<Instant>> {
        Ok(None)
    }

    /// Nothing more will be written. A transport that can should also make the source's `read`
    /// return.
    fn close(&mut self) {}
}

pub(crate) struct Lines<R>(BufReader<R>);

impl<R: Read> Lines<R> {
    pub(crate) fn new(reader: R) -> Self {
        Self(BufReader::new(reader))
    }
}

impl<R: Read + Send> Source for Lines<R> {
    fn read(&mut self, buffer: &mut Vec<u8>, limit: usize) -> io::Result<Line> {
        if self
            .0
            .by_ref()
            .take((limit as u64).saturating_add(1))
            .read_until(b'\n', buffer)?
            == 0
        {
            return Ok(Line::End);
        }
        if buffer.pop_if(|last| *last == b'\n').is_some() || buffer.len() <= limit {
            return Ok(Line::Whole);
        }
        self.0.skip_until(b'\n').map(|_| Line::TooLong)
    }
}

pub(crate) struct Writes<W>(pub(crate) W);

impl<W: Write + Send> Sink for Writes<W> {
    fn write(&mut self, lines: &[u8]) -> io::Result<()> {
        self.0.write_all(lines).and_then(|()| self.0.flush())
    }
}
