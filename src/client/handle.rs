//! The caller's end of a client.

use std::fmt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::JoinHandle;

use crossbeam_channel::Receiver;
use serde::Deserialize;
use serde_json::{Value, json};

use super::endpoint::Endpoint;
use super::event::ClientEvent;
use super::event_queue::EventQueue;
use super::follower::{Follower, LOAD};
use super::incoming::epoch_of;
use super::link::Link;
use super::outgoing::{Outgoing, Request, SentPrompt};
use super::retry::Retry;
use super::state::State;
use crate::error::{Error, Result};
use crate::id::{Epoch, Offset, SessionId, TurnId};
use crate::random::random_hex;
use crate::session::{Decision, Prompt, VENDOR};
use crate::threads;
use crate::transcript::Queued;
use crate::{json, jsonrpc};

/// Their pauses add up to about five seconds.
const CREATE_RETRIES: usize = 8;

/// A connection to one session. Dropping it disconnects, and leaves the session's turns running.
///
/// The drop waits until what was sent is written, or until 5 s pass with no message written.
pub struct Client {
    state: Arc<State>,
    events: Receiver<ClientEvent>,
    thread: Option<JoinHandle<()>>,
}

/// Where a session's last items begin, and what a client that starts there would have missed.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Tail {
    /// For [`Client::resume`]. See [`Transcript::tail`](crate::transcript::Transcript::tail).
    pub from: Offset,
    /// The present `modes`, `models` and `configOptions`.
    pub settings: Value,
    /// A wrapped agent's `availableCommands`, or null.
    pub commands: Value,
    /// The prompts that wait, for [`Fold::recall_queue`](crate::transcript::Fold::recall_queue).
    pub queue: Vec<Queued>,
}

impl Client {
    /// Creates a session in the absolute directory `cwd`, and follows it.
    pub fn create(endpoint: Endpoint, cwd: impl AsRef<Path>) -> Result<Self> {
        let cwd = cwd
            .as_ref()
            .to_str()
            .ok_or_else(|| Error::invalid("`cwd` is not UTF-8"))?;
        let params = json!({"cwd": cwd, "mcpServers": [], "_meta": endpoint.meta(json!({"retryKey": new_retry_key()?}))});
        let (link, created) = create_once(&endpoint, &params)?;
        let session = created["sessionId"].as_str().unwrap_or_default().parse()?;
        let epoch = epoch_of(&created);
        Self::follow(Follower::created(endpoint), link, session, epoch)
    }

    /// Follows a session from its first record.
    pub fn attach(endpoint: Endpoint, session: &SessionId) -> Result<Self> {
        Self::resume(endpoint, session, Offset::FIRST, None)
    }

    /// Follows a session from `from`. With the [`epoch`](Self::epoch) of an earlier client, a lost
    /// tail is reported as [`Error::Diverged`].
    pub fn resume(
        endpoint: Endpoint,
        session: &SessionId,
        from: Offset,
        epoch: Option<Epoch>,
    ) -> Result<Self> {
        let mut link = Link::open(&endpoint)?;
        let mut follower = Follower::resuming(endpoint, from);
        let present = follower.attach(&mut link, session, epoch.as_ref())?;
        Self::follow(follower, link, session.clone(), epoch.unwrap_or(present))
    }

    /// Asks where to start so as to get only the end of a long session.
    pub fn tail(endpoint: &Endpoint, session: &SessionId) -> Result<Tail> {
        let meta = endpoint.meta(json!({"historyPolicy": "none", "tail": true}));
        let params = json!({"sessionId": session, "_meta": meta});
        let mut settings = Link::open(endpoint)?.call(LOAD, &params)?;
        let meta = settings
            .as_object_mut()
            .and_then(|all| all.shift_remove("_meta"));
        let tail = &meta.unwrap_or_default()[VENDOR]["tail"];
        Ok(Tail {
            from: tail["fromOffset"]
                .as_u64()
                .map_or(Offset::FIRST, Offset::new),
            settings,
            commands: tail["availableCommands"].clone(),
            queue: Vec::deserialize(&tail["waiting"]).unwrap_or_default(),
        })
    }

    /// The ids of the sessions that the server's agent has, newest first. A tenant's token gives
    /// that tenant's, and a token for one session does not allow this.
    pub fn list(endpoint: &Endpoint) -> Result<Vec<SessionId>> {
        let mut link = Link::open(endpoint)?;
        let mut ids = Vec::new();
        let mut cursor = Value::Null;
        loop {
            let mut page = link.call(
                "session/list",
                &json!({"cursor": cursor, "_meta": endpoint.meta(json!({}))}),
            )?;
            let sessions = page["sessions"].as_array().into_iter().flatten();
            ids.extend(
                sessions
                    .filter_map(|session| session["sessionId"].as_str()?.parse::<SessionId>().ok()),
            );
            cursor = page
                .get_mut("nextCursor")
                .map(Value::take)
                .unwrap_or_default();
            if cursor.is_null() {
                return Ok(ids);
            }
        }
    }

    fn follow(follower: Follower, link: Link, session: SessionId, epoch: Epoch) -> Result<Self> {
        let Link { incoming, outgoing } = link;
        let state = Arc::new(State::new(session, epoch, outgoing));
        let (queue, events) = EventQueue::new();
        let shared = Arc::clone(&state);
        let thread = threads::spawn("client", move || follower.run(&shared, incoming, queue))?;
        Ok(Self {
            state,
            events,
            thread: Some(thread),
        })
    }

