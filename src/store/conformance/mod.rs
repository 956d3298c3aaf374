//! Checks a [`Store`](super::Store) against what the library needs of it, power cuts included.
//!
//! Implement [`Storage`] for whatever lies under your store, and call [`run`] from a test.
//! `examples/log_store` does so with a simulated disk.

mod files;
mod hosting;
mod locks;
mod power_cuts;
mod storage;
mod support;
mod tracked;

pub use self::storage::Storage;
use crate::error::BoxError;

/// Runs every check, each on empty storage from `new`. The checks are seeded. The error names the
/// first one that failed and what it found.
pub fn run<S: Storage>(mut new: impl FnMut() -> std::io::Result<S>) -> Result<(), BoxError> {
    let mut check = |name: &str, check: &dyn Fn(&mut S) -> support::Checked| {
        let checked = match new() {
            Ok(mut storage) => check(&mut storage),
            Err(error) => Err(error.into()),
        };
        checked.map_err(|error| BoxError::from(format!("{name}: {error}")))
    };
    check("missing files", &files::missing)?;
    check("reading what was written", &files::round_trip)?;
    check("separate sessions", &files::separate_sessions)?;
    check("reading during changes", &files::concurrent_reads)?;
    check("locks", &locks::exclusive)?;
    check("asking about a lock", &locks::asking)?;
    check("racing for a lock", &locks::race)?;
    check("a session's life", &hosting::life)?;
    for seed in 0..12 {
        check(&format!("power cuts, seed {seed}"), &|storage| {
            power_cuts::changes_survive(storage, seed)
        })?;
    }
    for seed in 0..4 {
        check(&format!("a host's power cuts, seed {seed}"), &|storage| {
            hosting::records_survive(storage, seed)
        })?;
    }
    Ok(())
}
