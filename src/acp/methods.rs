//! What each method does, once it has been let through.

use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use serde_json::value::RawValue;
use serde_json::{Map, Value, json};

use super::connection::Connection;
use super::feed::{Audience, Feed};
use super::method::Method;
use super::outbox::{Out, Reply, Then};
use super::responses;
use super::rider::{HistoryPolicy, Rider};
use crate::access::{Grant, Scope, Transport};
use crate::error::{Error, Result, RpcError};
use crate::id::{Offset, SessionId};
use crate::session::{Answer, Approver, Call, Deadline, Detacher, Prompt, Session, Subscription};
use crate::threads;

/// `initialize` is answered before the next line is read, unless the agent takes longer than this
/// to start. Reading then goes on, or an agent that hangs would hide the end of the input.
const INITIALIZE_IN_ORDER: Duration = Duration::from_secs(5);

pub(super) struct Request {
    pub(super) connection: Arc<Connection>,
    pub(super) method: Method,
    pub(super) name: String,
    pub(super) params: Map<String, Value>,
    pub(super) rider: Rider,
    pub(super) grant: Grant,
}

/// The methods that need no grant.
pub(super) fn serve_open(
    connection: &Arc<Connection>,
    method: Method,
    params: &Map<String, Value>,
    raw_params: &str,
    reply: &mut Reply,
) -> Result<()> {
    match method {
        Method::Initialize => {
            if !params.get("protocolVersion").is_some_and(Value::is_number) {
                return Err(Error::invalid("`protocolVersion` must be a number"));
            }
            *connection.offers.lock() = Some(Arc::new(
                params
                    .get("clientCapabilities")
                    .cloned()
                    .unwrap_or_default(),
            ));
            let (own, (finishing, finished)) =
                (Arc::clone(connection), crossbeam_channel::bounded::<()>(0));
            in_worker(connection, reply, move |reply| {
                reply.send(responses::initialize(
                    own.host(),
                    own.terms.standing.is_some(),
                ));
                drop(finishing);
                Ok(())
            });
            let _or_still_starting = finished.recv_timeout(INITIALIZE_IN_ORDER);
            return Ok(());
        }
        Method::CancelRequest => {
            // The id is matched as text, since a `Value` would round a long number.
            let members: HashMap<String, &RawValue> =
                serde_json::from_str(raw_params).unwrap_or_default();
            let id = members
                .get("requestId")
                .ok_or_else(|| Error::invalid("`requestId` is missing"))?
                .get();
            let prompts = connection.prompts.lock();
            prompts
                .by_request
                .range((id.into(), 0)..=(id.into(), u64::MAX))
                .for_each(|(_, (_, turn))| turn.cancel());
        }
        _ => {
            let attach = connection.attached.lock().remove(&session_id(params)?);
            attach.inspect(|attach| attach.detach());
        }
    }
    reply.send(Ok(json!({})));
    Ok(())
}

/// Whatever must keep its order among the connection's messages happens here; whatever may block is
/// left to a worker.
pub(super) fn serve(mut request: Request, reply: &mut Reply) -> Result<()> {
    if matches!(request.method, Method::Prompt | Method::Configure) {
        // A guest may call these, and an agent might act on the fields wherever it finds them.
        request
            .params
            .retain(|name, _| name != "cwd" && name != "mcpServers");
    }
    match request.method {
        Method::Load | Method::Resume | Method::OffsetLoad => request.load(reply)?,
        Method::Prompt => request.prompt(reply)?,
        Method::Cancel => {
            request
                .connection
                .host()
                .loaded(&session_id(&request.params)?)
                .inspect(Session::cancel);
            reply.send(Ok(json!({})));
        }
        Method::Close => request.close(reply)?,
        Method::New => request.in_worker(reply, Request::create),
        Method::List => request.in_worker(reply, |request, reply| {
            responses::list(request.connection.host(), &request.params)
                .map(|page| reply.send(Ok(page)))
        }),
        Method::Delete => request.in_worker(reply, |request, reply| {
            request
                .connection
                .host()
                .delete(&session_id(&request.params)?)
                .map(|()| reply.send(Ok(json!({}))))
        }),
        // The extension's own methods may carry a token, so an unknown one is not passed on.
        _ if request.name.starts_with("_raxol/") => return Err(RpcError::method_not_found().into()),
        _ if request.params.contains_key("sessionId") => request.call_agent(reply)?,
        _ => request.in_worker(reply, Request::call_factory),
    }
    Ok(())
}

