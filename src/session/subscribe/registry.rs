//! Who is attached to a session, and what the agent has asked of them.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant, SystemTime};

use crossbeam_channel::{Receiver, Sender, select};
use parking_lot::Mutex;
use serde_json::{Map, Value};

use super::subscriber::{CloseReason, Subscriber};
use crate::access::{Actor, Grant, Scope};
use crate::error::{Error, Result};
use crate::id::{Offset, SessionId};
use crate::journal::Journal;
use crate::json;
use crate::limits::Limits;
use crate::session::feed::change::ChangeKind;
use crate::session::feed::publisher::Announcer;
use crate::session::meters::Meters;
use crate::session::tool_call::{Approval, ToolCall};
use crate::session::usage::Lease;
use crate::threads::{self, Permit, Quota, alarm};

/// Requests and notifications that clients have not taken or answered yet.
const MOST_OPEN: usize = 1024;
/// A timer stands still while the machine sleeps, so the wall clock is looked at this often while a
/// grant can expire.
const EXPIRY_POLL: Duration = Duration::from_secs(1);

/// The method by which an agent puts a form to a person.
pub(crate) const FORM: &str = "elicitation/create";

pub(crate) struct Subscribers {
    pub(super) session: SessionId,
    pub(super) journal: Arc<Journal>,
    pub(super) meters: Arc<Meters>,
    feed: Announcer,
    request_bytes: Quota,
    approval_timeout: Duration,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// In the order in which they attached.
    attached: Vec<(Arc<Subscriber>, Lease)>,
    outgoing: BTreeMap<u64, Arc<Outgoing>>,
    last_id: u64,
    is_closed: bool,
}

/// Which of the controlling clients that offer a method may be asked.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Reach {
    /// The one that attached last.
    Present,
    /// The same, but no guest.
    Owner,
    /// All of them, and those to come, as for a permission. The first answer wins.
    PresentOrFuture,
}

/// Something for a client that is not a record. It leaves once that client's cursor has passed
/// `after`.
pub(super) struct Outgoing {
    pub(super) id: u64,
    pub(super) after: u64,
    pub(super) body: Body,
}

pub(super) enum Body {
    /// For every subscriber that may approve, present or to come.
    Question {
        call: Arc<ToolCall>,
        choice: Sender<(Approval, Actor)>,
    },
    /// A notification has no `reply`.
    Request {
        /// `None` for every subscriber that serves it, present or to come.
        subscriber: Option<u64>,
        method: String,
        params: Value,
        reply: Option<Sender<Result<Value>>>,
        _bytes: Permit,
    },
}

impl Outgoing {
    fn is_form(&self) -> bool {
        matches!(&self.body, Body::Request { method, reply: Some(_), .. } if method == FORM)
    }

    /// Whether a person is to answer it.
    fn is_question(&self) -> bool {
        matches!(self.body, Body::Question { .. }) || self.is_form()
    }

    fn is_for(&self, subscriber: &Subscriber) -> bool {
        match &self.body {
            Body::Question { .. } => subscriber.grant.scope() >= Scope::Approve,
            Body::Request {
                subscriber: Some(target),
                ..
            } => *target == subscriber.id,
            Body::Request { method, params, .. } => subscriber.serves(method, params),
        }
    }
}

impl State {
    fn subscribers(&self) -> impl DoubleEndedIterator<Item = &Arc<Subscriber>> {
        self.attached.iter().map(|(subscriber, _)| subscriber)
    }

    fn alert(&self, outgoing: &Outgoing) {
        for subscriber in self
            .subscribers()
            .filter(|subscriber| outgoing.is_for(subscriber))
        {
            subscriber.alert();
        }
    }
}

impl Subscribers {
    pub(crate) fn new(
        session: &SessionId,
        journal: &Arc<Journal>,
        limits: &Limits,
        meters: &Arc<Meters>,
        feed: &Announcer,
    ) -> Arc<Self> {
        Arc::new(Self {
            session: session.clone(),
            journal: Arc::clone(journal),
            meters: Arc::clone(meters),
            feed: feed.clone(),
            request_bytes: Quota::new("bytes of open requests to clients", limits.message_bytes),
            approval_timeout: limits.approval_timeout,
            state: Mutex::default(),
        })
    }

