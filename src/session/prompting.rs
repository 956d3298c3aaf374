//! How a prompt becomes a turn: a new one, the one that its retry key has already, or the successor
//! of one that was interrupted.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::MappedMutexGuard;

use super::agent::thread::Waiting;
use super::early_cancels::Aim;
use super::event_loop::{Command, Submission};
use super::handle::{Deadline, Session};
use super::interrupted::Interrupted;
use super::prompt::{CancelReason, Prompt};
use super::recorder::Job;
use super::records::accepted::{Accepted, Queued, Resumable, Retry};
use super::records::answer::{Fate, fate_of};
use super::records::boundary::Ending;
use super::records::log::PromptRecords;
use super::records::unfinished::Unfinished;
use super::retry_keys::Keys;
use super::turn::approver::Approver;
use super::turn::handle::PromptHandle;
use super::turn::state::{OnAnswer, Tracking, TurnEvent, TurnState};
use super::turn::table::Input;
use crate::error::{Error, Result};
use crate::id::{Offset, TurnId};
use crate::json;
use crate::threads::{Permit, unix_millis};

/// What is known of a prompt's retry key. While it is held, no other keyed prompt is accepted.
pub(crate) struct Lookup<'a>(Found<'a>);

enum Found<'a> {
    NoKey,
    NewKey(Retry, MappedMutexGuard<'a, Keys>),
    Turn(Arc<TurnState>),
}

/// A prompt that has passed every check.
struct Admitted {
    prompt: Prompt,
    approver: Approver,
    deadline: Option<Instant>,
    records: PromptRecords,
    waiting: Waiting,
    share: Option<Permit>,
    retry: Option<Retry>,
    /// A `first_turn_id` of 0 stands for the id that the turn is about to get.
    resumable: Option<Resumable>,
    interrupted: Option<Interrupted>,
    /// It ends with this at once, and the agent never sees it.
    refusal: Option<Error>,
}

impl Session {
    /// Starts a turn. If this returns a handle, the prompt gets exactly one answer and one
    /// `turn_completed` record.
    ///
    /// With a [retry key](Prompt::with_retry_key) that the session knows, the handle is one to the
    /// first prompt's turn, which is cancelled only when all of its handles have been dropped. If the
    /// host [resumes turns](crate::HostBuilder::resume_turns), this waits until the prompt is on disk.
    pub fn prompt(
        &self,
        prompt: impl Into<Prompt>,
        approver: Approver,
        deadline: Deadline,
    ) -> Result<PromptHandle> {
        let prompt = prompt.into();
        let lookup = self.look_up(&prompt)?;
        let handle = self.submit(prompt, lookup, approver, deadline, |_| None)?;
        handle.wait_until_stored();
        Ok(handle)
    }

