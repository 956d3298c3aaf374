//! The methods that begin and end turns: prompt, cancel and close.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use serde_json::{Value, json};

use super::connection::Lane;
use super::method::STEERING;
use super::outbox::{Out, Reply, Then};
use super::prompts::PromptKey;
use super::request::Request;
use super::responses;
use crate::error::{Error, Result};
use crate::id::{Offset, SessionId, TurnId};
use crate::jsonrpc;
use crate::session::{Answer, Approver, Deadline, Prompt, Session, digest, is_retry_key};

/// Sent as soon as a prompt has an id, to a client that asks and to a host that relays it.
pub(super) const ACCEPTED: &str = "_rejoin/prompt.accepted";

pub(super) fn prompt(mut request: Request, reply: &mut Reply) -> Result<()> {
    let Some(Value::Array(blocks)) = request.params.shift_remove("prompt") else {
        return Err(Error::invalid("`prompt` must be an array"));
    };
    let mut prompt = Prompt::from_blocks(blocks)?.with_actor(request.grant.actor().clone());
    if let Some(key) = retry_key(&request) {
        prompt = prompt.with_retry_key(key);
    }
    prompt.steers = request.rider.steers || request.name == STEERING;
    let id = request.session_id()?;
    for (name, value) in std::mem::take(&mut request.params) {
        if name != "sessionId" {
            prompt = prompt.with_field(name, value);
        }
    }
    let connection = Arc::clone(&request.connection);
    let (key, cancelled) = connection
        .prompts
        .lock()
        .queue(reply.id().unwrap_or_default(), &id);
    // A key may have to be looked up on disk.
    let accepted = match request
        .ready_session(&id)
        .filter(|_| prompt.retry_key().is_none())
    {
        Some(session) => submit(&request, &session, prompt, &key, reply),
        None => {
            let key = key.clone();
            request.defer(Lane::Session(id.clone()), reply, move |request, reply| {
                // One that is cancelled while the agent has yet to say who it is never becomes a
                // turn.
                let submitted = request
                    .open_for_agent(&id, cancelled.channel())
                    .and_then(|session| submit(&request, &session, prompt, &key, reply));
                if submitted.is_err() {
                    request.connection.prompts.lock().forget(&key);
                }
                match submitted {
                    Err(Error::Cancelled) => reply.send(responses::prompt(&Err(Error::Cancelled))),
                    other => other?,
                }
                Ok(())
            })
        }
    };
    if accepted.is_err() {
        connection.prompts.lock().forget(&key);
    }
    accepted
}

/// A client's own id was not made to be a retry key, so it may be of any length.
pub(super) fn retry_key(request: &Request) -> Option<String> {
    let own = |name: &&str| match request.params.get(*name)?.as_str()? {
        "" => None,
        key if is_retry_key(key) => Some(key.to_owned()),
        long => Some(digest([long.as_bytes()])),
    };
    let own_key = || ["idempotencyKey", "messageId"].iter().find_map(own);
    request.rider.retry_key.clone().or_else(own_key)
}

/// A host that relays a prompt must know which turn is its client's.
pub(super) fn tell_id(request: &Request, session: &SessionId, key: &PromptKey, turn: TurnId) {
    if request.grant.is_relayed || request.rider.wants_id {
        let asked: Value = key.0.parse().unwrap_or_default();
        let params = json!({"sessionId": session, "requestId": asked, "turnId": turn});
        (request.connection.outbox).offer(jsonrpc::call(None, ACCEPTED, &params));
    }
}

fn submit(
    request: &Request,
    session: &Session,
    prompt: Prompt,
    key: &PromptKey,
    reply: &mut Reply,
) -> Result<()> {
    // It must not run without the instructions that were refused.
    if request.connection.was_refused(session.id()) {
        return Err(Error::UnknownSession);
    }
    request.claim_agent(session)?;
    if request.name == STEERING {
        return submit_steering(request, session, prompt, key, reply);
    }
    let for_relay: fn(TurnId) -> Value = |turn| json!({"turnId": turn});
    let for_relay = (request.grant.is_relayed && request.rider.wants_receipt).then_some(for_relay);
    if let Some(receipt) = request.dialect.receipt().or(for_relay) {
        return submit_for_receipt(request, session, prompt, key, reply, receipt);
    }
    let lookup = session.look_up(&prompt)?;
    let waits_behind_a_question = session.loaded.is_asking();
    // Held until the turn is entered, so that the pump cannot meet its records before it knows
    // whose they are.
    let mut prompts = request.connection.prompts.lock();
    let turn = session.submit(
        prompt,
        lookup,
        Approver::ask_clients(),
        Deadline::Never,
        |turn| {
            tell_id(request, session.id(), key, turn);
            let (id, key, mut reply) = (session.id().clone(), key.clone(), reply.take());
            Some(Box::new(move |result: &Result<Answer>, last: Offset| {
                reply.send_after(id, last, responses::prompt(result), Then::ForgetPrompt(key));
            }))
        },
    )?;
    prompts.start(key, turn);
    if waits_behind_a_question || request.connection.is_inattentive.load(Relaxed) {
        request
            .connection
            .outbox
            .post(Out::AskAgain(session.id().clone()));
    }
    Ok(())
}

