//! Who is attached to a session, and what the agent has asked of them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use crossbeam_channel::{Receiver, Sender, select};
use parking_lot::Mutex;
use serde_json::Value;

use super::approval::{Approval, ToolCall};
use super::core::Core;
use super::seat::{CloseReason, Seat};
use crate::access::{Actor, Scope};
use crate::error::{Error, Result};
use crate::id::Offset;
use crate::threads::alarm;

/// Requests and notifications that clients have not taken or answered yet.
const MOST_ERRANDS: usize = 1024;
/// A timer stands still while the machine sleeps, so the wall clock is looked at this often while a
/// grant can expire.
const EXPIRY_POLL: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Desk {
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    seats: Vec<Arc<Seat>>,
    errands: BTreeMap<u64, Arc<Errand>>,
    last_id: u64,
    closed: Option<CloseReason>,
}

/// Something for a client that is not a record. It leaves once that client's cursor has passed
/// `after`.
pub(super) struct Errand {
    pub(super) id: u64,
    pub(super) after: u64,
    pub(super) task: Task,
}

pub(super) enum Task {
    /// For every seat that may approve, present or to come.
    Question {
        call: Arc<ToolCall>,
        choice: Sender<(Approval, Actor)>,
    },
    /// For one seat. A notification has no `reply`.
    Request {
        seat: u64,
        method: String,
        params: Value,
        reply: Option<Sender<Result<Value>>>,
    },
}

impl Errand {
    fn is_for(&self, seat: &Seat) -> bool {
        match &self.task {
            Task::Question { .. } => seat.grant.scope() >= Scope::Approve,
            Task::Request { seat: target, .. } => *target == seat.id,
        }
    }
}

impl State {
    fn post(&mut self, after: u64, task: Task) -> u64 {
        self.last_id += 1;
        let errand = Arc::new(Errand {
            id: self.last_id,
            after,
            task,
        });
        self.alert(&errand);
        self.errands.insert(errand.id, errand);
        self.last_id
    }

    fn alert(&self, errand: &Errand) {
        self.seats
            .iter()
            .filter(|seat| errand.is_for(seat))
            .for_each(|seat| seat.alert());
    }

    /// The requests that were for this seat go with it, which fails them.
    fn unseat(&mut self, seat: &Seat, reason: CloseReason) {
        self.seats.retain(|other| other.id != seat.id);
        self.errands.retain(|_, errand| match &errand.task {
            Task::Request {
                seat: target,
                reply,
                ..
            } if *target == seat.id => {
                reply
                    .as_ref()
                    .inspect(|reply| drop(reply.try_send(Err(Error::NoClient))));
                false
            }
            _ => true,
        });
        seat.close(reason);
    }
}

impl Desk {
    pub(super) fn register(&self, seat: &Arc<Seat>) -> Result<()> {
        let mut state = self.state.lock();
        if state.closed.is_some() {
            return Err(Error::Closed);
        }
        state.seats.push(Arc::clone(seat));
        Ok(())
    }

    pub(super) fn unseat(&self, seat: &Seat, reason: CloseReason) {
        self.state.lock().unseat(seat, reason);
    }

    pub(super) fn close(&self, reason: CloseReason) {
        let mut state = self.state.lock();
        state.closed = Some(reason);
        state
            .seats
            .clone()
            .iter()
            .for_each(|seat| state.unseat(seat, reason));
    }

    /// Unseats those whose grant has run out, whether or not they are reading, and returns when to
    /// look again.
    pub(super) fn revoke_expired(&self) -> Option<Duration> {
        let mut state = self.state.lock();
        let expired: Vec<Arc<Seat>> = state
            .seats
            .iter()
            .filter(|seat| seat.grant.has_expired())
            .cloned()
            .collect();
        expired
            .iter()
            .for_each(|seat| state.unseat(seat, CloseReason::Revoked));
        let next = state
            .seats
            .iter()
            .filter_map(|seat| seat.grant.expiry())
            .min()?;
        Some(
            next.duration_since(SystemTime::now())
                .unwrap_or_default()
                .min(EXPIRY_POLL),
        )
    }

