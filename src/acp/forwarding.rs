//! Takes a request to the host that holds its session, or the session to this host.
//!
//! Only requests travel. A client's records always come from the copy here, so its attach goes on
//! through any takeover.

use std::sync::Arc;
use std::time::Instant;

use crossbeam_channel::{Receiver, never};
use serde_json::{Value, json};

use super::connection::Lane;
use super::method::{Method, STEERING};
use super::outbox::{Reply, Then};
use super::prompting::{self, ACCEPTED};
use super::prompts::PromptKey;
use super::request::Request;
use super::responses;
use crate::error::{Error, Result, RpcError};
use crate::host::cancelling::{Cancel, LAST_TURN, has_work};
use crate::host::uplink::{Heard, Uplink};
use crate::id::{SessionId, TurnId};
use crate::jsonrpc::{self, Reason};
use crate::random::random_hex;
use crate::replica::{Beat, Shared};
use crate::session::Session;
use crate::threads::{self, Latch};

type Serve = fn(Request, &mut Reply) -> Result<()>;

/// `serve_here` is given what needs no holder, and what this host turns out to hold.
pub(super) fn route(mut request: Request, reply: &mut Reply, serve_here: Serve) -> Result<()> {
    let shared = request.host().inner.shared().cloned();
    if shared.is_some() && request.method == Method::Delete {
        return delete(request, reply, serve_here);
    }
    let Some(shared) = shared.filter(|_| needs_holder(&request)) else {
        return serve_here(request, reply);
    };
    let (id, connection) = (request.session_id()?, Arc::clone(&request.connection));
    let is_cancel = request.method == Method::Cancel;
    let (is_relayed, through) = (request.grant.is_relayed, request.cancels_through()?);
    if let Some(last_turn) = (request.params.get(LAST_TURN)).filter(|_| is_cancel && is_relayed) {
        let last_turn = serde_json::from_value(last_turn.clone()).map_err(Error::invalid)?;
        let (host, actor) = (request.host(), request.grant.actor());
        (Cancel::new(host, &shared, &id, actor, last_turn).through(through)).receive()?;
        reply.send(Ok(json!({})));
        return Ok(());
    }
    let ends_turns = matches!(
        request.method,
        Method::Cancel | Method::Close | Method::Archive
    );
    if ends_turns && through.is_none() {
        connection.prompts.lock().cancel_queued(&id);
    }
    if ends_turns {
        connection.prompts.lock().stop_forwarded(&id, through);
    }
    let held = (request.host().loaded(&id)).filter(|session| !session.loaded.is_copy());
    if is_cancel && let Some(session) = held.clone() {
        let is_sure = !is_in_doubt(&session);
        let cancelled = (cancel_of(&request, &shared, &id).through(through)).apply(session);
        if through.is_some() && is_sure {
            reply.send(Ok(json!({"cancelled": cancelled})));
            return Ok(());
        }
    }
    let is_next = || {
        let is_behind = connection
            .prompts
            .lock()
            .has_stranded(&id, None, shared.run());
        !is_behind && !connection.workers.is_busy_with(&id)
    };
    if held.is_some_and(|session| !is_in_doubt(&session)) && is_next() {
        return serve_here(request, reply);
    }
    if ends_turns {
        cancel_of(&request, &shared, &id).through(through).note();
        // A turn that runs here does not wait for the worker.
        prompting::cancel(&request)?;
    }
    // A host that passes one on sees it through.
    let cancel = || cancel_of(&request, &shared, &id).through(through);
    let cancel = || (is_cancel && !is_relayed).then(cancel);
    let (cancel, if_refused) = (cancel(), cancel());
    let mut prompt = None;
    if request.method == Method::Prompt {
        // It may have to be sent again, to the holder's successor.
        let key = prompting::retry_key(&request);
        request.rider.retry_key = Some(key.map_or_else(random_hex::<16>, Ok)?);
        prompt = Some(
            connection
                .prompts
                .lock()
                .queue(reply.id().unwrap_or_default(), &id),
        );
    }
    request.has_waited = true;
    let key = prompt.as_ref().map(|(key, _)| key.clone());
    let deferred = request.defer(Lane::Session(id.clone()), reply, move |request, reply| {
        let (key, cancelled) =
            prompt.map_or_else(Default::default, |(key, latch)| (Some(key), latch));
        Errand {
            shared,
            request,
            id,
            key,
            cancelled,
            was_sent: false,
            cancel,
            serve_here,
        }
        .run(reply.take(), None);
        Ok(())
    });
    if let Some(key) = key.filter(|_| deferred.is_err()) {
        connection.prompts.lock().forget(&key);
    }
    if let Some(cancel) = if_refused.filter(|_| deferred.is_err()) {
        cancel.pursue();
    }
    deferred
}

