//! Version 2 of ACP, for clients. The journal and the agent's side are version 1.
//!
//! A request is rewritten as version 1, passes the same admission and the same code as any other,
//! and has its result rewritten. A record becomes frames by rules that depend on the journal alone,
//! so every reader gets the same ones, wherever it began.
//!
//! The files, each of which uses only those before it: `patch`, `updates`,
//! `tool_calls`, `settings`, `commands`, `messages`, `activity`, `output`, `projection`, `hello`,
//! `offered`, `methods`, `requests`.

mod activity;
mod commands;
mod hello;
mod messages;
mod methods;
mod offered;
mod output;
mod patch;
mod projection;
mod requests;
mod settings;
mod tool_calls;
mod updates;

pub(super) use self::requests::adapt;
