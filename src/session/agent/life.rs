//! One agent of a session, from its start to its end, and what it is doing.

use std::sync::Arc;

use parking_lot::Mutex;

use crate::error::Error;
use crate::id::TurnId;
use crate::session::post::Post;
use crate::threads::Latch;

pub(crate) struct Life {
    /// It has been told to stop, and may still read its mail and write.
    pub(crate) stopping: Latch,
    /// It has died or stopped, and can write nothing.
    pub(crate) gone: Latch,
    calls: Mutex<Calls>,
    events: Post<(Arc<Life>, AgentEvent)>,
}

#[derive(Default)]
struct Calls {
    count: u64,
    current: Option<AgentCall>,
}

/// One call of one of the agent's methods.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct AgentCall {
    number: u64,
    /// The turn, if the method is `prompt`.
    pub(crate) prompt: Option<TurnId>,
}

/// What the event loop hears of an agent.
pub(crate) enum AgentEvent {
    Ready {
        concurrency: usize,
    },
    EnteredPrompt(TurnId),
    LeftPrompt(TurnId),
    Died(Error),
    /// Its thread has ended for good.
    Exited,
}

impl Life {
    pub(in crate::session) fn new(events: Post<(Arc<Self>, AgentEvent)>) -> Arc<Self> {
        Arc::new(Self {
            stopping: Latch::default(),
            gone: Latch::default(),
            calls: Mutex::default(),
            events,
        })
    }

    pub(crate) fn report(self: &Arc<Self>, event: AgentEvent) {
        self.events.send((Arc::clone(self), event));
    }

    pub(crate) fn begin_call(self: &Arc<Self>, prompt: Option<TurnId>) {
        let mut calls = self.calls.lock();
        calls.count += 1;
        calls.current = Some(AgentCall {
            number: calls.count,
            prompt,
        });
        drop(calls);
        if let Some(turn) = prompt {
            self.report(AgentEvent::EnteredPrompt(turn));
        }
    }

    pub(crate) fn end_call(self: &Arc<Self>) {
        let ended = self.calls.lock().current.take();
        if let Some(turn) = ended.and_then(|call| call.prompt) {
            self.report(AgentEvent::LeftPrompt(turn));
        }
    }

    pub(crate) fn current_call(&self) -> Option<AgentCall> {
        self.calls.lock().current
    }
}
