//! What a journal's readers and its writer share: the files, their maps, and where the records end.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::backend::map::Map;
use super::files::Files;
use super::format::checkpoint::Checkpoint;
use super::format::pack::Pack;
use super::options::Options;
use super::recovery::{End, check_origin};
use super::watermark::{Sleepers, Watermark};
use crate::error::{Error, Result};
use crate::threads::Task;

/// A process may have only 65,530 maps, so a full segment below this size is not kept mapped.
const KEPT_SEGMENT_BYTES: usize = 4 << 20;
/// To wake more than these takes longer than the lead that the appender is then given.
const FEW_SLEEPERS: usize = 16;
const APPENDERS_LEAD: Duration = Duration::from_micros(30);

pub(super) struct Contents {
    pub(super) files: Files,
    /// Held through an append, and so through a change of segment, which may wait for the disk.
    pub(super) tail: Mutex<Tail>,
    pub(super) watermark: Arc<Watermark>,
    /// The large segments, and the writer's maps until they are full and synced.
    maps: Mutex<HashMap<usize, Arc<Map>>>,
    wake_sleepers: Option<Task>,
    /// Held while the disk is waited for.
    pub(super) staged_epoch: Mutex<Staged>,
}

pub(super) struct Tail {
    pub(super) end: End,
    /// Where the room ends that appends may fill with no more ado.
    pub(super) room_until: usize,
    /// An append that ends past this position wakes the task that works ahead of it.
    pub(super) prefault_at: usize,
    /// The same for the next segment. It is 0 until that has pages faulted in.
    pub(super) next_prefault_at: usize,
    /// Nothing will sync the next append unless it asks.
    pub(super) is_resting: bool,
    pub(super) access: Access,
}

impl Tail {
    #[inline]
    pub(super) fn has_room(&self, bytes: usize) -> bool {
        self.end.state.end() + bytes <= self.room_until
    }
}

/// Whether this opening's epoch is in a checkpoint that is not on disk yet.
pub(super) enum Staged {
    No,
    /// With the checkpoint's map, so that a want of descriptors cannot fail the sync.
    Yes(Arc<Map>),
    /// A sync that failed may succeed on retry having written nothing, so there is no retry.
    Failed(Error),
}

pub(super) enum Access {
    Appendable,
    /// This opening's epoch is in memory only. It is written before the first append, so that
    /// reading a session changes nothing and needs no free space.
    EpochUnstored,
    Refused(Error),
}

impl Contents {
    pub(super) fn new(files: Files, end: End, access: Access, options: &Options) -> Arc<Self> {
        let watermark = Arc::new(Watermark::default());
        watermark.advance(end.state.high);
        let wake_sleepers = options.pools.as_ref().map(|pools| {
            let watermark = Arc::clone(&watermark);
            let (mut scratch, mut has_paused) = (Vec::new(), false);
            pools.control_task(move || {
                // With no core free, this thread has taken the appender's, and the readers would
                // keep it. A yield may be refused, so before many of them it leaves the core.
                has_paused = !has_paused && watermark.sleepers() > FEW_SLEEPERS;
                if has_paused {
                    return Some(Instant::now() + APPENDERS_LEAD);
                }
                std::thread::yield_now();
                watermark.wake_all(&mut scratch);
                None
            })
        });
        let last = (!end.is_unread()).then(|| (end.state.last_segment(), Arc::clone(&end.map)));
        Arc::new(Self {
            files,
            maps: Mutex::new(last.into_iter().collect()),
            tail: Mutex::new(Tail {
                room_until: match access {
                    Access::Appendable => end.map.len(),
                    _ => 0,
                },
                end,
                prefault_at: 0,
                next_prefault_at: 0,
                is_resting: true,
                access,
            }),
            watermark,
            wake_sleepers,
            staged_epoch: Mutex::new(Staged::No),
        })
    }

    /// Puts a staged epoch on disk, without which a power cut would take its records.
    pub(super) fn settle_epoch(&self) -> Result<()> {
        let mut staged = self.staged_epoch.lock();
        if let Staged::Yes(map) = &*staged {
            let settled = self.files.settle_checkpoint(map);
            *staged = settled.map_or_else(Staged::Failed, |()| Staged::No);
        }
        match &*staged {
            Staged::Failed(cause) => Err(cause.clone()),
            _ => Ok(()),
        }
    }

    /// Looks at all that was appended, visible yet or not. Appends wait meanwhile.
    pub(super) fn with_state<T>(&self, look: impl FnOnce(&Checkpoint) -> T) -> T {
        look(&self.tail.lock().end.state)
    }

    /// Its map, its number, and where its records end.
    pub(super) fn last_segment(&self) -> (Arc<Map>, usize, usize) {
        let end = &self.tail.lock().end;
        (
            Arc::clone(&end.map),
            end.state.last_segment(),
            end.state.end(),
        )
    }

    /// Follows each move of the watermark.
    #[inline]
    pub(super) fn wake_readers(&self) {
        if self.watermark.wake_one() == Sleepers::Several {
            match &self.wake_sleepers {
                Some(task) => task.wake(),
                None => self.watermark.wake_all(&mut Vec::new()),
            }
        }
    }

    pub(super) fn segment(&self, number: usize, first_offset: u64) -> Result<Arc<Map>> {
        if let Some(map) = self.maps.lock().get(&number) {
            return Ok(Arc::clone(map));
        }
        let map = self.files.segment(number, false, first_offset)?;
        if !is_kept(&map) {
            return Ok(map);
        }
        Ok(Arc::clone(self.maps.lock().entry(number).or_insert(map)))
    }

    pub(super) fn add_segment(&self, number: usize, map: &Arc<Map>) {
        self.maps.lock().insert(number, Arc::clone(map));
    }

    /// A map keeps its file's space, though the file is removed.
    pub(super) fn forget_segments_before(&self, first: usize) {
        self.maps.lock().retain(|number, _| *number >= first);
    }

    /// For a reader that misses a file: whether other packs than `known` have taken its place.
    pub(super) fn has_other_packs(&self, known: &[Pack]) -> Result<bool> {
        let tail = &mut *self.tail.lock();
        let state = &mut tail.end.state;
        if matches!(tail.access, Access::Refused(_))
            && let Ok(stored) = self.files.checkpoint()
        {
            check_origin(state, &stored)?;
            state.packs = stored.packs;
        }
        Ok(*state.packs != *known)
    }

    /// The segment is full and on disk.
    pub(super) fn retire_segment(&self, number: usize, map: &Map) {
        map.set_read_ahead(true);
        if !is_kept(map) {
            self.maps.lock().remove(&number);
        }
    }
}

/// The system can take back a file's pages. A supplied store's segment is a copy in memory, and
/// keeping those would take as much of it as the session is long.
fn is_kept(map: &Map) -> bool {
    map.is_file() && map.len() >= KEPT_SEGMENT_BYTES
}
