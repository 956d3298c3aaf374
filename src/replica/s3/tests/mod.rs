//! What the providers document, modelled by servers on loopback.

mod model;
mod renewing;
mod replies;
mod server;
mod sources;
mod stores;
