//! How a journal is written.

use std::sync::Arc;

use super::format::pack::PackSizes;
use super::pacer::Pacer;
use crate::histogram::Tally;
use crate::id::SessionId;
use crate::limits::Limits;
use crate::threads::Pools;

/// When a record becomes visible to readers.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Durability {
    /// At once. It then survives a killed process, and is synced within
    /// [`Limits::sync_within`], or at once if something that depends on it is to be acknowledged.
    /// In a [supplied store](crate::store) it survives a killed process only once it is synced.
    #[default]
    Standard,
    /// Once it is synced, so that whatever was shown survives a power cut too.
    Strict,
}

#[derive(Clone)]
pub(crate) struct Options {
    pub(crate) durability: Durability,
    /// Small, since most sessions are short.
    pub(crate) first_segment: usize,
    pub(crate) second_segment: usize,
    pub(crate) largest_segment: usize,
    /// The unit in which the system writes a map back.
    pub(crate) page: usize,
    /// Without them nothing is done in the background, as in a repair or a simulation.
    pub(crate) pools: Option<Arc<Pools>>,
    pub(crate) pacer: Arc<Pacer>,
    pub(crate) syncs: Arc<SyncMeters>,
    pub(crate) pack_sizes: PackSizes,
    /// It is called in the background once a segment is full, and must not block.
    pub(crate) on_full_segment: Option<Arc<OnFullSegment>>,
}

type OnFullSegment = dyn Fn(&SessionId) + Send + Sync;

/// One value of each for every sync of records.
#[derive(Default)]
pub(crate) struct SyncMeters {
    pub(crate) records: Tally,
    pub(crate) bytes: Tally,
    pub(crate) micros: Tally,
}

impl Options {
    #[inline]
    pub(super) fn is_strict(&self) -> bool {
        self.durability == Durability::Strict
    }
}

impl Default for Options {
    fn default() -> Self {
        Self {
            durability: Durability::Standard,
            first_segment: 8 << 10,
            second_segment: 64 << 10,
            largest_segment: 64 << 20,
            page: rustix::param::page_size(),
            pools: None,
            pacer: Pacer::new(&Limits::default()),
            syncs: Arc::default(),
            pack_sizes: PackSizes::default(),
            on_full_segment: None,
        }
    }
}
