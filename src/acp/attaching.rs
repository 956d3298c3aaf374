//! The methods that attach a connection to a session: new, load and resume.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use serde_json::{Map, Value, json};

use super::adopting::or_adopt;
use super::connection::{ExpectedAttach, Lane};
use super::inattentive::Inattentive;
use super::method::Method;
use super::options;
use super::outbox::{Attachment, Audience, Out, Reply, UNANSWERED_LOAD_BYTES};
use super::request::Request;
use super::responses;
use super::rider::{HistoryPolicy, Rider};
use super::setup;
use super::woken::Waker;
use crate::access::{Grant, Operation};
use crate::error::{Error, Result};
use crate::host::Fork;
use crate::id::Offset;
use crate::random::new_session_id;
use crate::session::{Session, Subscription, VENDOR, key_digest, kind, strip_setup};
use crate::threads::unix_millis;
use crate::transcript::Transcript;

pub(super) fn create(mut request: Request, reply: &mut Reply) -> Result<()> {
    let cwd = take_folder(&mut request)?;
    if request
        .params
        .get("mcpServers")
        .is_some_and(|servers| !servers.is_array())
    {
        return Err(Error::invalid("`mcpServers` must be an array"));
    }
    request.connection.check_room(None)?;
    let entries = options::initial_of_new(&mut request);
    let setup = std::mem::take(&mut request.params);
    let (source, host, grant) = (request.connection.source(), request.host(), &request.grant);
    let session = match &request.rider.retry_key {
        Some(key) => host.create_once(&source, &cwd, setup, grant.tenant(), grant.actor(), key)?,
        None => host.create_as(new_session_id()?, &source, &cwd, setup, grant.tenant())?,
    };
    request.rider = Rider {
        from: Offset::FIRST,
        history: HistoryPolicy::FromOffset,
        epoch: None,
        ..request.rider
    };
    let attached = options::apply_to_new(&request, &session, entries)
        .and_then(|()| attach_to_new(&request, &session, reply));
    if attached.is_err() && request.rider.retry_key.is_none() {
        // Nobody would learn its id.
        drop(request.host().delete(session.id()));
    }
    attached
}

/// A tenant has no say in it.
fn take_folder(request: &mut Request) -> Result<PathBuf> {
    let (named, grant) = (request.params.shift_remove("cwd"), &request.grant);
    if grant.tenant().is_some() {
        let servers = request.connection.service.tenant_folder.as_deref();
        let given = grant.folder().or(servers).map(|folder| Ok(folder.into()));
        let folder = given.unwrap_or_else(std::env::current_dir);
        return folder.map_err(|error| Error::io("find the host's folder", error));
    }
    match named {
        Some(Value::String(cwd)) => Ok(cwd.into()),
        _ => Err(Error::invalid("`cwd` must be a string")),
    }
}

/// It is answered as `session/new` is. A stock client gets only what follows the copied history.
pub(super) fn fork(mut request: Request, reply: &mut Reply) -> Result<()> {
    let (original, host) = (request.session_id()?, request.host().clone());
    let params = &mut request.params;
    params.shift_remove("sessionId");
    let mut cwd = match params.shift_remove("cwd") {
        None | Some(Value::Null) => None,
        Some(Value::String(cwd)) => Some(PathBuf::from(cwd)),
        Some(_) => return Err(Error::invalid("`cwd` must be a string")),
    };
    if params
        .get("mcpServers")
        .is_some_and(|servers| !servers.is_array())
    {
        return Err(Error::invalid("`mcpServers` must be an array"));
    }
    let cursor = match params.shift_remove("cursorId") {
        None | Some(Value::Null) => None,
        Some(Value::String(cursor)) => Some(cursor),
        Some(_) => return Err(Error::invalid("`cursorId` must be a string")),
    };
    let turn = &request.rider.turn;
    if !turn.is_null() && !turn.is_u64() {
        return Err(Error::invalid("`turn` must be a turn's id"));
    }
    let connection = &request.connection;
    let source = connection.admit(Some(original.as_str()), &request.rider, Operation::Fork)?;
    // The fork will be the original's owner's, so a tenant cannot fork what it may only read.
    if let Some(tenant) = request.grant.tenant()
        && source.tenant() != Some(tenant)
        && host.owner_of(&original)?.as_ref() != Some(tenant)
    {
        return Err(host.inner.funnel.deny("the tenant has no such session"));
    }
    connection.check_room(None)?;
    let source = connection.source();
    if is_routine_setup(&request) && host.owner_of(&original).is_ok_and(|own| own.is_some()) {
        cwd = None;
        request.params.retain(|name, _| name == "configOptions");
    }
    let heir = request.rider.hands_over.then(|| source.describe());
    let key = request.rider.retry_key.as_deref();
    let changes = Fork {
        key: key
            .map(|key| key_digest(request.grant.actor(), key))
            .transpose()?,
        turn: turn.as_u64(),
        cursor,
        cwd: cwd.clone(),
        agent: (heir.transpose()?.flatten()).map(|heir| heir.name.clone()),
    };
    let id = or_adopt(&request, &original, || {
        host.fork_with(&original, &changes, |_, _| {})
    })?;
    let attached = host.open_to_read(&id).and_then(|session| {
        let entries = options::take_initial(&mut request);
        let copied = session.high_watermark();
        start_forks_agent(&mut request, &session, cwd)?;
        options::apply(&request, &session, entries)?;
        let rider = &mut request.rider;
        if !rider.is_present || rider.history != HistoryPolicy::FromOffset {
            rider.from = copied.next();
        }
        (rider.history, rider.epoch) = (HistoryPolicy::FromOffset, None);
        attach_to_new(&request, &session, reply)
    });
    // One that has a key may have been used since an earlier try.
    if attached.is_err() && changes.key.is_none() {
        drop(host.delete(&id));
    }
    attached
}

