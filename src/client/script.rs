//! A session for a program that does one thing at a time, and waits for each.

use std::collections::HashMap;
use std::path::Path;
use std::time::{Duration, Instant};

use serde::Deserialize;
use serde_json::{Value, json};

use super::endpoint::Endpoint;
use super::event::ClientEvent;
use super::handle::Client;
use super::settings::Setting;
use crate::error::{Error, Result};
use crate::id::{Offset, SessionId, TurnId};
use crate::journal::Record;
use crate::session::{Answer, CloseReason, Decision, Prompt, ToolCall, VENDOR, kind};
use crate::transcript::{Asked, Report, Reporter, Standing};

/// How long after its record a question may take to come. One that a killed host left never does.
const QUESTION_PATIENCE: Duration = Duration::from_secs(5);
/// How long an agent gets to say whether it takes a steering message.
const STEERING_PATIENCE: Duration = Duration::from_secs(5);

/// A [`Client`] whose calls wait until what they ask for is in the journal. A lost connection fails
/// the call with [`Error::Disconnected`]. Dropping it leaves the session's turns running. It offers
/// forms, and leaves them open for a person.
///
/// ```
/// use rejoin::client::{Endpoint, Script};
/// use rejoin::transcript::Standing;
/// use rejoin::{Decision, Host, Server, agents::Counter};
///
/// # let dir = tempfile::tempdir().unwrap();
/// # let socket = dir.path().join("socket");
/// let host = Host::builder().agent("counter", Counter::start).in_memory()?;
/// let _listener = Server::new(host).listen_unix(&socket)?;
///
/// let mut script = Script::create(Endpoint::unix(&socket), "/")?;
/// script.send("reset")?;
/// let asked = script.answer(|_| {})?.asked.expect("a reset needs approval");
/// script.decide(Some(asked.id), &Decision::Allow)?;
/// let report = script.answer(|_| {})?;
/// assert_eq!((report.standing, &*report.answer), (Standing::Done, "count: 0"));
/// # Ok::<(), rejoin::Error>(())
/// ```
#[derive(Debug)]
pub struct Script {
    client: Client,
    endpoint: Endpoint,
    reporter: Reporter,
    /// The part of the answer that the caller has yet to be given.
    unheard: String,
    /// The client's number for each question that it has been put, by the question's id.
    questions: HashMap<Offset, (u64, ToolCall)>,
    sent: Option<Sent>,
    /// The latest turn whose `turn_accepted` says that it waits.
    last_queued: Option<TurnId>,
}

#[derive(Debug)]
struct Sent {
    number: u64,
    delivery: Option<Delivery>,
    result: Option<Result<Answer>>,
}

/// What became of a prompt at first.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Delivery {
    /// Its turn has begun.
    Started,
    /// It waits for its turn.
    Queued,
    /// The running turn has taken it.
    Steered,
    /// The running turn could not take it, so it runs next.
    Deferred,
}

impl Script {
    /// Creates a session in the absolute directory `cwd`.
    pub fn create(endpoint: Endpoint, cwd: impl AsRef<Path>) -> Result<Self> {
        let endpoint = endpoint.with_forms();
        Self::catch_up(Client::create(endpoint.clone(), cwd)?, endpoint)
    }

    /// Joins a session. It reads only the end of a long one.
    pub fn attach(endpoint: Endpoint, session: &SessionId) -> Result<Self> {
        let endpoint = endpoint.with_forms();
        let from = Client::tail(&endpoint, session)?.from;
        Self::catch_up(
            Client::resume(endpoint.clone(), session, from, None)?,
            endpoint,
        )
    }

    fn catch_up(client: Client, endpoint: Endpoint) -> Result<Self> {
        let mut script = Self {
            client,
            endpoint,
            reporter: Reporter::default(),
            unheard: String::new(),
            questions: HashMap::new(),
            sent: None,
            last_queued: None,
        };
        while !matches!(script.next(None)?, Some(ClientEvent::CaughtUp)) {}
        Ok(script)
    }

    /// The session.
    pub fn session(&self) -> &SessionId {
        self.client.session()
    }

    /// Changes the session's mode or model to the one with this id or name. The error for an
    /// unknown one lists them.
    pub fn set(&mut self, setting: Setting, wanted: &str) -> Result<()> {
        let settings = Client::tail(&self.endpoint, self.session())?.settings;
        let name = setting.as_str();
        let none = || Error::Invalid(format!("this agent offers no choice of {name}"));
        let choices = setting.choices(&settings).ok_or_else(none)?;
        let (method, params) = choices.request(wanted).ok_or_else(|| {
            let known = choices.listed();
            Error::Invalid(format!("there is no {name} {wanted:?}; there are: {known}"))
        })?;
        self.call(method, params, |_| {}).map(drop)
    }

