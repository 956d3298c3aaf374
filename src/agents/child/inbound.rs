//! Reads what the agent sends, and serves its requests.

use std::collections::HashMap;
use std::process::ChildStdout;
use std::sync::Arc;

use crossbeam_channel::Receiver;
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::process::Process;
use crate::error::{Error, Result, RpcError};
use crate::jsonrpc::{self, Lines, Message, Reader, Rejection, Shape};
use crate::limits::Limits;
use crate::session::{Approval, Context, ToolCall, Work};
use crate::threads::{self, Latch, Quota};

/// The agent's requests that may be open at once. Each has a thread.
const OPEN_REQUESTS: usize = 256;

struct Inbound<'a> {
    process: &'a Arc<Process>,
    /// What withdraws each of the agent's open requests, by the text of its id.
    asking: Arc<Mutex<HashMap<String, Arc<Latch>>>>,
    asking_bytes: Quota,
}

pub(super) fn read(process: &Arc<Process>, stdout: ChildStdout, limits: &Limits) {
    let inbound = Inbound {
        process,
        asking: Arc::default(),
        asking_bytes: Quota::new("bytes of open requests of the agent", limits.message_bytes),
    };
    let mut reader = Reader::new(Lines::new(stdout));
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
        match method {
            "session/update" => return self.process.routes.update(params),
            "$/cancel_request" => {
                let asking = self.asking.lock();
                if let Some(withdrawn) = jsonrpc::cancelled_id(params).and_then(|id| asking.get(id))
                {
                    withdrawn.set();
                }
            }
            _ => {
                let (params, targets) = self.route(params);
                let _is_sent = targets
                    .iter()
                    .any(|(context, _)| context.notify(method, params.clone()).is_ok());
            }
        }
        Ok(())
    }

    fn route(&self, params: &str) -> (Value, Vec<(Context, Option<Work>)>) {
        let mut params = Value::Object(serde_json::from_str(params).unwrap_or_default());
        // Where no session is named, a null keeps ours from being added.
        let session = params["sessionId"].as_str().map(str::to_owned);
        params["sessionId"] = json!(session);
        (params, self.process.routes.targets(session.as_deref()))
    }

    /// A request may wait a day for its answer, so it cannot be served on the reading thread.
    fn start_request(&self, id: &str, method: String, params: &str) -> Result<()> {
        if method.starts_with("fs/") || method.starts_with("terminal/") {
            return Err(RpcError::method_not_found().into());
        }
        let bytes = self.asking_bytes.take_many(params.len())?;
        let (params, targets) = self.route(params);
        let mut asking = self.asking.lock();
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
        let (process, table, own_id, own_withdrawn) = (
            Arc::clone(self.process),
            Arc::clone(&self.asking),
            id.to_owned(),
            Arc::clone(&withdrawn),
        );
        threads::spawn("child-ask", move || {
            let result = serve_request(&method, params, &targets, own_withdrawn.channel());
            table.lock().remove(&own_id);
            process.send_urgent(jsonrpc::response(
                &own_id,
                result.map_err(RpcError::from).as_ref(),
            ));
            drop(bytes);
        })?;
        asking.insert(id.to_owned(), withdrawn);
        Ok(())
    }
}

fn serve_request(
    method: &str,
    params: Value,
    targets: &[(Context, Option<Work>)],
    withdrawn: &Receiver<()>,
) -> Result<Value> {
    if method == "session/request_permission" {
        let call = ToolCall::from_request(params)?;
        // Outside a turn there is no approver, and so no allow.
        let approval = targets
            .iter()
            .find_map(|(_, work)| work.as_ref()?.approve_until(&call, withdrawn).ok());
        let approval = approval.unwrap_or_else(Approval::cancelled);
        let outcome = approval.outcome();
        let as_sent = approval
            .response
            .filter(|response| response["outcome"]["optionId"] == outcome["optionId"]);
        return Ok(as_sent.unwrap_or_else(|| json!({"outcome": outcome})));
    }
    let ask = |(context, work): &(Context, Option<Work>)| match work {
        Some(work) => work.request_until(method, params.clone(), withdrawn),
        None => context.request_until(method, params.clone(), withdrawn),
    };
    let answered = targets
        .iter()
        .map(ask)
        .find(|result| !matches!(result, Err(Error::NoClient)));
    answered.unwrap_or_else(|| Err(RpcError::method_not_found().into()))
}
