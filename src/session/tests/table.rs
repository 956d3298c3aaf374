//! The table of turns under random orders of events, on a virtual clock.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use crate::session::turn::table::{Effect, Input, Table};
use crate::{Answer, Error, TurnId};

const GRACE: Duration = Duration::from_secs(2);

/// A number picks one of the turns so far, whatever state it is in.
#[derive(Debug, Clone)]
enum Step {
    Prompt { deadline: Option<u8> },
    Steer,
    Defer(u8),
    Hold,
    Release,
    Reply(u8),
    StartWork(u8),
    Message(u8),
    WorkReturns(u8),
    WorkPanics(u8),
    Cancel(u8),
    DropHandle(u8),
    AgentReady(u8),
    AgentDies,
    Wait(u8),
}

fn step() -> impl Strategy<Value = Step> {
    prop_oneof![
        4 => proptest::option::of(0..6u8).prop_map(|deadline| Step::Prompt { deadline }),
        2 => Just(Step::Steer),
        1 => any::<u8>().prop_map(Step::Defer),
        1 => Just(Step::Hold),
        3 => Just(Step::Release),
        2 => any::<u8>().prop_map(Step::Reply),
        5 => any::<u8>().prop_map(Step::StartWork),
        2 => any::<u8>().prop_map(Step::Message),
        2 => any::<u8>().prop_map(Step::WorkReturns),
        1 => any::<u8>().prop_map(Step::WorkPanics),
        2 => any::<u8>().prop_map(Step::Cancel),
        1 => any::<u8>().prop_map(Step::DropHandle),
        1 => (1..4u8).prop_map(Step::AgentReady),
        1 => Just(Step::AgentDies),
        2 => (0..3u8).prop_map(Step::Wait),
    ]
}

#[derive(Default)]
struct History {
    steers: bool,
    is_deferred: bool,
    begun: bool,
    delivered: bool,
    spawned: bool,
    thread_ended: bool,
    fenced_at: Option<Instant>,
    /// A cancel came while nothing else had settled the turn.
    cancelled_first: bool,
    finished: bool,
}

struct Model {
    table: Table,
    now: Instant,
    turns: BTreeMap<TurnId, History>,
    open: BTreeSet<TurnId>,
    concurrency: usize,
    holds: usize,
    last_delivered: Option<TurnId>,
}

impl Model {
    fn pick(&self, number: u8) -> TurnId {
        TurnId(self.turns.len().saturating_sub(usize::from(number) % 4) as u32)
    }

    fn take(&mut self, step: &Step) {
        let failed = || Error::TurnFailed("it panicked".into());
        let input = match *step {
            Step::Prompt { deadline } => {
                let turn = TurnId(self.turns.len() as u32 + 1);
                self.turns.insert(turn, History::default());
                Input::Prompt {
                    turn,
                    deadline: deadline
                        .map(|seconds| self.now + Duration::from_secs(seconds.into())),
                }
            }
            Step::Steer => {
                let turn = TurnId(self.turns.len() as u32 + 1);
                self.turns.entry(turn).or_default().steers = true;
                Input::Steer {
                    turn,
                    deadline: None,
                }
            }
            Step::Defer(n) => {
                let turn = self.pick(n);
                (self.turns.entry(turn)).and_modify(|history| history.is_deferred = true);
                Input::Defer { turn }
            }
            Step::Hold => {
                self.holds += 1;
                Input::Hold
            }
            Step::Release => {
                self.holds = self.holds.saturating_sub(1);
                Input::Release
            }
            Step::Reply(n) => Input::Reply {
                turn: self.pick(n),
                result: Ok(Answer::new("inline")),
            },
            Step::StartWork(n) => Input::StartWork { turn: self.pick(n) },
            Step::Message(n) => {
                let is_live =
                    |turn: &History| turn.spawned && turn.fenced_at.is_none() && !turn.finished;
                return assert_eq!(
                    self.table.is_working(self.pick(n)),
                    self.turns.get(&self.pick(n)).is_some_and(is_live)
                );
            }
            Step::WorkReturns(n) | Step::WorkPanics(n) => {
                let turn = self.pick(n);
                let Some(history) = self
                    .turns
                    .get_mut(&turn)
                    .filter(|turn| turn.spawned && !turn.thread_ended)
                else {
                    return;
                };
                history.thread_ended = true;
                Input::WorkEnded {
                    turn,
                    result: if matches!(step, Step::WorkPanics(_)) {
                        Err(failed())
                    } else {
                        Ok("work".into())
                    },
                }
            }
            Step::Cancel(n) => {
                let turn = self.pick(n);
                self.turns
                    .entry(turn)
                    .and_modify(|history| history.cancelled_first |= history.fenced_at.is_none());
                Input::Abort {
                    turn,
                    cause: Error::Cancelled,
                }
            }
            Step::DropHandle(n) => Input::Abort {
                turn: self.pick(n),
                cause: failed(),
            },
            Step::AgentReady(concurrency) => {
                self.concurrency = concurrency.into();
                Input::AgentReady {
                    concurrency: self.concurrency,
                }
            }
            Step::AgentDies => {
                self.concurrency = 1;
                Input::AgentDied {
                    cause: Error::AgentDown("it died".into()),
                }
            }
            Step::Wait(seconds) => return self.wait(Duration::from_secs(seconds.into())),
        };
        self.table.handle(input, self.now);
        self.check_effects();
    }

