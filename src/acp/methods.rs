//! Hands each method to its code. Nothing here waits on the reader's thread.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use serde_json::{Map, Value, json};

use super::connection::{Connection, Lane};
use super::inattentive::is_inattentive;
use super::method::Method;
use super::outbox::{Reply, Then};
use super::request::{Request, session_name};
use super::rider::Rider;
use super::routing::route;
use super::{adopting, attaching, managing, options, prompting, queue, responses};
use crate::error::{Error, Result, RpcError};
use crate::id::{Offset, SessionId};
use crate::jsonrpc;
use crate::offers::Offers;
use crate::session::{Aim, Call, kind};
use crate::threads::contain;

/// The first `initialize` is answered before the next line is read, unless the agent takes longer
/// than this to start. There is nothing to cancel yet.
const INITIALIZE_IN_ORDER: Duration = Duration::from_secs(1);

/// About the size of a page, so that a client which does not read cannot order thousands.
const UNANSWERED_LIST_BYTES: usize = 32 << 10;

pub(super) fn initialize(
    connection: &Arc<Connection>,
    params: &Map<String, Value>,
    rider: Rider,
    reply: &mut Reply,
) -> Result<()> {
    if !params.get("protocolVersion").is_some_and(Value::is_number) {
        return Err(Error::invalid("`protocolVersion` must be a number"));
    }
    let offers = Offers::of(params);
    let (is_editor, answers_forms) = (offers.is_editor(), offers.answers_forms());
    let opens_links = offers.opens_links();
    (connection.is_inattentive).store(is_inattentive(params), Relaxed);
    let is_first = connection.offers.lock().replace(Arc::new(offers)).is_none();
    let is_read_only = connection.host().inner.read_only;
    if is_first {
        connection.admit_if_tenant(&rider);
    }
    if is_first && is_editor && !is_read_only {
        greet_editor(connection, params, &rider);
    } else if answers_forms
        && let Some(wrapper) = connection.service.source.wrapper()
        && connection.is_owner(&rider)
    {
        wrapper.expect_forms(opens_links);
    }
    let source = connection.source();
    let respond = |connection: &Connection, reply: &mut Reply| {
        let source = connection.source();
        if source.is_settled() {
            connection.host().resume_in_background(&source);
        }
        let mut result =
            responses::initialize(connection.host(), &source, connection.info.is_remote());
        if let Some(offers) = connection.offers.lock().as_deref() {
            offers.trim_logins(&mut result);
        }
        reply.send(Ok(result));
        connection.release_early_lines(true);
    };
    if is_read_only || source.is_settled() {
        respond(connection, reply);
        return Ok(());
    }
    let own = Arc::clone(connection);
    connection.defer(Lane::Agent, 0, reply, move |reply| {
        // Only the owner can have a broken agent started again at once, and is told why it failed.
        if (!source.is_backing_off() || own.is_owner(&rider))
            && let Err(failure) = source.describe()
            && own.is_owner(&rider)
        {
            reply.is_for_owner = true;
            own.release_early_lines(false);
            return Err(failure);
        }
        respond(&own, reply);
        Ok(())
    })?;
    if is_first {
        connection
            .agent_workers
            .wait_until_done(INITIALIZE_IN_ORDER);
    }
    Ok(())
}

/// The owner's editor gets an agent that knows what it can do.
fn greet_editor(connection: &Arc<Connection>, hello: &Map<String, Value>, rider: &Rider) {
    let source = &connection.service.source;
    let is_hosts_own = Arc::ptr_eq(source, &connection.host().inner.env.source);
    if (source.wrapper().is_some() || !is_hosts_own) && connection.is_owner(rider) {
        let editors = source.for_editor(hello, Arc::<Connection>::downgrade(connection));
        *connection.editors_source.lock() = Some(editors.unwrap_or_else(|| Arc::clone(source)));
    }
}

pub(super) fn cancel_request(
    connection: &Connection,
    params: &str,
    reply: &mut Reply,
) -> Result<()> {
    let id =
        jsonrpc::cancelled_id(params).ok_or_else(|| Error::invalid("`requestId` is missing"))?;
    for (session, turn) in connection.prompts.lock().forwarded(id) {
        // This host may be the one that takes the session over.
        let cancels = &connection.host().inner.env.early_cancels;
        cancels.note(session, Aim::Only(turn));
    }
    connection.prompts.lock().cancel_request(id);
    reply.send(Ok(json!({})));
    Ok(())
}

pub(super) fn detach(
    connection: &Arc<Connection>,
    params: &Map<String, Value>,
    reply: &mut Reply,
) -> Result<()> {
    let id: SessionId = session_name(params)?.parse()?;
    connection.detach(&id);
    if !connection.workers.is_busy_with(&id) {
        reply.send(Ok(json!({})));
        return Ok(());
    }
    // A load that came earlier may have yet to attach.
    let own = Arc::clone(connection);
    connection.defer(Lane::Session(id.clone()), 0, reply, move |reply| {
        if let Some(attach) = own.take_attach(&id) {
            attach.detach();
        }
        reply.send(Ok(json!({})));
        Ok(())
    })
}

/// The methods that need a grant.
pub(super) fn serve(mut request: Request, reply: &mut Reply) -> Result<()> {
    if matches!(request.method, Method::Prompt | Method::Configure) {
        strip_setup(&mut request);
    }
    if request.name == options::QUERY {
        (request.params).retain(|name, value| name != "sessionId" || !value.is_null());
        if request.params.contains_key("sessionId") {
            return options::query(request, reply);
        }
    }
    route(request, reply, serve_here)
}