/// For a worker that has the session's lane already. It is no prompt and no cancel.
pub(super) fn route_now(request: Request, mut reply: Reply, serve_here: Serve) {
    match request
        .host()
        .inner
        .shared()
        .cloned()
        .zip(request.session_id().ok())
    {
        Some((shared, id)) => Errand {
            shared,
            request,
            id,
            key: None,
            cancelled: Arc::default(),
            was_sent: false,
            cancel: None,
            serve_here,
        }
        .run(reply, None),
        None => serve_here(request, &mut reply).unwrap_or_else(|error| reply.send(Err(error))),
    }
}

fn delete(mut request: Request, reply: &mut Reply, serve_here: Serve) -> Result<()> {
    prompting::cancel(&request)?;
    let id = request.session_id()?;
    request.has_waited = true;
    request.defer(Lane::Session(id.clone()), reply, move |request, reply| {
        let Some(result) = delete_at_holder(&request, &id) else {
            return serve_here(request, reply);
        };
        reply.send(result);
        Ok(())
    })
}

/// Has a live holder delete its session, so that it ends its turns and attaches in good order.
/// `None` if there is none that answers; a deletion here then fences it.
fn delete_at_holder(request: &Request, id: &SessionId) -> Option<Result<Value>> {
    let (host, grant) = (request.host(), &request.grant);
    let shared = host
        .inner
        .shared()
        .filter(|_| !grant.is_relayed && !host.inner.read_only)?;
    let holder = shared.holder(id).ok()?.filter(|own| own.url.is_some())?;
    let mut uplink = Uplink::open(shared, &holder, grant, shared.closing()).ok()?;
    (uplink.request(&request.name, request.params.clone(), json!({}))).ok()?;
    loop {
        if let Heard::Response(response) = uplink.next(shared.closing()).ok()? {
            let response = checked(response).ok()?;
            // What is left is the copy here.
            return Some(
                response
                    .inspect(|_| drop(host.delete(id)))
                    .map_err(Error::Rpc),
            );
        }
    }
}

fn needs_holder(request: &Request) -> bool {
    match request.method {
        Method::Prompt | Method::Cancel | Method::Configure | Method::Close => true,
        Method::SetTitle | Method::Archive | Method::Unarchive | Method::CancelSubAgent => true,
        Method::Withdraw => true,
        Method::Other => request.params.contains_key("sessionId"),
        _ => false,
    }
}

fn is_in_doubt(session: &Session) -> bool {
    (session.loaded.journal().link()).is_some_and(|link| link.is_in_doubt())
}

/// For the turns that this connection can know to be open.
fn cancel_of(request: &Request, shared: &Arc<Shared>, id: &SessionId) -> Cancel {
    let host = request.host();
    let open = (host.loaded(id)).and_then(|session| {
        let journal = session.loaded.journal();
        (!journal.open_turns().is_empty()).then(|| TurnId(journal.summary().last_turn))
    });
    let last_turn = open.max(request.connection.prompts.lock().last_turn(id));
    Cancel::new(host, shared, id, request.grant.actor(), last_turn)
}

struct Errand {
    shared: Arc<Shared>,
    request: Request,
    id: SessionId,
    /// Only a prompt has one, and can be cancelled.
    key: Option<PromptKey>,
    cancelled: Arc<Latch>,
    was_sent: bool,
    /// If the request is a cancel: what goes on with it, should the errand fail.
    cancel: Option<Cancel>,
    serve_here: Serve,
}

/// A request that the holder has been sent.
struct Sent {
    uplink: Uplink,
    number: u64,
    /// It keeps the copy loaded.
    session: Session,
    response: Option<Result<Value, RpcError>>,
}