    /// It waits for the disk only if the prompt has a key, the session [has prompts to
    /// resume](super::loaded::Loaded::has_unfinished), or its owner has yet to be
    /// [counted](super::loaded::Loaded::is_counted).
    pub(crate) fn look_up(&self, prompt: &Prompt) -> Result<Lookup<'_>> {
        let loaded = &*self.loaded;
        loaded.check_writable()?;
        self.resume_unfinished();
        if loaded.has_unfinished() {
            return Err(Error::AgentDown("this host has no agent".into()));
        }
        (loaded.parts.account.iter()).try_for_each(|account| account.count_once())?;
        let Some(retry) = Retry::of(prompt)? else {
            return Ok(Lookup(Found::NoKey));
        };
        let keys = loaded.retry_keys.lock(loaded.journal())?;
        let Some(keyed) = keys.find(&retry)? else {
            return Ok(Lookup(Found::NewKey(retry, keys)));
        };
        if let Some(open) = loaded.parts.open_turns.get(keyed.turn)? {
            return Ok(Lookup(Found::Turn(open)));
        }
        let fate = keyed
            .accepted_at
            .get()
            .map(|offset| fate_of(loaded.journal(), keyed.turn, *offset));
        let (result, reason, prompted_in, joined) = match fate.transpose()? {
            Some(Fate::Ended {
                result,
                reason,
                prompted_in,
                joined,
            }) => (result, reason, prompted_in, joined),
            Some(Fate::Joined(turn)) => match loaded.parts.open_turns.get(turn)? {
                Some(open) => return Ok(Lookup(Found::Turn(open))),
                None => (Err(Error::Cancelled), None, Some(keyed.turn), Some(turn)),
            },
            Some(Fate::NeverStarted) | None => return Ok(Lookup(Found::NewKey(retry, keys))),
        };
        let turn = TurnState::new(keyed.turn, Approver::deny_all(), loaded.turn_events.clone());
        if let Some(joined) = joined {
            turn.tracking.placement.settle(Ok(joined));
        }
        turn.tracking.settle(prompted_in.ok_or(Error::Cancelled));
        turn.end_as(Ending {
            result,
            abandoned: false,
            reason,
            is_suspended: false,
            is_not_run: false,
        });
        Ok(Lookup(Found::Turn(Arc::new(turn))))
    }

    /// `on_answer` is called only if the prompt is accepted, with its id. This never waits.
    pub(crate) fn submit(
        &self,
        prompt: Prompt,
        lookup: Lookup<'_>,
        approver: Approver,
        deadline: Deadline,
        on_answer: impl FnOnce(TurnId) -> Option<OnAnswer>,
    ) -> Result<PromptHandle> {
        let loaded = &*self.loaded;
        let (env, parts) = (&loaded.env, &loaded.parts);
        let (retry, mut keys) = match lookup.0 {
            Found::NoKey => (None, None),
            Found::NewKey(retry, keys) => (Some(retry), Some(keys)),
            Found::Turn(turn) => {
                turn.add_listener(|| on_answer(turn.id), || Offset(parts.log.journal.high()))?;
                return Ok(PromptHandle::new(turn, &parts.open_turns));
            }
        };
        let now = env.clock.now();
        let deadline = match deadline {
            Deadline::Never => None,
            Deadline::After(duration) => now.checked_add(duration),
            Deadline::At(instant) => Some(instant),
        };
        let records = parts.log.prepare(&prompt)?;
        // Each turn that a full disk fails leaves three short records in memory.
        if parts.log.owed_count() >= env.limits.waiting_prompts.max(1) {
            loaded.recorder.wake();
            let action = format!("store the earlier turns of session {}", self.id());
            return Err(Error::io(action, std::io::ErrorKind::StorageFull));
        }
        let left = deadline.map(|deadline| deadline.saturating_duration_since(now));
        let resumable = env
            .resuming
            .is_some()
            .then(|| self.resumable(&prompt, &approver, left))
            .transpose()?;
        let waiting = self.take_place(records.bytes() + json::size(prompt.fields()))?;
        let share = parts.account.as_ref().map(|account| account.take_turn());
        let admitted = Admitted {
            share: share.transpose()?,
            prompt,
            approver,
            deadline,
            records,
            waiting,
            retry,
            resumable,
            interrupted: None,
            refusal: None,
        };
        self.accept(admitted, keys.as_deref_mut(), on_answer)
    }

    fn resumable(
        &self,
        prompt: &Prompt,
        approver: &Approver,
        time_left: Option<Duration>,
    ) -> Result<Resumable> {
        let resumable = Resumable {
            first_turn_id: TurnId(0),
            oldest_unfinished: None,
            actor: prompt.actor().clone(),
            approver: approver.name().to_owned(),
            deadline: time_left
                .and_then(|left| unix_millis().checked_add(left.as_millis().try_into().ok()?)),
            cwd: self.loaded.parts.setup.lock().cwd.clone(),
            launch: self
                .loaded
                .source()
                .wrapper()
                .map(|wrapper| wrapper.fingerprint()),
            prompt: prompt.blocks().to_vec(),
        };
        self.loaded.parts.log.check_accepted(&resumable)?;
        Ok(resumable)
    }

    fn accept(
        &self,
        admitted: Admitted,
        keys: Option<&mut Keys>,
        on_answer: impl FnOnce(TurnId) -> Option<OnAnswer>,
    ) -> Result<PromptHandle> {
        let loaded = &*self.loaded;
        let parts = &loaded.parts;
        let steers = admitted.prompt.steers;
        // Taken out here, so that a refusal drops none of it under the lock.
        let mut unaccepted = Some((admitted, self.lease.clone()));
        let accepted = parts.open_turns.add(steers, |id, must_wait| {
            let (
                Admitted {
                    prompt,
                    approver,
                    deadline,
                    records,
                    waiting,
                    share,
                    retry,
                    mut resumable,
                    interrupted,
                    refusal,
                },
                lease,
            ) = unaccepted.take()?;
            if let Some(resumable) = resumable
                .as_mut()
                .filter(|resumable| resumable.first_turn_id == TurnId(0))
            {
                resumable.first_turn_id = id;
            }
            parts.asks_clients.store(approver.asks_clients(), SeqCst);
            let mut turn = TurnState::new(id, approver, loaded.turn_events.clone());
            let outcome = tracing::field::Empty;
            *turn.span.get_mut() =
                tracing::info_span!("turn", session = %self.id(), turn = %id, outcome);
            let prompted_in = interrupted.as_ref().map(|earlier| earlier.prompted_in);
            let queued = (must_wait && resumable.is_none()).then(|| Queued::of(&prompt));
            turn.tracking = Tracking {
                is_queued: queued.is_some(),
                steers: steers && must_wait,
                wants_receipt: prompt.wants_receipt,
                has_key: retry.is_some(),
                first_turn: resumable.as_ref().map(|resumable| resumable.first_turn_id),
                interrupted,
                ..Tracking::default()
            };
            if let Some(earlier) = prompted_in {
                turn.tracking.insertion.settle(Ok(earlier));
            }
            let turn = Arc::new(turn);
            if turn.tracking.has_record() {
                let accepted_at = Arc::<OnceLock<u64>>::default();
                if let Some((keys, retry)) = keys.zip(retry.as_ref()) {
                    keys.insert(retry, id, Arc::clone(&accepted_at));
                }
                let record = Box::new(Accepted {
                    turn_id: id,
                    retry,
                    previous_retry: None,
                    resumable,
                    queued,
                    steers: turn.tracking.steers,
                });
                loaded.recorder.send(Job::Accept {
                    turn: Arc::clone(&turn),
                    record,
                    accepted_at,
                });
            }
            loaded.commands.send(Command::Prompt(Box::new(Submission {
                turn: Arc::clone(&turn),
                prompt,
                records,
                deadline,
                waiting,
                share,
                lease,
                refusal,
                on_answer: on_answer(id),
            })));
            Some(turn)
        });
        match accepted {
            Ok(turn) => Ok(PromptHandle::new(turn, &parts.open_turns)),
            Err(refusal) => Err(parts.log.journal.poison().cloned().unwrap_or(refusal)),
        }
    }

    /// Gives a turn to each prompt that an earlier process left unfinished, once the session has
    /// its agent.
    pub(crate) fn resume_unfinished(&self) {
        let loaded = &self.loaded;
        if loaded.has_unfinished()
            && loaded.source().factory.is_some()
            && !loaded.needs_description()
        {
            self.take_up_unfinished();
        }
    }

    fn take_up_unfinished(&self) {
        let loaded = &*self.loaded;
        // Held to the end, so that a new prompt goes behind these.
        let mut unfinished = loaded.unfinished.lock();
        let taken_up = loaded.check_writable().and_then(|()| {
            let mut keys = loaded.retry_keys.lock(loaded.journal())?;
            let cancels = loaded.env.early_cancels.take(self.id());
            let oldest = (unfinished.first()).map_or(TurnId(0), |own| own.resumable.first_turn_id);
            for prompt in std::mem::take(&mut *unfinished) {
                let to_cancel = cancels.iter().any(|aim| aim.covers(&prompt, oldest));
                self.accept(self.readmit(prompt, to_cancel)?, Some(&mut keys), |_| None)?
                    .detach();
            }
            Ok(())
        });
        loaded.has_unfinished.store(false, SeqCst);
        match taken_up {
            Ok(()) | Err(Error::Closed | Error::OtherAgent(_)) => {}
            Err(error) => {
                tracing::warn!(session = %self.id(), %error, "its turns were not resumed")
            }
        }
    }

    fn readmit(&self, unfinished: Unfinished, to_cancel: bool) -> Result<Admitted> {
        let loaded = &*self.loaded;
        let objection = unfinished.objection(unix_millis());
        let Unfinished {
            resumable,
            retry,
            interrupted,
            ..
        } = unfinished;
        let prompt =
            Prompt::from_blocks(resumable.prompt.clone())?.with_actor(resumable.actor.clone());
        let mut setup = loaded.parts.setup.lock();
        setup.cwd = setup.cwd.take().or_else(|| resumable.cwd.clone());
        drop(setup);
        let refusal = if to_cancel {
            Some(Error::Cancelled)
        } else {
            objection.map(Error::TurnFailed)
        };
        let left = resumable
            .deadline
            .map(|deadline| Duration::from_millis(deadline.saturating_sub(unix_millis())));
        let [count, size] = &loaded.waiting;
        Ok(Admitted {
            approver: Approver::named(&resumable.approver)
                .or_else(|| loaded.env.resuming.clone())
                .unwrap_or_else(Approver::deny_all),
            deadline: left.and_then(|left| loaded.env.clock.now().checked_add(left)),
            records: match &interrupted {
                Some(interrupted) => PromptRecords::resuming(&prompt, interrupted),
                // If a limit has been lowered since, that fails this turn alone.
                None => PromptRecords::of(&prompt),
            },
            // They were within the limits when they were accepted.
            waiting: [count.take_regardless(), size.take_regardless()],
            share: loaded.parts.account.as_ref().map(|own| own.resume_turn()),
            prompt,
            retry,
            resumable: Some(resumable),
            interrupted,
            refusal,
        })
    }

    /// Cancels every turn, running or waiting, and returns at once. It has no effect on later
    /// prompts.
    pub fn cancel(&self) {
        drop(self.cancel_all());
    }

    pub(crate) fn cancel_all(&self) -> Vec<PromptHandle> {
        self.cancel_through(TurnId(u32::MAX))
    }

    /// Cancels the turns up to `last`, and those that resume them.
    pub(crate) fn cancel_through(&self, last: TurnId) -> Vec<PromptHandle> {
        if self.loaded.has_unfinished() {
            let latest = TurnId(self.loaded.journal().summary().last_turn);
            (self.loaded.env.early_cancels).note(self.id(), Aim::Through(last.min(latest)));
            if !self.loaded.needs_description() {
                self.take_up_unfinished();
            }
        }
        let open_turns = &self.loaded.parts.open_turns;
        let mut cancelled = Vec::new();
        // Or a waiting prompt could start in the place of a running one.
        self.loaded.turn_events.send(TurnEvent::Input(Input::Hold));
        let turns = open_turns.all().into_iter();
        for turn in turns.filter(|turn| turn.tracking.first_turn.unwrap_or(turn.id) <= last) {
            turn.cancel(CancelReason::Requested);
            if turn.joined.get().is_none() {
                cancelled.push(PromptHandle::new(turn, open_turns).detached());
            }
        }
        (self.loaded.turn_events).send(TurnEvent::Input(Input::Release));
        cancelled
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.loaded.parts.open_turns.count() == 0
    }

    /// Cancels one prompt if it still waits, and returns whether it did. The transcript then has it
    /// as not run. [`Transcript::queue`](crate::transcript::Transcript::queue) gives the ids.
    pub fn withdraw(&self, turn: TurnId) -> bool {
        let open = self.loaded.parts.open_turns.all();
        let is_it = |own: &&Arc<TurnState>| own.id == turn || own.tracking.first_turn == Some(turn);
        open.iter().find(is_it).is_some_and(|own| own.withdraw())
    }
}
