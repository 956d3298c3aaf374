//! A client's connections to those who serve its sessions, one for each session that it uses, and one
//! for each route of those that it follows in the background.

use std::collections::{HashMap, HashSet};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use crossbeam_channel::Sender;
use parking_lot::Mutex;
use serde_json::Value;

use super::following::{Due, Following};
use super::holders::Route;
use crate::error::{Error, Result};
use crate::id::SessionId;
use crate::jsonrpc::{self, Message};
use crate::offers::Offers;
use crate::peer::{self, Heard, Incoming, Outgoing, Streams};
use crate::threads::{self, Latch, Quota};

const MOST_UPSTREAMS: usize = 64;
const BATCH_BYTES: usize = 64 << 10;
/// Most lines begin so, and are passed on unread.
const SESSION_FRAMES: [&str; 2] = [
    r#"{"jsonrpc":"2.0","method":"session/update""#,
    r#"{"jsonrpc":"2.0","method":"_raxol/session.record""#,
];
/// A request to the client has its upstream's number above these bits of its id.
const OWN_ID_BITS: u32 = 32;
/// Ids stay below 2^53, which JavaScript can count to.
const NUMBERS: u64 = 1 << 21;

pub(super) struct Upstreams {
    to_client: Sender<Vec<u8>>,
    /// Set when one fails. The client then connects again, and resumes by offset.
    pub(super) broken: Latch,
    pub(super) following: Following,
    /// Whether the client joins a long message from pieces.
    pub(super) takes_pieces: AtomicBool,
    threads: Quota,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    open: HashMap<u64, Upstream>,
    last_number: u64,
}

#[derive(PartialEq)]
pub(super) enum Purpose {
    /// It is for no session, or for one that it has yet to create.
    Unnamed,
    Session(SessionId),
    /// It leads to the holder of a session that is read from the disk.
    Beside(SessionId),
    /// An inbox may attach to any number of sessions, so those of one route share a connection.
    /// With no route, that is to the gateway's own host.
    Background(Option<Route>),
}

struct Upstream {
    outgoing: Arc<Outgoing>,
    purpose: Purpose,
    is_holder: bool,
    attached: HashSet<SessionId>,
    /// Unanswered requests, and lines on their way.
    uses: usize,
}

/// Keeps an upstream open until the line has been sent, and if that is a request, answered.
pub(super) struct Use<'a> {
    upstreams: &'a Upstreams,
    number: u64,
    outgoing: Arc<Outgoing>,
    pub(super) is_holder: bool,
}

impl Upstreams {
    pub(super) fn new(to_client: Sender<Vec<u8>>, following: Following) -> Arc<Self> {
        Arc::new(Self {
            to_client,
            broken: Latch::default(),
            following,
            takes_pieces: AtomicBool::new(false),
            threads: Quota::new("sessions in use on one connection", MOST_UPSTREAMS),
            state: Mutex::default(),
        })
    }

