//! One client of the gateway: its own methods are answered here, and the rest go upstream.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use crossbeam_channel::{Receiver, select};
use serde_json::{Value, json};

use super::admission::OneToken;
use super::following::Following;
use super::gateway::Gateway;
use super::routing::{Call, Router};
use super::upstream::Upstreams;
use super::watch::{Interest, Watch};
use super::{history, pieces, question};
use crate::access::{AccessRequest, Capability};
use crate::acp::ConnectionInfo;
use crate::error::{Error, Result, RpcError};
use crate::id::SessionId;
use crate::journal::Journal;
use crate::jsonrpc::{self, Message, Reader, Rejection, Shape, Sink, Source};
use crate::offers::Offers;
use crate::session::VENDOR;
use crate::threads;

/// How often a quiet connection's token is looked at.
const RECHECK: Duration = Duration::from_millis(250);
const PAIRING_TRIES: u32 = 5;

struct Relay {
    gateway: Arc<Gateway>,
    policy: Arc<OneToken>,
    router: Arc<Router>,
    watch: Arc<Watch>,
    pairing_tries: u32,
}

/// Serves one connection to its end. The calling thread writes to it.
pub(super) fn serve(
    gateway: &Arc<Gateway>,
    info: ConnectionInfo,
    source: Box<dyn Source>,
    sink: &mut dyn Sink,
) -> Result<()> {
    let policy = OneToken::new(
        gateway.tokens.clone(),
        info.grant_expiry.unwrap_or_default(),
    );
    if let Capability::Token(token) = &info.peer.bearer {
        policy.adopt(token)?;
    }
    let (to_client, batches) = crossbeam_channel::bounded(1);
    let upstreams = Upstreams::new(to_client, Following::new(gateway));
    let watch = gateway.feeds.watch();
    let mut relay = Relay {
        gateway: Arc::clone(gateway),
        policy: Arc::clone(&policy),
        router: Router::new(gateway, &policy, &upstreams),
        watch: Arc::clone(&watch),
        pairing_tries: 0,
    };
    threads::spawn("relay", move || relay.read(source))?;
    let written = write(&policy, &upstreams, &watch, batches, sink);
    sink.close();
    upstreams.close_all();
    Ok(written?)
}

/// Nothing is sent once the token has been revoked, but the notice of that.
fn write(
    policy: &OneToken,
    upstreams: &Upstreams,
    watch: &Watch,
    batches: Receiver<Vec<u8>>,
    sink: &mut dyn Sink,
) -> std::io::Result<()> {
    let mut is_ending = false;
    while !is_ending {
        let batch = select! {
            recv(batches) -> batch => batch.unwrap_or_default(),
            recv(watch.ready) -> _ => {
                let line = |params| jsonrpc::call(None, "_rejoin/changed", &params).into_bytes();
                watch.take().map(line).unwrap_or_default()
            }
            recv(upstreams.broken.channel()) -> _ => {
                is_ending = true;
                batches.try_recv().unwrap_or_default()
            }
            default(RECHECK) => Vec::new(),
        };
        match policy.token().map(|_| policy.holder()) {
            Some(Err(Error::Denied)) => {
                return sink.write(jsonrpc::call(None, "_rejoin/revoked", &json!({})).as_bytes());
            }
            Some(Err(error)) => return Err(std::io::Error::other(error)),
            _ if batch.is_empty() => {}
            _ if upstreams.takes_pieces.load(Ordering::Relaxed) => pieces::write(&batch, sink)?,
            _ => sink.write(&batch)?,
        }
        sink.keep_alive()?;
    }
    Ok(())
}

impl Relay {
    fn read(&mut self, source: Box<dyn Source>) {
        let (mut reader, limits) = (Reader::new(source), self.gateway.host().limits().clone());
        loop {
            let (limit, name) = match self.policy.token() {
                Some(_) => (limits.message_bytes, "message_bytes"),
                None => (limits.guest_message_bytes, "guest_message_bytes"),
            };
            let Ok(Some(message)) = reader.next(limit, name, limits.json_depth) else {
                return;
            };
            // An attach keeps its grant, so the funnel alone would not notice.
            if self.policy.token().is_some() && self.policy.holder().is_err() {
                return;
            }
            match message {
                Ok(Message::Call { id, method, params }) => {
                    if let Err(error) = self.call(id, &method, params) {
                        self.router.upstreams.answer(id, Err(error));
                    }
                }
                Ok(Message::Response { id, result }) => {
                    self.router.upstreams.respond(id, |id| match result {
                        Ok(result) => jsonrpc::raw_result(id, result.replace('\n', " ")),
                        Err(error) => jsonrpc::response(id, Err(&error)),
                    })
                }
                Err(Rejection {
                    id,
                    error,
                    shape: Shape::Request,
                }) => {
                    self.router.upstreams.answer(Some(&id), Err(error.into()));
                }
                Err(_) => {}
            }
        }
    }