fn in_worker(
    connection: &Connection,
    reply: &mut Reply,
    work: impl FnOnce(&mut Reply) -> Result<()> + Send + 'static,
) {
    let permits = connection
        .workers
        .take()
        .and_then(|own| Ok((own, connection.service.workers.take()?)))
        .ok();
    let (has_thread, outbox, mut reply) =
        (permits.is_some(), connection.outbox.clone(), reply.take());
    let run = move || {
        if let Err(error) = work(&mut reply) {
            reply.send(Err(error));
        }
        drop(permits);
        outbox.ring();
    };
    if !has_thread {
        run();
    } else if let Err(error) = threads::spawn("request", run) {
        tracing::warn!(%error, "a request was dropped");
    }
}

impl Request {
    fn in_worker(
        self,
        reply: &mut Reply,
        work: impl FnOnce(Self, &mut Reply) -> Result<()> + Send + 'static,
    ) {
        in_worker(&Arc::clone(&self.connection), reply, move |reply| {
            work(self, reply)
        });
    }

    fn session(&self) -> Result<Session> {
        self.connection.host().open(&session_id(&self.params)?)
    }

    fn create(mut self, reply: &mut Reply) -> Result<()> {
        let Some(Value::String(cwd)) = self.params.shift_remove("cwd") else {
            return Err(Error::invalid("`cwd` must be a string"));
        };
        if self
            .params
            .get("mcpServers")
            .is_some_and(|servers| !servers.is_array())
        {
            return Err(Error::invalid("`mcpServers` must be an array"));
        }
        self.check_room(&self.connection.attached.lock(), None)?;
        let host = self.connection.host();
        let session = host.create_with(&PathBuf::from(cwd), std::mem::take(&mut self.params))?;
        self.rider = Rider {
            from: Offset::FIRST,
            history: HistoryPolicy::FromOffset,
            epoch: None,
            ..self.rider
        };
        let grant = self
            .connection
            .admit(Some(session.id().as_str()), &self.rider, Scope::Attach);
        let attached = grant
            .and_then(|grant| Ok((session.core.settings()?, self.subscribe(&session, grant)?)));
        let (mut result, subscription) =
            attached.inspect_err(|_| drop(host.delete(session.id())))?;
        result.shift_insert(0, "sessionId".to_owned(), session.id().as_str().into());
        let result =
            responses::attached(result, subscription.high_watermark(), subscription.epoch());
        let audience = if self.rider.is_present {
            Audience::OffsetAware
        } else {
            Audience::Stock
        };
        let feed = Feed::after_response(session.id(), subscription, audience, reply.take(), result);
        self.connection.outbox.post(Out::Attach(Box::new(feed)));
        Ok(())
    }

    fn load(mut self, reply: &mut Reply) -> Result<()> {
        let is_stock = self.method != Method::OffsetLoad && !self.rider.is_present;
        if is_stock && self.method == Method::Resume {
            self.rider.history = HistoryPolicy::Tip;
        }
        let session = self.session()?;
        let settings = session.core.settings()?;
        if self.rider.history == HistoryPolicy::None {
            reply.send(Ok(responses::attached(
                settings,
                session.high_watermark(),
                &session.epoch(),
            )));
            return Ok(());
        }
        self.check_room(&self.connection.attached.lock(), Some(session.id()))?;
        let subscription = self.subscribe(&session, self.grant.clone())?;
        self.remember_setup(&session);
        let result = responses::attached(
            settings,
            subscription.high_watermark(),
            subscription.epoch(),
        );
        let audience = if is_stock {
            Audience::Stock
        } else {
            Audience::OffsetAware
        };
        let merges = is_stock && self.connection.service.merge_replay;
        let feed = Feed::before_response(
            session.id(),
            subscription,
            audience,
            merges,
            reply.take(),
            result,
        );
        self.connection.outbox.post(Out::Attach(Box::new(feed)));
        Ok(())
    }

    /// MCP settings run commands on the host, so only its owner's count. A client that sends none
    /// leaves them alone.
    fn remember_setup(&mut self, session: &Session) {
        let is_owner = || {
            !self.grant.is_from_token()
                && self
                    .connection
                    .admit(None, &self.rider, Scope::Control)
                    .is_ok()
        };
        if self.params.get("mcpServers").is_some_and(Value::is_array) && is_owner() {
            self.params
                .retain(|name, _| name != "sessionId" && name != "cwd");
            *session.core.setup.lock() = std::mem::take(&mut self.params);
        }
    }

    fn check_room(
        &self,
        attached: &HashMap<SessionId, Detacher>,
        replacing: Option<&SessionId>,
    ) -> Result<()> {
        let most = self.connection.host().limits().attaches_per_connection;
        if attached.len() < most || replacing.is_some_and(|id| attached.contains_key(id)) {
            return Ok(());
        }
        Err(Error::Limit {
            name: "attaches_per_connection",
            value: most,
        })
    }

