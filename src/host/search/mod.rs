//! Finds text in sessions by reading them all. There is no index to keep or to lose.
//!
//! The files, each of which uses only those before it: `found`, `streams`, `items`, `scan`.

mod found;
mod items;
mod scan;
mod streams;

pub use self::found::{Match, MatchSource};
pub use self::scan::{Search, Searched};
