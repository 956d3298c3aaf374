//! A synchronous client for the reattach extension. It follows one session, and after a lost
//! connection it resumes by offset and epoch on its own, so its records have no gap and no
//! duplicate.
//!
//! ```
//! use rejoin::client::{Client, ClientEvent, Endpoint};
//! use rejoin::{Host, Server, agents::Counter};
//!
//! # let dir = tempfile::tempdir().unwrap();
//! # let socket = dir.path().join("socket");
//! let host = Host::builder().agent("counter", Counter::start).in_memory()?;
//! let _listener = Server::new(host).listen_unix(&socket)?;
//!
//! let client = Client::create(Endpoint::unix(&socket), "/")?;
//! client.prompt("increment")?;
//! for event in client.events() {
//!     match event {
//!         ClientEvent::Record(record) => println!("{}", record.as_record().payload()),
//!         ClientEvent::Answer { .. } => break,
//!         _ => {}
//!     }
//! }
//! # Ok::<(), rejoin::Error>(())
//! ```

mod endpoint;
mod follower;
mod link;

use std::collections::HashSet;
use std::fmt;
use std::path::Path;
use std::sync::Arc;
use std::thread::JoinHandle;

use crossbeam_channel::Receiver;
use parking_lot::Mutex;
use serde_json::{Value, json};

pub use self::endpoint::Endpoint;
use self::follower::Follower;
use self::link::Link;
use crate::error::{Error, Result};
use crate::id::{Epoch, Offset, SessionId};
use crate::journal::RecordBuf;
use crate::jsonrpc::{self, Sink};
use crate::session::{Answer, CloseReason, Decision, Prompt, ToolCall};
use crate::threads::{self, Latch};

/// Events that the caller has not taken. When they are this many the client stops reading, which
/// loses nothing.
const EVENTS: usize = 256;

/// What a [`Client`] yields.
#[derive(Debug)]
#[non_exhaustive]
pub enum ClientEvent {
    /// The next record.
    Record(RecordBuf),
    /// What follows is live. It comes after each attach, the first and those after a lost
    /// connection.
    CaughtUp,
    /// A permission request, for [`Client::choose`].
    #[non_exhaustive]
    Question {
        /// Its id.
        id: u64,
        /// The call in question.
        call: ToolCall,
    },
    /// The question with this id needs no answer. One that a lost connection withdrew is asked
    /// again if it is open.
    Withdrawn(u64),
    /// The answer to one of this client's prompts. Its text came as records. If the connection was
    /// lost first it is [`Error::Disconnected`]; the turn goes on, and its `turn_completed` record
    /// tells how it ended.
    #[non_exhaustive]
    Answer {
        /// What [`Client::prompt`] returned.
        prompt: u64,
        /// The answer.
        result: Result<Answer>,
    },
    /// The connection was lost, and the client is trying again.
    Disconnected,
    /// The last event: the server ended the attach for good, or refused to resume it.
    Closed(Result<CloseReason>),
}

/// A connection to one session. Dropping it disconnects, and leaves the session's turns running.
pub struct Client {
    shared: Arc<Shared>,
    events: Receiver<ClientEvent>,
    thread: Option<JoinHandle<()>>,
}

struct Shared {
    session: SessionId,
    /// `None` while there is no connection.
    outgoing: Mutex<Option<Outgoing>>,
    hang_up: Mutex<Option<link::HangUp>>,
    /// Ids of requests and of questions, so that none is used again on a later connection.
    next_id: std::sync::atomic::AtomicU64,
    /// The epoch in which the latest record came.
    epoch: Mutex<Epoch>,
    dropped: Latch,
}

struct Outgoing {
    sink: Box<dyn Sink>,
    prompts: HashSet<u64>,
    /// Our id of each open question, its id on the wire, and its call.
    questions: Vec<(u64, String, ToolCall)>,
}

