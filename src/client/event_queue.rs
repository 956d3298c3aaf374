//! The events that the caller has not taken. When they are too many or too large the client stops
//! reading, which loses nothing.

use std::collections::VecDeque;
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender, select};

use super::event::ClientEvent;
use crate::threads::Latch;

const MOST_EVENTS: usize = 256;
/// One event that is larger goes into an empty queue.
const MOST_BYTES: usize = 16 << 20;
const FIRST_PAUSE: Duration = Duration::from_micros(100);
const LONGEST_PAUSE: Duration = Duration::from_millis(50);

pub(super) struct EventQueue {
    sender: Sender<ClientEvent>,
    /// The sizes of the latest events, oldest first. The channel's length tells how many of them
    /// are still unread.
    sizes: VecDeque<usize>,
    bytes: usize,
}

impl EventQueue {
    pub(super) fn new() -> (Self, Receiver<ClientEvent>) {
        let (sender, receiver) = crossbeam_channel::bounded(MOST_EVENTS);
        let queue = Self {
            sender,
            sizes: VecDeque::new(),
            bytes: 0,
        };
        (queue, receiver)
    }

    /// Waits for room, or discards the event once `dropped` is set.
    pub(super) fn push(&mut self, event: ClientEvent, size: usize, dropped: &Latch) {
        // The caller holds a plain receiver, and a channel that is not full does not tell its
        // sender of a receive. So this looks again, and only while the queue is over its size.
        let mut pause = FIRST_PAUSE;
        while !self.has_room(size) {
            if dropped.wait_for(pause) {
                return;
            }
            pause = LONGEST_PAUSE.min(pause * 2);
        }
        self.sizes.push_back(size);
        self.bytes += size;
        select! {
            send(self.sender, event) -> _ => {}
            recv(dropped.channel()) -> _ => {}
        }
    }

    fn has_room(&mut self, size: usize) -> bool {
        let taken = self.sizes.len().saturating_sub(self.sender.len());
        self.bytes -= self.sizes.drain(..taken).sum::<usize>();
        self.sizes.is_empty() || self.bytes + size <= MOST_BYTES
    }
}
