//! A client's call to the agent.

use std::fmt;

use serde_json::Value;

use crate::error::{Error, Result, RpcError};

type Respond = Box<dyn FnOnce(Result<Value>) + Send>;

/// A client's request or notification. It may be answered later, from any thread. Dropping it fails
/// it.
pub struct Call {
    method: String,
    params: Value,
    respond: Option<Respond>,
}

impl Call {
    pub(crate) fn request(
        method: &str,
        params: Value,
        respond: impl FnOnce(Result<Value>) + Send + 'static,
    ) -> Self {
        Self {
            method: method.to_owned(),
            params,
            respond: Some(Box::new(respond)),
        }
    }

    pub(crate) fn notification(method: &str, params: Value) -> Self {
        Self {
            method: method.to_owned(),
            params,
            respond: None,
        }
    }

    /// The ACP method.
    pub fn method(&self) -> &str {
        &self.method
    }

    /// Its params.
    pub fn params(&self) -> &Value {
        &self.params
    }

    /// Whether the client expects no response.
    pub fn is_notification(&self) -> bool {
        self.respond.is_none()
    }

    /// Sends the response, after whatever the session has journaled so far.
    pub fn respond(self, result: Result<Value, RpcError>) {
        self.settle(result.map_err(Error::Rpc));
    }

    pub(crate) fn settle(mut self, result: Result<Value>) {
        if let Some(respond) = self.respond.take() {
            respond(result);
        }
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        if let Some(respond) = self.respond.take() {
            respond(Err(RpcError::new(
                RpcError::INTERNAL,
                "the agent gave no answer",
            )
            .into()));
        }
    }
}

impl fmt::Debug for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Call").field(&self.method).finish()
    }
}
