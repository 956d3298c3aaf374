//! Finds the end of the journal, and makes it safe to append there.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;

use super::backend::map::Map;
use super::files::Files;
use super::format::block::{Block, BlockHeader};
use super::format::checkpoint::Checkpoint;
use super::format::frame::{self, BAD_FRAME, Frame};
use super::format::header::{
    PREAMBLE_LEN, SEGMENT_START, STAGED_CHECKPOINT, segment_name, segment_number,
};
use super::format::mark::Mark;
use crate::error::{Error, Result};
use crate::id::Offset;

/// How much an opening may append before its epoch is on disk. A power cut can leave any of that
/// behind a closed checkpoint, so the next opening looks at all of it.
const UNSETTLED_BYTES: usize = 32 << 10;
/// Neither zero nor the start of a frame, since its length is 0.
pub(super) const UNFINISHED: u64 = 1;

/// The end of the unbroken prefix.
pub(super) struct End {
    pub(super) state: Checkpoint,
    /// The last segment of `state`. It is empty if that is [`unread`](Self::unread).
    pub(super) map: Arc<Map>,
}

/// How the last writer left the journal.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Found {
    Closed,
    /// If it is untidy, files that a packing has replaced are still there.
    Crashed {
        is_untidy: bool,
    },
}

/// Reads the checkpoint and whatever follows it, and changes nothing.
pub(super) fn inspect(files: &Files) -> Result<End> {
    despite_packing(files, |mark, stored| {
        check_present(files, &stored)?;
        if End::is_certain(files, &stored, mark) {
            return End::unread(files, stored);
        }
        let mut end = End::at(files, stored, false)?;
        end.follow(files, mark)?;
        Ok(end)
    })
}

/// Checks every record, and that the checkpoint says what they say. Returns how many there are.
pub(super) fn verify(files: &Files, progress: &mut dyn FnMut(u64, u64)) -> Result<u64> {
    despite_packing(files, |mark, stored| {
        let mut end = End::at(files, verify_packs(files, &stored, progress)?, false)?;
        while end.state.high < stored.high {
            let goal = stored.high.min(end.state.high + (1 << 16));
            end.scan(files, false, goal, goal)?;
            progress(goal, stored.high);
        }
        end.state.closed = stored.closed;
        if end.state != stored {
            return Err(files.damaged(stored.high, "the checkpoint does not match the records"));
        }
        end.scan(files, false, mark.synced, u64::MAX)?;
        Ok(end.state.high)
    })
}

/// Returns the state at the start of the first segment.
fn verify_packs(
    files: &Files,
    stored: &Checkpoint,
    progress: &mut dyn FnMut(u64, u64),
) -> Result<Checkpoint> {
    let mut state = Checkpoint {
        segments: stored.segments[..=stored.first_segment()].to_vec(),
        packs: Arc::clone(&stored.packs),
        ..Checkpoint::empty(stored.epochs.clone())
    };
    let last = state.last_segment();
    state.segments[last].end = SEGMENT_START;
    let unpacked = state.segments[last].first;
    for pack in stored.packs.iter() {
        let map = files.pack(pack)?;
        let (bytes, mut at) = (map.bytes(0..map.len()).unwrap_or_default(), PREAMBLE_LEN);
        let mut next = pack.first;
        while next <= pack.last {
            let header = BlockHeader::at(bytes, at)
                .filter(|header| header.first == next && header.last <= pack.last);
            let block = header.and_then(|header| Some((Block::read(bytes, &header)?, header)));
            let (block, header) = block.ok_or_else(|| files.damaged(next, BAD_FRAME))?;
            for record in block.records().filter(|record| record.offset.0 < unpacked) {
                state.note(&record, SEGMENT_START);
            }
            (next, at) = (header.last + 1, header.span.end);
        }
        if crc_fast::crc32_iscsi(bytes) != pack.crc {
            return Err(files.damaged(pack.first, format!("{} is altered", pack.name())));
        }
        progress(state.high, stored.high);
    }
    Ok(state)
}

