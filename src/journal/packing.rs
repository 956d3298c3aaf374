//! Replaces stored records by packs: as they are, to save room, or edited, to take something out.
//!
//! Both write new files, name them in one checkpoint, and only then remove the old ones. So a crash
//! leaves the old session or the new, and a reader that misses a file asks the checkpoint again.

use std::sync::Arc;

use super::cursor::Cursor;
use super::files::Files;
use super::format::checkpoint::{Checkpoint, Opening};
use super::format::header::SEGMENT_START;
use super::format::pack::{Pack, PackWriter};
use super::handle::Journal;
use super::options::Options;
use super::record::{Entry, Record};
use crate::error::{Error, Result};
use crate::id::{Epoch, Offset};
use crate::random::new_epoch;
use crate::threads::unix_millis;

/// Less than this in full segments is not worth a busy session's syncs.
const WORTH_PACKING: usize = 1 << 20;

/// One pack in the making. It is only a reader, and needs no lock until it is stored.
pub(crate) struct Packing {
    cursor: Cursor,
    writer: PackWriter,
    /// The packs that there were, and how many of them stay.
    before: Arc<[Pack]>,
    kept: usize,
    goal: u64,
    /// That of `goal`, which tells whether another opening has the same records.
    epoch: Option<Epoch>,
}