/// A wrapped agent can fork its own session only until the original's next turn, so it is asked
/// now. A fork for another agent than the client's is left until that agent's editor loads it.
fn start_forks_agent(request: &mut Request, session: &Session, cwd: Option<PathBuf>) -> Result<()> {
    let source = request.connection.source();
    if source.factory.is_none() {
        return Ok(());
    }
    source.describe()?;
    if session.loaded.assign(&source).is_err() {
        return Ok(());
    }
    session.loaded.check_writable()?;
    let setup = std::mem::take(&mut request.params);
    session.loaded.set_setup(setup, cwd)?;
    session.start_agent().and_then(|()| session.sync())
}

fn attach_to_new(request: &Request, session: &Session, reply: &mut Reply) -> Result<()> {
    let grant = request.connection.admit(
        Some(session.id().as_str()),
        &request.rider,
        Operation::Attach,
    )?;
    let mut result = session.loaded.settings()?;
    result.shift_insert(0, "sessionId".to_owned(), session.id().as_str().into());
    let subscription = subscribe(request, session, grant)?;
    start_feed(request, session, subscription, result, reply);
    Ok(())
}

/// The requests that follow a load act under its grant, though it has yet to attach.
pub(super) fn load(request: Request, reply: &mut Reply) -> Result<()> {
    let id = request.session_id()?;
    let attaches = request.rider.history != HistoryPolicy::None;
    let expected = attaches.then(|| request.connection.expect_attach(&id, &request.grant));
    let charge = reply.charge(UNANSWERED_LOAD_BYTES);
    request.defer(Lane::Session(id), reply, move |request, reply| {
        let _until_attached = charge;
        open_and_attach(request, expected, reply)
    })
}

fn open_and_attach(
    mut request: Request,
    expected: Option<ExpectedAttach>,
    reply: &mut Reply,
) -> Result<()> {
    if request.method == Method::Resume && audience(&request) == Audience::Stock {
        request.rider.history = HistoryPolicy::Tip;
    }
    let id = request.session_id()?;
    let session = or_adopt(&request, &id, || request.host().open_to_read(&id))?;
    let mut settings = session.loaded.settings()?;
    if request.rider.history == HistoryPolicy::None {
        let mut result = responses::attached(settings, session.high_watermark(), &session.epoch());
        if request.rider.wants_tail {
            result["_meta"][VENDOR]["tail"] = tail(&session);
        }
        reply.send(Ok(result));
        return Ok(());
    }
    request.connection.check_room(Some(session.id()))?;
    let entries = options::take_initial(&mut request);
    let needs_agent = !entries.is_empty() || setup::needs_trial(&request, &session);
    if needs_agent {
        // The agent is started with this setup. The response alone tells of the options.
        if let Err(refusal) = remember_setup(&mut request, &session) {
            drop(expected);
            let connection = &request.connection;
            connection.set_refused(&id, !connection.is_attached(&id));
            return Err(refusal);
        }
        options::apply(&request, &session, entries)?;
        settings = session.loaded.settings()?;
    }
    let subscription = subscribe(&request, &session, request.grant.clone())?;
    drop(expected);
    request.connection.set_refused(&id, false);
    if !needs_agent {
        remember_setup(&mut request, &session)?;
    }
    start_feed(&request, &session, subscription, settings, reply);
    Ok(())
}

/// Damage is left for the attach to report, after the records before it.
fn tail(session: &Session) -> Value {
    let transcript = Transcript::new(Arc::clone(session.loaded.journal()), u64::MAX);
    let commands = session.loaded.commands();
    let commands = commands.and_then(|record| record.as_record().payload().parse::<Value>().ok());
    json!({
        "fromOffset": transcript.tail().unwrap_or(Offset::FIRST),
        "waiting": transcript.queue().unwrap_or_default(),
        "availableCommands": commands.unwrap_or_default()["availableCommands"],
    })
}