impl Client {
    /// Creates a session in the absolute directory `cwd`, and follows it.
    pub fn create(endpoint: Endpoint, cwd: impl AsRef<Path>) -> Result<Self> {
        let cwd = cwd
            .as_ref()
            .to_str()
            .ok_or_else(|| Error::invalid("`cwd` is not UTF-8"))?;
        let mut link = Link::open(&endpoint)?;
        let created = link.call(
            "session/new",
            &json!({"cwd": cwd, "mcpServers": [], "_meta": endpoint.meta(json!({}))}),
        )?;
        let session = created["sessionId"].as_str().unwrap_or_default().parse()?;
        Self::follow(
            Follower::created(endpoint),
            link,
            session,
            link::epoch(&created),
        )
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

    /// The ids of the sessions that the server's agent has, newest first. A token does not allow
    /// this.
    pub fn list(endpoint: &Endpoint) -> Result<Vec<SessionId>> {
        let (mut link, mut ids, mut cursor) = (Link::open(endpoint)?, Vec::new(), Value::Null);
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
        let (outgoing, hang_up, dropped) = Default::default();
        let shared = Arc::new(Shared {
            session,
            outgoing,
            hang_up,
            next_id: link::FIRST_FREE_ID.into(),
            epoch: Mutex::new(epoch),
            dropped,
        });
        let (sender, events) = crossbeam_channel::bounded(EVENTS);
        let (own, source) = (Arc::clone(&shared), shared.adopt(link));
        let thread = threads::spawn("client", move || follower.run(&own, source, &sender))?;
        Ok(Self {
            shared,
            events,
            thread: Some(thread),
        })
    }

    /// The session that is followed.
    pub fn session(&self) -> &SessionId {
        &self.shared.session
    }

    /// The epoch in which the latest record came.
    pub fn epoch(&self) -> Epoch {
        self.shared.epoch.lock().clone()
    }

    /// The events, in order, to iterate over or for your own `select!`.
    pub fn events(&self) -> &Receiver<ClientEvent> {
        &self.events
    }

    /// Sends a prompt, and returns the number that its [`ClientEvent::Answer`] will have. The
    /// server decides who its actor is. Nothing is queued: until a lost connection is back, this
    /// fails with [`Error::Disconnected`].
    pub fn prompt(&self, prompt: impl Into<Prompt>) -> Result<u64> {
        let (prompt, id) = (prompt.into(), self.shared.next_id());
        let mut params = prompt.fields().clone();
        params.extend([
            ("sessionId".to_owned(), json!(self.session())),
            ("prompt".to_owned(), json!(prompt.blocks())),
        ]);
        self.shared.send(|outgoing| {
            outgoing
                .prompts
                .insert(id)
                .then(|| jsonrpc::call(Some(id), "session/prompt", &params))
        })?;
        Ok(id)
    }

    /// Cancels all of the session's turns.
    pub fn cancel(&self) -> Result<()> {
        self.shared.send(|_| {
            Some(jsonrpc::call(
                None,
                "session/cancel",
                &json!({"sessionId": self.session()}),
            ))
        })
    }

    /// Answers a question. One that is no longer open is ignored.
    pub fn choose(&self, question: u64, decision: &Decision) -> Result<()> {
        self.shared.send(|outgoing| {
            let index = outgoing
                .questions
                .iter()
                .position(|(id, ..)| *id == question)?;
            let (_, wire_id, call) = outgoing.questions.remove(index);
            Some(jsonrpc::response(
                &wire_id,
                Ok(&json!({"outcome": call.resolve(decision).outcome()})),
            ))
        })
    }
}

impl Shared {
    fn next_id(&self) -> u64 {
        self.next_id
            .fetch_add(1, std::sync::atomic::Ordering::Relaxed)
    }

    fn adopt(&self, link: Link) -> link::Incoming {
        *self.outgoing.lock() = Some(Outgoing {
            sink: link.sink,
            prompts: HashSet::new(),
            questions: Vec::new(),
        });
        *self.hang_up.lock() = Some(link.hang_up);
        link.incoming
    }

    /// A write that fails is not reported here: the reading thread finds the connection lost, and
    /// says so.
    fn send(&self, line: impl FnOnce(&mut Outgoing) -> Option<String>) -> Result<()> {
        let mut outgoing = self.outgoing.lock();
        let outgoing = outgoing.as_mut().ok_or(Error::Disconnected)?;
        if line(outgoing).is_some_and(|line| outgoing.sink.write(line.as_bytes()).is_err()) {
            outgoing.sink.close();
        }
        Ok(())
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        self.shared.dropped.set();
        let hang_up = self.shared.hang_up.lock().take();
        if hang_up.is_some_and(|hang_up| hang_up.now()) {
            self.thread.take().into_iter().for_each(threads::join);
        }
        // A pair of the caller's own cannot be interrupted; its thread ends when the server sees
        // this end closed.
        self.shared.outgoing.lock().take();
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Client").field(self.session()).finish()
    }
}
