//! The session's task on the disk's threads. It writes the first and last records of turns in
//! order, syncs, and gives the answers, so that the event loop never waits for the disk.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, OnceLock};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use crossbeam_channel::Receiver;

use super::account::Account;
use super::environment::Environment;
use super::feed::change::ChangeKind;
use super::post::{Inbox, Post};
use super::prompt::Outcome;
use super::records::accepted::{Accepted, abridged};
use super::records::boundary::{Ending, Origin, Sequel};
use super::records::log::{Log, PromptRecords};
use super::subscribe::registry::Subscribers;
use super::subscribe::subscriber::CloseReason;
use super::tool_call::Approval;
use super::turn::open::OpenTurns;
use super::turn::state::{OnAnswer, TurnState};
use super::usage::Lease;
use crate::error::{Error, Result};
use crate::id::{Offset, TurnId};
use crate::threads::{contain, join};

/// How many jobs are done before the turns that ended among them share one sync.
const BATCH: usize = 1024;
/// How often a session that another process writes is looked at while someone is attached.
const FOLLOW_INTERVAL: Duration = Duration::from_millis(50);
/// How often the records that a full disk refused are tried again.
const RETRY_INTERVAL: Duration = Duration::from_secs(1);

pub(super) enum Job {
    /// What the last holder left, for a session that this host has taken over.
    Inherit(BTreeMap<TurnId, u64>),
    Accept {
        turn: Arc<TurnState>,
        record: Box<Accepted>,
        accepted_at: Arc<OnceLock<u64>>,
    },
    /// No running turn has taken this steering prompt.
    Defer(Arc<TurnState>),
    Begin(Arc<TurnState>, PromptRecords),
    /// A turn that would be resumed has been told to stop.
    Stopping {
        turn: TurnId,
        is_suspended: bool,
        /// The last record before that. The work may append more ahead of this job's record.
        after: u64,
    },
    Finish(Box<Finish>),
    /// The last job.
    Close(CloseReason),
}

pub(super) struct Finish {
    pub(super) turn: Arc<TurnState>,
    pub(super) ending: Ending,
    /// False for a prompt that is left waiting for the next host, or has joined another turn.
    pub(super) has_begun: bool,
    pub(super) on_answer: Option<OnAnswer>,
    pub(super) lease: Lease,
    /// They exit while the disk is waited for.
    pub(super) threads: Vec<JoinHandle<()>>,
}

/// What the event loop is told, in the order of the jobs.
pub(super) enum Recorded {
    /// A steering prompt is stored.
    Steers(TurnId),
    Begun(TurnId, Result<()>),
    Answered(Arc<TurnState>, Outcome),
    CannotFollow(Error),
}

pub(super) struct Recorder {
    pub(super) env: Arc<Environment>,
    pub(super) log: Arc<Log>,
    pub(super) account: Option<Arc<Account>>,
    pub(super) subscribers: Arc<Subscribers>,
    pub(super) open_turns: Arc<OpenTurns>,
    /// The prompts that were stored on acceptance and have no final answer: by first turn id, the
    /// offset of each one's first record.
    pub(super) unfinished: BTreeMap<TurnId, u64>,
    /// The open turns whose `turn_accepted` could not be written. They get no other record, which
    /// could be taken for the end of a prompt that an earlier host accepted.
    pub(super) refused: HashMap<TurnId, Error>,
    /// By the turn that took them, the steering prompts that wait for its answer.
    pub(super) joined: HashMap<TurnId, Vec<Finish>>,
    pub(super) reports: Post<Recorded>,
    pub(super) on_closing: Box<dyn FnOnce() + Send>,
    pub(super) on_closed: Box<dyn FnOnce() + Send>,
}

enum Written {
    Accepted(Arc<TurnState>, Result<()>),
    Begun(Arc<TurnState>, Result<()>),
    Stopping,
    Finished(Box<Finish>),
}

impl Recorder {
    pub(super) fn start(self) -> Arc<Inbox<Job>> {
        let (inbox, jobs) = Inbox::new();
        let (pools, key) = (Arc::clone(&self.env.pools), self.open_turns.key);
        let mut recorder = Some(self);
        inbox.read_by(pools.disk_task(move || key.as_task(|| Self::step(&mut recorder, &jobs))));
        inbox
    }

