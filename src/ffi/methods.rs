//! The methods of the JSON call. A new one is a row of `METHODS`, its function, and a row of the
//! table in `docs/c-json.md`.

use std::cell::Cell;
use std::fs::{self, File};
use std::io::BufReader;
use std::ops::ControlFlow;
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::time::{Duration, UNIX_EPOCH};

use serde_json::{Value, json};

use super::background::Lane::{self, Long, Short};
use super::params::Params;
use super::status::{Failure, Result};
use crate::access::{Actor, Keyring, PrivateKey, TokenBuilder};
use crate::transcript::Item;
use crate::{
    Approver, Deadline, Export, Fork, Host, Import, Match, Offset, Owner, Prompt, PromptHandle,
    Retention, Search, Secrets, Session, SessionId, SessionInfo, Tenant, json,
};

const USUAL_LIMIT: usize = 100;
const HIGHEST_LIMIT: usize = 1000;
/// A page of a transcript has at least one item, however large.
const PAGE_BYTES: usize = 4 << 20;

type Method = fn(&Call<'_>) -> Result<Value>;

/// Each method's name, its lane, the names of its params, and its function. Each also takes `owner`,
/// and must then keep to that owner's sessions or refuse it.
#[rustfmt::skip]
const METHODS: &[(&str, Lane, &[&str], Method)] = &[
    ("create", Short, &["cwd", "retryKey"], create),
    ("open", Short, &["sessionId"], open),
    ("append", Short, &["sessionId", "kind", "payload"], append),
    ("sync", Short, &["sessionId"], sync),
    ("info", Short, &["sessionId"], info),
    ("delete", Short, &["sessionId"], delete),
    ("steer", Short, &["sessionId", "text", "prompt", "actor", "retryKey"], steer),
    ("withdraw", Short, &["sessionId", "turnId"], withdraw),
    ("queue", Short, &["sessionId"], queue),
    ("list", Long, &["cursor", "limit"], list),
    ("usage", Long, &[], usage),
    ("token", Short, &["actor", "scope", "lifetimeMs", "keyFile", "keyId"], token),
    ("transcript", Long, &["sessionId", "from", "before", "limit"], transcript),
    ("search", Long, &["text", "cwd", "sinceMs", "limit"], search),
    ("fork", Long, &["sessionId", "turn", "cwd", "agent"], fork),
    ("export", Long, &["sessionId", "path", "format", "keyFile", "keyId", "secrets"], export),
    ("import", Long, &["path", "cwd", "keyringFile"], import),
    ("pack", Long, &["sessionId"], pack),
    ("redact", Long, &["sessionId", "secrets"], redact),
    ("prune", Long, &["olderThanMs", "maxBytes", "dryRun"], prune),
];

/// A call whose method and names of params are known.
pub(super) struct Prepared {
    lane: Lane,
    params: Params,
    method: Method,
}

pub(super) fn prepare(name: &str, params: &str) -> Result<Prepared> {
    let Some(&(_, lane, known, method)) = METHODS.iter().find(|row| row.0 == name) else {
        return Err(Failure::invalid(format!("there is no method {name:.64?}")));
    };
    let params = Params::parse(params, &[known, &["owner"]].concat())?;
    Ok(Prepared {
        lane,
        params,
        method,
    })
}

impl Prepared {
    pub(super) fn lane(&self) -> Lane {
        self.lane
    }

    pub(super) fn named_session(&self) -> Option<SessionId> {
        self.params.required("sessionId").ok()
    }

    /// The result's JSON, and the handle if the method is one that gives one.
    pub(super) fn make(self, host: &Host) -> Result<(String, Option<Handle>)> {
        let call = Call {
            host,
            tenant: (self.params.present("owner")?).map(|owner| host.tenant(owner)),
            params: self.params,
            given: Cell::new(None),
        };
        Ok(((self.method)(&call)?.to_string(), call.given.take()))
    }
}

pub(super) enum Handle {
    Session(Session),
    Turn(Session, PromptHandle),
}

struct Call<'a> {
    host: &'a Host,
    tenant: Option<Tenant>,
    params: Params,
    given: Cell<Option<Handle>>,
}

