//! Puts a session's parts together, and takes them down again.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use crossbeam_channel::Receiver;
use parking_lot::Mutex;
use serde_json::{Map, Value};

use super::agent::context::SessionParts;
use super::agent::source::AgentSource;
use super::assignment::Assignment;
use super::environment::Environment;
use super::event_loop::{Command, EventLoop};
use super::feed::change::ChangeKind;
use super::feed::publisher::Announcer;
use super::post::{Inbox, Post};
use super::prompt::Outcome;
use super::recorder::{Job, Recorder};
use super::records::created::Created;
use super::records::kind;
use super::records::log::Log;
use super::records::orphans;
use super::records::setup::StoredSetup;
use super::records::unfinished::Unfinished;
use super::retry_keys::RetryKeys;
use super::subscribe::registry::Subscribers;
use super::subscribe::subscriber::CloseReason;
use super::takeover::Takeover;
use super::turn::open::OpenTurns;
use super::turn::state::{TurnEvent, TurnState};
use super::usage::{Lease, Usage};
use crate::error::{Error, Result};
use crate::id::{SessionId, TurnId};
use crate::journal::{Journal, RecordBuf};
use crate::threads::{Latch, Quota};

/// What the host wants to hear of a session.
pub(crate) struct Notices {
    /// Nothing is using it any more. It is called under no lock of the session's.
    pub(crate) on_idle: Box<dyn Fn() + Send + Sync>,
    /// Its last record is written, and its journal is about to be closed.
    pub(crate) on_closing: Box<dyn FnOnce() + Send>,
    /// Its journal is closed.
    pub(crate) on_unloaded: Box<dyn FnOnce() + Send>,
}

/// A session that is in memory, as its host and its handles hold it.
pub(crate) struct Loaded {
    pub(super) env: Arc<Environment>,
    pub(super) parts: SessionParts,
    pub(super) usage: Arc<Usage>,
    assignment: Assignment,
    pub(super) commands: Arc<Inbox<Command>>,
    pub(super) turn_events: Post<TurnEvent>,
    pub(super) recorder: Arc<Inbox<Job>>,
    /// Prompts and calls that the agent has not taken: their number, and their bytes.
    pub(super) waiting: [Quota; 2],
    pub(super) retry_keys: RetryKeys,
    /// What an earlier process left, until the session has its agent.
    pub(super) unfinished: Mutex<Vec<Unfinished>>,
    pub(super) has_unfinished: AtomicBool,
    pub(super) unloaded: Arc<Latch>,
    /// Whether this host may change the session. It is empty until the agent's name is known.
    verdict: OnceLock<Result<()>>,
    takeover: Takeover,
}

impl Loaded {
    pub(super) fn load(
        id: &SessionId,
        journal: Arc<Journal>,
        env: &Arc<Environment>,
        notices: Notices,
    ) -> Result<(Arc<Self>, Lease)> {
        let created = Created::read(&journal).inspect_err(|_| drop(journal.close()))?;
        let feed = Announcer {
            publisher: Arc::clone(&env.feed),
            session: id.clone(),
            owner: created.owner.clone(),
        };
        let log = Arc::new(Log::new(id, journal, &env.limits, &feed));
        let assignment = env.assignments.of(id);
        let recovered = Self::recover(&log, env, &assignment, &created);
        if recovered.is_err() {
            drop(log.journal.close());
        }
        let unfinished = recovered?;
        let (usage, lease) = Usage::new(notices.on_idle);
        let parts = SessionParts {
            account: created.owner.as_ref().map(|owner| env.accounts.of(owner)),
            created: Arc::new(created),
            setup: Arc::clone(&assignment.setup),
            usage: Arc::clone(&usage),
            asks_clients: Arc::new(AtomicBool::new(true)),
            approval_timeout: env.limits.approval_timeout,
            last_words: Arc::default(),
            others: env.others.get().cloned(),
            subscribers: Subscribers::new(id, &log.journal, &env.limits, &env.meters, &feed),
            open_turns: OpenTurns::new(log.journal.summary().last_turn),
            log,
        };
        let unloaded = Arc::<Latch>::default();
        let (commands, receiver) = Inbox::new();
        let own_unloaded = Arc::clone(&unloaded);
        let recorder = Recorder {
            env: Arc::clone(env),
            log: Arc::clone(&parts.log),
            account: parts.account.clone(),
            subscribers: Arc::clone(&parts.subscribers),
            open_turns: Arc::clone(&parts.open_turns),
            unfinished: first_records(&unfinished),
            refused: Default::default(),
            joined: Default::default(),
            reports: commands.post(Command::Recorded),
            on_closing: notices.on_closing,
            on_closed: Box::new(move || {
                (notices.on_unloaded)();
                own_unloaded.set();
            }),
        }
        .start();
        EventLoop::start(
            env,
            parts.clone(),
            assignment.clone(),
            (Arc::clone(&commands), receiver),
            &recorder,
        );
        if parts.log.owes() {
            recorder.wake();
        }
        let loaded = Arc::new(Self {
            env: Arc::clone(env),
            takeover: Takeover::of(&parts.log),
            parts,
            usage,
            assignment,
            turn_events: commands.post(Command::Turn),
            commands,
            recorder,
            waiting: [
                Quota::new("waiting_prompts", env.limits.waiting_prompts),
                Quota::new("waiting_bytes", env.limits.waiting_bytes),
            ],
            unloaded,
            retry_keys: RetryKeys::default(),
            has_unfinished: AtomicBool::new(!unfinished.is_empty()),
            unfinished: Mutex::new(unfinished),
            verdict: OnceLock::new(),
        });
        Ok((loaded, lease))
    }

