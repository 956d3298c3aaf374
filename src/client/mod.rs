//! A synchronous client for the reattach extension. It follows one session, and after a lost
//! connection it resumes by offset and epoch on its own, so its records have no gap and no
//! duplicate.
//!
//! ```
//! use rejoin::client::{Client, ClientEvent, Endpoint};
//! use rejoin::{Host, Server, agents::Counter};
//!
//! # let dir = tempfile::tempdir().unwrap();
//! # let socket = dir.path().join("socket");
//! let host = Host::builder().agent("counter", Counter::start).in_memory()?;
//! let _listener = Server::new(host).listen_unix(&socket)?;
//!
//! let client = Client::create(Endpoint::unix(&socket), "/")?;
//! client.prompt("increment")?;
//! for event in client.events() {
//!     match event {
//!         ClientEvent::Record(record) => println!("{}", record.as_record().payload()),
//!         ClientEvent::Answer { .. } => break,
//!         _ => {}
//!     }
//! }
//! # Ok::<(), rejoin::Error>(())
//! ```

mod endpoint;
mod event;
mod event_queue;
mod follower;
mod handle;
mod incoming;
mod link;
mod moving;
mod outgoing;
mod record;
mod retry;
mod script;
mod settings;
mod state;

pub use self::endpoint::Endpoint;
pub use self::event::ClientEvent;
pub use self::handle::{Client, Tail};
pub use self::script::{Delivery, Script};
pub use self::settings::{Choices, Setting};