impl Errand {
    /// A prompt leaves its worker once the holder has it, so that later requests can follow.
    fn run(mut self, mut reply: Reply, mut sent: Option<Sent>) {
        self.was_sent |= sent.is_some();
        let mut is_on_worker = sent.is_none();
        let mut failing_since = None;
        let failure = loop {
            let delivered = sent.take().map_or_else(
                || self.deliver(failing_since.is_none()),
                |sent| Ok(Some(sent)),
            );
            let failure = match delivered {
                Ok(None) => return self.serve_here(reply),
                Ok(Some(sent)) if is_on_worker && self.key.is_some() => {
                    // If it cannot start, dropping the reply answers the request.
                    drop(threads::spawn("forwarded", move || {
                        self.run(reply, Some(sent))
                    }));
                    return;
                }
                Ok(Some(mut sent)) => {
                    let began = Instant::now();
                    match self.await_response(&mut sent) {
                        Ok(response) => return self.respond(reply, &sent.session, response),
                        Err(failure) => {
                            is_on_worker = false;
                            failing_since =
                                failing_since.filter(|_| began.elapsed() < self.shared.lease());
                            failure
                        }
                    }
                }
                Err(failure) => failure,
            };
            // A holder that has died is replaced within a lease. An unknown method is not repeated.
            let since = *failing_since.get_or_insert_with(Instant::now);
            let may_pass = is_holders(&failure) && self.request.method != Method::Other;
            if !may_pass || since.elapsed() > 2 * self.shared.lease() {
                break failure;
            }
            if let Err(stopped) = self.shared.pause(&never()) {
                break stopped;
            }
        };
        self.forget();
        self.cancel.into_iter().for_each(Cancel::pursue);
        reply.send(match failure {
            Error::Cancelled => responses::prompt(&Err(Error::Cancelled)),
            failure => Err(failure),
        });
    }

    /// What ends a wait. A prompt that a holder has had must be cancelled at its successor, which
    /// would otherwise resume it.
    fn interruption(&self) -> Receiver<()> {
        match self.was_sent {
            true => never(),
            false => self.cancelled.channel().clone(),
        }
    }

    fn forget(&self) {
        if let Some(key) = &self.key {
            self.request.connection.prompts.lock().forget(key);
        }
    }

    fn serve_here(self, mut reply: Reply) {
        let connection = Arc::clone(&self.request.connection);
        if let Err(error) = (self.serve_here)(self.request, &mut reply) {
            reply.send(Err(error));
        }
        if let Some(key) = &self.key {
            let mut prompts = connection.prompts.lock();
            prompts.forget(key);
            if self.cancelled.is_set() {
                prompts.cancel_request(&key.0);
            }
        }
    }

    /// `None` if it is to be served here.
    fn deliver(&self, is_first_try: bool) -> Result<Option<Sent>> {
        let located = match self.last_known().filter(|_| is_first_try) {
            Some(known) => Some(known),
            None => self.locate()?,
        };
        self.await_earlier_prompts(
            located
                .as_ref()
                .map_or(self.shared.run(), |(_, to)| &to.run),
        )?;
        let prompts = &self.request.connection.prompts;
        if (self.key.as_ref()).is_some_and(|key| prompts.lock().is_stopped(key)) {
            return Err(Error::Cancelled);
        }
        let Some((session, holder)) = located else {
            return Ok(None);
        };
        let Request {
            name,
            params,
            rider,
            grant,
            dialect,
            ..
        } = &self.request;
        let mut uplink = Uplink::open(&self.shared, &holder, grant, &self.interruption())?;
        let receipt = dialect.receipt().is_some();
        let rider = json!({"retryKey": rider.retry_key, "turn": rider.turn, "receipt": receipt, "steer": rider.steers});
        let send = || {
            let number = uplink.request(name, params.clone(), rider)?;
            let mut sent = Sent {
                uplink,
                number,
                session,
                response: None,
            };
            if let Some(key) = &self.key {
                self.await_turn(&mut sent, key, &holder.run)?;
            }
            Ok(Some(sent))
        };
        // The pump must know whose turn it is before it meets the turn's records.
        self.shared.standing_still(&self.id, send)
    }

    /// A cancel must not wait for the bucket, so it first goes where the session last was.
    fn last_known(&self) -> Option<(Session, Beat)> {
        let copy = (self.request.host().loaded(&self.id))
            .filter(|session| self.request.method == Method::Cancel && session.loaded.is_copy())?;
        Some((copy, self.reachable_holder().ok()??))
    }

    /// What another host has passed on goes no further.
    fn reachable_holder(&self) -> Result<Option<Beat>> {
        let holder = self.shared.last_holder(&self.id)?;
        Ok(holder.filter(|holder| holder.url.is_some() && !self.request.grant.is_relayed))
    }

    /// Prompts that a dead holder had are sent to its successor in their order.
    fn await_earlier_prompts(&self, run: &str) -> Result<()> {
        let (Some(key), began) = (&self.key, Instant::now()) else {
            return Ok(());
        };
        let prompts = &self.request.connection.prompts;
        let is_early = || prompts.lock().has_stranded(&self.id, Some(key), run);
        while is_early() && began.elapsed() < self.shared.lease() {
            self.shared.pause(&self.interruption())?;
        }
        Ok(())
    }

