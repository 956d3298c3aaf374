//! Finds the upstream for each of a client's calls. Asking a holder may wait, so that is left to
//! workers, and a session's calls keep their order.

use std::collections::HashMap;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use serde_json::{Value, json};

use super::admission::OneToken;
use super::gateway::Gateway;
use super::holders::Route;
use super::managing::Edit;
use super::upstream::{Purpose, Upstreams, Use};
use crate::access::Scope;
use crate::acp::Workers;
use crate::error::{Error, Result};
use crate::id::SessionId;
use crate::jsonrpc::{self, Lines};
use crate::offers::Offers;
use crate::session::VENDOR;
use crate::threads::{self, Quota};
use crate::transport::{SocketReader, SocketSink};

const DETACH: &str = "_raxol/session.detach";
/// What a waiting call costs beside its text, so that many short ones are bounded too.
const CALL_OVERHEAD: usize = 1024;

/// A line of the client's, and what its way depends on.
pub(super) struct Call {
    id: Option<String>,
    line: String,
    way: Way,
}

enum Way {
    /// To the gateway's own host.
    Here,
    New {
        cwd: String,
        agent: Option<String>,
    },
    Session(SessionId, Act),
    /// To every upstream, behind the calls for this session.
    All(Option<SessionId>),
}

#[derive(Clone, Copy, PartialEq)]
enum Act {
    Attach {
        is_background: bool,
        /// No agent is started for it. The client attaches again once its prompt has started one.
        is_lazy: bool,
    },
    Detach,
    Close,
    Edit(Edit),
    Fork,
    /// It needs the session's agent.
    Work,
    Other,
}

impl Call {
    /// `session` is the one that it has been admitted to.
    pub(super) fn new(
        id: Option<&str>,
        method: &str,
        (text, params): (&str, &Value),
        session: Option<SessionId>,
    ) -> Self {
        let rider = &params["_meta"][VENDOR];
        let act = match method {
            "session/load" | "session/resume" | "_raxol/session.load"
                if rider["historyPolicy"] != "none" =>
            {
                let is_background = rider["background"] == true;
                let is_lazy = is_background || rider["lazy"] == true;
                Act::Attach {
                    is_background,
                    is_lazy,
                }
            }
            DETACH => Act::Detach,
            "session/close" => Act::Close,
            "session/set_title" => Act::Edit(Edit::Rename),
            "session/archive" => Act::Edit(Edit::Archive),
            "session/unarchive" => Act::Edit(Edit::Unarchive),
            "session/delete" => Act::Edit(Edit::Delete),
            "session/fork" => Act::Fork,
            "session/prompt"
            | "_session/steering"
            | "session/set_mode"
            | "session/set_model"
            | "session/set_config_option" => Act::Work,
            _ => Act::Other,
        };
        let way = match session {
            Some(session) => Way::Session(session, act),
            None if method == "session/new" => Way::New {
                cwd: params["cwd"].as_str().unwrap_or_default().to_owned(),
                agent: rider["agent"].as_str().map(str::to_owned),
            },
            None => Way::Here,
        };
        Self {
            line: jsonrpc::raw_call(id, method, text),
            id: id.map(str::to_owned),
            way,
        }
    }

    pub(super) fn attaches(&self) -> bool {
        matches!(self.way, Way::Session(_, Act::Attach { .. }))
    }

    pub(super) fn detaches(&self) -> bool {
        matches!(self.way, Way::Session(_, Act::Detach))
    }
}

/// Dropping it, which the last worker may do, ends the client's connection.
pub(super) struct Router {
    gateway: Arc<Gateway>,
    policy: Arc<OneToken>,
    pub(super) upstreams: Arc<Upstreams>,
    /// From the client's `initialize`.
    pub(super) offers: OnceLock<Offers>,
    workers: Arc<Workers>,
    /// The session of each request that waits for a worker, by its id.
    waiting: Mutex<HashMap<String, SessionId>>,
    request_bytes: Quota,
    /// They are counted apart, so that long prompts leave room for a cancel.
    notification_bytes: Quota,
}