    /// The session that is followed.
    pub fn session(&self) -> &SessionId {
        &self.state.session
    }

    /// The epoch in which the latest record came.
    pub fn epoch(&self) -> Epoch {
        self.state.epoch.lock().clone()
    }

    /// The events, in order, to iterate over or for your own `select!`. While 256 of them or
    /// 16 MiB are unread the client stops reading, which loses nothing.
    pub fn events(&self) -> &Receiver<ClientEvent> {
        &self.events
    }

    /// Sends a prompt, and returns the number that its [`ClientEvent::Answer`] will have. The
    /// server decides who its actor is. It may be a [steering](Prompt::steering) one.
    ///
    /// It never waits for the server. It fails with [`Error::Limit`] while more than 64 MiB are
    /// unsent, and with [`Error::Disconnected`] until a lost connection is back. Once it is
    /// accepted, it is sent again after each lost connection, under one retry key, so it runs once.
    pub fn prompt(&self, prompt: impl Into<Prompt>) -> Result<u64> {
        let prompt = prompt.into();
        let mut params = prompt.fields().clone();
        params.insert("sessionId".to_owned(), json!(self.session()));
        params.insert("prompt".to_owned(), json!(prompt.blocks()));
        let key = prompt
            .retry_key()
            .map_or_else(new_retry_key, |key| Ok(key.to_owned()))?;
        let meta = params.entry("_meta").or_insert(Value::Null);
        if !meta.is_object() {
            *meta = json!({});
        }
        if !meta[VENDOR].is_object() {
            meta[VENDOR] = json!({});
        }
        meta[VENDOR]["retryKey"] = key.into();
        meta[VENDOR]["accepted"] = true.into();
        if prompt.steers {
            meta[VENDOR]["steer"] = true.into();
        }
        let number = self.state.next_number();
        let bytes = self.state.unanswered_bytes.take_many(json::size(&params))?;
        let sent = Arc::new(SentPrompt {
            number,
            params: params.into(),
            _bytes: bytes,
        });
        self.state
            .with_outgoing(|outgoing| outgoing.prompt(&sent))??;
        Ok(number)
    }

    /// Sends any other request for this session, such as `session/set_mode`, and returns the number
    /// that its [`ClientEvent::Response`] will have. `params` is an object, which gets `sessionId`.
    /// It is not sent again after a lost connection.
    pub fn request(&self, method: &str, mut params: Value) -> Result<u64> {
        let fields = params.as_object_mut();
        let fields = fields.ok_or_else(|| Error::invalid("`params` must be an object"))?;
        fields.insert("sessionId".to_owned(), json!(self.session()));
        let number = self.state.next_number();
        let send =
            |outgoing: &mut Outgoing| outgoing.request(Request::Other(number), method, &params);
        self.state.with_outgoing(send)??;
        Ok(number)
    }

    /// Cancels all of the session's turns, those of the prompts sent so far included.
    pub fn cancel(&self) -> Result<()> {
        self.state
            .cancelled_below
            .store(self.state.next_number(), Relaxed);
        let params = json!({"sessionId": self.session()});
        let line = jsonrpc::call(None, "session/cancel", &params);
        self.state
            .with_outgoing(|outgoing| outgoing.peer.send_urgent(line))?
    }

    /// Withdraws one prompt, whoever sent it, if it still waits. The [`ClientEvent::Response`] with
    /// the returned number says whether it did, as `withdrawn`.
    pub fn withdraw(&self, turn: TurnId) -> Result<u64> {
        self.request("_raxol/session.withdraw", json!({"turnId": turn}))
    }

    /// Answers a form: `{"action": "accept", "content": {…}}`, or the action `decline`. One that is
    /// no longer open is ignored.
    pub fn fill(&self, form: u64, response: &Value) -> Result<()> {
        (self.state).with_outgoing(|outgoing| outgoing.fill(form, response))?
    }

    /// Answers a question. One that is no longer open is ignored.
    pub fn choose(&self, question: u64, decision: &Decision) -> Result<()> {
        self.state
            .with_outgoing(|outgoing| outgoing.choose(question, decision))?
    }
}

fn new_retry_key() -> Result<String> {
    random_hex::<16>()
}

/// If the connection is lost before the response, the session may exist, so it is asked for again.
fn create_once(endpoint: &Endpoint, params: &Value) -> Result<(Link, Value)> {
    let mut link = Link::open(endpoint)?;
    let (mut created, mut retry) = (link.call("session/new", params), Retry::default());
    for _ in 0..CREATE_RETRIES {
        if !link.outgoing.knows_retry_keys
            || !matches!(created, Err(Error::Io { .. } | Error::Disconnected))
        {
            break;
        }
        std::thread::sleep(retry.next_pause());
        if let Some(next) = Link::open(endpoint)
            .ok()
            .filter(|next| next.outgoing.knows_retry_keys)
        {
            link = next;
            created = link.call("session/new", params);
        }
    }
    Ok((link, created?))
}

impl Drop for Client {
    fn drop(&mut self) {
        // A caller's own pair of streams cannot be interrupted. Its thread ends with its next read.
        if self.state.close()
            && let Some(thread) = self.thread.take()
        {
            threads::join(thread);
        }
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Client").field(self.session()).finish()
    }
}
