//! What a queue has to tell, as the threads that fill it see it.
//!
//! Its lock is taken under the library's others, so nothing is dropped or called under it.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Instant;

use parking_lot::{Condvar, Mutex};

use super::background::Place;
use super::event::rejoin_event;
use super::status::{Failure, Result};
use crate::journal::Wake;
use crate::threads::{Permit, Readiness};
use crate::{Error, PromptHandle, Session};

#[derive(Default)]
pub(super) struct Ready {
    state: Mutex<State>,
    changed: Condvar,
    /// Set while `next` would not wait.
    pub(super) readiness: Readiness,
}

#[derive(Default)]
struct State {
    items: VecDeque<Item>,
    /// The calls whose results are still to come.
    running: usize,
    is_host_closed: bool,
    is_freed: bool,
}

pub(super) enum Item {
    Woken(Arc<Watch>),
    Finished(Box<Finished>),
}

pub(super) struct Finished {
    pub(super) event: rejoin_event,
    pub(super) tag: u64,
    pub(super) result: Result<Given>,
    /// Results that nobody reads count against the bounds.
    pub(super) _place: Place,
}

/// What a call that succeeded hands to C.
#[derive(Default)]
pub(super) struct Given {
    pub(super) json: String,
    pub(super) session: Option<Session>,
    pub(super) turn: Option<(PromptHandle, Watched)>,
    pub(super) _bytes: Option<Permit>,
}

/// A subscription, a turn or the feed. It is in the list once, however often it is woken.
pub(super) struct Watch {
    ready: Arc<Ready>,
    pub(super) event: rejoin_event,
    pub(super) tag: u64,
    is_listed: AtomicBool,
    is_dropped: AtomicBool,
}

/// A handle's hold on its watch. Without it the queue tells nothing more, since the tag may be a
/// pointer that was freed with the handle.
pub(super) struct Watched(pub(super) Arc<Watch>);

impl Drop for Watched {
    fn drop(&mut self) {
        self.0.is_dropped.store(true, SeqCst);
    }
}

impl Watch {
    /// From now on a wake-up lists it.
    pub(super) fn arm(&self) {
        self.is_listed.store(false, SeqCst);
    }

    pub(super) fn is_dropped(&self) -> bool {
        self.is_dropped.load(SeqCst)
    }

    pub(super) fn list(self: &Arc<Self>) {
        if !self.is_listed.swap(true, SeqCst) {
            self.ready.push(Item::Woken(Arc::clone(self)));
        }
    }

    pub(super) fn waker(self: &Arc<Self>) -> Arc<dyn Wake> {
        Arc::new(Waker(Arc::clone(self)))
    }
}

struct Waker(Arc<Watch>);

impl Wake for Waker {
    fn wake(&self) {
        self.0.list();
    }
}

impl Ready {
    /// It is not armed yet.
    pub(super) fn watch(self: &Arc<Self>, event: rejoin_event, tag: u64) -> Watched {
        Watched(Arc::new(Watch {
            ready: Arc::clone(self),
            event,
            tag,
            is_listed: AtomicBool::new(true),
            is_dropped: AtomicBool::new(false),
        }))
    }

    /// Each is followed by one `Item::Finished`, unless the queue is freed.
    pub(super) fn begin_call(&self) {
        self.change(|state| state.running += 1);
    }

    pub(super) fn push(&self, item: Item) {
        let _refused = self.change(|state| {
            if state.is_freed {
                return Some(item);
            }
            state.running -= usize::from(matches!(item, Item::Finished(_)));
            state.items.push_back(item);
            None
        });
    }

    /// `None` waits for ever.
    pub(super) fn next(&self, deadline: Option<Instant>) -> Result<Item> {
        let mut state = self.state.lock();
        let must_wait = |state: &mut State| !state.has_news();
        match deadline {
            Some(at) => _ = self.changed.wait_while_until(&mut state, must_wait, at),
            None => self.changed.wait_while(&mut state, must_wait),
        }
        if !state.has_news() {
            return Err(Failure::timeout());
        }
        let item = state.items.pop_front();
        if !state.has_news() {
            self.readiness.clear();
        }
        item.ok_or_else(|| Error::Closed.into())
    }

    pub(super) fn is_freed(&self) -> bool {
        self.state.lock().is_freed
    }

    pub(super) fn free(&self) {
        let _unread = self.change(|state| {
            state.is_freed = true;
            std::mem::take(&mut state.items)
        });
    }

    fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.state.lock();
        let had_news = state.has_news();
        let changed = change(&mut state);
        match (had_news, state.has_news()) {
            (false, true) => {
                self.readiness.set();
                self.changed.notify_one();
            }
            (true, false) => self.readiness.clear(),
            _ => {}
        }
        changed
    }
}

/// The host has closed.
impl Wake for Ready {
    fn wake(&self) {
        self.change(|state| state.is_host_closed = true);
    }
}

impl State {
    fn has_news(&self) -> bool {
        !self.items.is_empty() || (self.is_host_closed && self.running == 0)
    }
}