    /// Sends a prompt, which may be a [steering](Prompt::steering) one, and returns once it is
    /// stored.
    pub fn send(&mut self, prompt: impl Into<Prompt>) -> Result<Delivery> {
        let prompt = prompt.into();
        let patience = prompt.steers.then_some(STEERING_PATIENCE);
        self.sent = Some(Sent {
            number: self.client.prompt(prompt)?,
            delivery: None,
            result: None,
        });
        self.reporter.restart();
        self.unheard.clear();
        let mut deadline = None;
        loop {
            if let Some(sent) = &self.sent {
                match (sent.delivery, &sent.result) {
                    (Some(delivery), _) => return Ok(delivery),
                    (None, Some(result)) => return result.clone().map(|_| Delivery::Started),
                    (None, None) => {}
                }
            }
            if self.reporter.turn.is_some() && self.reporter.turn <= self.last_queued {
                deadline.get_or_insert(Instant::now() + patience.unwrap_or_default());
            }
            if self.next(deadline)?.is_none() {
                return Ok(Delivery::Queued);
            }
        }
    }

    /// Where the prompt that was sent last stands, as far as has been read.
    pub fn report(&self) -> Report {
        self.reporter.report(self.session(), None)
    }

    /// Waits until the prompt that was sent last has its answer, or the session needs someone, as
    /// it may for an earlier turn. `heard` is given the answer's text as it comes.
    pub fn answer(&mut self, mut heard: impl FnMut(&str)) -> Result<Report> {
        loop {
            if !self.unheard.is_empty() {
                heard(&std::mem::take(&mut self.unheard));
            }
            let sent = self.sent.as_ref();
            let sent = sent.ok_or_else(|| Error::invalid("no prompt has been sent"))?;
            if let Some(result) = &sent.result {
                let mut report = self.report();
                match result {
                    Err(error) if !self.reporter.has_ended() => return Err(error.clone()),
                    // The owner's has the agent's stderr, which is not stored.
                    Err(error) if report.standing == Standing::Failed => {
                        let (own, stored) = (error.to_string(), report.error.take());
                        report.error = stored.filter(|text| text.len() >= own.len()).or(Some(own));
                    }
                    _ => {}
                }
                return Ok(report);
            }
            if self.client.events().is_empty() && !self.reporter.has_ended() {
                let is_put =
                    |own: &Asked| own.call.is_none() || self.questions.contains_key(&own.id);
                if let Some(asked) = self.reporter.asked().into_iter().find(is_put) {
                    return Ok(self.reporter.report(self.session(), Some(asked)));
                }
            }
            self.next(None)?;
        }
    }

    /// Answers the question with this id, or the oldest, and returns it once the answer is stored.
    /// It fails, and answers nothing, if there is no such question, or no option to allow it once.
    /// It also fails if someone else has decided otherwise first.
    pub fn decide(&mut self, id: Option<Offset>, decision: &Decision) -> Result<Asked> {
        let asked = self.question(id)?;
        let (number, call) = self.questions[&asked.id].clone();
        let approval = call.resolve(decision);
        if *decision == Decision::Allow && !approval.is_allowed() {
            return Err(Error::invalid(
                "no option allows this only once, so it was not approved",
            ));
        }
        self.client.choose(number, decision)?;
        let resolved = loop {
            if let Some(ClientEvent::Record(record)) = self.next(None)?
                && record.as_record().kind() == kind::PERMISSION_RESOLVED
                && let resolved = payload(&record.as_record())
                && resolved["request"] == asked.id.get()
            {
                break resolved;
            }
        };
        match resolved["actor"]["id"].as_str() {
            None => Err(Error::invalid("the question was withdrawn first")),
            Some(actor) if resolved["allowed"] != approval.is_allowed() => Err(Error::Invalid(
                format!("{actor} has decided otherwise first"),
            )),
            Some(_) => Ok(asked),
        }
    }

    /// Returns once the client has been put it.
    fn question(&mut self, id: Option<Offset>) -> Result<Asked> {
        let deadline = Instant::now() + QUESTION_PATIENCE;
        let mut wanted = id;
        loop {
            let mut open = self.reporter.asked();
            open.retain(|asked| wanted.is_none_or(|id| id == asked.id));
            let has_form = open.iter().any(|asked| asked.call.is_none());
            open.retain(|asked| asked.call.is_some());
            // One that opens later is not the one that the caller has meant.
            wanted = wanted.or(open.first().map(|asked| asked.id));
            match open.into_iter().next() {
                Some(asked) if self.questions.contains_key(&asked.id) => return Ok(asked),
                Some(_) if self.next(Some(deadline))?.is_some() => {}
                _ if has_form => {
                    return Err(Error::invalid(
                        "a form is open, which takes a terminal, an editor or the page",
                    ));
                }
                _ => {
                    let gone = id.map(|id| format!("question {id} is not open"));
                    return Err(Error::Invalid(gone.unwrap_or("nothing is asked".into())));
                }
            }
        }
    }