    fn await_turn(&self, sent: &mut Sent, key: &PromptKey, run: &str) -> Result<()> {
        loop {
            match sent.uplink.next(&never())? {
                Heard::Call { method, params, .. } if method == ACCEPTED => {
                    let turn = serde_json::from_value(params["turnId"].clone());
                    let turn = turn.map_err(Error::invalid)?;
                    self.request
                        .connection
                        .prompts
                        .lock()
                        .note_forwarded(key, turn, run);
                    prompting::tell_id(&self.request, &self.id, key, turn);
                    return Ok(());
                }
                Heard::Response(response) => {
                    sent.response = Some(checked(response)?);
                    return Ok(());
                }
                _ => {}
            }
        }
    }

    /// The copy and its holder, or `None` once this host holds the session.
    fn locate(&self) -> Result<Option<(Session, Beat)>> {
        let (request, began) = (&self.request, Instant::now());
        let cancelled = &self.interruption();
        loop {
            let session = request.open_for_agent(&self.id, cancelled)?;
            if !session.loaded.is_copy() {
                // An agent must not act for a host that may have been replaced.
                if request.method == Method::Cancel || !is_in_doubt(&session) {
                    return Ok(None);
                }
                drop(session);
                self.shared.pause_for_bucket(began, cancelled)?;
            } else if let Some(holder) = self.reachable_holder()? {
                return Ok(Some((session, holder)));
            } else if request.grant.is_relayed && request.method == Method::Cancel {
                // Its sender is to look again.
                return Err(Error::Locked(self.id.clone()));
            } else if matches!(request.method, Method::Cancel | Method::Close)
                && !has_work(session.loaded.journal())?
            {
                return Ok(None);
            } else {
                match session.loaded.take_over(cancelled) {
                    Err(Error::Locked(_)) if self.reachable_holder()?.is_some() => {}
                    taken => return taken.map(|()| None),
                }
            }
        }
    }

    fn await_response(&self, sent: &mut Sent) -> Result<Result<Value, RpcError>> {
        let mut cancelled = self.cancelled.channel().clone();
        while sent.response.is_none() {
            match sent.uplink.next(&cancelled) {
                Ok(Heard::Response(response)) => sent.response = Some(checked(response)?),
                Ok(_) => self.shared.check_open()?,
                Err(Error::Cancelled) => {
                    sent.uplink.write(jsonrpc::cancel_request(sent.number))?;
                    cancelled = never();
                }
                Err(error) => return Err(error),
            }
        }
        sent.response.take().ok_or(Error::Closed)
    }

    /// It goes behind the records that the holder has acknowledged by it.
    fn respond(self, mut reply: Reply, session: &Session, response: Result<Value, RpcError>) {
        let (request, mut result) = (&self.request, response.map_err(Error::Rpc));
        if request.method != Method::Cancel {
            // They are in the bucket, so if this fails they only come later.
            drop(self.shared.catch_up(&self.id));
        }
        let is_prompt = self.key.is_some() && request.name != STEERING;
        if let Some(receipt) = request.dialect.receipt().filter(|_| is_prompt) {
            let turn = |result: Value| serde_json::from_value::<TurnId>(result["turnId"].clone());
            result = result.and_then(|result| turn(result).map(receipt).map_err(Error::invalid));
        }
        if let Some(cancel) = self.cancel.filter(|_| result.is_err()) {
            cancel.pursue();
        }
        let then = match (self.key, request.method) {
            (Some(key), _) => Then::ForgetPrompt(key),
            (None, Method::Close | Method::Archive) => {
                (request.connection.take_attach(&self.id)).map_or(Then::Nothing, Then::Detach)
            }
            (None, _) => Then::Nothing,
        };
        reply.send_after(self.id, session.high_watermark(), result, then);
    }
}

/// Sets apart the refusal of a host that has lost the session or is leaving.
fn checked(response: Result<Value, RpcError>) -> Result<Result<Value, RpcError>> {
    match response {
        Err(error)
            if matches!(
                Reason::given_in(&error),
                Some(Reason::Closed | Reason::Locked)
            ) =>
        {
            Err(Error::Rpc(error))
        }
        response => Ok(response),
    }
}

/// Whether it is the holder that failed, and not the bucket or the request.
fn is_holders(failure: &Error) -> bool {
    matches!(failure, Error::Rpc(_)) || Uplink::is_unreachable(failure)
}