/// An editor sends its own folder and servers unasked. A tenant's session must not get them, since
/// the tenant prompts it next. `Client`'s moves and forks are deliberate.
fn is_routine_setup(request: &Request) -> bool {
    let rider = &request.rider;
    !rider.hands_over && (request.params.contains_key("mcpServers") || !rider.is_present)
}

/// MCP settings run commands on the host, so only its owner's editor counts. What that sends is the
/// whole new set. A client that names no folder and no servers is no editor.
fn remember_setup(request: &mut Request, session: &Session) -> Result<()> {
    let needs_trial = setup::needs_trial(request, session);
    let keeps_its_setup = session.owner().is_some() && is_routine_setup(request);
    let Request {
        connection,
        params,
        rider,
        grant,
        ..
    } = request;
    let is_from_editor = params.get("cwd").is_some_and(Value::is_string)
        || params.get("mcpServers").is_some_and(Value::is_array);
    if !is_from_editor
        || grant.is_guest
        || connection
            .admit(None, rider, Operation::Administer)
            .is_err()
    {
        return Ok(());
    }
    // Editors reconnect in any order, and the session stays with the launch that had it last.
    let mut loaded_at = session.loaded.loaded_at().lock();
    if rider.loaded_at.is_some_and(|own| own < *loaded_at) {
        return Ok(());
    }
    let editors_source = connection.editors_source.lock().clone();
    if let Some(source) = editors_source.filter(|source| source.is_settled())
        && session.loaded.assign(&source).is_err()
    {
        return Ok(());
    }
    *loaded_at = rider.loaded_at.unwrap_or_else(unix_millis);
    let mut cwd = params.shift_remove("cwd");
    let last_setup = session.loaded.journal().latest(kind::SESSION_SETUP);
    if (rider.setup_as_of).is_some_and(|as_of| last_setup > Some(as_of)) {
        // An editor that only reconnects must not undo another's move.
        cwd = None;
        strip_setup(params);
    }
    let cwd = cwd
        .as_ref()
        .and_then(Value::as_str)
        .map(PathBuf::from)
        .filter(|cwd| cwd.is_absolute());
    params.retain(|name, value| name != "sessionId" && (name != "mcpServers" || value.is_array()));
    let fields = std::mem::take(params);
    match needs_trial {
        _ if keeps_its_setup => {}
        true => (session.loaded).try_setup(fields, cwd, || setup::trial(session))?,
        false => session.loaded.set_setup(fields, cwd)?,
    }
    drop(loaded_at);
    session.resume_unfinished();
    Ok(())
}

fn subscribe(
    request: &Request,
    session: &Session,
    grant: Grant,
) -> Result<(Subscription, Arc<Waker>)> {
    let connection = &request.connection;
    let offers = connection.offers.lock().clone().unwrap_or_default();
    let mut attach = request.rider.attach();
    attach.serves = Some(Arc::new(move |method, params| {
        offers.include(method, params)
    }));
    attach.is_remote = connection.info.is_remote();
    let waker = connection.outbox.woken.waker();
    attach.wakeup = Some(waker.clone());
    attach.filter.clone_from(&connection.service.filter);
    let subscription = session.subscribe(grant, &attach)?;
    // It may have gone to another agent since the admission.
    connection.check_filter(session.id())?;
    connection.note_attach(session.id(), subscription.detacher())?;
    Ok((subscription, waker))
}

fn start_feed(
    request: &Request,
    session: &Session,
    (subscription, waker): (Subscription, Arc<Waker>),
    result: Map<String, Value>,
    reply: &mut Reply,
) {
    let result = responses::attached(result, subscription.high_watermark(), subscription.epoch());
    let (audience, is_new) = (
        audience(request),
        matches!(request.method, Method::New | Method::Fork),
    );
    let mut attachment = Attachment {
        session: session.id().clone(),
        subscription,
        waker,
        audience,
        takes: request.connection.takes(),
        roots: Arc::clone(&request.connection.roots),
        is_new,
        merges: audience == Audience::Stock && !is_new && request.connection.service.merge_replay,
        is_for_owner: reply.is_for_owner,
        response: reply.take().postpone(result),
    };
    let mut projector = request
        .dialect
        .projector(request.method, session, &mut attachment);
    if request.connection.is_inattentive.load(Relaxed) {
        let is_loading = request.method == Method::Load && !request.rider.names_start;
        projector = Box::new(Inattentive::new(projector, &session.loaded, is_loading));
    }
    let outbox = &request.connection.outbox;
    outbox.post(Out::Attach(Box::new(attachment), projector));
}

fn audience(request: &Request) -> Audience {
    if request.method == Method::OffsetLoad || request.rider.is_present {
        Audience::OffsetAware
    } else {
        Audience::Stock
    }
}
