//! Hands each change to every feed, and remembers what is in progress for the feeds to come.
//!
//! No other lock but a waker's is taken under its own, and nothing is waited for.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, OnceLock};

use crossbeam_channel::{Receiver, Sender};
use parking_lot::Mutex;

use super::change::{Change, ChangeKind, FeedEvent};
use crate::id::{Owner, SessionId};
use crate::journal::Wake;
use crate::threads::{Readiness, unix_millis};

/// One for a host.
#[derive(Default)]
pub(crate) struct Publisher(Mutex<State>);

/// Publishes the changes of one session.
#[derive(Clone)]
pub(crate) struct Announcer {
    pub(crate) publisher: Arc<Publisher>,
    pub(crate) session: SessionId,
    pub(crate) owner: Option<Owner>,
}

impl Announcer {
    pub(crate) fn announce(&self, kind: ChangeKind) {
        (self.publisher).publish(&self.session, self.owner.as_ref(), kind);
    }
}

#[derive(Default)]
struct State {
    /// Each session's `Loaded`, `TurnStarted` and `QuestionOpened` that nothing has ended yet.
    in_progress: HashMap<SessionId, Vec<Change>>,
    queues: HashMap<u64, Queue>,
    last_id: u64,
    is_closed: bool,
}

struct Queue {
    /// It hears only of this owner's sessions, if there is one.
    owner: Option<Owner>,
    changes: VecDeque<Change>,
    /// How many at the front tell what was in progress. They do not count against `capacity`.
    replayed: usize,
    capacity: usize,
    /// Once one is dropped so are all, until the reader has been told.
    missed: u64,
    signal: Arc<Signal>,
}

/// It is raised while its queue has something to give.
pub(super) struct Signal {
    wakeup: Sender<()>,
    pub(super) ready: Receiver<()>,
    pub(super) readiness: Readiness,
    pub(super) waker: OnceLock<Arc<dyn Wake>>,
}

impl Signal {
    fn raise(&self) {
        // If it is full, it holds a wake-up already.
        let _ = self.wakeup.try_send(());
        self.readiness.set();
        self.waker.get().into_iter().for_each(|waker| waker.wake());
    }

    fn lower(&self) {
        let _ = self.ready.try_recv();
        self.readiness.clear();
    }
}

impl Publisher {
    pub(crate) fn publish(&self, session: &SessionId, owner: Option<&Owner>, kind: ChangeKind) {
        let change = |kind| Change {
            session: session.clone(),
            owner: owner.cloned(),
            kind,
            ts: unix_millis(),
        };
        let mut state = self.0.lock();
        match kind {
            ChangeKind::Loaded
            | ChangeKind::TurnStarted { .. }
            | ChangeKind::QuestionOpened { .. } => {
                let begun = change(kind);
                state.send(&begun);
                let all = state.in_progress.entry(session.clone()).or_default();
                return all.push(begun);
            }
            ChangeKind::TurnEnded { turn, .. } => {
                state.end(session, |begun| begun == ChangeKind::TurnStarted { turn });
            }
            ChangeKind::QuestionClosed { id } => {
                let was_open = state.end(session, |begun| question_of(begun) == Some(id));
                if !was_open {
                    return;
                }
            }
            ChangeKind::Unloaded => {
                // A question's own thread may get to close it only after this.
                let left = state.in_progress.remove(session).unwrap_or_default();
                for id in left.iter().filter_map(|begun| question_of(begun.kind)) {
                    state.send(&change(ChangeKind::QuestionClosed { id }));
                }
                if !left.iter().any(|begun| begun.kind == ChangeKind::Loaded) {
                    return;
                }
            }
            _ => {}
        }
        if !state.queues.is_empty() {
            state.send(&change(kind));
        }
    }

    pub(crate) fn close(&self) {
        let mut state = self.0.lock();
        state.is_closed = true;
        state.queues.values().for_each(|queue| queue.signal.raise());
    }

    pub(super) fn register(&self, capacity: usize, owner: Option<Owner>) -> (u64, Arc<Signal>) {
        let (wakeup, ready) = crossbeam_channel::bounded(1);
        let signal = Arc::new(Signal {
            wakeup,
            ready,
            readiness: Readiness::default(),
            waker: OnceLock::new(),
        });
        let mut queue = Queue {
            owner,
            changes: VecDeque::new(),
            replayed: 0,
            capacity: capacity.max(1),
            missed: 0,
            signal: Arc::clone(&signal),
        };
        let state = &mut *self.0.lock();
        queue.replay(&state.in_progress);
        if state.is_closed || !queue.is_empty() {
            signal.raise();
        }
        state.last_id += 1;
        state.queues.insert(state.last_id, queue);
        (state.last_id, signal)
    }

    pub(super) fn unregister(&self, id: u64) {
        self.0.lock().queues.remove(&id);
    }

    pub(super) fn has_event(&self, id: u64) -> bool {
        let state = self.0.lock();
        state.is_closed || state.queues.get(&id).is_some_and(|queue| !queue.is_empty())
    }

    pub(super) fn next(&self, id: u64) -> Option<FeedEvent> {
        let state = &mut *self.0.lock();
        let queue = state.queues.get_mut(&id)?;
        let event = if let Some(change) = queue.changes.pop_front() {
            queue.replayed = queue.replayed.saturating_sub(1);
            Some(FeedEvent::Change(change))
        } else if queue.missed > 0 {
            let missed = std::mem::take(&mut queue.missed);
            queue.replay(&state.in_progress);
            Some(FeedEvent::Lagged { missed })
        } else {
            state.is_closed.then_some(FeedEvent::Closed)
        };
        if state.is_closed || !queue.is_empty() {
            // The reader may have taken the wake-up, and take just one event for each.
            let _ = queue.signal.wakeup.try_send(());
        } else {
            queue.signal.lower();
        }
        event
    }
}

impl State {
    fn send(&mut self, change: &Change) {
        for queue in self.queues.values_mut().filter(|queue| queue.wants(change)) {
            if queue.is_empty() {
                queue.signal.raise();
            }
            if queue.missed > 0 || queue.changes.len() - queue.replayed >= queue.capacity {
                queue.missed += 1;
            } else {
                queue.changes.push_back(change.clone());
            }
        }
    }

    /// Returns whether it was in progress.
    fn end(&mut self, session: &SessionId, is_it: impl Fn(ChangeKind) -> bool) -> bool {
        let Some(all) = self.in_progress.get_mut(session) else {
            return false;
        };
        let place = all.iter().position(|begun| is_it(begun.kind));
        place.map(|place| all.remove(place)).is_some()
    }
}

impl Queue {
    fn is_empty(&self) -> bool {
        self.changes.is_empty() && self.missed == 0
    }

    fn wants(&self, change: &Change) -> bool {
        self.owner.is_none() || self.owner == change.owner
    }

    fn replay(&mut self, in_progress: &HashMap<SessionId, Vec<Change>>) {
        let begun = in_progress.values().flatten();
        self.changes = begun.filter(|change| self.wants(change)).cloned().collect();
        self.replayed = self.changes.len();
    }
}

fn question_of(kind: ChangeKind) -> Option<u64> {
    match kind {
        ChangeKind::QuestionOpened { id, .. } => Some(id),
        _ => None,
    }
}
