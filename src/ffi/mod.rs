//! The C API. It uses the crate's public API and its ways of starting and waking threads.
//! `include/rejoin.h` is generated from it.
//!
//! The comments on exported items are the header's, so they speak to a C programmer. A handle
//! arrives as an `Option<&T>`, or as an `Option<Box<T>>` to be freed; both have the layout of a
//! pointer that may be null. Text arrives as the types of `boundary`.

#![allow(unsafe_code, non_camel_case_types, missing_debug_implementations)]

#[macro_use]
mod boundary;

mod agent;
mod answer;
mod approver;
mod attach;
mod background;
#[cfg(feature = "s3")]
mod bucket;
mod call;
mod callbacks;
mod cancel;
mod client;
mod command;
mod config;
mod context;
mod descriptors;
mod epochs;
mod event;
mod fork;
mod handoff;
mod host;
mod listing;
mod log;
mod methods;
mod open_hosts;
mod params;
mod pending;
mod policy;
mod prompt;
mod question;
mod queue;
mod ready;
mod record;
mod serve;
mod session;
mod shutdown;
mod status;
mod status_exports;
mod subscription;
mod thread;
mod token;
mod tool;
mod turn;
mod user_data;
mod version;
mod work;