    fn wait(&mut self, duration: Duration) {
        self.now += duration;
        self.table.tick(self.now);
        self.check_effects();
        assert!(self.table.next_timer().is_none_or(|due| due > self.now));
    }

    fn check_effects(&mut self) {
        let effects = std::iter::from_fn(|| self.table.poll());
        let mut effects = effects
            .filter(|effect| !matches!(effect, Effect::Overdue(_)))
            .peekable();
        while let Some(effect) = effects.next() {
            let (Effect::Begin(id)
            | Effect::Overdue(id)
            | Effect::Spawn(id)
            | Effect::Fence(id)
            | Effect::Finish { turn: id, .. }) = effect;
            let is_due = |own: &History| own.is_deferred || self.open.is_empty();
            let steering_is_due =
                (self.turns.values()).any(|own| own.steers && !own.begun && is_due(own));
            let turn = self.turns.get_mut(&id).unwrap();
            assert!(!turn.finished, "{effect:?} follows the answer");
            assert_eq!(
                turn.begun,
                !matches!(effect, Effect::Begin(_)),
                "it is journaled first, and once"
            );
            match effect {
                // One that is cancelled while it waits is journaled, and never reaches the agent.
                Effect::Begin(_) if matches!(effects.peek(), Some(Effect::Finish { turn, .. }) if *turn == id) => {
                    turn.begun = true
                }
                Effect::Begin(_) => {
                    turn.begun = true;
                    assert!(!turn.cancelled_first && self.holds == 0);
                    if turn.steers {
                        assert!(
                            turn.is_deferred || self.open.is_empty(),
                            "it began beside a turn that may take it"
                        );
                    } else {
                        assert!(
                            !steering_is_due && self.last_delivered.replace(id) < Some(id),
                            "prompts start in order, after those that steer"
                        );
                    }
                    assert!(self.open.insert(id) && self.open.len() <= self.concurrency);
                    turn.delivered = true;
                }
                Effect::Overdue(_) => unreachable!(),
                Effect::Spawn(_) => {
                    assert!(
                        turn.delivered
                            && !turn.cancelled_first
                            && !std::mem::replace(&mut turn.spawned, true)
                    )
                }
                Effect::Fence(_) => {
                    assert!(turn.spawned && turn.fenced_at.replace(self.now).is_none())
                }
                Effect::Finish {
                    result,
                    abandoned,
                    tell,
                    ..
                } => {
                    let answered_inline = !turn.spawned
                        && result
                            .as_ref()
                            .is_ok_and(|answer| answer.text() == "inline");
                    assert_eq!(
                        tell, !answered_inline,
                        "the agent is told of each turn that it did not answer"
                    );
                    assert_eq!(abandoned, turn.spawned && !turn.thread_ended);
                    assert!(!abandoned || self.now >= turn.fenced_at.unwrap() + GRACE);
                    assert!(!turn.cancelled_first || matches!(result, Err(Error::Cancelled)));
                    assert!(
                        turn.fenced_at.is_none()
                            || !result.is_ok_and(|answer| answer.text() == "work"),
                        "fenced work answered"
                    );
                    turn.finished = true;
                    self.open.remove(&id);
                }
            }
        }
    }
}

proptest! {
    #![proptest_config(Config { cases: 2000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn every_prompt_is_answered_once_and_the_table_ends_empty(steps in proptest::collection::vec(step(), 1..60)) {
        let (turns, open) = Default::default();
        let mut model = Model { table: Table::new(GRACE), now: Instant::now(), turns, open, concurrency: 1, holds: 0, last_delivered: None };
        steps.iter().for_each(|step| model.take(step));
        model.table.handle(Input::AbortAll { cause: Error::Cancelled }, model.now);
        model.check_effects();
        model.wait(GRACE);
        prop_assert!(model.turns.values().all(|turn| turn.finished));
        prop_assert!(model.table.is_empty());
    }
}