    fn recover(
        log: &Log,
        env: &Environment,
        assignment: &Assignment,
        created: &Created,
    ) -> Result<Vec<Unfinished>> {
        let stored = StoredSetup::read(&log.journal, &created.cwd)?;
        assignment.setup.lock().adopt(stored);
        let mut unfinished = Vec::new();
        if !log.journal.is_following() {
            let closed;
            let left_open = log.journal.open_turns();
            (closed, unfinished) = orphans::close(log, env.resuming.is_some())?;
            for _ in 0..closed {
                env.meters.count(Outcome::Orphaned);
            }
            announce_loaded(log, &left_open, &unfinished);
        }
        Ok(unfinished)
    }

    /// Whether an earlier process left prompts that have not been given turns yet.
    pub(crate) fn has_unfinished(&self) -> bool {
        self.has_unfinished.load(SeqCst)
    }

    /// False until its owner's sessions have been counted, which waits for the disk.
    pub(crate) fn is_counted(&self) -> bool {
        self.parts
            .account
            .iter()
            .all(|account| account.is_counted())
    }

    pub(crate) fn id(&self) -> &SessionId {
        &self.parts.log.session
    }

    pub(crate) fn created(&self) -> &Created {
        &self.parts.created
    }

    pub(crate) fn journal(&self) -> &Arc<Journal> {
        &self.parts.log.journal
    }

    pub(crate) fn settings(&self) -> Result<Map<String, Value>> {
        self.parts.log.settings()
    }

    /// The agent that its latest editor brought, else the host's own.
    pub(crate) fn source(&self) -> Arc<AgentSource> {
        self.assignment
            .source()
            .unwrap_or_else(|| Arc::clone(&self.env.source))
    }

    pub(crate) fn is_assigned(&self) -> bool {
        self.assignment.source().is_some()
    }

    /// When its latest editor loaded it, in Unix milliseconds. Whoever holds this may give it the next.
    pub(crate) fn loaded_at(&self) -> &Mutex<u64> {
        &self.assignment.loaded_at
    }

    /// Gives the session to this agent from its next turn on, if it is the session's.
    pub(crate) fn assign(&self, source: &Arc<AgentSource>) -> Result<()> {
        source.check_name(self.created().agent.as_deref())?;
        self.assignment.set_source(source);
        self.remember_assignment();
        self.parts.subscribers.revoke_filtered();
        if source.base().tag.get().is_some() {
            self.store_soon();
        }
        Ok(())
    }

    /// It waits for no agent and takes over no copy. What cannot be stored now is stored ahead of
    /// this host's next change to the session.
    pub(crate) fn set_setup(&self, fields: Map<String, Value>, cwd: Option<PathBuf>) -> Result<()> {
        let mut setup = self.parts.setup.lock();
        setup.change(
            fields,
            cwd,
            StoredSetup::read(self.journal(), &self.created().cwd)?,
        );
        drop(setup);
        self.remember_assignment();
        self.store_soon();
        Ok(())
    }

    /// Like `set_setup`, but it is undone, and never stored, if `trial` fails. The caller holds
    /// `loaded_at`.
    pub(crate) fn try_setup(
        &self,
        fields: Map<String, Value>,
        cwd: Option<PathBuf>,
        trial: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let before = self.parts.setup.lock().begin_trial();
        let outcome = self.set_setup(fields, cwd).and_then(|()| trial());
        (self.parts.setup.lock()).end_trial(outcome.is_err().then_some(before));
        self.remember_assignment();
        self.store_soon();
        outcome
    }