/// Reads again if a file seemed lost because the writer had packed it meanwhile.
fn despite_packing<T>(
    files: &Files,
    mut read: impl FnMut(Mark, Checkpoint) -> Result<T>,
) -> Result<T> {
    let named = |state: &Checkpoint| (Arc::clone(&state.packs), state.first_segment());
    loop {
        // The mark is read first: whatever it covers is then in an epoch that the checkpoint knows.
        let (mark, stored) = (files.mark()?, files.checkpoint()?);
        let before = named(&stored);
        match read(mark, stored) {
            Err(Error::Damaged { .. })
                if files.checkpoint().is_ok_and(|now| named(&now) != before) => {}
            outcome => return outcome,
        }
    }
}

/// It is [`Error::Diverged`] if the session has been rewritten since `known` was read.
pub(super) fn check_origin(known: &Checkpoint, stored: &Checkpoint) -> Result<()> {
    let high_watermark = Offset(stored.high);
    (known.has_origin_of(stored).then_some(())).ok_or(Error::Diverged { high_watermark })
}

/// Brings the journal to a durable end with only zeros after it, and says what it found.
/// It needs no free space. The caller holds the lock.
pub(super) fn recover(files: &Files) -> Result<(End, Found)> {
    let (mark, (stored, is_staged)) = (files.mark()?, files.latest_checkpoint()?);
    let is_untidy = check_present(files, &stored)?;
    if stored.closed && End::is_certain(files, &stored, mark) {
        return Ok((End::unread(files, stored)?, Found::Closed));
    }
    let from_segment = stored.last_segment();
    let from = stored.end();
    let closed_at = stored.closed.then_some(stored.high);
    let staged = is_staged.then(|| stored.clone());
    let mut end = End::at(files, stored, true)?;
    end.scan(files, true, mark.synced, u64::MAX)?;

    // A copy of a live session may pair a closed checkpoint with frames of an epoch that it does
    // not know, and so may a power cut.
    let after = end.map.bytes(end.state.end()..end.unsettled_reach());
    if closed_at == Some(end.state.high) && after.is_some_and(is_zeros) {
        return Ok((end, Found::Closed));
    }
    if let Some(staged) = staged {
        adopt_staged(files, &staged)?;
    }
    // Its maker may have been killed between giving the session its name and syncing that.
    files
        .folder
        .publish(&files.id)
        .map_err(files.failed("sync"))?;
    // What a killed process wrote may be in the page cache only. It is about to be shown, so it
    // goes to disk.
    for (number, extent) in end.state.segments.iter().enumerate().skip(from_segment) {
        let mut map = files.segment(number, true, extent.first)?;
        let start = if number == from_segment {
            from
        } else {
            SEGMENT_START
        };
        let start = first_above(&map, start..extent.end, mark.synced);
        // Only a store in memory shares its maps, and there no page is clean or dirty.
        if let Some(map) = Arc::get_mut(&mut map) {
            map.redirty(start..extent.end);
        }
        files.sync(&map, start..extent.end)?;
    }
    discard_tail(files, &end, closed_at == Some(end.state.high))?;
    Ok((end, Found::Crashed { is_untidy }))
}

/// Records that have survived a power cut may depend on the staged checkpoint. So if there is room
/// it is copied, and keeps its own name until the copy is on disk.
fn adopt_staged(files: &Files, staged: &Checkpoint) -> Result<()> {
    match files.write_checkpoint(staged) {
        Ok(()) => (files.folder.remove(STAGED_CHECKPOINT)).map_err(files.failed("recover")),
        Err(error) if error.is_out_of_space() => {
            let mut file = files.map(STAGED_CHECKPOINT, true, 1)?;
            // A failed sync may have left its pages clean.
            if let Some(map) = Arc::get_mut(&mut file) {
                map.redirty(0..map.len());
            }
            files.settle_checkpoint(&file)
        }
        Err(error) => Err(error),
    }
}