    pub(super) fn with_seats<T>(&self, look: impl FnOnce(&[Arc<Seat>]) -> T) -> T {
        look(&self.state.lock().seats)
    }

    /// The first open errand for a seat whose id is above `last`.
    pub(super) fn next_errand(&self, seat: &Seat, last: u64) -> Option<Arc<Errand>> {
        self.state
            .lock()
            .errands
            .range(last + 1..)
            .map(|(_, errand)| errand)
            .find(|errand| errand.is_for(seat))
            .cloned()
    }

    /// Moves the ids that are no longer open from `asked` to `closed`.
    pub(super) fn sift(&self, asked: &mut Vec<u64>, closed: &mut Vec<u64>) {
        let state = self.state.lock();
        closed.extend(asked.extract_if(.., |id| !state.errands.contains_key(id)));
    }

    /// Removing an errand is what earns the right to answer it.
    pub(super) fn claim(&self, id: u64) -> bool {
        let mut state = self.state.lock();
        state
            .errands
            .remove(&id)
            .inspect(|errand| state.alert(errand))
            .is_some()
    }

    /// Waits for the first choice, unless one of `stops` disconnects or the deadline passes.
    pub(super) fn ask(
        &self,
        request: Offset,
        call: &ToolCall,
        stops: [&Receiver<()>; 2],
        deadline: Option<Instant>,
    ) -> Option<(Approval, Actor)> {
        let (choice, chosen) = crossbeam_channel::bounded(1);
        let id = self.state.lock().post(
            request.0,
            Task::Question {
                call: Arc::new(call.clone()),
                choice,
            },
        );
        select! {
            recv(chosen) -> choice => return choice.ok(),
            recv(stops[0]) -> _ => {}
            recv(stops[1]) -> _ => {}
            recv(alarm(deadline)) -> _ => {}
        }
        if self.claim(id) {
            None
        } else {
            chosen.recv().ok()
        }
    }

    pub(super) fn request(
        &self,
        core: &Core,
        method: &str,
        params: Value,
        stops: [&Receiver<()>; 2],
    ) -> Result<Value> {
        let (reply, replied) = crossbeam_channel::bounded(1);
        let id = self.send(core, method, params, Some(reply))?;
        select! {
            recv(replied) -> result => return result.unwrap_or(Err(Error::NoClient)),
            recv(stops[0]) -> _ => {}
            recv(stops[1]) -> _ => {}
        }
        self.claim(id);
        Err(Error::Cancelled)
    }

    /// Picks the controlling client that attached last, among those that offer the method.
    pub(super) fn send(
        &self,
        core: &Core,
        method: &str,
        params: Value,
        reply: Option<Sender<Result<Value>>>,
    ) -> Result<u64> {
        let after = core.log.journal.with_state(|state| state.high);
        let mut state = self.state.lock();
        // What names no session may be about the owner's login, or about another session.
        let is_for_owner = params.get("sessionId").is_some_and(Value::is_null);
        let capable = |seat: &&Arc<Seat>| {
            seat.allows(Scope::Control) && seat.serves(method) && !(is_for_owner && seat.is_guest)
        };
        let seat = state.seats.iter().rfind(capable).ok_or(Error::NoClient)?.id;
        if state.errands.len() >= MOST_ERRANDS {
            return Err(Error::Limit {
                name: "open requests to clients",
                value: MOST_ERRANDS,
            });
        }
        let mut params = match params {
            Value::Object(params) => params,
            Value::Null => serde_json::Map::new(),
            _ => return Err(Error::invalid("params must be an object")),
        };
        if params.insert("sessionId".to_owned(), core.id.as_str().into()) == Some(Value::Null) {
            params.shift_remove("sessionId");
        }
        Ok(state.post(
            after,
            Task::Request {
                seat,
                method: method.to_owned(),
                params: params.into(),
                reply,
            },
        ))
    }
}