    pub(crate) fn has_in_setup(&self, name: &str, value: &Value) -> bool {
        self.parts.setup.lock().fields.get(name) == Some(value)
    }

    /// Has the setup and the launch stored, now if that needs no waiting.
    fn store_soon(&self) {
        self.usage.suspend_fast_path();
        if !self.needs_description() {
            self.judge_unless_copy();
        }
    }

    /// False if the disk refuses. The setup is in force all the same.
    fn store_setup(&self) -> bool {
        let (source, log) = (self.assignment.source(), &self.parts.log);
        let tag = source.as_ref().and_then(|source| source.base().tag.get());
        let mut setup = self.parts.setup.lock();
        setup.store(log).is_ok() && tag.is_none_or(|tag| log.set_launch(tag).is_ok())
    }

    fn remember_assignment(&self) {
        if self.source().wrapper().is_some() {
            self.env.assignments.remember(self.id(), &self.assignment);
        }
    }

    /// The end of the agent's stderr, if it died in this turn and no later one.
    pub(crate) fn last_words(&self, turn: TurnId) -> Option<String> {
        let last_words = self.parts.last_words.lock();
        last_words
            .as_ref()
            .filter(|(own, _)| *own == turn)
            .map(|(_, text)| text.clone())
    }

    pub(crate) fn open_turns(&self) -> usize {
        self.parts.open_turns.count()
    }

    #[cfg(test)]
    pub(crate) fn open_handles(&self) -> Vec<super::turn::handle::PromptHandle> {
        let open_turns = &self.parts.open_turns;
        open_turns
            .all()
            .into_iter()
            .map(|turn| super::turn::handle::PromptHandle::new(turn, open_turns).detached())
            .collect()
    }

    pub(crate) fn is_asking(&self) -> bool {
        self.parts.subscribers.is_asking()
    }

    /// The update in which a wrapped agent last listed its commands, if readers can see it.
    pub(crate) fn commands(&self) -> Option<RecordBuf> {
        let pointer = self.parts.log.latest(kind::AGENT_COMMANDS).ok()??;
        let pointer: Value = serde_json::from_str(pointer.as_record().payload()).ok()?;
        let offset = pointer["offset"]
            .as_u64()
            .filter(|offset| (1..=self.journal().high()).contains(offset))?;
        let record = self
            .journal()
            .with_record(offset, |record| record.to_buf())
            .ok()?;
        Some(record).filter(|record| record.as_record().kind() == kind::SESSION_UPDATE)
    }

    /// How many records each subscriber is behind.
    pub(crate) fn lags(&self) -> Vec<u64> {
        self.parts.subscribers.lags()
    }

    /// Fails unless this host may change the session. The first call may have to start the agent,
    /// to learn whether the session is its own.
    #[inline]
    pub(crate) fn check_writable(&self) -> Result<()> {
        if self.usage.has_fast_path() {
            Ok(())
        } else {
            self.judge()
        }
    }

    /// Whether `check_writable` returns at once.
    pub(crate) fn is_judged(&self) -> bool {
        self.verdict.get().is_some()
    }

    /// Whether `check_writable` would have to ask the factory.
    pub(crate) fn needs_description(&self) -> bool {
        let is_decided =
            self.is_judged() || self.journal().is_following() || self.created().agent.is_none();
        !is_decided && !self.env.source.is_settled()
    }

    #[cold]
    fn judge(&self) -> Result<()> {
        self.take_over(&crossbeam_channel::never())?;
        if self.needs_description() {
            self.env.source.describe()?;
        }
        let verdict = self.verdict.get_or_init(|| {
            if self.journal().is_following() {
                return Err(Error::ReadOnly);
            }
            let named = self.env.source.check_name(self.created().agent.as_deref());
            if named.is_err() {
                self.give_back_lock();
            }
            named
        });
        if verdict.is_ok() && self.store_setup() && self.env.meters.abandoned_threads() == 0 {
            self.usage.open_fast_path();
        }
        TurnState::unless_abandoned(|| verdict.clone())
    }

    /// Whether another host writes it, or may. `check_writable` then takes it over.
    pub(crate) fn is_copy(&self) -> bool {
        self.takeover.is_pending()
    }

