//! Passes a steering prompt to the agent, in the way that it has for that.
//!
//! Claude's and Codex's adapters are sent `_session/steering`. Qwen Code has no such method, and
//! asks for messages itself after each step. With any other agent the prompt runs next.

use std::sync::Arc;

use crossbeam_channel::{Receiver, Select};
use serde_json::{Value, json};

use super::process::Process;
use crate::session::{Prompt, Steering, Work};

/// The request by which an agent asks for messages.
pub(super) const DRAIN: &str = "craft/drainMidTurnQueue";
/// Qwen Code drops any more of one response.
const MOST_DRAINED: usize = 10;

/// Passes on what is offered to a turn whose prompt has been sent, until `reply` has the agent's
/// answer or the turn is cancelled.
pub(super) fn serve_until<T>(
    reply: &Receiver<T>,
    offers: &Receiver<Steering>,
    work: &Work,
    (process, id): (&Arc<Process>, &str),
) {
    let mut select = Select::new_biased();
    select.recv(reply);
    select.recv(work.cancelled());
    let offered = select.recv(offers);
    loop {
        let is_over = select.ready() != offered;
        for steering in offers.try_iter() {
            if !is_over && steering.turn() == work.id() {
                pass_on(steering, process, id);
            }
        }
        if is_over {
            return;
        }
    }
}

fn pass_on(steering: Steering, process: &Arc<Process>, id: &str) {
    if process.hello()["agentInfo"]["name"] == "qwen-code" {
        process.routes.with(id, |route| {
            if let Some(turn) = &mut route.turn {
                turn.undrained.retain(|earlier| !earlier.is_void());
                turn.undrained.push_back(steering);
            }
        });
        return;
    }
    if !steering.begin_transit() {
        return;
    }
    let mut params = Value::Object(steering.prompt().fields().clone());
    params["sessionId"] = id.into();
    params["prompt"] = steering.prompt().blocks().into();
    if !params["_meta"].is_object() {
        params["_meta"] = json!({});
    }
    // Or an agent whose turn has just ended would start one that we know nothing of.
    params["_meta"]["steering"] = json!({"idleBehavior": "promptRequired"});
    let (own, id) = (Arc::clone(process), id.to_owned());
    // The response is read before the updates that follow it, so the journal has the same order.
    process.request("_session/steering", &params, move |result| {
        let outcome = result.as_ref().map(|result| result["outcome"].as_str());
        if matches!(outcome, Ok(Some("injected" | "startedNewTurn"))) {
            take(steering, &own, &id);
        }
    });
}

fn take(steering: Steering, process: &Process, id: &str) -> Option<Prompt> {
    let prompt = steering.take()?;
    process.routes.with(id, |route| {
        if let Some(turn) = &mut route.turn {
            turn.expect_echo(&prompt);
        }
    });
    Some(prompt)
}

/// The response to [`DRAIN`]. The owner's editor is asked if we have nothing, since it may keep
/// messages of its own. An error would stop the agent from ever asking again.
pub(super) fn drain(
    process: &Process,
    params: &Value,
    ask_editor: impl FnOnce() -> Option<Value>,
) -> Value {
    let id = params["sessionId"].as_str().unwrap_or_default();
    let next = || (process.routes).with(id, |route| route.turn.as_mut()?.undrained.pop_front())?;
    let taken = std::iter::from_fn(next).filter_map(|steering| take(steering, process, id));
    let items: Vec<Value> = (taken.take(MOST_DRAINED))
        .map(|prompt| json!({"content": prompt.blocks(), "displayText": prompt.text()}))
        .collect();
    let editors = items.is_empty().then(ask_editor).flatten();
    editors.unwrap_or_else(|| json!({"items": items, "hasQueuedPrompt": false}))
}
