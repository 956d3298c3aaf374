//! A client's request to the agent, or the agent's to a subscriber.

use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::{Value, json};

use super::boundary::{CBytes, CText, free, give, parse, rejoin_str, status, value};
use super::status::{Failure, REJOIN_ERR_STATE, Result, rejoin_status};
use crate::{Call, ClientRequest, Error, RpcError, Steering};

/// A request or notification from a client, or from the agent. A request fails if its last handle
/// goes with no response.
#[derive(Clone)]
pub struct rejoin_call(Arc<Shared>);

struct Shared {
    method: String,
    params: String,
    unanswered: Mutex<Option<Respond>>,
}

type Respond = Box<dyn FnOnce(Result<Value, RpcError>) -> Result + Send>;

impl From<Call> for rejoin_call {
    fn from(call: Call) -> Self {
        let (method, params) = (call.method().to_owned(), call.params().to_string());
        Self::new(method, params, |result| call.respond(result))
    }
}

impl From<ClientRequest> for rejoin_call {
    fn from(request: ClientRequest) -> Self {
        let (method, params) = (request.method().to_owned(), request.params().to_string());
        Self::new(method, params, |result| request.respond(result))
    }
}

/// A response takes it, and a failure lets it run next.
impl From<Steering> for rejoin_call {
    fn from(steering: Steering) -> Self {
        let prompt = steering.prompt();
        let params = json!({
            "turnId": steering.turn(),
            "text": prompt.text(),
            "prompt": prompt.blocks(),
            "actor": prompt.actor().id(),
        });
        let take = |result: Result<Value, RpcError>| match result.map(|_| steering.take()) {
            Ok(None) => Err(Error::Cancelled.into()),
            _ => Ok(()),
        };
        Self::fallible(
            "_session/steering".into(),
            params.to_string(),
            Box::new(take),
        )
    }
}

impl rejoin_call {
    fn new(
        method: String,
        params: String,
        respond: impl FnOnce(Result<Value, RpcError>) + Send + 'static,
    ) -> Self {
        let respond = |result| {
            respond(result);
            Ok(())
        };
        Self::fallible(method, params, Box::new(respond))
    }

    fn fallible(method: String, params: String, respond: Respond) -> Self {
        Self(Arc::new(Shared {
            method,
            params,
            unanswered: Mutex::new(Some(respond)),
        }))
    }

    fn respond(&self, result: Result<Value, RpcError>) -> Result {
        let respond = self.0.unanswered.lock().take().ok_or(Failure::Plain(
            REJOIN_ERR_STATE,
            "the call has its response already",
        ))?;
        respond(result)
    }
}

/// Keeps a call beyond its callback.
/// Threads: any. Ownership: gives `out`.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_call_clone(
    call: Option<&rejoin_call>,
    out: Option<&mut *mut rejoin_call>,
) -> rejoin_status {
    give(out, || {
        check!(call);
        Ok(call.clone())
    })
}

/// Threads: exclusive. Ownership: takes `call`, which was cloned or taken.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_call_free(call: Option<Box<rejoin_call>>) {
    free(call);
}

/// The ACP method.
/// Threads: any. Ownership: lends the result for the life of `call`.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_call_method(call: Option<&rejoin_call>) -> rejoin_str {
    value(|| {
        check!(call);
        Ok(rejoin_str::lend(&call.0.method))
    })
}

/// Its params, as JSON.
/// Threads: any. Ownership: lends the result for the life of `call`.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_call_params(call: Option<&rejoin_call>) -> rejoin_str {
    value(|| {
        check!(call);
        Ok(rejoin_str::lend(&call.0.params))
    })
}

/// Sends the result, which is JSON. For a notification it is dropped. For "_session/steering" it
/// takes the prompt into the running turn, or is REJOIN_ERR_CANCELLED if it is too late for that.
/// Threads: any. Ownership: borrows.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_call_respond(call: Option<&rejoin_call>, result: CBytes) -> rejoin_status {
    status(|| {
        check!(call, result);
        call.respond(Ok(parse(result)?))
    })
}

/// Sends a JSON-RPC error, such as -32601 for a method that you do not serve.
/// Threads: any. Ownership: borrows.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_call_fail(
    call: Option<&rejoin_call>,
    rpc_code: i32,
    message: CText,
) -> rejoin_status {
    status(|| {
        check!(call, message);
        call.respond(Err(RpcError::new(rpc_code, message)))
    })
}
