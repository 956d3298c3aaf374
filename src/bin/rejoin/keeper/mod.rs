//! The keeper: a detached server that holds a data directory's sessions, and an agent for each way
//! in which an editor has launched one. There is one for each data directory.
//!
//! A *launch* is a command with its folder, environment and flags. The launches that give the same
//! flags form a *group*, which has their listeners. The groups that store alike share a *storage*,
//! which has their `Host`.
//!
//! The files, each of which uses only those before it: `files`, `guards`, `peer`, `launch`, `protocol`,
//! `launched`, `storage`, `group`, `launches`, `socket`, `daemon`, `connect`, `conversation`, `pipe`,
//! `stop`.

mod connect;
mod conversation;
mod daemon;
mod files;
mod group;
mod guards;
mod launch;
mod launched;
mod launches;
mod peer;
mod pipe;
mod protocol;
mod socket;
mod stop;
mod storage;

pub use self::connect::detach;
pub use self::daemon::run;
pub use self::files::{Keeper, eventually};
pub use self::guards::Guards;
pub use self::pipe::pipe;
pub use self::protocol::{Reply, Request, Wanted};
pub use self::stop::stop;