impl Call<'_> {
    fn session_id(&self) -> Result<SessionId> {
        let id = self.params.required::<String>("sessionId")?.parse()?;
        self.tenant.iter().try_for_each(|own| own.check(&id))?;
        Ok(id)
    }

    fn owner(&self) -> Option<Owner> {
        self.tenant.as_ref().map(|tenant| tenant.owner().clone())
    }

    fn session(&self) -> Result<Session> {
        Ok(self.host.open(&self.session_id()?)?)
    }

    fn give(&self, session: Session) -> Value {
        let result = json!({"sessionId": session.id()});
        self.given.set(Some(Handle::Session(session)));
        result
    }

    fn limit(&self) -> Result<usize> {
        match self.params.optional("limit")?.unwrap_or(USUAL_LIMIT) {
            limit @ 1..=HIGHEST_LIMIT => Ok(limit),
            _ => Err(Failure::invalid(format!(
                "`limit` must be from 1 to {HIGHEST_LIMIT}"
            ))),
        }
    }
}

fn create(call: &Call<'_>) -> Result<Value> {
    let cwd: PathBuf = call.params.required("cwd")?;
    let session = match (&call.tenant, call.params.optional::<String>("retryKey")?) {
        (Some(tenant), Some(key)) => tenant.create_with_retry_key(cwd, &key),
        (Some(tenant), None) => tenant.create(cwd),
        (None, Some(key)) => call.host.create_with_retry_key(cwd, &key),
        (None, None) => call.host.create(cwd),
    };
    Ok(call.give(session?))
}

fn open(call: &Call<'_>) -> Result<Value> {
    Ok(call.give(call.session()?))
}

fn append(call: &Call<'_>) -> Result<Value> {
    let kind: String = call.params.required("kind")?;
    let payload = call.params.raw("payload")?;
    Ok(json!({"offset": call.session()?.append(&kind, payload)?}))
}

fn sync(call: &Call<'_>) -> Result<Value> {
    call.session()?.sync()?;
    Ok(json!({}))
}

fn info(call: &Call<'_>) -> Result<Value> {
    Ok(described(&call.host.info(&call.session_id()?)?))
}

fn delete(call: &Call<'_>) -> Result<Value> {
    call.host.delete(&call.session_id()?)?;
    Ok(json!({}))
}

fn steer(call: &Call<'_>) -> Result<Value> {
    let params = &call.params;
    let prompt = match (
        params.optional::<String>("text")?,
        params.optional("prompt")?,
    ) {
        (Some(text), None) => Prompt::new(&text),
        (None, Some(blocks)) => Prompt::from_blocks(blocks)?,
        _ => return Err(Failure::invalid("give either `text` or `prompt`")),
    };
    let actor = params.optional::<String>("actor")?.map(Actor::new);
    let prompt = actor.into_iter().fold(prompt, Prompt::with_actor);
    let key = params.optional::<String>("retryKey")?;
    let prompt = key.into_iter().fold(prompt, Prompt::with_retry_key);
    let session = call.session()?;
    let turn = session.prompt(prompt.steering(), Approver::ask_clients(), Deadline::Never)?;
    let result = json!({"turnId": turn.id()});
    call.given.set(Some(Handle::Turn(session, turn)));
    Ok(result)
}

fn withdraw(call: &Call<'_>) -> Result<Value> {
    let turn = call.params.required("turnId")?;
    Ok(json!({"withdrawn": call.session()?.withdraw(turn)}))
}

fn queue(call: &Call<'_>) -> Result<Value> {
    Ok(json!({"waiting": call.host.transcript(&call.session_id()?)?.queue()?}))
}

fn list(call: &Call<'_>) -> Result<Value> {
    let cursor = call.params.optional::<String>("cursor")?;
    let Some(tenant) = &call.tenant else {
        if cursor.is_some() || call.params.raw("limit").is_ok() {
            return Err(Failure::invalid("only the list of an `owner` has pages"));
        }
        return Ok(listed(&call.host.list()?));
    };
    let (sessions, next) = tenant.page(cursor.as_deref(), call.limit()?)?;
    let mut result = listed(&sessions);
    result["next"] = json!(next);
    Ok(result)
}

