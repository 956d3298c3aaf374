//! JSON-RPC lines and envelopes, for the server, the client and wrapped agents alike. It knows
//! nothing of ACP's methods.

mod lines;
mod message;

pub(crate) use self::lines::{Line, Lines, Sink, Source, Writes};
pub(crate) use self::message::{
    Message, Rejection, Shape, call, clean, over_limit, parse, response,
};
