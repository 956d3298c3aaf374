//! What comes out of a turn.

use std::sync::OnceLock;

use serde_json::{Map, Value};

use super::boundary::{CBytes, CText, free, give, parse, rejoin_str, status, value};
use super::status::{Failure, rejoin_status};
use crate::{Answer, StopReason, Usage};

/// Why an agent stopped.
pub type rejoin_stop_reason = i32;
pub const REJOIN_STOP_END_TURN: rejoin_stop_reason = 0;
pub const REJOIN_STOP_MAX_TOKENS: rejoin_stop_reason = 1;
pub const REJOIN_STOP_MAX_TURN_REQUESTS: rejoin_stop_reason = 2;
pub const REJOIN_STOP_REFUSAL: rejoin_stop_reason = 3;
/// The agent gave up of its own accord. A turn that the caller cancels is REJOIN_ERR_CANCELLED
/// instead.
pub const REJOIN_STOP_CANCELLED: rejoin_stop_reason = 4;

/// An agent's answer. Its text, if any, is journaled as the turn's last message chunk.
#[derive(Default)]
pub struct rejoin_answer {
    text: String,
    stop_reason: StopReason,
    usage: Option<Usage>,
    fields: Map<String, Value>,
    fields_json: OnceLock<String>,
}

impl From<Answer> for rejoin_answer {
    fn from(answer: Answer) -> Self {
        let (text, fields) = (answer.text().to_owned(), answer.fields().clone());
        Self {
            text,
            stop_reason: answer.stop_reason(),
            usage: answer.usage(),
            fields,
            fields_json: OnceLock::new(),
        }
    }
}

impl From<&rejoin_answer> for Answer {
    fn from(parts: &rejoin_answer) -> Self {
        let answer = Self::new(&parts.text).with_stop_reason(parts.stop_reason);
        let answer = parts.usage.into_iter().fold(answer, Self::with_usage);
        parts.fields.iter().fold(answer, |answer, (name, value)| {
            answer.with_field(name, value.clone())
        })
    }
}

/// An answer that has no text and ends the turn normally.
/// Threads: any. Ownership: gives `out`.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_answer_new(out: Option<&mut *mut rejoin_answer>) -> rejoin_status {
    give(out, || Ok(rejoin_answer::default()))
}

/// Threads: exclusive. Ownership: takes `answer`.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_answer_free(answer: Option<Box<rejoin_answer>>) {
    free(answer);
}

/// Threads: exclusive. Ownership: borrows.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_answer_set_text(
    answer: Option<&mut rejoin_answer>,
    text: CBytes,
) -> rejoin_status {
    status(|| {
        check!(answer, text);
        answer.text = text.to_owned();
        Ok(())
    })
}

/// Threads: exclusive. Ownership: borrows.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_answer_set_stop_reason(
    answer: Option<&mut rejoin_answer>,
    reason: rejoin_stop_reason,
) -> rejoin_status {
    status(|| {
        check!(answer);
        answer.stop_reason = match reason {
            REJOIN_STOP_END_TURN => StopReason::EndTurn,
            REJOIN_STOP_MAX_TOKENS => StopReason::MaxTokens,
            REJOIN_STOP_MAX_TURN_REQUESTS => StopReason::MaxTurnRequests,
            REJOIN_STOP_REFUSAL => StopReason::Refusal,
            REJOIN_STOP_CANCELLED => StopReason::Cancelled,
            other => return Err(Failure::invalid(format!("{other} is not a stop reason"))),
        };
        Ok(())
    })
}

/// Says what the turn cost.
/// Threads: exclusive. Ownership: borrows.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_answer_set_usage(
    answer: Option<&mut rejoin_answer>,
    input_tokens: u64,
    output_tokens: u64,
) -> rejoin_status {
    status(|| {
        check!(answer);
        answer.usage = Some(Usage::new(input_tokens, output_tokens));
        Ok(())
    })
}

/// Adds a field to the ACP response, such as "_meta". It is not journaled.
/// Threads: exclusive. Ownership: borrows.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_answer_set_field(
    answer: Option<&mut rejoin_answer>,
    name: CText,
    json: CBytes,
) -> rejoin_status {
    status(|| {
        check!(answer, name, json);
        answer.fields.insert(name.to_owned(), parse(json)?);
        answer.fields_json.take();
        Ok(())
    })
}

/// Threads: any. Ownership: lends the result until `answer` is changed or freed.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_answer_text(answer: Option<&rejoin_answer>) -> rejoin_str {
    value(|| {
        check!(answer);
        Ok(rejoin_str::lend(&answer.text))
    })
}

/// Threads: any. Ownership: borrows.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_answer_stop_reason(answer: Option<&rejoin_answer>) -> rejoin_stop_reason {
    value(|| {
        check!(answer);
        Ok(match answer.stop_reason {
            StopReason::EndTurn => REJOIN_STOP_END_TURN,
            StopReason::MaxTokens => REJOIN_STOP_MAX_TOKENS,
            StopReason::MaxTurnRequests => REJOIN_STOP_MAX_TURN_REQUESTS,
            StopReason::Refusal => REJOIN_STOP_REFUSAL,
            StopReason::Cancelled => REJOIN_STOP_CANCELLED,
        })
    })
}

/// Returns whether the agent said what the turn cost, and if so fills in the counts.
/// Threads: any. Ownership: borrows.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_answer_usage(
    answer: Option<&rejoin_answer>,
    input_tokens: Option<&mut u64>,
    output_tokens: Option<&mut u64>,
) -> bool {
    value(|| {
        check!(answer, input_tokens, output_tokens);
        let Some(usage) = answer.usage else {
            return Ok(false);
        };
        (*input_tokens, *output_tokens) = (usage.input_tokens, usage.output_tokens);
        Ok(true)
    })
}

/// The further fields of the ACP response, as a JSON object.
/// Threads: any. Ownership: lends the result until `answer` is changed or freed.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_answer_fields(answer: Option<&rejoin_answer>) -> rejoin_str {
    value(|| {
        check!(answer);
        Ok(rejoin_str::lend(answer.fields_json.get_or_init(|| {
            Value::from(answer.fields.clone()).to_string()
        })))
    })
}