fn usage(call: &Call<'_>) -> Result<Value> {
    let tenant = call.host.tenant(call.params.required("owner")?);
    Ok(json!(tenant.usage()?))
}

fn token(call: &Call<'_>) -> Result<Value> {
    let params = &call.params;
    let actor = Actor::new(params.required::<String>("actor")?);
    let mut claims = TokenBuilder::for_tenant(&params.required("owner")?, actor)
        .scope(params.required("scope")?);
    if let Some(lifetime) = params.optional("lifetimeMs")? {
        claims = claims.lifetime(Duration::from_millis(lifetime));
    }
    let key = PrivateKey::load(params.required::<PathBuf>("keyFile")?)?;
    Ok(json!({"token": claims.sign(&params.required::<String>("keyId")?, &key)?}))
}

fn transcript(call: &Call<'_>) -> Result<Value> {
    let transcript = call.host.transcript(&call.session_id()?)?;
    let from: Option<Offset> = call.params.optional("from")?;
    let before: Option<Offset> = call.params.optional("before")?;
    let mut items: Box<dyn Iterator<Item = crate::Result<Item>>> = match (from, before) {
        (Some(_), Some(_)) => return Err(Failure::invalid("give `from` or `before`, not both")),
        (Some(from), None) => Box::new(transcript.forwards(from)?),
        (None, _) => Box::new(transcript.backwards(before.unwrap_or(transcript.end()))),
    };
    let (limit, mut page, mut bytes) = (call.limit()?, Vec::new(), 0);
    while page.len() < limit
        && bytes < PAGE_BYTES
        && let Some(item) = items.next().transpose()?
    {
        bytes += json::size(&item);
        page.push(item);
    }
    let next = match from {
        Some(_) => items.next().transpose()?.map(|item| item.offset),
        None => items.next().and(page.last()).map(|item| item.offset),
    };
    page.sort_unstable_by_key(|item| item.offset);
    let page = serde_json::to_value(page).map_err(Failure::invalid)?;
    Ok(json!({"items": page, "next": next, "end": transcript.end()}))
}

fn search(call: &Call<'_>) -> Result<Value> {
    let mut search = Search::new(call.params.required::<String>("text")?);
    search = call.owner().into_iter().fold(search, Search::owned_by);
    if let Some(cwd) = call.params.optional::<PathBuf>("cwd")? {
        search = search.cwd(cwd);
    }
    if let Some(since) = call.params.optional("sinceMs")? {
        let since = UNIX_EPOCH.checked_add(Duration::from_millis(since));
        search = search.since(since.ok_or_else(|| Failure::invalid("`sinceMs` is too far off"))?);
    }
    let (limit, mut matches, mut has_more) = (call.limit()?, Vec::new(), false);
    let keep = |found: Match| {
        has_more = matches.len() == limit;
        if has_more {
            return ControlFlow::Break(());
        }
        matches.push(json!({
            "sessionId": found.session,
            "offset": found.offset,
            "timeMs": found.ts,
            "turnId": found.turn,
            "source": found.source,
            "line": found.line,
            "range": [found.range.start, found.range.end],
        }));
        ControlFlow::Continue(())
    };
    let searched = call.host.search(&search, keep, |_, _| {})?;
    let unreadable = Value::from_iter(searched.unreadable.iter().map(ToString::to_string));
    Ok(json!({"matches": matches, "hasMore": has_more, "unreadable": unreadable}))
}

fn fork(call: &Call<'_>) -> Result<Value> {
    let params = &call.params;
    let fork = (params.optional("turn")?.into_iter()).fold(Fork::new(), Fork::turn);
    let fork = (params.optional::<PathBuf>("cwd")?.into_iter()).fold(fork, Fork::cwd);
    let fork = (params.optional::<String>("agent")?.into_iter()).fold(fork, Fork::agent);
    Ok(json!({"sessionId": call.host.fork_with(&call.session_id()?, &fork, |_, _| {})?}))
}