impl Packing {
    /// Makes one more block. Returns false once the pack is ready to be stored.
    pub(crate) fn step(&mut self) -> Result<bool> {
        let packed = self.before.last().map_or(0, |pack| pack.last);
        while self.writer.next() <= self.goal
            && (self.writer.next() <= packed || !self.writer.is_full())
        {
            if (self.writer.push(&self.cursor.read()?)).map_err(cannot_pack)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// The last offset that it has.
    pub(crate) fn reach(&self) -> u64 {
        self.writer.next() - 1
    }
}

/// A record's new payload and meta, if it changes.
pub(crate) type Edit<'a> = &'a dyn Fn(&Record<'_>) -> Option<[String; 2]>;

impl Journal {
    /// The last offset, unless all that is left unpacked is one segment of the smallest size.
    pub(crate) fn packable(&self, options: &Options) -> Option<u64> {
        let end = &self.contents.tail.lock().end;
        let is_small = end.map.len().max(end.state.end()) <= options.first_segment;
        let is_packed = is_small && end.state.first_segment() == end.state.last_segment();
        (!is_packed).then_some(end.state.high)
    }

    /// The last offset in the full segments, if those hold enough.
    pub(crate) fn packable_while_busy(&self, options: &Options) -> Option<u64> {
        self.contents.with_state(|state| {
            let (last, full) = state.segments[state.first_segment()..].split_last()?;
            let bytes: usize = full.iter().map(|extent| extent.end).sum();
            (bytes >= WORTH_PACKING.min(options.largest_segment)).then(|| last.first - 1)
        })
    }

    /// Begins the next pack, which goes no further than `goal`. Any opening will do.
    pub(crate) fn begin_packing(&self, goal: u64, options: &Options) -> Result<Packing> {
        let (before, packed, goal, epoch) = self.contents.with_state(|state| {
            let goal = goal.min(state.high).max(state.packed());
            let epoch = epoch_at(state, goal);
            (Arc::clone(&state.packs), state.packed(), goal, epoch)
        });
        let extended = (before.last().filter(|_| goal > packed)).and_then(|last| {
            let map = self.contents.files.pack(last).ok()?;
            PackWriter::extending(last, map.bytes(0..map.len())?, options.pack_sizes)
        });
        let kept = before.len() - usize::from(extended.is_some());
        let writer = extended.unwrap_or_else(|| PackWriter::new(packed + 1, options.pack_sizes));
        let mut cursor = self.cursor(writer.next())?;
        cursor.reach(goal);
        Ok(Packing {
            cursor,
            writer,
            before,
            kept,
            goal,
            epoch,
        })
    }

    /// Puts a pack in the place of its records. This opening must hold the lock. Returns whether
    /// the goal is reached, which it is not if the pack was full or has been overtaken.
    pub(crate) fn store_pack(&self, packing: Packing) -> Result<bool> {
        let (appender, files) = (self.locked()?, &self.contents.files);
        let mut is_reached = packing.reach() == packing.goal;
        if let Some((pack, bytes)) = packing.writer.finish().map_err(cannot_pack)? {
            appender.committer.replace(|state| {
                let is_current = state.packs == packing.before
                    && packing.goal <= state.high
                    && epoch_at(state, packing.goal) == packing.epoch;
                is_reached &= is_current;
                if is_current {
                    files.write_pack(&pack, &bytes)?;
                    state.packs = [&state.packs[..packing.kept], &[pack]].concat().into();
                }
                Ok(())
            })?;
        }
        // Only now, with format 2 on disk: format 1 has no seal without a record after it.
        if appender.begin_small_segment(|state| state.packed() == state.high)? {
            appender.committer.replace(|_| Ok(()))?;
        }
        Ok(is_reached)
    }

    /// Packs every record.
    pub(crate) fn pack(&self, options: &Options) -> Result<()> {
        while let Some(goal) = self.packable(options) {
            let mut packing = self.begin_packing(goal, options)?;
            while packing.step()? {}
            if self.store_pack(packing)? {
                break;
            }
        }
        Ok(())
    }

    /// Replaces every record by what `edit` makes of it, adds `last`, and closes the journal. No
    /// old epoch is left, so every reader that resumes has diverged. Nothing else may be using this
    /// opening, in the background either.
    pub(crate) fn rewrite(
        &self,
        edit: Edit<'_>,
        last: &Entry<'_>,
        progress: &mut dyn FnMut(u64, u64),
    ) -> Result<()> {
        let rewritten = self.locked().and_then(|appender| {
            appender.begin_small_segment(|_| true)?;
            let mut new = None;
            appender.committer.replace(|state| {
                let (files, mut packs) = (&self.contents.files, Vec::new());
                let last = Record {
                    offset: Offset(state.high + 1),
                    ts: unix_millis(),
                    entry: *last,
                };
                let options = &appender.committer.options;
                if let Err(error) = self.write_edited(edit, &last, options, &mut packs, progress) {
                    // The first error is the one to report.
                    for pack in packs.iter().filter(|pack| !state.packs.contains(pack)) {
                        drop(files.folder.remove(&pack.name()));
                    }
                    return Err(error);
                }
                state.note(&last, SEGMENT_START);
                let tail = state.last_segment();
                state.segments[tail].first = state.high + 1;
                state.packs = packs.into();
                state.epochs = vec![Opening {
                    id: new_epoch()?,
                    start: 1,
                }];
                new = Some(state.clone());
                Ok(())
            })?;
            new.ok_or(Error::Closed)
        });
        // The next opening recovers, and removes the files that the checkpoint does not name.
        self.contents.tail.lock().end.state = rewritten.inspect_err(|_| self.abandon())?;
        // That raises the mark, by which followers in other processes notice.
        self.close()
    }

    fn write_edited(
        &self,
        edit: Edit<'_>,
        last: &Record<'_>,
        options: &Options,
        packs: &mut Vec<Pack>,
        progress: &mut dyn FnMut(u64, u64),
    ) -> Result<()> {
        let (files, total) = (&self.contents.files, last.offset.0);
        let (mut cursor, mut writer) = (self.cursor(1)?, PackWriter::new(1, options.pack_sizes));
        cursor.reach(total - 1);
        for offset in 1..total {
            let record = cursor.read()?;
            let edited = edit(&record);
            let entry = edited
                .as_ref()
                .map_or(record.entry, |[payload, meta]| Entry {
                    payload,
                    meta,
                    ..record.entry
                });
            if (writer.push(&Record { entry, ..record })).map_err(cannot_pack)? {
                progress(offset, total);
            }
            if writer.is_full() {
                let next = PackWriter::new(offset + 1, options.pack_sizes);
                packs.extend(store(files, std::mem::replace(&mut writer, next))?);
            }
        }
        writer.push(last).map_err(cannot_pack)?;
        packs.extend(store(files, writer)?);
        Ok(())
    }

    /// Removes the files that repairs have set aside, and returns of how many. This opening must
    /// hold the lock.
    pub(crate) fn remove_set_aside(&self) -> Result<usize> {
        let files = &self.contents.files;
        (files.folder.remove_set_aside()).map_err(files.failed("remove a set-aside copy of"))
    }
}

fn store(files: &Files, writer: PackWriter) -> Result<Option<Pack>> {
    let Some((pack, bytes)) = writer.finish().map_err(cannot_pack)? else {
        return Ok(None);
    };
    files.write_pack(&pack, &bytes).map(|()| Some(pack))
}

fn epoch_at(state: &Checkpoint, offset: u64) -> Option<Epoch> {
    Some(state.epochs[state.epoch_of(offset)?].id.clone())
}

fn cannot_pack(error: std::io::Error) -> Error {
    Error::io("compress records", error)
}
