//! The session's task on the disk's threads. It writes the first and last records of turns in
//! order, syncs, and gives the answers, so that the event loop never waits for the disk.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam_channel::Receiver;

use super::environment::Environment;
use super::post::{Inbox, Post};
use super::prompt::{Answer, Outcome};
use super::records::boundary::Ending;
use super::records::log::{Log, PromptRecords};
use super::subscribe::registry::Subscribers;
use super::subscribe::subscriber::CloseReason;
use super::tool_call::Approval;
use super::turn::open::OpenTurns;
use super::turn::state::TurnState;
use super::usage::Lease;
use crate::error::{Error, Result};
use crate::id::{Offset, TurnId};
use crate::threads::contain;

/// How many jobs are done before the turns that ended among them share one sync.
const BATCH: usize = 1024;
/// How often a session that another process writes is looked at while someone is attached.
const FOLLOW_INTERVAL: Duration = Duration::from_millis(50);
/// How often the records that a full disk refused are tried again.
const RETRY_INTERVAL: Duration = Duration::from_secs(1);

/// Is given the answer and the offset of the turn's last record. It must not block.
pub(crate) type OnAnswer = Box<dyn FnOnce(&Result<Answer>, Offset) + Send>;

pub(super) enum Job {
    Begin(TurnId, PromptRecords),
    Finish(Box<Finish>),
    /// The last job.
    Close(CloseReason),
}

pub(super) struct Finish {
    pub(super) turn: Arc<TurnState>,
    pub(super) ending: Ending,
    pub(super) on_answer: Option<OnAnswer>,
    pub(super) lease: Lease,
}

/// What the event loop is told, in the order of the jobs.
pub(super) enum Recorded {
    Begun(TurnId, Result<()>),
    Answered(Arc<TurnState>, Outcome),
    CannotFollow(Error),
}

pub(super) struct Recorder {
    pub(super) env: Arc<Environment>,
    pub(super) log: Arc<Log>,
    pub(super) subscribers: Arc<Subscribers>,
    pub(super) open_turns: Arc<OpenTurns>,
    pub(super) reports: Post<Recorded>,
    pub(super) on_closing: Box<dyn FnOnce() + Send>,
    pub(super) on_closed: Box<dyn FnOnce() + Send>,
}

enum Written {
    Begun(TurnId, Result<()>),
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
        let recorder = this.as_ref()?;
        let mut written = Vec::new();
        let mut closing = None;
        for job in jobs.try_iter().take(BATCH) {
            match job {
                Job::Begin(turn, prompt) => {
                    written.push(Written::Begun(turn, recorder.log.begin_turn(turn, &prompt)))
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

    fn write_ending(&self, Finish { turn, ending, .. }: &mut Finish) {
        let mut writing = turn.writing.lock();
        writing.is_sealed = true;
        for request in writing.questions.drain(..) {
            // If this fails, so does the record below, which is the one that counts.
            drop(self.log.permission_resolved(
                Some(turn.id),
                request,
                &Approval::cancelled(),
                None,
            ));
        }
        if let Some(failure) = writing.storage_failure.take() {
            ending.result = Err(failure);
        }
        drop(writing);
        self.log.end_turn(turn.id, ending);
    }

    /// The order is kept, so that the agent hears of the turns that have ended before it is given
    /// the next.
    fn report(&self, written: Vec<Written>) {
        let mut synced = None;
        for step in written {
            match step {
                Written::Begun(turn, result) => self.reports.send(Recorded::Begun(turn, result)),
                Written::Finished(finish) => {
                    let synced = synced.get_or_insert_with(|| self.log.journal.sync());
                    self.answer(*finish, synced);
                }
            }
        }
    }

    fn answer(&self, finish: Finish, synced: &Result<()>) {
        let Finish {
            turn,
            mut ending,
            on_answer,
            lease,
        } = finish;
        if let Err(failure) = synced {
            ending.result = Err(failure.clone());
        }
        let (outcome, abandoned) = (Outcome::of(&ending.result), ending.abandoned);
        self.env.meters.count(outcome);
        self.env.meters.turn_time.add_time(turn.accepted.elapsed());
        self.open_turns.remove(&turn);
        drop(lease);
        let result = &turn.ending.get_or_init(|| ending).result;
        contain(|| {
            if let Some(on_answer) = on_answer {
                on_answer(result, Offset(self.log.journal.high()));
            }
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
        if let Some(cause) = unwritten.clone().or(log.journal.poison().cloned()) {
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
        drop((env, log, subscribers));
        on_closed();
    }
}
