//! A permission request that is put to a subscriber.

use super::approver::{REJOIN_ALLOW, rejoin_decision};
use super::boundary::{CText, free, status, value};
use super::status::{Failure, REJOIN_ERR_STATE, Result, rejoin_status};
use super::tool::rejoin_tool_call;
use crate::{Decision, Question};

/// A permission request. It is put to every subscriber that may approve, and the first choice wins.
pub struct rejoin_question {
    question: Question,
    call: rejoin_tool_call,
}

impl From<Question> for rejoin_question {
    fn from(question: Question) -> Self {
        Self {
            call: question.call().clone().into(),
            question,
        }
    }
}

impl rejoin_question {
    fn choose(&self, decision: &Decision) -> Result {
        let too_late = Failure::Plain(
            REJOIN_ERR_STATE,
            "the question is closed, or its subscription has ended",
        );
        if self.question.choose(decision) {
            Ok(())
        } else {
            Err(too_late)
        }
    }
}

/// This is no choice: the request stays open.
/// Threads: exclusive. Ownership: takes `question`.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_question_free(question: Option<Box<rejoin_question>>) {
    free(question);
}

/// The id that rejoin_subscription_withdrawn names.
/// Threads: any. Ownership: borrows.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_question_id(question: Option<&rejoin_question>) -> u64 {
    value(|| {
        check!(question);
        Ok(question.question.id())
    })
}

/// The call in question.
/// Threads: any. Ownership: lends the result for the life of `question`.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_question_call(
    question: Option<&rejoin_question>,
) -> Option<&rejoin_tool_call> {
    value(|| {
        check!(question);
        Ok(Some(&question.call))
    })
}

/// Allows the call once if `decision` is REJOIN_ALLOW, and else rejects it. A late choice is
/// REJOIN_ERR_STATE.
/// Threads: any. Ownership: borrows.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_question_decide(
    question: Option<&rejoin_question>,
    decision: rejoin_decision,
) -> rejoin_status {
    status(|| {
        check!(question);
        question.choose(&if decision == REJOIN_ALLOW {
            Decision::Allow
        } else {
            Decision::Deny
        })
    })
}

/// Picks one of the call's options. One that was not offered denies.
/// Threads: any. Ownership: borrows.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_question_select(
    question: Option<&rejoin_question>,
    option_id: CText,
) -> rejoin_status {
    status(|| {
        check!(question, option_id);
        question.choose(&Decision::Select(option_id.to_owned()))
    })
}