    fn post(&self, state: &mut State, after: u64, body: Body) -> u64 {
        state.last_id += 1;
        let id = state.last_id;
        let outgoing = Arc::new(Outgoing { id, after, body });
        if outgoing.is_question() {
            let is_form = outgoing.is_form();
            let opened = ChangeKind::QuestionOpened { id, is_form };
            self.feed.announce(opened);
        }
        state.alert(&outgoing);
        state.outgoing.insert(id, outgoing);
        id
    }

    fn note_closed(&self, outgoing: &Outgoing) {
        if outgoing.is_question() {
            let closed = ChangeKind::QuestionClosed { id: outgoing.id };
            self.feed.announce(closed);
        }
    }

    pub(super) fn register(&self, subscriber: &Arc<Subscriber>, lease: Lease) -> Result<()> {
        let mut state = self.state.lock();
        if state.is_closed {
            drop(state);
            return Err(Error::Closed);
        }
        state.attached.push((Arc::clone(subscriber), lease));
        Ok(())
    }

    pub(crate) fn close(&self, reason: CloseReason) {
        self.state.lock().is_closed = true;
        self.remove(reason, |_| true);
    }

    /// The requests that were for these subscribers go with them, which fails those.
    fn remove(&self, reason: CloseReason, is_leaving: impl Fn(&Subscriber) -> bool) {
        let mut state = self.state.lock();
        let leaving: Vec<_> = state
            .attached
            .extract_if(.., |(subscriber, _)| is_leaving(subscriber))
            .collect();
        for (leaver, _) in &leaving {
            state.outgoing.retain(|_, outgoing| match &outgoing.body {
                Body::Request {
                    subscriber, reply, ..
                } if *subscriber == Some(leaver.id) => {
                    self.note_closed(outgoing);
                    if let Some(reply) = reply {
                        drop(reply.try_send(Err(Error::NoClient)));
                    }
                    false
                }
                _ => true,
            });
            leaver.close(reason);
        }
        drop(state);
        drop(leaving);
    }

    /// Removes those whose grant has run out, whether or not they are reading, and returns when to
    /// look again.
    pub(crate) fn revoke_expired(&self) -> Option<Duration> {
        let first_expiry = || {
            self.state
                .lock()
                .subscribers()
                .filter_map(|one| one.grant.expiry())
                .min()
        };
        if first_expiry()? <= SystemTime::now() {
            self.remove(CloseReason::Revoked, |subscriber| {
                subscriber.grant.has_expired()
            });
        }
        let left = first_expiry()?.duration_since(SystemTime::now());
        Some(left.unwrap_or_default().min(EXPIRY_POLL))
    }