fn export(call: &Call<'_>) -> Result<Value> {
    let (id, params) = (call.session_id()?, &call.params);
    let format = params.optional::<String>("format")?;
    let key_file = params.optional::<PathBuf>("keyFile")?;
    let key_id = params.optional::<String>("keyId")?;
    let format = match (format.as_deref().unwrap_or("archive"), key_file, key_id) {
        ("archive", Some(file), Some(id)) => Export::signed_archive(&id, &PrivateKey::load(file)?),
        ("archive", None, None) => Export::archive(),
        ("jsonl", None, None) => Export::json_lines(),
        ("markdown", None, None) => Export::markdown(),
        _ => {
            return Err(Failure::invalid(
                "`format` must be archive, jsonl or markdown; an archive may have both `keyFile` and `keyId`",
            ));
        }
    };
    let secrets = params.present::<Vec<String>>("secrets")?.map(Secrets::new);
    let format = (secrets.transpose()?.into_iter()).fold(format, Export::redacting);
    let path: PathBuf = params.required("path")?;
    let failed = |error| Failure::io(&format!("write {}", path.display()), error);
    let mut options = File::options();
    let file = (options.write(true).create_new(true).mode(0o600).open(&path)).map_err(failed)?;
    let written = (call.host.export(&id, &format, &file, |_, _| {}))
        .map_err(Failure::from)
        .and_then(|()| file.sync_all().map_err(failed));
    // The first error is the one to report.
    written.inspect_err(|_| drop(fs::remove_file(&path)))?;
    Ok(json!({}))
}

fn import(call: &Call<'_>) -> Result<Value> {
    let mut demands = (call.owner().into_iter()).fold(Import::new(), Import::owned_by);
    demands = (call.params.optional::<PathBuf>("cwd")?.into_iter()).fold(demands, Import::cwd);
    if let Some(keyring) = call.params.optional::<PathBuf>("keyringFile")? {
        demands = demands.signed_by(Keyring::load(keyring)?);
    }
    let path: PathBuf = call.params.required("path")?;
    let failed = |error| Failure::io(&format!("read {}", path.display()), error);
    let file = BufReader::new(File::open(&path).map_err(failed)?);
    Ok(json!({"sessionId": call.host.import(file, &demands, |_, _| {})?}))
}

fn pack(call: &Call<'_>) -> Result<Value> {
    call.host.pack(&call.session_id()?, |_, _| {})?;
    Ok(json!({}))
}

fn redact(call: &Call<'_>) -> Result<Value> {
    let secrets = Secrets::new(call.params.required::<Vec<String>>("secrets")?)?;
    Ok(json!(call.host.redact(
        &call.session_id()?,
        &secrets,
        |_, _| {}
    )?))
}

fn prune(call: &Call<'_>) -> Result<Value> {
    if call.tenant.is_some() {
        return Err(Failure::invalid("`prune` cannot be held to an `owner`"));
    }
    let mut retention = Retention::new().dry_run(call.params.optional("dryRun")? == Some(true));
    if let Some(age) = call.params.optional("olderThanMs")? {
        retention = retention.older_than(Duration::from_millis(age));
    }
    if let Some(bytes) = call.params.optional("maxBytes")? {
        retention = retention.max_bytes(bytes);
    }
    Ok(listed(&call.host.prune(&retention, |_, _| {})?))
}

fn listed(sessions: &[SessionInfo]) -> Value {
    json!({"sessions": Value::from_iter(sessions.iter().map(described))})
}

fn described(info: &SessionInfo) -> Value {
    json!({
        "sessionId": info.id,
        "owner": info.owner,
        "state": info.state,
        "isOpen": info.is_open,
        "isArchived": info.is_archived,
        "title": info.title,
        "agent": info.agent,
        "cwd": info.cwd.as_ref().map(|cwd| cwd.to_string_lossy()),
        "updatedMs": info.ts(),
        "highWatermark": info.high_watermark,
        "bytes": info.bytes,
        "wasPrompted": info.was_prompted,
        "outcome": info.outcome,
        "queued": info.queued,
        "parent": info.parent,
        "error": info.error.as_ref().map(ToString::to_string),
    })
}