impl Router {
    pub(super) fn new(
        gateway: &Arc<Gateway>,
        policy: &Arc<OneToken>,
        upstreams: &Arc<Upstreams>,
    ) -> Arc<Self> {
        let most = gateway.host().limits().message_bytes;
        let quota = || Quota::new("bytes of calls that wait for a holder", most);
        Arc::new(Self {
            gateway: Arc::clone(gateway),
            policy: Arc::clone(policy),
            upstreams: Arc::clone(upstreams),
            offers: OnceLock::new(),
            workers: Workers::new(&gateway.routing_threads, || {}),
            waiting: Mutex::default(),
            request_bytes: quota(),
            notification_bytes: quota(),
        })
    }

    /// It waits for no holder.
    pub(super) fn send(self: &Arc<Self>, call: Call) -> Result<()> {
        let session = match &call.way {
            Way::Here | Way::All(None) => return self.deliver(call),
            Way::New { .. } => None,
            Way::All(Some(session)) => Some(session.clone()),
            Way::Session(session, act) => {
                let is_next = !self.workers.is_busy_with(session);
                match is_next.then(|| self.known(session, *act)).flatten() {
                    Some(upstream) => return pass(upstream, call),
                    None => Some(session.clone()),
                }
            }
        };
        let quota = match call.id {
            Some(_) => &self.request_bytes,
            None => &self.notification_bytes,
        };
        let permit = quota.take_many(call.line.len() + CALL_OVERHEAD)?;
        let (own, id) = (Arc::clone(self), call.id.clone());
        self.waiting.lock().extend(id.clone().zip(session.clone()));
        self.workers.submit(session, move || {
            let delivered = own.deliver(call);
            id.as_ref().and_then(|id| own.waiting.lock().remove(id));
            if let Err(error) = delivered {
                own.upstreams.answer(id.as_deref(), Err(error));
            }
            drop(permit);
        });
        Ok(())
    }

    /// It must not overtake the request that it cancels.
    pub(super) fn cancel_request(self: &Arc<Self>, params: &str) -> Result<()> {
        let session_of = |id| self.waiting.lock().get(id).cloned();
        self.send(Call {
            id: None,
            line: jsonrpc::raw_call(None, "$/cancel_request", params),
            way: Way::All(jsonrpc::cancelled_id(params).and_then(session_of)),
        })
    }

    fn deliver(&self, call: Call) -> Result<()> {
        let upstream = match &call.way {
            Way::All(_) => {
                self.upstreams.tell_all(&call.line);
                return Ok(());
            }
            Way::Here => self.open(Purpose::Unnamed, None)?,
            Way::New { cwd, agent } => {
                let route = self
                    .gateway
                    .route_for_new(Path::new(cwd), agent.as_deref())?;
                self.open(Purpose::Unnamed, Some(route))?
            }
            Way::Session(session, act) => match self.known(session, *act) {
                Some(upstream) => upstream,
                None => match act {
                    Act::Edit(edit) => return self.edit(session.clone(), *edit, call),
                    _ => self.find(session, *act)?,
                },
            },
        };
        pass(upstream, call)
    }

    /// A session that nobody holds is changed on the disk. To delete one is left to its agent's
    /// holder if there can be one, so that the agent's own copy goes too.
    fn edit(&self, session: SessionId, edit: Edit, call: Call) -> Result<()> {
        if self.policy.holder()?.scope != Scope::Control {
            return Err(Error::Denied);
        }
        let info = self.gateway.host().info(&session)?;
        let is_for_holder = info.is_open || edit == Edit::Delete;
        let mut route = is_for_holder
            .then(|| self.gateway.route_to(&info, true))
            .flatten();
        if edit == Edit::Delete {
            route = self.gateway.or_start(route.clone(), &info).unwrap_or(route);
        }
        if route.is_some() {
            return pass(self.open(Purpose::Beside(session), route)?, call);
        }
        let sent: Value = call.line.parse().map_err(Error::invalid)?;
        let result = self.gateway.edit(&info, edit, &sent["params"])?;
        self.upstreams
            .answer(call.id.as_deref(), Ok(result.to_string()));
        Ok(())
    }

