//! One page and one ACP endpoint in front of every process that holds a data directory's sessions.
//!
//! It serves the `rejoin` command, and is no part of the library's API.
//!
//! Each holder has a door, a Unix socket in `<dir>/.web/doors`. The gateway passes a client's lines
//! through it, and the holder admits them by its own funnel, under the client's token. What no
//! holder serves is read from the disk.
//!
//! The files, each of which uses only those before it: `folder`, `tokens`, `admission`, `starting`, `holdings`,
//! `reports`, `door`, `holders`, `activity`, `watch`, `feeds`, `items`, `history`, `question`,
//! `gateway`, `managing`, `offering`, `catalogue`, `search`, `following`, `upstream`, `routing`, `pieces`, `relay`, `address`, `site`.

mod activity;
mod address;
mod admission;
mod catalogue;
mod door;
mod feeds;
mod folder;
mod following;
mod gateway;
mod history;
mod holders;
mod holdings;
mod items;
mod managing;
mod offering;
mod pieces;
mod question;
mod relay;
mod reports;
mod routing;
mod search;
mod site;
mod starting;
mod tokens;
mod upstream;
mod watch;

pub use self::activity::Event;
pub use self::address::Address;
pub use self::door::{Door, Offer};
pub use self::folder::Folder;
pub use self::holders::server_of;
pub use self::site::listen;
pub use self::starting::Starter;
pub use self::tokens::{Holder, Kind, Tokens, shared_session};
pub use crate::transport::http;
