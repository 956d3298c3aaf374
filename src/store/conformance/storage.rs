//! What a store's author gives the suite.

use std::io;

use crate::store::Store;

/// What lies under a store and outlives it: a disk or a server, real or simulated.
pub trait Storage {
    /// The store that is checked.
    type Store: Store;

    /// A store on this storage, as a new process would get it. Several are used at once.
    fn connect(&mut self) -> io::Result<Self::Store>;

    /// Loses whatever has not been made durable, or any part of it that `seed` picks, and makes the
    /// storage work again. Every store and writer has been dropped by then.
    ///
    /// The suite can find a missing sync only if this really loses what was not synced.
    fn cut_power(&mut self, seed: u64) -> io::Result<()>;

    /// Lets `steps` more of the storage's own operations through, such as writes and syncs, and
    /// fails all others until the next [`cut_power`](Self::cut_power).
    ///
    /// With this the power goes in the middle of a change. By default it does nothing, and the power
    /// goes only between changes.
    fn fail_after(&mut self, steps: u32) {
        let _ = steps;
    }
}