    fn call(&mut self, id: Option<&str>, method: &str, text: &str) -> Result<()> {
        let params: Value = serde_json::from_str(text).map_err(Error::invalid)?;
        if let Some(token) = params["_meta"][VENDOR]["capability"].as_str() {
            self.policy.adopt(token)?;
        }
        // A WebSocket's message may have line breaks between its values.
        let text = text.replace('\n', " ");
        let call = |session| Call::new(id, method, (&text, &params), session);
        if method == "initialize" {
            let offers = params.as_object().map(Offers::of).unwrap_or_default();
            let takes_pieces = params["_meta"][VENDOR]["pieces"] == true;
            (self.router.upstreams.takes_pieces).store(takes_pieces, Ordering::Relaxed);
            self.router.offers.get_or_init(|| offers.remote());
            return self.router.send(call(None));
        }
        if self.router.offers.get().is_none() {
            return Err(
                RpcError::new(RpcError::INVALID_REQUEST, "`initialize` must come first").into(),
            );
        }
        match method.strip_prefix("_rejoin/") {
            Some("search") => self.look(id, move |gateway| gateway.search(&params))?,
            Some("projects") => self.look(id, Gateway::projects)?,
            Some(own) => {
                let result = self.answer_own(own, &params);
                self.router.upstreams.answer(id, result);
            }
            None if method == "$/cancel_request" => {
                self.router.cancel_request(&text)?;
                self.router.upstreams.answer(id, Ok("{}".to_owned()));
            }
            None if method == "session/new" || params.get("sessionId").is_none() => {
                self.admit(None)?;
                self.router.send(call(None))?;
            }
            None => {
                let session = self.admit_to(&params)?;
                let call = call(Some(session.clone()));
                let following = &self.router.upstreams.following;
                if call.attaches() {
                    following.begin(&session, &params["_meta"][VENDOR])?;
                } else if call.detaches() {
                    following.end(&session);
                }
                self.router.send(call)?;
            }
        }
        Ok(())
    }

    /// Asks the funnel, as the upstream will again, so that a stranger sets nothing in motion.
    fn admit(&self, session: Option<&str>) -> Result<()> {
        let info = self.policy.info();
        let request = AccessRequest::new(session, &info.peer);
        self.gateway
            .host()
            .inner
            .funnel
            .admit(&info.admission, &request)
            .map(drop)
    }

    fn admit_to(&self, params: &Value) -> Result<SessionId> {
        let name = params["sessionId"].as_str();
        let name = name.ok_or_else(|| Error::invalid("`sessionId` must be a string"))?;
        self.admit(Some(name))?;
        name.parse()
    }

    fn journal(&self, params: &Value) -> Result<Arc<Journal>> {
        self.gateway.journal(&self.admit_to(params)?)
    }

    fn answer_own(&mut self, method: &str, params: &Value) -> Result<String> {
        let result = match method {
            "pair" => self.pair(params)?,
            "identity" => {
                let holder = self.policy.holder()?;
                let mut identity = json!(holder);
                identity["actor"] = holder.actor().into();
                identity
            }
            "sessions" => self
                .admit(None)
                .and_then(|()| self.gateway.overview(params))?,
            "watch" => {
                self.watch.set(match params.get("sessionId") {
                    Some(_) => Interest::One(self.admit_to(params)?),
                    None => self.admit(None).map(|()| Interest::All)?,
                });
                json!({})
            }
            "session.info" => {
                let id = self.admit_to(params)?;
                let mut entry = self.gateway.describe(&id)?;
                let is_at_holder = self.router.upstreams.of(&id).map(|own| own.is_holder);
                entry["isReadFromDisk"] = (is_at_holder == Some(false)).into();
                // The holder of a new session answers before its feed tells of it.
                if is_at_holder == Some(true) {
                    (entry["isServed"], entry["canGoOn"]) = (true.into(), true.into());
                }
                entry
            }
            "session.history" => history::page(&self.journal(params)?, params)?,
            "session.item" => history::whole_item(&self.journal(params)?, params)?,
            "session.question" => {
                let request = params["request"].as_u64().unwrap_or(0);
                question::look_up(self.journal(params)?, request)?
            }
            _ => return Err(RpcError::method_not_found().into()),
        };
        Ok(result.to_string())
    }

    fn pair(&mut self, params: &Value) -> Result<Value> {
        self.pairing_tries = self.pairing_tries.saturating_add(1);
        if self.pairing_tries > PAIRING_TRIES {
            return Err(Error::Denied);
        }
        let text = |name: &str| params[name].as_str().unwrap_or_default();
        Ok(json!({"token": self.gateway.tokens.pair(text("code"), text("name"))?}))
    }

    /// It may read gigabytes, so it holds up nothing else.
    fn look(
        &self,
        id: Option<&str>,
        find: impl FnOnce(&Gateway) -> Result<Value> + Send + 'static,
    ) -> Result<()> {
        self.admit(None)?;
        let permit = self.gateway.searches.take()?;
        let gateway = Arc::clone(&self.gateway);
        let upstreams = Arc::clone(&self.router.upstreams);
        let id = id.map(str::to_owned);
        let run = move || {
            let found = find(&gateway).map(|found| found.to_string());
            drop(permit);
            upstreams.answer(id.as_deref(), found);
        };
        threads::spawn("search", run).map(drop)
    }
}