    pub(super) fn of(&self, session: &SessionId) -> Option<Use<'_>> {
        let own = Purpose::Session(session.clone());
        let is_it = |one: &Upstream| one.purpose == own || one.attached.contains(session);
        self.find(&mut self.state.lock(), is_it)
    }

    pub(super) fn with(&self, purpose: &Purpose) -> Option<Use<'_>> {
        self.find(&mut self.state.lock(), |one| one.serves(purpose))
    }

    fn find(&self, state: &mut State, is_it: impl Fn(&Upstream) -> bool) -> Option<Use<'_>> {
        let (number, upstream) = state.open.iter_mut().find(|(_, one)| is_it(one))?;
        upstream.uses += 1;
        Some(Use {
            upstreams: self,
            number: *number,
            outgoing: Arc::clone(&upstream.outgoing),
            is_holder: upstream.is_holder,
        })
    }

    /// One that is there for this purpose is used again.
    pub(super) fn open(
        self: &Arc<Self>,
        purpose: Purpose,
        is_holder: bool,
        offers: &Offers,
        connect: impl FnOnce() -> Result<UnixStream>,
    ) -> Result<Use<'_>> {
        if let Some(known) = self.with(&purpose) {
            return Ok(known);
        }
        let (permit, socket) = (self.threads.take()?, connect()?);
        let mut state = self.state.lock();
        // Another worker may have been quicker.
        if let Some(known) = self.find(&mut state, |one| one.serves(&purpose)) {
            return Ok(known);
        }
        let (incoming, outgoing) = peer::open(Streams::unix(socket), offers)?;
        let mut number = state.last_number;
        while number == state.last_number || state.open.contains_key(&number) {
            number = (number + 1) % NUMBERS;
        }
        let (own, outgoing) = (Arc::clone(self), Arc::new(outgoing));
        threads::spawn("upstream", move || {
            drop(own.pass_on(number, incoming));
            if own.state.lock().open.contains_key(&number) {
                own.broken.set();
            }
            drop(permit);
        })?;
        let upstream = Upstream {
            outgoing: Arc::clone(&outgoing),
            purpose,
            is_holder,
            attached: HashSet::new(),
            uses: 1,
        };
        state.open.insert(number, upstream);
        state.last_number = number;
        Ok(Use {
            upstreams: self,
            number,
            outgoing,
            is_holder,
        })
    }

    /// Answers the client in the gateway's name. `result` is JSON text. A notification gets nothing.
    pub(super) fn answer(&self, id: Option<&str>, result: Result<String>) {
        let Some(id) = id else { return };
        let line = match result {
            Ok(result) => jsonrpc::raw_result(id, result),
            Err(error) => jsonrpc::response(id, Err(&error.into())),
        };
        drop(self.to_client.send(line.into_bytes()));
    }

    /// Passes the client's response to whoever asked.
    pub(super) fn respond(&self, id: &str, line: impl FnOnce(&str) -> String) {
        let Ok(id) = id.parse::<u64>() else { return };
        if let Some(upstream) = self.state.lock().open.get(&(id >> OWN_ID_BITS)) {
            self.tell(&upstream.outgoing, line(&(id as u32).to_string()));
        }
    }

    pub(super) fn tell_all(&self, notification: &str) {
        for upstream in self.state.lock().open.values() {
            self.tell(&upstream.outgoing, notification.to_owned());
        }
    }

    /// No error can be returned for such a line, so the client learns of a loss by a disconnect.
    fn tell(&self, outgoing: &Outgoing, line: String) {
        if outgoing.send_urgent(line).is_err() {
            self.broken.set();
        }
    }

    /// What they have been sent still counts.
    pub(super) fn close_all(&self) {
        let all = std::mem::take(&mut self.state.lock().open);
        for upstream in all.values() {
            upstream.outgoing.hang_up();
        }
    }

    /// One that is then of no more use is closed.
    fn change(&self, number: u64, change: impl FnOnce(&mut Upstream)) {
        let mut state = self.state.lock();
        let Some(upstream) = state.open.get_mut(&number) else {
            return;
        };
        change(upstream);
        if upstream.uses == 0 && upstream.attached.is_empty() {
            upstream.outgoing.close();
            state.open.remove(&number);
        }
    }

    fn pass_on(&self, number: u64, mut incoming: Incoming) -> Result<()> {
        let (mut batch, hello_id) = (String::new(), incoming.hello_id.clone());
        let mut due = Due::default();
        loop {
            let line = incoming.next_line()?;
            if !self.following.takes(line, &mut due, &mut batch) {
                let is_frame = SESSION_FRAMES.iter().any(|head| line.starts_with(head));
                let translated = || self.translate(number, Heard::in_line(line, &hello_id));
                match (!is_frame).then(translated).flatten() {
                    Some(changed) => batch += &changed,
                    None => batch.extend([line, "\n"]),
                }
            }
            if batch.len() >= BATCH_BYTES || !incoming.has_line() {
                due.write(&mut batch);
                let lines = std::mem::take(&mut batch).into_bytes();
                self.to_client.send(lines).map_err(|_| Error::Closed)?;
            }
        }
    }

    /// `None` if the line stays as it is.
    fn translate(&self, number: u64, heard: Heard<'_>) -> Option<String> {
        let clients_id =
            |own: &str| Some(number << OWN_ID_BITS | u64::from(own.parse::<u32>().ok()?));
        let Heard::Message(message) = heard else {
            return Some(String::new());
        };
        match message {
            Message::Response { result, .. } => {
                self.change(number, |upstream| upstream.note_response(result.ok()));
                None
            }
            Message::Call {
                id: Some(id),
                method,
                params,
            } => {
                let id = clients_id(id)?.to_string();
                Some(jsonrpc::raw_call(Some(&id), &method, params))
            }
            Message::Call { method, params, .. } if method == "$/cancel_request" => Some(
                jsonrpc::cancel_request(clients_id(jsonrpc::cancelled_id(params)?)?),
            ),
            Message::Call { .. } => None,
        }
    }
}

impl Upstream {
    fn serves(&self, purpose: &Purpose) -> bool {
        self.purpose == *purpose && *purpose != Purpose::Unnamed
    }

    fn note_response(&mut self, result: Option<&str>) {
        self.uses = self.uses.saturating_sub(1);
        let named = |text| {
            let result: Value = serde_json::from_str(text).ok()?;
            result["sessionId"].as_str()?.parse::<SessionId>().ok()
        };
        if self.purpose == Purpose::Unnamed
            && let Some(session) = result.and_then(named)
        {
            self.attached.insert(session.clone());
            self.purpose = Purpose::Session(session);
        }
    }
}

impl Use<'_> {
    pub(super) fn set_attached(&self, session: &SessionId, is_attached: bool) {
        self.upstreams.change(self.number, |upstream| {
            match is_attached {
                true => upstream.attached.insert(session.clone()),
                false => upstream.attached.remove(session),
            };
        });
    }

    /// It is no longer the session's.
    pub(super) fn abandon(self, session: &SessionId, detach: String) {
        self.upstreams.change(self.number, |upstream| {
            if matches!(upstream.purpose, Purpose::Session(_)) {
                upstream.purpose = Purpose::Unnamed;
            }
            upstream.attached.remove(session);
        });
        self.upstreams.tell(&self.outgoing, detach);
    }

    /// A request is refused while too much is unsent.
    pub(super) fn send(&self, line: String, is_request: bool) -> Result<()> {
        if !is_request {
            self.upstreams.tell(&self.outgoing, line);
            return Ok(());
        }
        let (upstreams, number) = (self.upstreams, self.number);
        upstreams.change(number, |upstream| upstream.uses += 1);
        match self.outgoing.send(line) {
            // The reading side fails too, and the client then connects again and repeats it.
            Ok(()) | Err(Error::Disconnected) => Ok(()),
            Err(refusal) => {
                upstreams.change(number, |upstream| upstream.note_response(None));
                Err(refusal)
            }
        }
    }
}

impl Drop for Use<'_> {
    fn drop(&mut self) {
        self.upstreams.change(self.number, |upstream| {
            upstream.uses = upstream.uses.saturating_sub(1)
        });
    }
}