    fn subscribe(&self, session: &Session, grant: Grant) -> Result<Subscription> {
        let offers = self.connection.offers.lock().clone().unwrap_or_default();
        let mut attach = self
            .rider
            .attach()
            .serving(move |method| responses::is_offered(&offers, method));
        attach.is_remote = matches!(
            self.connection.terms.peer.transport,
            Transport::WebSocket | Transport::Unknown
        );
        attach.doorbell = Some(self.connection.outbox.doorbell.clone());
        let subscription = session.subscribe(grant, &attach)?;
        // Several new sessions may have passed the first check at once.
        let mut attached = self.connection.attached.lock();
        self.check_room(&attached, Some(session.id()))?;
        attached.insert(session.id().clone(), subscription.detacher());
        Ok(subscription)
    }

    fn prompt(mut self, reply: &mut Reply) -> Result<()> {
        let Some(Value::Array(blocks)) = self.params.shift_remove("prompt") else {
            return Err(Error::invalid("`prompt` must be an array"));
        };
        let prompt = Prompt::from_blocks(blocks)?.with_actor(self.grant.actor().clone());
        let session = self.session()?;
        let fields = self
            .params
            .into_iter()
            .filter(|(name, _)| name != "sessionId");
        let prompt = fields.fold(prompt, |prompt, (name, value)| {
            prompt.with_field(name, value)
        });
        let key = (
            reply.id().unwrap_or_default().into(),
            self.connection.next_id.fetch_add(1, Relaxed),
        );
        // Held until the turn is entered, so that the pump cannot meet its records before it knows
        // whose they are.
        let mut prompts = self.connection.prompts.lock();
        let turn = session.submit(prompt, Approver::ask_clients(), Deadline::Never, || {
            let (id, key, mut reply) = (session.id().clone(), key.clone(), reply.take());
            Some(Box::new(move |result: &Result<Answer>, last: Offset| {
                reply.send_after(id, last, responses::prompt(result), Then::ForgetPrompt(key));
            }))
        })?;
        prompts.turns.insert((session.id().clone(), turn.id()));
        prompts
            .by_request
            .insert(key, (session.id().clone(), turn.detached()));
        Ok(())
    }

    fn close(self, reply: &mut Reply) -> Result<()> {
        let session = self.session()?;
        let turns = session.cancel_all();
        let attach = self.connection.attached.lock().remove(session.id());
        self.in_worker(reply, move |_, reply| {
            turns.iter().for_each(|turn| drop(turn.wait()));
            let then = attach.map_or(Then::Nothing, Then::Detach);
            reply.send_after(
                session.id().clone(),
                session.high_watermark(),
                Ok(json!({})),
                then,
            );
            Ok(())
        });
        Ok(())
    }

    fn call_agent(self, reply: &mut Reply) -> Result<()> {
        let session = self.session()?;
        if self.connection.host().inner.env.factory.is_none() && session.writable().is_ok() {
            return Err(RpcError::method_not_found().into());
        }
        let (id, journal, mut reply) = (
            session.id().clone(),
            Arc::clone(session.core.journal()),
            reply.take(),
        );
        let respond = reply
            .id()
            .is_some()
            .then(|| -> Box<dyn FnOnce(Result<Value>) + Send> {
                Box::new(move |result| {
                    reply.send_after(
                        id,
                        Offset(journal.with_state(|state| state.high)),
                        result,
                        Then::Nothing,
                    )
                })
            });
        session.call(Call::new(&self.name, self.params.into(), respond));
        Ok(())
    }

    fn call_factory(self, reply: &mut Reply) -> Result<()> {
        let inner = &self.connection.host().inner;
        let factory = inner
            .env
            .factory
            .as_ref()
            .filter(|_| !inner.read_only)
            .ok_or_else(RpcError::method_not_found)?;
        let mut reply = reply.take();
        let respond = reply
            .id()
            .is_some()
            .then(|| -> Box<dyn FnOnce(Result<Value>) + Send> {
                Box::new(move |result| reply.send(result))
            });
        let call = Call::new(&self.name, self.params.into(), respond);
        // A panic drops the call, which answers it.
        drop(catch_unwind(AssertUnwindSafe(|| factory.call(call))));
        Ok(())
    }
}

fn session_id(params: &Map<String, Value>) -> Result<SessionId> {
    params
        .get("sessionId")
        .and_then(Value::as_str)
        .ok_or_else(|| Error::invalid("`sessionId` must be a string"))?
        .parse()
}
