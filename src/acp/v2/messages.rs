//! Gives an id to each chunk that has none.
//!
//! A message is a run of chunks of one role in one lane: a turn, or the time between turns, of the
//! agent or of one sub-agent. Another role, a chunk with its own id or a new tool call ends the
//! run. It is named for the offset of its first chunk, and a prompt for its turn.

use std::collections::BTreeMap;

use super::updates::{GivenId, Role, Update};
use crate::acp::fields::fingerprint;
use crate::acp::lookback::fold_back;
use crate::acp::stock::sub_session;
use crate::id::{Offset, TurnId};
use crate::journal::{Journal, Record};
use crate::session::{PROMPT_ID_PREFIX, is_withdrawn_start, kind};

/// A lane that is forgotten is read from the journal again.
const MOST_LANES: usize = 16_384;

/// The turn, and the sub-agent's fingerprint or 0.
type Lane = (Option<TurnId>, u64);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum MessageId {
    Prompt(TurnId),
    At(Offset),
}

#[derive(Clone, Copy)]
pub(super) struct Run {
    role: Role,
    pub(super) id: MessageId,
    pub(super) chunks: u64,
    /// It is a prompt that ended while it waited, and so is no message of the user's.
    pub(super) is_withdrawn: bool,
}

/// What a record does to the run of its lane.
#[derive(Clone, Copy)]
enum Step {
    Begin { turn: TurnId, is_withdrawn: bool },
    Chunk(Role, Offset),
    End,
}

#[derive(Default)]
pub(super) struct Messages {
    lanes: BTreeMap<Lane, Option<Run>>,
}

impl MessageId {
    /// It needs no escapes in JSON.
    #[inline]
    pub(super) fn push_to(self, text: &mut String) {
        let (prefix, number) = match self {
            Self::Prompt(turn) => (PROMPT_ID_PREFIX, turn.0.into()),
            Self::At(offset) => ("rejoin-", offset.get()),
        };
        text.push_str(prefix);
        text.push_str(itoa::Buffer::new().format(number));
    }

    pub(super) fn text(self) -> String {
        let mut text = String::new();
        self.push_to(&mut text);
        text
    }
}

impl Messages {
    /// Takes in the next record. Returns its run, if it is a chunk that needs an id.
    #[inline]
    pub(super) fn note(
        &mut self,
        journal: &Journal,
        record: &Record<'_>,
        update: Option<&Update<'_>>,
    ) -> Option<Run> {
        let (step, lane) = (Step::of(record, update)?, lane_of(record));
        if is_boundary(record) {
            self.forget(None);
            self.forget(record.turn());
        }
        if self.lanes.len() >= MOST_LANES {
            self.lanes.clear();
        }
        if let Step::Chunk(..) = step {
            let unseen = || run_before(journal, lane, record.offset());
            let run = self.lanes.entry(lane).or_insert_with(unseen);
            *run = step.after(*run);
            return *run;
        }
        if record.kind() != kind::TURN_COMPLETED {
            self.lanes.insert(lane, step.after(None));
        }
        None
    }

    fn forget(&mut self, turn: Option<TurnId>) {
        while let Some((&lane, _)) = self.lanes.range((turn, 0)..=(turn, u64::MAX)).next() {
            self.lanes.remove(&lane);
        }
    }
}

impl Step {
    #[inline]
    fn of(record: &Record<'_>, update: Option<&Update<'_>>) -> Option<Self> {
        match update {
            Some(Update::Chunk(_, GivenId::Text(_))) => Some(Self::End),
            Some(Update::Chunk(role, _)) => Some(Self::Chunk(*role, record.offset())),
            Some(other) => other.is("tool_call").then_some(Self::End),
            None => match record.kind() {
                kind::TURN_STARTED => record.turn().map(|turn| Self::Begin {
                    turn,
                    is_withdrawn: is_withdrawn_start(record),
                }),
                kind::TURN_COMPLETED | kind::PERMISSION_REQUESTED => Some(Self::End),
                _ => None,
            },
        }
    }

    #[inline]
    fn after(self, before: Option<Run>) -> Option<Run> {
        let run = |role, id, chunks, is_withdrawn| Run {
            role,
            id,
            chunks,
            is_withdrawn,
        };
        Some(match (self, before) {
            (Self::End, _) => return None,
            (Self::Begin { turn, is_withdrawn }, _) => {
                run(Role::Prompt, MessageId::Prompt(turn), 0, is_withdrawn)
            }
            (Self::Chunk(role, _), Some(before)) if before.role == role => Run {
                chunks: before.chunks + 1,
                ..before
            },
            (Self::Chunk(role, offset), _) => run(role, MessageId::At(offset), 1, false),
        })
    }
}

fn is_boundary(record: &Record<'_>) -> bool {
    matches!(record.kind(), kind::TURN_STARTED | kind::TURN_COMPLETED)
}

#[inline]
fn lane_of(record: &Record<'_>) -> Lane {
    (record.turn(), sub_session(record).map_or(0, fingerprint))
}

#[cold]
fn run_before(journal: &Journal, lane: Lane, offset: Offset) -> Option<Run> {
    fold_back(journal, offset.get(), |run: &mut Option<Run>, record| {
        let step = if lane_of(record) == lane {
            Step::of(record, Update::of(record).as_ref())
        } else {
            let ends_lane = lane.0.is_none() || lane.0 == record.turn();
            (ends_lane && is_boundary(record)).then_some(Step::End)
        };
        let Some(step) = step else { return false };
        let before = std::mem::replace(run, step.after(*run));
        // The first chunk of a stretch may be in the middle of its run.
        match step {
            Step::Chunk(role, _) => before.is_some_and(|before| before.role != role),
            _ => true,
        }
    })
}
