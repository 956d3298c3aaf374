//! One session in memory, with a client that the test plays and a clock that it moves.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use serde_json::Value;

use crate::access::{Actor, Grant, Scope};
use crate::error::{Error, Result};
use crate::host::{Host, HostBuilder};
use crate::id::{Offset, TurnId};
use crate::journal::RecordBuf;
use crate::session::{
    Approver, Attach, CloseReason, Deadline, Event, Prompt, PromptHandle, Question, Session,
    Subscription, kind,
};

/// Only a test that fails waits this long.
const PATIENCE: Duration = Duration::from_secs(30);

/// A session of your agent, in memory. Its sensitive tool calls are put to the test, by
/// [`question`](Self::question).
#[derive(Debug)]
pub struct TestKit {
    subscription: Subscription,
    session: Session,
    host: Host,
    records: Vec<RecordBuf>,
    questions: VecDeque<Question>,
    /// What the agent has said in the latest turn, less what `wait_for_text` has passed.
    unheard: String,
    latest_prompted: Option<TurnId>,
    /// The latest turn whose `turn_started` has been read.
    latest_begun: Option<TurnId>,
}

impl TestKit {
    /// Starts the agent that `builder` has been given, in a new session whose folder is `/`.
    pub fn new(builder: HostBuilder) -> Result<Self> {
        let host = builder.in_memory()?;
        let session = host.create("/")?;
        Ok(Self {
            subscription: subscribe(&session, Offset::FIRST)?,
            session,
            host,
            records: Vec::new(),
            questions: VecDeque::new(),
            unheard: String::new(),
            latest_prompted: None,
            latest_begun: None,
        })
    }

    /// Starts a turn with no deadline. Wait for it or cancel it by its handle.
    pub fn prompt(&mut self, prompt: impl Into<Prompt>) -> Result<PromptHandle> {
        self.prompt_within(prompt, Duration::MAX)
    }

    /// Starts a turn whose deadline passes when the clock has moved this far.
    pub fn prompt_within(
        &mut self,
        prompt: impl Into<Prompt>,
        deadline: Duration,
    ) -> Result<PromptHandle> {
        let turn =
            self.session
                .prompt(prompt, Approver::ask_clients(), Deadline::After(deadline))?;
        // A retry may be of a turn that has begun.
        self.latest_prompted = self.latest_prompted.max(Some(turn.id()));
        Ok(turn)
    }

    /// Moves the clock of deadlines and of the cancel grace. The agent's own sleeps and timeouts
    /// keep to the real one.
    pub fn advance(&self, duration: Duration) {
        self.host.inner.env.clock.advance(duration);
        self.session.loaded.look_at_clock();
    }

    /// Waits for the next open permission request.
    pub fn question(&mut self) -> Result<Question> {
        self.wait("a permission request", |kit| kit.questions.pop_front())
    }

    /// Waits until the agent has said this in the latest turn, after what was last waited for. It
    /// may be split over any number of chunks.
    pub fn wait_for_text(&mut self, text: &str) -> Result<()> {
        self.wait(&format!("the text {text:?}"), |kit| {
            let has_begun = kit.latest_begun >= kit.latest_prompted;
            let end = kit.unheard.find(text).filter(|_| has_begun)? + text.len();
            kit.unheard.drain(..end);
            Some(())
        })
    }

    /// Every record so far.
    pub fn records(&mut self) -> Result<&[RecordBuf]> {
        while self.read(Duration::ZERO)? {}
        Ok(&self.records)
    }

    /// Cancels the open turns and stops the agent, as the end of a process does. The next prompt
    /// starts a new one on the same journal.
    pub fn restart(&mut self) -> Result<()> {
        self.session.loaded.retire(CloseReason::Shutdown);
        self.session.loaded.wait_until_unloaded();
        self.records()?;
        self.questions.clear();
        self.unheard.clear();
        self.latest_prompted = None;
        self.session = self.host.open(self.session.id())?;
        self.subscription = subscribe(&self.session, self.subscription.next_offset())?;
        Ok(())
    }

    /// Ends the session as a killed process does: nothing more is written, so its turns stay open in
    /// the journal, and their handles get an error. Then it is opened again, with a new agent.
    ///
    /// If the host [resumes turns](HostBuilder::resume_turns), that agent is given them by
    /// [`Agent::resume`](crate::Agent::resume). For a handle to such a turn, send its prompt again
    /// with the same [retry key](Prompt::with_retry_key).
    pub fn crash(&mut self) -> Result<()> {
        self.session.loaded.journal().abandon();
        self.restart()
    }

    /// The session, for whatever the kit has no method for.
    pub fn session(&self) -> &Session {
        &self.session
    }

    /// Its host.
    pub fn host(&self) -> &Host {
        &self.host
    }

    fn wait<T>(&mut self, what: &str, mut find: impl FnMut(&mut Self) -> Option<T>) -> Result<T> {
        let deadline = Instant::now() + PATIENCE;
        self.records()?;
        loop {
            if let Some(found) = find(self) {
                return Ok(found);
            }
            if !self.read(deadline.saturating_duration_since(Instant::now()))? {
                return Err(Error::Invalid(format!(
                    "{what} did not come; the agent said {:?}",
                    self.unheard
                )));
            }
        }
    }

    /// Takes in one event, and returns false if there was none.
    fn read(&mut self, timeout: Duration) -> Result<bool> {
        match self.subscription.recv_timeout(timeout)? {
            None | Some(Event::Closed(_)) => return Ok(false),
            Some(Event::Record(record)) => {
                let update: Value = serde_json::from_str(record.payload()).unwrap_or_default();
                if record.kind() == kind::TURN_STARTED {
                    self.latest_begun = self.latest_begun.max(record.turn());
                    self.unheard.clear();
                } else if update["sessionUpdate"] == "agent_message_chunk" {
                    self.unheard.extend(update["content"]["text"].as_str());
                }
                self.records.push(record.to_buf());
            }
            Some(Event::Question(question)) => self.questions.push_back(question),
            Some(Event::Withdrawn(id)) => self.questions.retain(|question| question.id() != id),
            Some(_) => {}
        }
        Ok(true)
    }
}

/// The test is the session's owner, whatever the host's policy.
fn subscribe(session: &Session, from: Offset) -> Result<Subscription> {
    let grant = Grant::new(
        Some(session.id().as_str()),
        Actor::local(),
        Scope::Control,
        "test",
    );
    session.subscribe(grant, &Attach::from_offset(from))
}