    fn known(&self, session: &SessionId, act: Act) -> Option<Use<'_>> {
        match (self.upstreams.of(session), act) {
            (_, Act::Fork) => None,
            (Some(known), _) if known.is_holder || act == Act::Detach => Some(known),
            (_, Act::Attach { .. }) => None,
            _ => self.upstreams.with(&Purpose::Beside(session.clone())),
        }
    }

    fn find(&self, session: &SessionId, act: Act) -> Result<Use<'_>> {
        let named = |error: Error| error.naming(session.as_str());
        let info = self.gateway.host().info(session).map_err(named)?;
        // A person reads from the disk while a holder is slow. All else waits for that holder.
        let is_reading = matches!(act, Act::Attach { is_background, .. } if !is_background);
        let route = || self.gateway.route_to(&info, !is_reading);
        let may_start = (self.policy.holder()).is_ok_and(|holder| holder.scope == Scope::Control);
        let to_agent = || {
            if !may_start {
                return Ok(route());
            }
            match self.gateway.or_start(route(), &info)? {
                None if !info.is_open && info.error.is_none() => {
                    Err(Error::Invalid(self.gateway.starter.remedy(&info)))
                }
                route => Ok(route),
            }
        };
        match (self.upstreams.of(session), act) {
            (_, Act::Fork) => self.open(Purpose::Unnamed, to_agent()?),
            (Some(reader), Act::Work) => match to_agent()? {
                Some(route) => self.open(Purpose::Beside(session.clone()), Some(route)),
                None => Ok(reader),
            },
            (None, Act::Work) => self.open(Purpose::Session(session.clone()), to_agent()?),
            (
                reader,
                Act::Attach {
                    is_background,
                    is_lazy,
                },
            ) => {
                if let Some(reader) = reader {
                    let detach = jsonrpc::call(None, DETACH, &json!({"sessionId": session}));
                    reader.abandon(session, detach);
                }
                match route() {
                    route if is_background => self.open(Purpose::Background(route.clone()), route),
                    // A client that is attached at a holder has no other way to an agent.
                    route if may_start && (!is_lazy || route.is_some()) => {
                        // History needs none, and a prompt is told why there is none.
                        let started = self.gateway.or_start(route.clone(), &info);
                        self.open(Purpose::Session(session.clone()), started.unwrap_or(route))
                    }
                    route => self.open(Purpose::Session(session.clone()), route),
                }
            }
            (Some(reader), _) => {
                let is_held = info.is_open || self.gateway.feeds.state_of(session).is_some();
                match is_held.then(route).flatten() {
                    Some(route) => self.open(Purpose::Beside(session.clone()), Some(route)),
                    None => Ok(reader),
                }
            }
            (None, _) => self.open(Purpose::Session(session.clone()), route()),
        }
    }

    /// With no route, it leads to the gateway's own host.
    fn open(&self, purpose: Purpose, route: Option<Route>) -> Result<Use<'_>> {
        let offers = self.offers.get().cloned().unwrap_or_default();
        (self.upstreams).open(purpose, route.is_some(), &offers, || match route {
            Some(route) => Ok(route.connect(self.policy.token().ok_or(Error::Denied)?, &offers)?),
            None => self.connect_to_reader(),
        })
    }

    fn connect_to_reader(&self) -> Result<UnixStream> {
        let (ours, theirs) = UnixStream::pair()?;
        let (server, info) = (self.gateway.reader.clone(), self.policy.info());
        threads::spawn("history", move || {
            let theirs = Arc::new(theirs);
            let source = Lines::new(SocketReader(Arc::clone(&theirs)));
            drop(server.serve_as(info, source, &mut SocketSink(theirs)));
        })?;
        Ok(ours)
    }
}

fn pass(upstream: Use<'_>, call: Call) -> Result<()> {
    upstream.send(call.line, call.id.is_some())?;
    match call.way {
        Way::Session(session, Act::Attach { .. }) => upstream.set_attached(&session, true),
        Way::Session(
            session,
            Act::Detach | Act::Close | Act::Edit(Edit::Archive | Edit::Delete),
        ) => upstream.set_attached(&session, false),
        _ => {}
    }
    Ok(())
}

impl Drop for Router {
    fn drop(&mut self) {
        self.upstreams.broken.set();
        self.upstreams.close_all();
    }
}