fn serve_here(request: Request, reply: &mut Reply) -> Result<()> {
    match request.method {
        Method::New => request.defer(Lane::Agent, reply, attaching::create),
        Method::Fork => request.defer(Lane::Agent, reply, attaching::fork),
        Method::Load | Method::Resume | Method::OffsetLoad => attaching::load(request, reply),
        Method::Prompt => prompting::prompt(request, reply),
        Method::Cancel => prompting::cancel(&request).map(|done| reply.send(Ok(done))),
        Method::CancelSubAgent => {
            let name = "session/cancel".to_owned();
            call_agent(Request { name, ..request }, reply)
        }
        Method::Queue => queue::list(request, reply),
        Method::Withdraw => queue::withdraw(&request).map(|done| reply.send(Ok(done))),
        Method::Close => prompting::close(request, reply, |_| Ok(())),
        Method::Status => managing::status(request, reply),
        Method::SetTitle => managing::set_title(request, reply),
        Method::Archive => managing::archive(request, reply),
        Method::Unarchive => managing::unarchive(request, reply),
        Method::List => list(request, reply),
        Method::Delete => delete(request, reply),
        // The extension's own methods may carry a token, so an unknown one is not passed on.
        _ if request.name.starts_with("_raxol/") => Err(RpcError::method_not_found().into()),
        Method::Configure if request.grant.is_relayed => options::set_for_relay(request, reply),
        _ if request.params.contains_key("sessionId") => call_agent(request, reply),
        _ => request.defer(Lane::Agent, reply, call_factory),
    }
}

/// A guest may prompt and configure, and an agent might act on these fields wherever it finds them.
pub(super) fn strip_setup(request: &mut Request) {
    request
        .params
        .retain(|name, _| !["cwd", "additionalDirectories", "mcpServers"].contains(&name.as_str()));
}

fn list(request: Request, reply: &mut Reply) -> Result<()> {
    let charge = reply.charge(UNANSWERED_LIST_BYTES);
    request.defer(Lane::Disk, reply, move |request, reply| {
        let (service, source) = (&request.connection.service, request.connection.source());
        reply.send(responses::list(
            service,
            &source,
            request.grant.tenant(),
            adopting::owners_agent(&request).as_ref(),
            &request.params,
        ));
        drop(charge);
        Ok(())
    })
}

fn delete(request: Request, reply: &mut Reply) -> Result<()> {
    prompting::cancel(&request)?;
    let id = request.session_id()?;
    let lane = Lane::Session(id.clone());
    let remove = move |request: Request, reply: &mut Reply| {
        // The client hears how the turns ended before it hears that the session is gone.
        let last = request.host().loaded(&id).map(|session| {
            for turn in session.cancel_all() {
                drop(turn.wait());
            }
            session.high_watermark()
        });
        let in_agent = adopting::or_adopt(&request, &id, || {
            let in_agent = agents_copy(&request, &id);
            request.host().delete(&id).map(|()| in_agent)
        })?;
        let result = in_agent.map_or(Ok(()), |delete| delete());
        let result = result.map(|()| json!({}));
        reply.send_after(id, last.unwrap_or(Offset::FIRST), result, Then::Nothing);
        Ok(())
    };
    match request.has_waited {
        true => remove(request, reply),
        false => request.defer(lane, reply, remove),
    }
}

/// What deletes a wrapped agent's own copy of the session, once ours is gone.
fn agents_copy(request: &Request, id: &SessionId) -> Option<impl FnOnce() -> Result<()> + use<>> {
    request.connection.source().wrapper()?;
    let session = request.host().open_to_read(id).ok();
    let session = session.filter(|session| !session.loaded.is_copy())?;
    let stored = session.latest(kind::AGENT_SESSION).ok()??;
    let session = request
        .open_for_agent(id, &crossbeam_channel::never())
        .ok()?;
    request.claim_agent(&session).ok()?;
    let (wrapper, id) = (session.loaded.source().wrapper()?, id.clone());
    // Agents store no session that was never prompted, and some call that an internal error.
    let was_prompted = session.loaded.journal().summary().last_turn > 0;
    Some(move || {
        wrapper
            .delete_session(&id, &stored)
            .or_else(|error| if was_prompted { Err(error) } else { Ok(()) })
    })
}

fn call_agent(request: Request, reply: &mut Reply) -> Result<()> {
    let id = request.session_id()?;
    match request.ready_session(&id) {
        Some(session) => request.hand_to_agent(&session, reply),
        None => request.defer(Lane::Session(id.clone()), reply, move |request, reply| {
            let session = request.open_for_agent(&id, &crossbeam_channel::never())?;
            request.hand_to_agent(&session, reply)
        }),
    }
}

fn call_factory(request: Request, reply: &mut Reply) -> Result<()> {
    let source = request.connection.source();
    let factory = source
        .factory
        .as_ref()
        .filter(|_| !request.host().inner.read_only);
    let factory = factory.ok_or_else(RpcError::method_not_found)?;
    let mut reply = reply.take();
    let call = match reply.id() {
        None => Call::notification(&request.name, request.params.into()),
        Some(_) => Call::request(&request.name, request.params.into(), move |result| {
            reply.send(result)
        }),
    };
    // A panic drops the call, which answers it.
    contain(|| factory.call(call));
    Ok(())
}
