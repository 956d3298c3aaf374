//! Hands each method to its code. Nothing here waits on the reader's thread.

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Map, Value, json};

use super::connection::{Connection, Lane};
use super::method::Method;
use super::outbox::{Reply, Then};
use super::request::{Request, session_name};
use super::rider::Rider;
use super::{attaching, prompting, responses};
use crate::access::Scope;
use crate::error::{Error, Result, RpcError};
use crate::id::{Offset, SessionId};
use crate::jsonrpc;
use crate::session::{Call, Session};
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
    let offers = params
        .get("clientCapabilities")
        .cloned()
        .unwrap_or_default();
    let is_first = connection.offers.lock().replace(Arc::new(offers)).is_none();
    let inner = &connection.host().inner;
    if inner.read_only || inner.env.describer.is_settled() {
        reply.send(Ok(responses::initialize(
            connection.host(),
            connection.info.is_remote(),
        )));
        return Ok(());
    }
    let own = Arc::clone(connection);
    connection.defer(Lane::Agent, 0, reply, move |reply| {
        let describer = &own.host().inner.env.describer;
        let is_owner = || !own.info.is_remote() && own.admit(None, &rider, Scope::Control).is_ok();
        // Only the owner can have a broken agent started again at once, and is told why it failed.
        if (!describer.is_backing_off() || is_owner())
            && let Err(failure) = describer.describe()
            && is_owner()
        {
            reply.is_for_owner = true;
            return Err(failure);
        }
        reply.send(Ok(responses::initialize(own.host(), own.info.is_remote())));
        Ok(())
    })?;
    if is_first {
        connection
            .agent_workers
            .wait_until_done(INITIALIZE_IN_ORDER);
    }
    Ok(())
}

pub(super) fn cancel_request(
    connection: &Connection,
    params: &str,
    reply: &mut Reply,
) -> Result<()> {
    let id =
        jsonrpc::cancelled_id(params).ok_or_else(|| Error::invalid("`requestId` is missing"))?;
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
        // A guest may call these, and an agent might act on the fields wherever it finds them.
        request
            .params
            .retain(|name, _| name != "cwd" && name != "mcpServers");
    }
    match request.method {
        Method::New => request.defer(Lane::Agent, reply, attaching::create),
        Method::Load | Method::Resume | Method::OffsetLoad => attaching::load(request, reply),
        Method::Prompt => prompting::prompt(request, reply),
        Method::Cancel => prompting::cancel(&request).map(|()| reply.send(Ok(json!({})))),
        Method::Close => prompting::close(request, reply),
        Method::List => list(request, reply),
        Method::Delete => delete(request, reply),
        // The extension's own methods may carry a token, so an unknown one is not passed on.
        _ if request.name.starts_with("_raxol/") => Err(RpcError::method_not_found().into()),
        _ if request.params.contains_key("sessionId") => call_agent(request, reply),
        _ => request.defer(Lane::Agent, reply, call_factory),
    }
}

fn list(request: Request, reply: &mut Reply) -> Result<()> {
    let charge = reply.charge(UNANSWERED_LIST_BYTES);
    request.defer(Lane::Disk, reply, move |request, reply| {
        reply.send(responses::list(request.host(), &request.params));
        drop(charge);
        Ok(())
    })
}

fn delete(request: Request, reply: &mut Reply) -> Result<()> {
    prompting::cancel(&request)?;
    let id = request.session_id()?;
    request.defer(Lane::Session(id.clone()), reply, move |request, reply| {
        reply.send(request.host().delete(&id).map(|()| json!({})));
        Ok(())
    })
}

fn call_agent(request: Request, reply: &mut Reply) -> Result<()> {
    let id = request.session_id()?;
    match request.ready_session(&id) {
        Some(session) => hand_to_agent(request, &session, reply),
        None => request.defer(Lane::Session(id.clone()), reply, move |request, reply| {
            let session = request.host().open_to_read(&id)?;
            hand_to_agent(request, &session, reply)
        }),
    }
}

fn hand_to_agent(request: Request, session: &Session, reply: &mut Reply) -> Result<()> {
    session.loaded.check_writable()?;
    if request.host().inner.env.factory.is_none() {
        return Err(RpcError::method_not_found().into());
    }
    let (id, journal, mut reply) = (
        session.id().clone(),
        Arc::clone(session.loaded.journal()),
        reply.take(),
    );
    let call = match reply.id() {
        None => Call::notification(&request.name, request.params.into()),
        Some(_) => Call::request(&request.name, request.params.into(), move |result| {
            let after = if result.is_ok() {
                journal.summary().appended
            } else {
                journal.high()
            };
            reply.send_after(id, Offset(after), result, Then::Nothing);
        }),
    };
    session.call(call);
    Ok(())
}

fn call_factory(request: Request, reply: &mut Reply) -> Result<()> {
    let inner = &request.connection.host().inner;
    let factory = inner.env.factory.as_ref().filter(|_| !inner.read_only);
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