    /// Removes those who came through a server that is no longer for this session.
    pub(crate) fn revoke_filtered(&self) {
        let filter_of = |one: &Arc<Subscriber>| Some((one.id, one.filter.clone()?));
        let filters = Vec::from_iter(self.state.lock().subscribers().filter_map(filter_of));
        for (id, _) in filters.iter().filter(|(_, admits)| !admits(&self.session)) {
            self.remove(CloseReason::Revoked, |subscriber| subscriber.id == *id);
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.state.lock().attached.is_empty()
    }

    /// How many records each is behind.
    pub(crate) fn lags(&self) -> Vec<u64> {
        let end = self.journal.high() + 1;
        self.state
            .lock()
            .subscribers()
            .map(|one| end.saturating_sub(one.position.load(SeqCst)))
            .collect()
    }

    pub(crate) fn alert_all(&self) {
        for subscriber in self.state.lock().subscribers() {
            subscriber.alert();
        }
    }

    /// The first that is open for this subscriber and has an id above `last`.
    pub(super) fn next_outgoing(
        &self,
        subscriber: &Subscriber,
        last: u64,
    ) -> Option<Arc<Outgoing>> {
        let state = self.state.lock();
        let mut later = state
            .outgoing
            .range(last + 1..)
            .map(|(_, outgoing)| outgoing);
        later.find(|outgoing| outgoing.is_for(subscriber)).cloned()
    }

    /// Moves the ids that are no longer open from `asked` to `closed`.
    pub(super) fn take_closed(&self, asked: &mut Vec<u64>, closed: &mut Vec<u64>) {
        let state = self.state.lock();
        closed.extend(asked.extract_if(.., |id| !state.outgoing.contains_key(id)));
    }

    pub(super) fn is_open(&self, id: u64) -> bool {
        self.state.lock().outgoing.contains_key(&id)
    }

    /// Whether the agent is waiting for a client.
    pub(crate) fn is_asking(&self) -> bool {
        !self.state.lock().outgoing.is_empty()
    }

    /// Whether a person may be reading.
    pub(crate) fn is_watched(&self) -> bool {
        let state = self.state.lock();
        state.subscribers().any(|one| !one.is_background)
    }

    /// Removing a question or a request is what earns the right to answer it.
    pub(super) fn claim(&self, id: u64) -> bool {
        let mut state = self.state.lock();
        let Some(outgoing) = state.outgoing.remove(&id) else {
            return false;
        };
        self.note_closed(&outgoing);
        state.alert(&outgoing);
        true
    }

    /// Waits for the first choice, unless one of `stops` disconnects or the deadline passes.
    pub(crate) fn ask(
        &self,
        request: Offset,
        call: &ToolCall,
        stops: [&Receiver<()>; 2],
        deadline: Option<Instant>,
    ) -> Option<(Approval, Actor)> {
        let (choice, chosen) = crossbeam_channel::bounded(1);
        let question = Body::Question {
            call: Arc::new(call.clone()),
            choice,
        };
        let id = self.post(&mut self.state.lock(), request.0, question);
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

    pub(crate) fn request(
        &self,
        method: &str,
        params: Value,
        reach: Reach,
        stops: [&Receiver<()>; 2],
    ) -> Result<Value> {
        let deadline =
            threads::after(self.approval_timeout).filter(|_| reach == Reach::PresentOrFuture);
        let (reply, replied) = crossbeam_channel::bounded(1);
        let id = self.send(method, params, reach, Some(reply))?;
        select! {
            recv(replied) -> result => return result.unwrap_or(Err(Error::NoClient)),
            recv(stops[0]) -> _ => {}
            recv(stops[1]) -> _ => {}
            recv(alarm(deadline)) -> _ => {}
        }
        self.claim(id);
        Err(Error::Cancelled)
    }

    pub(crate) fn notify(&self, method: &str, params: Value) -> Result<()> {
        self.send(method, params, Reach::Present, None).map(drop)
    }

    fn send(
        &self,
        method: &str,
        params: Value,
        reach: Reach,
        reply: Option<Sender<Result<Value>>>,
    ) -> Result<u64> {
        let mut params = match params {
            Value::Object(params) => params,
            Value::Null => Map::new(),
            _ => return Err(Error::invalid("params must be an object")),
        };
        // What names no session may be about the owner's login, or about another session.
        let is_for_owner = params.insert("sessionId".to_owned(), self.session.as_str().into())
            == Some(Value::Null);
        if is_for_owner {
            params.shift_remove("sessionId");
        }
        let bytes = json::size(&params);
        let after = self.journal.summary().appended;
        let params = Value::Object(params);
        let bars_guests = is_for_owner || reach == Reach::Owner;
        let is_capable = |subscriber: &&Arc<Subscriber>| {
            !(bars_guests && subscriber.is_guest) && subscriber.serves(method, &params)
        };
        let mut state = self.state.lock();
        let subscriber = match reach {
            Reach::PresentOrFuture => None,
            _ => Some(
                state
                    .subscribers()
                    .rfind(is_capable)
                    .ok_or(Error::NoClient)?
                    .id,
            ),
        };
        if state.outgoing.len() >= MOST_OPEN {
            return Err(Error::Limit {
                name: "open requests to clients",
                value: MOST_OPEN,
            });
        }
        let request = Body::Request {
            subscriber,
            method: method.to_owned(),
            params,
            reply,
            _bytes: self.request_bytes.take_many(bytes)?,
        };
        Ok(self.post(&mut state, after, request))
    }
}

/// Ends a [`Subscription`](crate::Subscription) from any thread.
#[derive(Clone)]
pub struct Detacher {
    pub(super) subscribers: Arc<Subscribers>,
    pub(super) subscriber: Arc<Subscriber>,
}

impl Detacher {
    /// Wakes the subscription, whose next event is `Closed(Detached)`.
    pub fn detach(&self) {
        self.close(CloseReason::Detached);
    }

    /// The grant, for as long as the attach lasts.
    pub(crate) fn live_grant(&self) -> Option<&Grant> {
        self.subscriber
            .allows(Scope::Attach)
            .then_some(&self.subscriber.grant)
    }

    /// Whether both end the same subscription.
    pub(crate) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.subscriber, &other.subscriber)
    }

    pub(super) fn close(&self, reason: CloseReason) {
        self.subscribers
            .remove(reason, |other| other.id == self.subscriber.id);
    }
}

impl fmt::Debug for Detacher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Detacher")
            .field(&self.subscribers.session)
            .finish()
    }
}
