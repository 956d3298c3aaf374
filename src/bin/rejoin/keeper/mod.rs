//! The keeper: a detached server that holds a data directory's sessions, and an agent for each way
//! in which an editor has launched one.
//!
//! There is one for each data directory and set of access flags, so that a session never moves to
//! where more people can reach it. The files, each of which uses only those before it: `files`,
//! `peer`, `launch`, `protocol`, `launches`, `socket`, `daemon`, `connect`, `pipe`, `stop`.

mod connect;
mod daemon;
mod files;
mod launch;
mod launches;
mod peer;
mod pipe;
mod protocol;
mod socket;
mod stop;

pub use self::connect::{Route, detach, find_or_start};
pub use self::daemon::run;
pub use self::files::{Keeper, eventually};
pub use self::launch::{Folder, Launch};
pub use self::pipe::pipe;
pub use self::protocol::Request;
pub use self::stop::stop_all;
