//! Reads what the agent sends, and hands each message to its session or to the editor.

use std::process::ChildStdout;
use std::sync::Arc;

use serde_json::Value;

use super::editors::Editors;
use super::output::Undecorated;
use super::process::Process;
use super::routes::Delivery;
use super::{requests, steering};
use crate::error::{Error, Result, RpcError};
use crate::jsonrpc::{self, Lines, Message, Reader, Rejection, Shape};
use crate::limits::Limits;
use crate::threads::{self, Latch, Quota, RunsErrands};

/// The agent's requests that may be open at once. Each has a thread.
const OPEN_REQUESTS: usize = 256;

struct Inbound<'a> {
    process: &'a Arc<Process>,
    editors: &'a Arc<Editors>,
    asking_bytes: Quota,
}

pub(super) fn read(
    process: &Arc<Process>,
    stdout: ChildStdout,
    editors: &Arc<Editors>,
    limits: &Limits,
) {
    let inbound = Inbound {
        process,
        editors,
        asking_bytes: Quota::new("bytes of open requests of the agent", limits.message_bytes),
    };
    let mut reader = Reader::new(Undecorated(Lines::new(RunsErrands(stdout))));
    let mut skipped_lines = 0_u64;
    while let Ok(Some(message)) =
        reader.next(limits.message_bytes, "message_bytes", limits.json_depth)
    {
        let Err(cause) = inbound.handle(message) else {
            continue;
        };
        skipped_lines += 1;
        // Ever more rarely, or noise would grow the log faster than it comes.
        if skipped_lines.is_power_of_two() {
            tracing::warn!(bytes = reader.last_len(), skipped_lines, %cause, "skipped output of the agent");
        }
    }
}

impl Inbound<'_> {
    /// Fails if the line had to be skipped. The error never quotes it.
    fn handle(&self, message: Result<Message<'_>, Rejection>) -> Result<()> {
        let process = self.process;
        match message {
            Ok(Message::Response { id, result }) => {
                let parse = |result| serde_json::from_str(result).map_err(Error::invalid);
                process.reply(id, result.map_err(Error::Rpc).and_then(parse));
            }
            Ok(Message::Call {
                id: None,
                method,
                params,
            }) => return self.notified(&method, params),
            Ok(Message::Call {
                id: Some(id),
                method,
                params,
            }) => {
                if let Err(refusal) = self.start_request(id, method, params) {
                    process.send_urgent(jsonrpc::response(id, Err(&refusal.into())));
                }
            }
            Err(Rejection {
                id,
                error,
                shape: Shape::Response,
            }) => process.reply(&id, Err(error.into())),
            Err(Rejection {
                id,
                error,
                shape: Shape::Request,
            }) if id != "null" => {
                process.send_urgent(jsonrpc::response(&id, Err(&error)));
            }
            // Noise is not answered: the agent would take the error for a message of ours.
            Err(_) => return Err(Error::invalid("it is not protocol, or is over a limit")),
        }
        Ok(())
    }

    fn notified(&self, method: &str, params: &str) -> Result<()> {
        let routes = &self.process.routes;
        match method {
            "session/update" if matches!(routes.update(params)?, Delivery::Done) => {}
            "$/cancel_request" => {
                let asking = self.process.asking.lock();
                if let Some(withdrawn) = jsonrpc::cancelled_id(params).and_then(|id| asking.get(id))
                {
                    withdrawn.set();
                }
            }
            _ => {
                let mut params = Value::Object(serde_json::from_str(params).unwrap_or_default());
                if let Some(target) = routes.target(&params) {
                    drop(target.context.notify(method, params));
                } else if let Some(editor) = self.editors.latest() {
                    editor.notify(method, &params);
                } else if params["sessionId"].is_null() {
                    // A null keeps our own id from being added, and guests from being told.
                    params["sessionId"] = Value::Null;
                    let _is_sent = routes
                        .contexts()
                        .iter()
                        .any(|context| context.notify(method, params.clone()).is_ok());
                }
            }
        }
        Ok(())
    }

    /// A request may wait a day for its answer, so it cannot be served on the reading thread.
    fn start_request(&self, id: &str, method: String, params: &str) -> Result<()> {
        if method.starts_with("terminal/") {
            return Err(RpcError::method_not_found().into());
        }
        let bytes = self.asking_bytes.take_many(params.len())?;
        let mut params = Value::Object(serde_json::from_str(params).unwrap_or_default());
        let target = self.process.routes.target(&params);
        if matches!(
            &*method,
            "session/request_permission" | "elicitation/create"
        ) {
            self.process.routes.mark_if_sub_agents(&mut params);
        }
        let mut asking = self.process.asking.lock();
        if asking.len() >= OPEN_REQUESTS {
            return Err(Error::Limit {
                name: "open requests of the agent",
                value: OPEN_REQUESTS,
            });
        }
        if asking.contains_key(id) {
            return Err(Error::invalid("a request with this id is open"));
        }
        let withdrawn = Arc::<Latch>::default();
        let (process, editors) = (Arc::clone(self.process), Arc::clone(self.editors));
        let (own_id, own_withdrawn) = (id.to_owned(), Arc::clone(&withdrawn));
        threads::spawn("child-ask", move || {
            let withdrawn = own_withdrawn.channel();
            let result = match &target {
                Some(target) if method == steering::DRAIN => {
                    let ask =
                        || requests::serve(&method, params.clone(), target, &editors, withdrawn);
                    Ok(steering::drain(&process, &params, || ask().ok()))
                }
                Some(target) => requests::serve(&method, params, target, &editors, withdrawn),
                None => requests::serve_stray(&method, &params, &editors, withdrawn),
            };
            process.asking.lock().remove(&own_id);
            process.send_response(jsonrpc::response(
                &own_id,
                result.map_err(RpcError::from).as_ref(),
            ));
            drop(bytes);
        })?;
        asking.insert(id.to_owned(), withdrawn);
        Ok(())
    }
}
