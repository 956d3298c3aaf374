//! The turn contract, rule by rule, and the host around it, through the public API. `docs/turns.md`
//! has the rules.
#![allow(clippy::unwrap_used, missing_docs)]

mod answering;
mod asking;
mod counter;
mod ending;
mod feed;
mod fence;
mod host;
#[cfg(feature = "testing")]
mod kit;
mod neighbours;
mod resuming;
mod stage;
mod steering;