    /// Cancels the session's turns, running or waiting, and returns their number once they have
    /// ended.
    pub fn cancel(&mut self) -> Result<u64> {
        let is_end = |event: &ClientEvent| matches!(event, ClientEvent::Record(own) if own.as_record().kind() == kind::TURN_COMPLETED);
        let (params, mut ended) = (json!({"_meta": {VENDOR: {"turn": u32::MAX}}}), 0);
        let response = self.call("session/cancel", params, |event| {
            ended += u64::from(is_end(event));
        })?;
        let cancelled = response["cancelled"].as_u64().unwrap_or(0);
        while ended < cancelled {
            ended += u64::from(self.next(None)?.as_ref().is_some_and(is_end));
        }
        Ok(cancelled)
    }

    /// Gives the session a title, and returns it as it is stored.
    pub fn rename(&mut self, title: &str) -> Result<String> {
        let stored = self.call("session/set_title", json!({"title": title}), |_| {})?;
        Ok(stored["title"].as_str().unwrap_or_default().to_owned())
    }

    fn call(
        &mut self,
        method: &str,
        params: Value,
        mut meanwhile: impl FnMut(&ClientEvent),
    ) -> Result<Value> {
        let number = self.client.request(method, params)?;
        loop {
            match self.next(None)? {
                Some(ClientEvent::Response { request, result }) if request == number => {
                    return result;
                }
                other => other.iter().for_each(&mut meanwhile),
            }
        }
    }

    /// Takes in the next event, and returns it. `None` at the deadline.
    fn next(&mut self, deadline: Option<Instant>) -> Result<Option<ClientEvent>> {
        let events = self.client.events();
        let event = match deadline.map(|deadline| events.recv_deadline(deadline)) {
            Some(Err(error)) if error.is_timeout() => return Ok(None),
            Some(received) => received.ok(),
            None => events.recv().ok(),
        };
        let event = event.ok_or(Error::Closed)?;
        let is_sent = |number: &u64| self.sent.as_ref().is_some_and(|own| own.number == *number);
        match &event {
            ClientEvent::Record(record) => self.read(&record.as_record()),
            ClientEvent::Question { id, call } => {
                let request = call.request()["_meta"][VENDOR]["request"].as_u64();
                let question = |request| (Offset::new(request), (*id, call.clone()));
                self.questions.extend(request.map(question));
            }
            ClientEvent::Accepted { prompt, turn } if is_sent(prompt) => {
                self.reporter.turn.get_or_insert(*turn);
            }
            ClientEvent::Answer { prompt, result } if is_sent(prompt) => {
                (self.sent.iter_mut()).for_each(|sent| sent.result = Some(result.clone()));
            }
            ClientEvent::Disconnected => return Err(Error::Disconnected),
            ClientEvent::Closed(reason) => {
                return Err(match reason.clone()? {
                    CloseReason::Deleted => Error::UnknownSession,
                    CloseReason::Revoked => Error::Denied,
                    _ => Error::Closed,
                });
            }
            _ => {}
        }
        Ok(Some(event))
    }

    fn read(&mut self, record: &Record<'_>) {
        let is_own = record.turn().is_some() && record.turn() == self.reporter.turn;
        let mut delivery = None;
        match record.kind() {
            kind::TURN_ACCEPTED => {
                let accepted = payload(record);
                if accepted["queued"].is_object() || accepted["resumable"].is_object() {
                    self.last_queued = record.turn();
                }
            }
            kind::PERMISSION_RESOLVED => {
                let request = payload(record)["request"].as_u64();
                self.questions.retain(|id, _| Some(id.get()) != request);
            }
            kind::TURN_STARTED if is_own => delivery = Some(Delivery::Started),
            kind::TURN_DEFERRED if is_own => delivery = Some(Delivery::Deferred),
            kind::TURN_STEERED if is_own => {
                self.reporter.turn = TurnId::deserialize(&payload(record)["into"]).ok();
                delivery = Some(Delivery::Steered);
            }
            _ => {}
        }
        if let Some(sent) = &mut self.sent {
            sent.delivery = sent.delivery.or(delivery);
        }
        (self.reporter).push(record, &mut |text| self.unheard.push_str(text));
    }
}

fn payload(record: &Record<'_>) -> Value {
    serde_json::from_str(record.payload()).unwrap_or_default()
}
