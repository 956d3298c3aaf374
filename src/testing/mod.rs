//! Drives an agent in a test, with no disk and no sleeps. It needs the feature `testing`.
//!
//! ```
//! use std::time::Duration;
//! use rejoin::testing::TestKit;
//! use rejoin::{CancelReason, Decision, Host, agents::Counter};
//!
//! let mut kit = TestKit::new(Host::builder().agent("counter", Counter::start))?;
//! assert_eq!(kit.prompt("increment")?.wait()?.text(), "count: 1");
//!
//! let turn = kit.prompt("reset")?;
//! kit.question()?.choose(&Decision::Deny);
//! assert_eq!(turn.wait()?.text(), "reset denied");
//!
//! let turn = kit.prompt_within("stream 2 3600000", Duration::from_secs(60))?;
//! kit.wait_for_text("1 ")?;
//! kit.advance(Duration::from_secs(60));
//! assert!(turn.wait().is_err() && turn.cancel_reason() == Some(CancelReason::Deadline));
//!
//! kit.restart()?;
//! assert_eq!(kit.prompt("get")?.wait()?.text(), "count: 1");
//! # Ok::<(), rejoin::Error>(())
//! ```

mod kit;

pub use self::kit::TestKit;
