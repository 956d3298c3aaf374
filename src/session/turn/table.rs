//! The table of turns, as a state machine. It takes events and the time, yields effects, and does
//! nothing itself.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::{Duration, Instant};

use crate::error::{Error, Result};
use crate::id::TurnId;
use crate::session::prompt::Answer;

/// However short the cancel grace is, an agent gets this long to return from a call, or to read its
/// last mail. It has more to lose than a turn's work has.
pub(crate) const LEAST_AGENT_GRACE: Duration = Duration::from_secs(2);

#[derive(Debug, Clone)]
pub(crate) enum Input {
    Prompt {
        turn: TurnId,
        deadline: Option<Instant>,
    },
    /// A prompt that goes ahead of the others, and does not begin beside a turn that may take it.
    Steer {
        turn: TurnId,
        deadline: Option<Instant>,
    },
    /// No running turn will take it.
    Defer {
        turn: TurnId,
    },
    /// No prompt begins until as many `Release`s have come.
    Hold,
    Release,
    /// Ends the turn early with this error: a cancel, a dropped handle, a failure to store it.
    Abort {
        turn: TurnId,
        cause: Error,
    },
    /// The agent's own answer.
    Reply {
        turn: TurnId,
        result: Result<Answer>,
    },
    /// The agent's thread has entered or left `Agent::prompt` for this turn.
    InPrompt {
        turn: TurnId,
        is_inside: bool,
    },
    StartWork {
        turn: TurnId,
    },
    WorkEnded {
        turn: TurnId,
        result: Result<Answer>,
    },
    /// An agent has started, and takes this many turns at once.
    AgentReady {
        concurrency: usize,
    },
    AgentDied {
        cause: Error,
    },
    /// Ends every turn, waiting or not.
    AbortAll {
        cause: Error,
    },
}

#[derive(Debug, Clone)]
pub(crate) enum Effect {
    /// Journal the prompt, and then hand it to the agent unless the turn has finished.
    Begin(TurnId),
    Spawn(TurnId),
    /// Its deadline has passed, which is why it is about to be stopped.
    Overdue(TurnId),
    Fence(TurnId),
    /// Journal the end, answer the caller, and then tell the agent if `tell` is set.
    Finish {
        turn: TurnId,
        result: Result<Answer>,
        abandoned: bool,
        tell: bool,
    },
}

#[derive(Debug)]
enum Stage {
    Waiting,
    WithAgent,
    Working,
    /// Fenced. `result` is given once its work and `Agent::prompt` have returned, or the grace has
    /// run out.
    Stopping {
        result: Result<Answer>,
        since: Instant,
        is_working: bool,
    },
}

#[derive(Debug)]
struct Row {
    stage: Stage,
    /// The deadline, or while stopping the end of the grace.
    timer: Option<Instant>,
    is_in_prompt: bool,
}

#[derive(Debug)]
pub(crate) struct Table {
    rows: BTreeMap<TurnId, Row>,
    /// Ids rise, so this is the order of arrival.
    waiting: BTreeSet<TurnId>,
    /// Those of them that steer, and whether a running turn may yet take each.
    ahead: BTreeMap<TurnId, bool>,
    holds: usize,
    timers: BTreeSet<(Instant, TurnId)>,
    concurrency: usize,
    pub(crate) grace: Duration,
    effects: VecDeque<Effect>,
}

impl Table {
    pub(crate) fn new(grace: Duration) -> Self {
        Self {
            rows: BTreeMap::new(),
            waiting: BTreeSet::new(),
            ahead: BTreeMap::new(),
            holds: 0,
            timers: BTreeSet::new(),
            concurrency: 1,
            grace,
            effects: VecDeque::new(),
        }
    }

    pub(crate) fn handle(&mut self, input: Input, now: Instant) {
        self.tick(now);
        match input {
            Input::Prompt { turn, deadline } | Input::Steer { turn, deadline } => {
                if matches!(input, Input::Steer { .. }) {
                    self.ahead.insert(turn, true);
                }
                self.rows.insert(
                    turn,
                    Row {
                        stage: Stage::Waiting,
                        timer: None,
                        is_in_prompt: false,
                    },
                );
                self.waiting.insert(turn);
                self.set_timer(turn, deadline);
            }
            Input::Defer { turn } => drop(self.ahead.entry(turn).and_modify(|own| *own = false)),
            Input::Hold => self.holds += 1,
            Input::Release => self.holds = self.holds.saturating_sub(1),
            Input::Abort { turn, cause } => self.stop(turn, Err(cause), now),
            Input::Reply { turn, result } => match self.stage(turn) {
                Some(Stage::WithAgent) => self.finish(turn, result, false, false),
                Some(Stage::Working) => self.stop(turn, result, now),
                _ => {}
            },
            Input::StartWork { turn } => {
                if let Some(row) = self
                    .rows
                    .get_mut(&turn)
                    .filter(|row| matches!(row.stage, Stage::WithAgent))
                {
                    row.stage = Stage::Working;
                    self.effects.push_back(Effect::Spawn(turn));
                }
            }
            Input::InPrompt { turn, is_inside } => {
                if let Some(row) = self.rows.get_mut(&turn) {
                    row.is_in_prompt = is_inside;
                }
                self.finish_if_stopped(turn);
            }
            Input::WorkEnded { turn, result } => {
                match self.rows.get_mut(&turn).map(|row| &mut row.stage) {
                    Some(Stage::Working) => self.finish(turn, result, false, true),
                    Some(Stage::Stopping { is_working, .. }) => {
                        *is_working = false;
                        self.finish_if_stopped(turn);
                    }
                    _ => {}
                }
            }
            Input::AgentReady { concurrency } => self.concurrency = concurrency.max(1),
            Input::AgentDied { cause } => {
                self.concurrency = 1;
                let given: Vec<TurnId> = self
                    .rows
                    .keys()
                    .copied()
                    .filter(|turn| !self.waiting.contains(turn))
                    .collect();
                for turn in given {
                    if let Some(row) = self.rows.get_mut(&turn) {
                        row.is_in_prompt = false;
                    }
                    self.stop(turn, Err(cause.clone()), now);
                    self.finish_if_stopped(turn);
                }
            }
            Input::AbortAll { cause } => {
                let all: Vec<TurnId> = self.rows.keys().copied().collect();
                for turn in all {
                    self.stop(turn, Err(cause.clone()), now);
                }
            }
        }
        self.tick(now);
    }