/// Returns whether there are also files that `stored` has replaced.
fn check_present(files: &Files, stored: &Checkpoint) -> Result<bool> {
    let present: HashSet<String> = files.names()?.into_iter().collect();
    let packs = stored.packs.iter().map(|pack| (pack.name(), pack.first));
    let segments = (stored.first_segment()..stored.segments.len())
        .map(|number| (segment_name(number), stored.segments[number].first));
    match (packs.chain(segments)).find(|(name, _)| !present.contains(name)) {
        Some((name, first)) => Err(files.damaged(first, format!("{name} is missing"))),
        None => Ok(present.iter().any(|name| stored.has_replaced(name))),
    }
}

/// A position in `range` at or before the first frame above `synced`.
fn first_above(map: &Map, range: Range<usize>, synced: u64) -> usize {
    frame::bisect(map, range, synced).map_or_else(|start| start, |(at, _)| at)
}

fn is_zeros(bytes: &[u8]) -> bool {
    bytes.iter().fold(0, |any, byte| any | byte) == 0
}

/// Behind a closed checkpoint the next opening trusts zeros, though a kill here would leave them in
/// memory only. So there the first word holds `UNFINISHED` until the rest is on disk.
#[allow(unsafe_code)]
fn discard_tail(files: &Files, end: &End, looks_closed: bool) -> Result<()> {
    const CHUNK: usize = 4096;
    let (start, len) = (end.state.end(), end.map.len());
    end.map.set_read_ahead(false);
    let is_flagged = looks_closed && end.map.word(start).is_some();
    // SAFETY: we hold the lock, and the word lies in the map past the last frame.
    let set_first_word = |word| unsafe { end.map.publish(start, word) };
    // Pages reach the disk in any order, so frames may lie anywhere beyond the break. Untouched
    // pages stay clean.
    let mut from = start;
    if is_flagged {
        set_first_word(UNFINISHED);
        from += 8;
    }
    while from < len {
        let chunk = from..len.min((from / CHUNK + 1) * CHUNK);
        from = chunk.end;
        if end
            .map
            .bytes(chunk.clone())
            .is_some_and(|bytes| !is_zeros(bytes))
        {
            // SAFETY: we hold the lock, and this lies past the last frame, where no reader goes.
            unsafe { end.map.fill(chunk, |bytes| bytes.fill(0)) };
        }
    }
    files.sync(&end.map, start..len)?;
    if is_flagged {
        set_first_word(0);
        files.sync(&end.map, start..start + 8)?;
    }
    for name in files.names()? {
        let number = segment_number(name.strip_suffix(".tmp").unwrap_or(&name));
        if number.is_some_and(|number| number > end.state.last_segment()) {
            files
                .folder
                .remove(&name)
                .map_err(files.failed("discard the tail of"))?;
        }
    }
    files.sync_names()
}

impl End {
    fn at(files: &Files, state: Checkpoint, writable: bool) -> Result<Self> {
        let last = state.last_segment();
        let map = files.segment(last, writable, state.segments[last].first)?;
        if state.end() + frame::HEADER_LEN > map.len() {
            return Err(files.damaged(state.high, "the checkpoint points outside its segment"));
        }
        Ok(Self { state, map })
    }

    /// Whether the listing alone shows that nothing follows `state`.
    fn is_certain(files: &Files, state: &Checkpoint, mark: Mark) -> bool {
        let last = segment_name(state.last_segment());
        mark.synced <= state.high && files.folder.ends_at(&last, state.end())
    }

    /// Leaves the last segment in the store until something is appended to it.
    fn unread(files: &Files, state: Checkpoint) -> Result<Self> {
        let map = Arc::new(Map::anonymous(&[], 0).map_err(files.failed("map a file of"))?);
        Ok(Self { state, map })
    }

    pub(super) fn is_unread(&self) -> bool {
        self.map.len() == 0
    }

    pub(super) fn map_last(&mut self, files: &Files, writable: bool) -> Result<()> {
        self.map = Self::at(files, self.state.clone(), writable)?.map;
        Ok(())
    }

    /// How far an opening here may write before its epoch is on disk.
    pub(super) fn unsettled_reach(&self) -> usize {
        self.map.len().min(self.state.end() + UNSETTLED_BYTES)
    }