    fn step(this: &mut Option<Self>, jobs: &Receiver<Job>) -> Option<Instant> {
        let recorder = this.as_mut()?;
        let mut written = Vec::new();
        let mut closing = None;
        for job in jobs.try_iter().take(BATCH) {
            match job {
                Job::Accept {
                    turn,
                    record,
                    accepted_at,
                } => {
                    let stored = recorder.write_accepted(*record).map(|offset| {
                        accepted_at.get_or_init(|| offset.get());
                    });
                    // A prompt that only waits has another chance when its turn comes.
                    let is_needed = turn.tracking.has_key || turn.tracking.first_turn.is_some();
                    let stored = if is_needed { stored } else { Ok(()) };
                    if let Err(error) = &stored {
                        recorder.refused.insert(turn.id, error.clone());
                    }
                    written.push(Written::Accepted(turn, stored));
                }
                Job::Defer(turn) => {
                    // It only informs: the prompt runs all the same.
                    drop(recorder.log.deferred(turn.id));
                    turn.tracking.placement.settle(Ok(turn.id));
                }
                Job::Begin(turn, prompt) => {
                    let begun = match recorder.refused.get(&turn.id) {
                        Some(error) => Err(error.clone()),
                        None => recorder.log.begin_turn(turn.id, &prompt),
                    };
                    if prompt.origin == Origin::Withdrawn {
                        turn.tracking.settle(Err(Error::Cancelled));
                    }
                    written.push(Written::Begun(turn, begun));
                }
                Job::Inherit(unfinished) => recorder.unfinished = unfinished,
                Job::Stopping {
                    turn,
                    is_suspended,
                    after,
                } => {
                    // If this fails, so does the turn's last record, which is reported.
                    drop(recorder.log.turn_stopping(turn, is_suspended, after));
                    written.push(Written::Stopping);
                }
                Job::Finish(mut finish) => {
                    recorder.write_ending(&mut finish);
                    written.push(Written::Finished(finish));
                }
                Job::Close(reason) => closing = Some(reason),
            }
        }
        recorder.report(written);
        match closing {
            Some(reason) => this.take()?.close(reason),
            None if jobs.is_empty() => return recorder.look_after_the_journal(),
            None => return Some(Instant::now()),
        }
        None
    }

    fn write_accepted(&mut self, mut record: Accepted) -> Result<Offset> {
        record.previous_retry = Accepted::latest_retry(&self.log.journal)?;
        let oldest = || self.unfinished.values().copied().min();
        let mut first_turn = None;
        if let Some(resumable) = &mut record.resumable {
            resumable.oldest_unfinished = oldest();
            first_turn = Some(resumable.first_turn_id);
        } else if let Some(queued) = &mut record.queued {
            queued.oldest_unfinished = oldest();
            first_turn = Some(record.turn_id);
            if self.log.check_accepted(queued).is_err() {
                queued.prompt = vec![abridged(&queued.prompt)];
            }
        }
        let offset = self.log.accept(&record)?;
        if let Some(first_turn) = first_turn {
            self.unfinished.entry(first_turn).or_insert(offset.get());
        }
        Ok(offset)
    }

    fn write_ending(
        &mut self,
        Finish {
            turn,
            ending,
            has_begun,
            ..
        }: &mut Finish,
    ) {
        if let Some(error) = self.refused.remove(&turn.id) {
            ending.result = Err(error);
            return;
        }
        if *has_begun && !ending.is_suspended || turn.joined.get().is_some() {
            let first = turn.tracking.first_turn.unwrap_or(turn.id);
            self.unfinished.remove(&first);
        }
        if !*has_begun {
            return;
        }
        let sequel = Sequel {
            leaves_unfinished: !self.unfinished.is_empty(),
            keeps_answer: turn.tracking.has_key,
            will_resume: false,
        };
        let mut writing = turn.writing.lock();
        writing.is_sealed = true;
        for request in writing.questions.drain(..) {
            // If this fails, so does the record below, which is the one that counts.
            drop(self.log.permission_resolved(
                Some(turn.id),
                request,
                &Approval::withdrawn(),
                None,
            ));
        }
        for form in writing.forms.drain(..) {
            drop(self.log.form_closed(turn.id, form));
        }
        if let Some(failure) = writing.storage_failure.take() {
            ending.result = Err(failure);
        }
        drop(writing);
        self.log.end_turn(turn.id, ending, sequel);
    }

    /// The order is kept, so that the agent hears of the turns that have ended before it is given
    /// the next.
    fn report(&mut self, written: Vec<Written>) {
        let (log, mut synced) = (Arc::clone(&self.log), None);
        let mut sync = || synced.get_or_insert_with(|| log.journal.sync()).clone();
        for step in written {
            match step {
                Written::Accepted(turn, stored) => {
                    let may_wait = turn.tracking.first_turn.is_some();
                    if let Err(error) = stored.and_then(|()| if may_wait { sync() } else { Ok(()) })
                    {
                        turn.abort(error);
                    }
                    turn.tracking.stored.set();
                    if turn.tracking.steers {
                        self.reports.send(Recorded::Steers(turn.id));
                    }
                }
                Written::Begun(turn, begun) => {
                    // Or after a power cut its work could be taken for work that never ran.
                    let begun = begun.and_then(|()| {
                        if turn.tracking.has_record() || turn.tracking.wants_receipt {
                            sync()
                        } else {
                            Ok(())
                        }
                    });
                    self.log.announce(ChangeKind::TurnStarted { turn: turn.id });
                    turn.tracking.settle(begun.clone().map(|()| turn.id));
                    self.reports.send(Recorded::Begun(turn.id, begun));
                }
                Written::Stopping => drop(sync()),
                Written::Finished(finish) => {
                    let turn = Arc::clone(&finish.turn);
                    match turn.joined.get() {
                        Some(running) => self.note_joined(*finish, running),
                        None => self.answer(*finish, &sync()),
                    }
                    self.answer_joined(turn.joined.get().unwrap_or(&turn));
                }
            }
        }
    }