/// The response says that the prompt is in the transcript, and nothing of how its turn ends.
fn submit_for_receipt(
    request: &Request,
    session: &Session,
    mut prompt: Prompt,
    key: &PromptKey,
    reply: &mut Reply,
    receipt: fn(TurnId) -> Value,
) -> Result<()> {
    prompt.wants_receipt = true;
    let (lookup, approver) = (session.look_up(&prompt)?, Approver::ask_clients());
    let turn = session.submit(prompt, lookup, approver, Deadline::Never, |_| None)?;
    tell_id(request, session.id(), key, turn.id());
    let insertion = turn.insertion();
    request.connection.prompts.lock().start(key, turn);
    let connection = Arc::downgrade(&request.connection);
    let (key, mut reply) = (key.clone(), reply.take());
    insertion.tell(Box::new(move |inserted| {
        if let Some(connection) = connection.upgrade() {
            connection.prompts.lock().forget(&key);
        }
        reply.send(inserted.map(receipt));
    }));
    Ok(())
}

/// The response says whether the running turn has taken the prompt, and nothing of how that ends.
fn submit_steering(
    request: &Request,
    session: &Session,
    prompt: Prompt,
    key: &PromptKey,
    reply: &mut Reply,
) -> Result<()> {
    let if_idle = (prompt.fields().get("_meta")).map(|meta| &meta["steering"]["idleBehavior"]);
    if if_idle.is_some_and(|own| own == "promptRequired") && session.is_idle() {
        request.connection.prompts.lock().forget(key);
        reply.send(Ok(
            json!({"outcome": "promptRequired", "reason": "noRunningTurn"}),
        ));
        return Ok(());
    }
    let (lookup, approver) = (session.look_up(&prompt)?, Approver::ask_clients());
    // As in `submit`.
    let mut prompts = request.connection.prompts.lock();
    let turn = session.submit(prompt, lookup, approver, Deadline::Never, |_| None)?;
    let (own, id) = (turn.id(), session.id().clone());
    tell_id(request, &id, key, own);
    let (journal, then) = (
        Arc::clone(session.loaded.journal()),
        Then::ForgetPrompt(key.clone()),
    );
    let mut reply = reply.take();
    turn.when_placed(Box::new(move |placed| {
        let outcome = |turn| {
            if turn == own {
                "startedNewTurn"
            } else {
                "injected"
            }
        };
        let result = placed.map(|turn| json!({"outcome": outcome(turn)}));
        reply.send_after(id, Offset(journal.high()), result, then);
    }));
    prompts.start(key, turn);
    Ok(())
}

/// It goes behind no other request. One that names its last turn may come late, since it spares
/// all later ones.
pub(super) fn cancel(request: &Request) -> Result<Value> {
    let id = request.session_id()?;
    if let Some(last) = request.cancels_through()? {
        let session = request.host().loaded(&id);
        let cancelled = session.map_or(0, |session| session.cancel_through(last).len());
        return Ok(json!({"cancelled": cancelled}));
    }
    if !request.has_waited && request.connection.workers.is_busy_with(&id) {
        request.connection.prompts.lock().cancel_queued(&id);
    }
    if let Some(session) = request.host().loaded(&id) {
        session.cancel();
    }
    Ok(json!({}))
}

/// `finish` is called once the turns have ended, and decides the response.
pub(super) fn close(
    request: Request,
    reply: &mut Reply,
    finish: fn(&Session) -> Result<()>,
) -> Result<()> {
    cancel(&request)?;
    let id = request.session_id()?;
    request.defer(Lane::Session(id.clone()), reply, move |request, reply| {
        let session = request.host().open_to_read(&id)?;
        let attach = request.connection.take_attach(&id);
        for turn in session.cancel_all() {
            drop(turn.wait());
        }
        if let Some(wrapper) = session.loaded.source().wrapper() {
            wrapper.close_session(&id);
        }
        let result = finish(&session).map(|()| json!({}));
        let then = attach.map_or(Then::Nothing, Then::Detach);
        reply.send_after(id, session.high_watermark(), result, then);
        Ok(())
    })
}