    /// Acts on the timers that have run out, and starts waiting prompts if there is room.
    pub(crate) fn tick(&mut self, now: Instant) {
        while let Some(&(_, turn)) = self.timers.first().filter(|(due, _)| *due <= now) {
            match self.stage(turn) {
                Some(Stage::Stopping { result, .. }) => {
                    self.finish(turn, result.clone(), true, true)
                }
                _ => {
                    self.effects.push_back(Effect::Overdue(turn));
                    self.stop(turn, Err(Error::Cancelled), now);
                }
            }
        }
        while let Some(turn) = self.next_to_begin() {
            self.waiting.remove(&turn);
            self.ahead.remove(&turn);
            if let Some(row) = self.rows.get_mut(&turn) {
                row.stage = Stage::WithAgent;
            }
            self.effects.push_back(Effect::Begin(turn));
        }
    }

    fn next_to_begin(&self) -> Option<TurnId> {
        let running = self.rows.len() - self.waiting.len();
        if self.holds > 0 || running >= self.concurrency {
            return None;
        }
        let mut ahead = self.ahead.iter();
        let steering = ahead.find(|(_, may_be_taken)| running == 0 || !**may_be_taken);
        let in_order = || (self.waiting.iter()).find(|turn| !self.ahead.contains_key(turn));
        steering.map(|(turn, _)| turn).or_else(in_order).copied()
    }

    pub(crate) fn latest_running(&self) -> Option<TurnId> {
        (self.rows.keys().copied()).rfind(|turn| !self.waiting.contains(turn))
    }

    pub(crate) fn poll(&mut self) -> Option<Effect> {
        self.effects.pop_front()
    }

    /// When `tick` next has something to do.
    pub(crate) fn next_timer(&self) -> Option<Instant> {
        self.timers.first().map(|(due, _)| *due)
    }

    /// Whether a message from this turn's work may still reach the agent.
    pub(crate) fn is_working(&self, turn: TurnId) -> bool {
        matches!(self.stage(turn), Some(Stage::Working))
    }

    #[cfg(test)]
    pub(crate) fn is_empty(&self) -> bool {
        self.rows.is_empty()
            && self.waiting.is_empty()
            && self.ahead.is_empty()
            && self.timers.is_empty()
    }

    fn stage(&self, turn: TurnId) -> Option<&Stage> {
        self.rows.get(&turn).map(|row| &row.stage)
    }

    /// The first reason to stop is the one that counts.
    fn stop(&mut self, turn: TurnId, result: Result<Answer>, now: Instant) {
        let Some(row) = self.rows.get_mut(&turn) else {
            return;
        };
        match row.stage {
            Stage::Waiting => {
                self.effects.push_back(Effect::Begin(turn));
                self.finish(turn, result, false, true);
            }
            Stage::WithAgent if !row.is_in_prompt => self.finish(turn, result, false, true),
            Stage::WithAgent | Stage::Working => {
                let is_working = matches!(row.stage, Stage::Working);
                row.stage = Stage::Stopping {
                    result,
                    since: now,
                    is_working,
                };
                self.effects.push_back(Effect::Fence(turn));
                self.finish_if_stopped(turn);
            }
            Stage::Stopping { .. } => {}
        }
    }

    /// Otherwise sets the grace by what is still running.
    fn finish_if_stopped(&mut self, turn: TurnId) {
        let Some(Row {
            stage:
                Stage::Stopping {
                    result,
                    since,
                    is_working,
                },
            is_in_prompt,
            ..
        }) = self.rows.get(&turn)
        else {
            return;
        };
        match (is_in_prompt, is_working) {
            (true, _) => self.set_timer(turn, since.checked_add(self.grace.max(LEAST_AGENT_GRACE))),
            (false, true) => self.set_timer(turn, since.checked_add(self.grace)),
            (false, false) => self.finish(turn, result.clone(), false, true),
        }
    }

    /// Removing the row is what earns the right to answer.
    fn finish(&mut self, turn: TurnId, result: Result<Answer>, abandoned: bool, tell: bool) {
        self.set_timer(turn, None);
        self.waiting.remove(&turn);
        self.ahead.remove(&turn);
        if self.rows.remove(&turn).is_some() {
            self.effects.push_back(Effect::Finish {
                turn,
                result,
                abandoned,
                tell,
            });
        }
    }

    fn set_timer(&mut self, turn: TurnId, due: Option<Instant>) {
        let Some(row) = self.rows.get_mut(&turn) else {
            return;
        };
        if let Some(old) = std::mem::replace(&mut row.timer, due) {
            self.timers.remove(&(old, turn));
        }
        self.timers.extend(due.map(|due| (due, turn)));
    }
}