    /// Makes a copy the writer. It is [`Error::Locked`] while a live host is, and may wait for a
    /// lease to learn that.
    pub(crate) fn take_over(&self, cancelled: &Receiver<()>) -> Result<()> {
        if !self.is_copy() {
            return Ok(());
        }
        self.env.source.describe_until(cancelled)?;
        self.env
            .source
            .check_name(self.created().agent.as_deref())?;
        self.takeover.run(&self.parts.log, cancelled, || {
            let unfinished =
                Self::recover(&self.parts.log, &self.env, &self.assignment, self.created())?;
            self.parts
                .open_turns
                .go_on_from(self.journal().summary().last_turn);
            self.recorder.send(Job::Inherit(first_records(&unfinished)));
            // The flag goes last: whoever sees it takes the lock, and then waits for this takeover.
            let has_unfinished = !unfinished.is_empty();
            *self.unfinished.lock() = unfinished;
            self.has_unfinished.store(has_unfinished, SeqCst);
            self.parts.subscribers.alert_all();
            Ok(())
        })
    }

    /// Gives the verdict that needs no waiting, so that another agent's session is let go at once.
    pub(crate) fn judge_unless_copy(&self) {
        if !self.is_copy() {
            drop(self.check_writable());
        }
    }

    pub(crate) fn subscribers(&self) -> &Subscribers {
        &self.parts.subscribers
    }

    /// Lets the host of the session's own agent have it, and follows that host.
    fn give_back_lock(&self) {
        if self.journal().follow().is_err() {
            self.retire(CloseReason::Failed);
        }
        self.parts.log.announce(ChangeKind::Unloaded);
        self.parts.subscribers.alert_all();
        self.recorder.wake();
    }

    /// If another process writes the session, takes in what it has appended since. A session that
    /// cannot be followed is unloaded, so that its next opening starts afresh.
    pub(crate) fn refresh(&self) -> Result<()> {
        let refreshed = self.journal().refresh();
        if let Err(error) = &refreshed {
            tracing::warn!(session = %self.id(), %error, "cannot follow the session");
            self.retire(CloseReason::of_lost_session(error));
        }
        refreshed
    }

    /// The clock has been moved.
    #[cfg(feature = "testing")]
    pub(crate) fn look_at_clock(&self) {
        self.commands.wake();
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.usage.is_idle()
    }

    /// Starts to unload the session if nothing is using it.
    pub(crate) fn retire_if_idle(&self) -> bool {
        // The records that a full disk refused exist only in this memory.
        let is_retired = !self.parts.log.owes_what_would_be_lost() && self.usage.retire_if_idle();
        if is_retired {
            self.retire(CloseReason::Shutdown);
        }
        is_retired
    }

    /// Starts to unload the session unless it has a turn, whoever else is using it.
    pub(crate) fn retire_unless_busy(&self, reason: CloseReason) -> bool {
        let is_retired = self.parts.open_turns.close_if_empty();
        if is_retired {
            self.retire(reason);
        }
        is_retired
    }

    /// Starts to unload the session. Its turns are cancelled and answered first.
    pub(crate) fn retire(&self, reason: CloseReason) {
        self.refuse_work();
        self.commands.send(Command::Close(reason));
    }

    /// Gives out no further handle, and accepts no further prompt.
    pub(crate) fn refuse_work(&self) {
        self.usage.retire();
        self.parts.open_turns.close();
    }

    pub(crate) fn is_unloaded_within(&self, patience: Duration) -> bool {
        self.unloaded.wait_for(patience)
    }

    pub(crate) fn wait_until_unloaded(&self) {
        self.unloaded.wait();
    }

    /// Whether the unloading of this session would wait for the calling thread.
    pub(crate) fn is_own_thread(&self) -> bool {
        self.parts.open_turns.is_own_thread()
    }
}

/// `left_open` has the turns of a dead process, which have just been closed.
fn announce_loaded(log: &Log, left_open: &[(TurnId, bool)], unfinished: &[Unfinished]) {
    log.announce(ChangeKind::Loaded);
    for &(turn, _) in left_open {
        let mut going_on = unfinished.iter().flat_map(|prompt| &prompt.interrupted);
        log.announce(ChangeKind::TurnEnded {
            turn,
            outcome: Outcome::Orphaned,
            reason: None,
            will_resume: going_on.any(|earlier| earlier.turn == turn),
            was_watched: false,
        });
    }
}

fn first_records(unfinished: &[Unfinished]) -> BTreeMap<TurnId, u64> {
    let first = |prompt: &Unfinished| (prompt.resumable.first_turn_id, prompt.first_record);
    unfinished.iter().map(first).collect()
}
