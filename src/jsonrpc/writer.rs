//! A thread that writes queued lines, so that no sender waits for a peer that does not read.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

use super::lines::Sink;
use crate::error::{Error, Result};
use crate::threads::{self, Latch};

/// What a line costs beside its text, so that many short lines are bounded too.
const LINE_OVERHEAD: usize = 64;
/// The room for urgent lines in a queue that is past its limit.
const URGENT_BYTES: usize = 256 << 10;
/// The slots that an empty queue keeps.
const KEPT_SLOTS: usize = 64;

/// Dropping it is the same as [`close`](Self::close).
pub(crate) struct Writer {
    shared: Arc<Shared>,
    limit_name: &'static str,
    most_bytes: usize,
}

#[derive(Default)]
struct Shared {
    queue: Mutex<Queue>,
    changed: Condvar,
    /// Set once the sink is closed and dropped.
    ended: Latch,
}

#[derive(Default)]
struct Queue {
    lines: VecDeque<String>,
    /// The cost of `lines` and of the line that is being written.
    unwritten: usize,
    /// The cost of the urgent lines that were let in since `unwritten` went past the limit. The
    /// line that took it there may be of any size, so their room is counted apart.
    urgent: usize,
    is_closed: bool,
}

impl Writer {
    /// `role` names the thread, and `limit_name` is what [`Error::Limit`] calls `most_bytes`.
    pub(crate) fn start(
        role: &str,
        mut sink: Box<dyn Sink>,
        limit_name: &'static str,
        most_bytes: usize,
    ) -> Result<Self> {
        let shared = Arc::<Shared>::default();
        let end = EndOnDrop(Arc::clone(&shared));
        threads::spawn(role, move || {
            end.0.write_lines(&mut *sink);
            sink.close();
            drop(sink);
            drop(end);
        })?;
        Ok(Self {
            shared,
            limit_name,
            most_bytes,
        })
    }

    /// Queues a line that ends with LF, and never blocks. It fails with [`Error::Limit`] if more
    /// than the limit is unwritten already, so a line of any size fits an empty queue. After a
    /// close or a failed write it fails with [`Error::Io`].
    pub(crate) fn send(&self, line: String) -> Result<()> {
        self.push(line, 0)
    }

    /// Like [`send`](Self::send), with extra room for a small control line. The line keeps its
    /// place in the order, since a cancel must follow what it cancels.
    pub(crate) fn send_urgent(&self, line: String) -> Result<()> {
        self.push(line, URGENT_BYTES)
    }

    /// Whether [`send`](Self::send) would fail for want of room.
    pub(crate) fn is_full(&self) -> bool {
        self.shared.queue.lock().unwritten > self.most_bytes
    }

    /// Takes no more lines. The thread writes those that are queued, closes the sink and ends.
    pub(crate) fn close(&self) {
        self.shared.queue.lock().is_closed = true;
        self.shared.changed.notify_one();
    }

    /// Closes, and waits for the thread to end. It gives up once `patience` has passed without a
    /// line being written.
    pub(crate) fn close_and_wait(&self, patience: Duration) {
        self.close();
        loop {
            let before = self.shared.queue.lock().unwritten;
            if self.shared.ended.wait_for(patience) || self.shared.queue.lock().unwritten == before
            {
                return;
            }
        }
    }

    fn push(&self, mut line: String, extra_room: usize) -> Result<()> {
        line.shrink_to_fit();
        let mut queue = self.shared.queue.lock();
        if queue.is_closed {
            return Err(Error::io("send a message", io::ErrorKind::BrokenPipe));
        }
        if queue.unwritten <= self.most_bytes {
            queue.urgent = 0;
        } else if queue.urgent + cost(&line) <= extra_room {
            queue.urgent += cost(&line);
        } else {
            return Err(Error::Limit {
                name: self.limit_name,
                value: self.most_bytes,
            });
        }
        queue.unwritten += cost(&line);
        queue.lines.push_back(line);
        self.shared.changed.notify_one();
        Ok(())
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        self.close();
    }
}

fn cost(line: &str) -> usize {
    line.len() + LINE_OVERHEAD
}

impl Shared {
    fn write_lines(&self, sink: &mut dyn Sink) {
        while let Some(line) = self.next_line() {
            if let Err(error) = sink.write(line.as_bytes()) {
                tracing::debug!(%error, "cannot write to a peer");
                return self.discard_lines();
            }
            self.queue.lock().unwritten -= cost(&line);
        }
    }

    fn next_line(&self) -> Option<String> {
        let mut queue = self.queue.lock();
        while queue.lines.is_empty() && !queue.is_closed {
            queue.lines.shrink_to(KEPT_SLOTS);
            self.changed.wait(&mut queue);
        }
        queue.lines.pop_front()
    }

    fn discard_lines(&self) {
        *self.queue.lock() = Queue {
            is_closed: true,
            ..Queue::default()
        };
    }
}

/// Tells senders and waiters that the thread has ended, even if a caller's own sink panics.
struct EndOnDrop(Arc<Shared>);

impl Drop for EndOnDrop {
    fn drop(&mut self) {
        self.0.discard_lines();
        self.0.ended.set();
    }
}

#[cfg(test)]
mod tests {
    use crossbeam_channel::{Receiver, Sender};

    use super::*;

    /// Each write waits until the test takes it.
    struct Rendezvous(Sender<Vec<u8>>);

    impl Sink for Rendezvous {
        fn write(&mut self, lines: &[u8]) -> io::Result<()> {
            self.0.send(lines.to_vec()).map_err(io::Error::other)
        }

        fn close(&mut self) {
            drop(self.0.send(b"closed".to_vec()));
        }
    }

    fn start() -> (Writer, Receiver<Vec<u8>>) {
        let (sender, written) = crossbeam_channel::bounded(0);
        let writer = Writer::start("test", Box::new(Rendezvous(sender)), "backlog", 1000);
        (writer.expect("a thread"), written)
    }

    #[test]
    fn a_full_queue_takes_only_urgent_lines_and_is_written_in_order_after_a_drop() {
        let (writer, written) = start();
        let long = "x".repeat(2 * URGENT_BYTES);
        assert!(writer.send(long.clone()).is_ok());
        assert!(matches!(
            writer.send("refused".into()),
            Err(Error::Limit {
                name: "backlog",
                value: 1000
            })
        ));
        let urgent = (0..)
            .take_while(|_| writer.send_urgent("cancel".into()).is_ok())
            .count();
        assert_eq!(urgent, URGENT_BYTES / cost("cancel"));
        drop(writer);
        let expected = long + &"cancel".repeat(urgent) + "closed";
        assert!(written.iter().flatten().eq(expected.bytes()));
    }

    #[test]
    fn a_written_line_gives_its_room_back() {
        let (writer, written) = start();
        assert!(writer.send("x".repeat(900)).is_ok());
        assert!(writer.send("y".into()).is_ok());
        assert!(writer.send("z".into()).is_err());
        assert_eq!(written.iter().take(2).count(), 2);
        assert!(writer.send("z".into()).is_ok());
    }

    #[test]
    fn a_failed_write_ends_the_writer() {
        let (writer, written) = start();
        drop(written);
        assert!(writer.send("lost".into()).is_ok());
        writer.shared.ended.wait();
        assert!(matches!(writer.send("x".into()), Err(Error::Io { .. })));
    }
}