    fn note_joined(&mut self, finish: Finish, running: &TurnState) {
        // The agent's thread writes its records, and may not have yet.
        let failure = running.writing.lock().storage_failure.clone();
        let stored = failure.map_or_else(|| self.log.journal.sync(), Err);
        let tracking = &finish.turn.tracking;
        (tracking.placement).settle(stored.clone().map(|()| running.id));
        tracking.insertion.settle(stored.map(|()| finish.turn.id));
        self.joined.entry(running.id).or_default().push(finish);
    }

    /// Once a turn has its answer, so have the steering prompts that it took.
    fn answer_joined(&mut self, turn: &TurnState) {
        if let Some(ending) = turn.ending.get() {
            for mut finish in self.joined.remove(&turn.id).unwrap_or_default() {
                finish.ending = ending.clone();
                self.answer(finish, &Ok(()));
            }
        }
    }

    fn answer(&self, finish: Finish, synced: &Result<()>) {
        let Finish {
            turn,
            mut ending,
            has_begun,
            on_answer,
            lease,
            threads,
        } = finish;
        threads.into_iter().for_each(join);
        if let Err(failure) = synced {
            ending.result = Err(failure.clone());
        }
        if let Err(error) = &ending.result {
            turn.tracking.settle(Err(error.clone()));
        }
        let (outcome, abandoned) = (ending.outcome(), ending.abandoned);
        if turn.joined.get().is_none() {
            self.env.meters.count(outcome);
            self.env.meters.turn_time.add_time(turn.accepted.elapsed());
        }
        if let Some(account) = &self.account {
            account.note_turn(turn.accepted.elapsed());
            account.note_size(&self.log.session, self.log.journal.summary().bytes);
        }
        // Before the answer, after which whoever watched may leave.
        if has_begun {
            self.log.announce(ChangeKind::TurnEnded {
                turn: turn.id,
                outcome,
                reason: ending.reason.filter(|_| outcome == Outcome::Cancelled),
                will_resume: ending.is_suspended,
                was_watched: self.subscribers.is_watched(),
            });
        }
        self.open_turns.remove(&turn);
        drop(lease);
        turn.ending.get_or_init(|| ending);
        contain(|| {
            turn.tell_listeners(on_answer, Offset(self.log.journal.high()));
            tracing::debug!(session = %self.log.session, turn = %turn.id, ?outcome, abandoned, "turn ended");
        });
        turn.announce_answer();
        self.reports.send(Recorded::Answered(turn, outcome));
    }

    /// Returns when to come again.
    fn look_after_the_journal(&self) -> Option<Instant> {
        let journal = &self.log.journal;
        if !journal.is_following() {
            return self
                .log
                .write_owed()
                .err()
                .map(|_| Instant::now() + RETRY_INTERVAL);
        }
        if self.subscribers.is_empty() {
            return None;
        }
        match journal.refresh() {
            Ok(()) => return Some(Instant::now() + FOLLOW_INTERVAL),
            Err(error) => self.reports.send(Recorded::CannotFollow(error)),
        }
        None
    }

    fn close(self, reason: CloseReason) {
        let Self {
            env,
            log,
            subscribers,
            on_closing,
            on_closed,
            ..
        } = self;
        let unwritten = log
            .write_owed()
            .err()
            .filter(|_| log.owes_what_would_be_lost());
        on_closing();
        let closed = contain(|| log.journal.close()).unwrap_or(Ok(()));
        // A checkpoint that could not be stored is no loss.
        // Nor is a session that another host has taken or deleted, or that a test has crashed.
        let cause = unwritten.clone().or(log.journal.poison().cloned());
        if let Some(cause) = cause.filter(|why| {
            !matches!(
                why,
                Error::Locked(_) | Error::UnknownSession | Error::Closed
            )
        }) {
            env.loss.get_or_init(|| cause);
        }
        contain(|| {
            subscribers.close(reason);
            let session = &log.session;
            match unwritten.or(closed.err()) {
                Some(error) => {
                    tracing::warn!(%session, %error, "the session did not close cleanly; it recovers when opened")
                }
                None => tracing::debug!(%session, "session unloaded"),
            }
        });
        log.announce(ChangeKind::Unloaded);
        drop((env, log, subscribers));
        on_closed();
    }
}