    /// Takes in what another process has appended or packed since the last look.
    pub(super) fn refresh(&mut self, files: &Files) -> Result<()> {
        loop {
            match self.catch_up(files) {
                Err(Error::Damaged { .. }) if self.adopt_checkpoint(files)? => {}
                outcome => return outcome,
            }
        }
    }

    fn catch_up(&mut self, files: &Files) -> Result<()> {
        if self.is_unread() {
            let mark = files.mark()?;
            files.names()?;
            if Self::is_certain(files, &self.state, mark) {
                return Ok(());
            }
            // Ahead of the mark's next reading, which brings a cursor's older copy up to date.
            self.map_last(files, false)?;
        }
        let mark = files.mark()?;
        let has_news = mark.synced > self.state.high || self.map.word(self.state.end()) != Some(0);
        if has_news && !self.adopt_checkpoint(files)? {
            self.follow(files, mark)?;
        }
        Ok(())
    }

    /// Takes the stored epochs and packs. If those have replaced the segment that this is in, it
    /// moves to the present end, and returns true.
    fn adopt_checkpoint(&mut self, files: &Files) -> Result<bool> {
        let (mut stored, mut moved) = (files.checkpoint()?, None);
        if stored.first_segment() > self.state.last_segment() {
            stored = moved.insert(inspect(files)?).state.clone();
        }
        check_origin(&self.state, &stored)?;
        // A follower can outlive a power cut of a supplied store, and hold a record that it took.
        if let Some(cut) = stored.epochs.get(self.state.epochs.len())
            && cut.start <= self.state.high
        {
            let high_watermark = Offset(cut.start.saturating_sub(1));
            return Err(Error::Diverged { high_watermark });
        }
        (self.state.epochs, self.state.packs) = (stored.epochs, stored.packs);
        Ok(moved.map(|end| *self = end).is_some())
    }

    /// Advances as far as the writer lets its own readers see.
    fn follow(&mut self, files: &Files, mark: Mark) -> Result<()> {
        let limit = if mark.strict && files.has_writer()? {
            mark.synced
        } else {
            u64::MAX
        };
        self.scan(files, false, mark.synced, limit)
    }

    /// Advances to the first break, or to `limit`. A break at or below `synced` is damage.
    fn scan(&mut self, files: &Files, writable: bool, synced: u64, limit: u64) -> Result<()> {
        while self.state.high < limit {
            match self.step(files, writable) {
                Ok(true) => {}
                Ok(false) | Err(Error::Damaged { .. }) if self.state.high >= synced => break,
                Ok(false) => return Err(files.damaged(self.state.high + 1, BAD_FRAME)),
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// A seal counts only together with the record after it, so the end is always just after a
    /// record.
    fn step(&mut self, files: &Files, writable: bool) -> Result<bool> {
        let Some(frame) = next_frame(&self.state, &self.map, self.state.end()) else {
            return Ok(false);
        };
        if !frame.is_seal() {
            self.state.note(&frame.record, frame.end);
            return Ok(true);
        }
        // The small segment that a packing leaves may have had no room for its first record.
        let mut seals = vec![frame.end];
        loop {
            let number = self.state.last_segment() + seals.len();
            let map = files.segment(number, writable, self.state.high + 1)?;
            match next_frame(&self.state, &map, SEGMENT_START) {
                None => return Ok(false),
                Some(seal) if seal.is_seal() => seals.push(seal.end),
                Some(first) => {
                    seals.into_iter().for_each(|end| self.state.note_seal(end));
                    self.state.note(&first.record, first.end);
                    self.map = map;
                    return Ok(true);
                }
            }
        }
    }
}

fn next_frame<'a>(state: &Checkpoint, map: &'a Map, at: usize) -> Option<Frame<'a>> {
    let offset = state.high + 1;
    frame::read(map, at).filter(|frame| {
        // A seal has no text, and a record leaves room for a seal.
        let fits = if frame.is_seal() {
            frame::has_no_text(map, at)
        } else {
            frame.end + frame::HEADER_LEN <= map.len()
        };
        fits && frame.record.offset.0 == offset
            && state.epoch_of(offset) == Some(frame.epoch as usize)
    })
}
