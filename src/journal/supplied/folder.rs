//! One session's files in a supplied store, as the folder that the journal expects.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::path::PathBuf;
use std::ptr;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use super::connection::{Connection, Lock, not_locked};
use super::deletion::delete;
use super::layout::{COMPLETE, FLAG, stored_name};
use super::mark::Mark;
use super::segment::{Change, Segment};
use crate::id::SessionId;
use crate::journal::backend::map::Map;
use crate::journal::backend::traits::Folder;
use crate::journal::format::checkpoint::Checkpoint;
use crate::journal::format::header::{
    CHECKPOINT, MARK, PREAMBLE_LEN, SEGMENT_START, STAGED_CHECKPOINT, is_journal_file,
    segment_name, segment_number,
};

pub(super) struct Handle {
    connection: Arc<Connection>,
    /// A draft has none, and is in memory only.
    place: OnceLock<Place>,
    /// Held while the store is changed.
    state: Mutex<State>,
    /// From the latest call of `names`.
    sizes: Mutex<HashMap<String, u64>>,
    /// Where each segment's records end, by the latest checkpoint that was read.
    checkpointed: Mutex<Vec<usize>>,
}

pub(super) struct Place {
    pub(super) session: SessionId,
    pub(super) generation: u32,
}

#[derive(Default)]
struct State {
    lock: Option<Arc<Lock>>,
    /// A draft's files, and those that wait for their final name.
    unstored: HashMap<String, Unstored>,
    segments: BTreeMap<usize, Segment>,
    /// The writer's. A reader reads the mark anew each time.
    mark: Option<Mark>,
}

struct Unstored {
    map: Arc<Map>,
    /// Only zeros follow.
    len: usize,
}

impl Handle {
    pub(super) fn new(connection: &Arc<Connection>, place: Option<Place>) -> Self {
        Self {
            connection: Arc::clone(connection),
            place: place.map_or_else(OnceLock::new, OnceLock::from),
            state: Mutex::default(),
            sizes: Mutex::default(),
            checkpointed: Mutex::default(),
        }
    }

    fn place(&self) -> io::Result<&Place> {
        Ok(self.place.get().ok_or(ErrorKind::NotFound)?)
    }

    fn stored_name(&self, name: &str) -> io::Result<String> {
        Ok(stored_name(self.place()?.generation, name))
    }

    fn read(&self, name: &str, from: usize) -> io::Result<Vec<u8>> {
        self.connection
            .read(&self.place()?.session, &self.stored_name(name)?, from)
    }

    fn map_segment(&self, name: &str, number: usize) -> io::Result<Arc<Map>> {
        if let Some(map) = self.state.lock().segment(number) {
            return Ok(map);
        }
        // Taken before the read, so that the file has all that this covers.
        let checkpointed = self.checkpointed.lock().get(number).copied();
        // A reader of history must not hold up a sync.
        let file = self.read(name, 0)?;
        let map = Segment::map_of(&file)?;
        let mut state = self.state.lock();
        if let Some(map) = state.segment(number) {
            return Ok(map);
        }
        let segment = Segment::new(&map, file.len(), checkpointed.unwrap_or(SEGMENT_START));
        state.segments.insert(number, segment);
        Ok(map)
    }

    fn map_other(&self, name: &str) -> io::Result<Arc<Map>> {
        let file = self.read(name, 0)?;
        if name == CHECKPOINT
            && let Some(checkpoint) = file.get(PREAMBLE_LEN..).and_then(Checkpoint::from_bytes)
        {
            let ends = checkpoint.segments.iter().map(|extent| extent.end);
            *self.checkpointed.lock() = ends.collect();
        }
        Map::anonymous(&file, file.len()).map(Arc::new)
    }

    fn map_mark(&self) -> io::Result<Arc<Map>> {
        let state = &mut *self.state.lock();
        if let Some(mark) = &state.mark {
            return Ok(Arc::clone(&mark.map));
        }
        let stored = self.read(MARK, 0)?;
        let map = Arc::new(Map::anonymous(&stored, stored.len())?);
        if state.lock.is_some() {
            state.mark = Some(Mark::new(Arc::clone(&map), stored));
            return Ok(map);
        }
        // A follower starts each look with the mark, and then expects the frames that it covers.
        for (number, segment) in state.segments.iter_mut().rev() {
            if let Some(last) = segment.map.upgrade() {
                match segment.catch_up(&last, |from| self.read(&segment_name(*number), from)) {
                    // It has been packed, as the checkpoint will tell.
                    Err(error) if error.kind() == ErrorKind::NotFound => {}
                    caught_up => caught_up?,
                }
                break;
            }
        }
        Ok(map)
    }

    fn store_mark(&self, state: &mut State) -> io::Result<()> {
        let (Some(lock), Some(mark)) = (&state.lock, &mut state.mark) else {
            return Ok(());
        };
        mark.store(lock, &self.stored_name(MARK)?)
    }

    /// Stores a draft as a generation of a session, which counts only once all of it is there.
    fn store_draft(&self, lock: Arc<Lock>, session: &SessionId, generation: u32) -> io::Result<()> {
        let state = &mut *self.state.lock();
        // From here on, a failure can be cleaned up by `delete`.
        self.place.get_or_init(|| Place {
            session: session.clone(),
            generation,
        });
        state.lock = Some(Arc::clone(&lock));
        let is_named = |name: &String, _: &mut Unstored| is_journal_file(name);
        for (name, file) in state.unstored.extract_if(is_named) {
            let stored_name = stored_name(generation, &name);
            if name == MARK {
                let mut mark = Mark::new(file.map, Vec::new());
                mark.store(&lock, &stored_name)?;
                state.mark = Some(mark);
            } else {
                let segment = segment_number(&name).and_then(|number| state.segments.get(&number));
                let len = segment.map_or(file.len, Segment::stored);
                lock.replace(&stored_name, bytes_of(&file.map, 0..len)?)?;
            }
        }
        lock.replace(&stored_name(generation, COMPLETE), FLAG)
    }
}

impl State {
    fn lock(&self) -> io::Result<&Lock> {
        self.lock.as_deref().ok_or_else(not_locked)
    }

    fn segment(&self, number: usize) -> Option<Arc<Map>> {
        self.segments.get(&number)?.map.upgrade()
    }
}

impl Folder for Handle {
    fn lock(&self) -> io::Result<bool> {
        let mut state = self.state.lock();
        let Some(place) = self.place.get().filter(|_| state.lock.is_none()) else {
            return Ok(true);
        };
        let Some(lock) = self.connection.lock(&place.session)? else {
            return Ok(false);
        };
        // The writer before may have repaired or deleted the session.
        if self.connection.list(&place.session)?.current() == Some(place.generation) {
            state.lock = Some(lock);
        }
        Ok(state.lock.is_some())
    }

    fn unlock(&self) {
        let mut state = self.state.lock();
        // No record is lost with it.
        drop(self.store_mark(&mut state));
        state.mark = None;
        state.lock = None;
    }

    fn has_writer(&self) -> io::Result<bool> {
        self.connection.is_locked(&self.place()?.session)
    }

    fn is_in_place(&self) -> io::Result<bool> {
        let place = self.place()?;
        let current = self.connection.list(&place.session)?.current();
        Ok(current.ok_or(ErrorKind::NotFound)? == place.generation)
    }

    fn names(&self) -> io::Result<Vec<String>> {
        let place = self.place()?;
        let listing = self.connection.list(&place.session)?;
        let mut sizes = self.sizes.lock();
        *sizes = listing
            .of(place.generation)
            .map(|(name, len)| (name.to_owned(), len))
            .collect();
        Ok(sizes.keys().cloned().collect())
    }

    fn size(&self, name: &str) -> io::Result<u64> {
        Ok(*self.sizes.lock().get(name).ok_or(ErrorKind::NotFound)?)
    }

    fn ends_at(&self, name: &str, len: usize) -> bool {
        self.size(name).is_ok_and(|size| size == len as u64)
    }

    fn create(&self, name: &str, start: &[u8], len: usize) -> io::Result<()> {
        let file = Unstored {
            map: Arc::new(Map::anonymous(start, len)?),
            len: start.len(),
        };
        self.state.lock().unstored.insert(name.to_owned(), file);
        Ok(())
    }

    fn map(&self, name: &str, _writable: bool) -> io::Result<Arc<Map>> {
        if let Some(file) = self.state.lock().unstored.get(name) {
            return Ok(Arc::clone(&file.map));
        }
        match segment_number(name) {
            Some(number) => self.map_segment(name, number),
            None if name == MARK => self.map_mark(),
            // A staged checkpoint is never stored under that name.
            None if !is_journal_file(name) => Err(ErrorKind::NotFound.into()),
            None => self.map_other(name),
        }
    }

    fn sync(&self, map: &Map, range: Range<usize>) -> io::Result<()> {
        let state = &mut *self.state.lock();
        if (state.unstored.get(STAGED_CHECKPOINT)).is_some_and(|file| ptr::eq(&*file.map, map)) {
            return Ok(());
        }
        let mut segments = state.segments.iter().rev();
        let Some((&number, segment)) = segments.find(|(_, segment)| segment.is_of(map)) else {
            return match &state.mark {
                Some(mark) if !ptr::eq(&*mark.map, map) => Err(ErrorKind::NotFound.into()),
                _ => self.store_mark(state),
            };
        };
        let Some(change) = segment.change_for(map, range) else {
            return Ok(());
        };
        if self.place.get().is_some() {
            // Ahead of the frames, so that a follower knows whether their writer is strict.
            if state.mark.as_ref().is_some_and(Mark::is_due) {
                self.store_mark(state)?;
            }
            let (lock, name) = (state.lock()?, self.stored_name(&segment_name(number))?);
            match &change {
                Change::Append(range) => {
                    lock.append(&name, range.start, bytes_of(map, range.clone())?)?;
                }
                Change::Replace(range) => lock.replace(&name, bytes_of(map, range.clone())?)?,
            }
        }
        if let Some(segment) = state.segments.get_mut(&number) {
            segment.note(&change);
        }
        Ok(())
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        let state = &mut *self.state.lock();
        let file = state.unstored.remove(from).ok_or(ErrorKind::NotFound)?;
        if let Some(number) = segment_number(to) {
            state
                .segments
                .insert(number, Segment::new(&file.map, file.len, SEGMENT_START));
        }
        if self.place.get().is_none() || !is_journal_file(to) {
            state.unstored.insert(to.to_owned(), file);
            return Ok(());
        }
        state
            .lock()?
            .replace(&self.stored_name(to)?, bytes_of(&file.map, 0..file.len)?)
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        let state = &mut *self.state.lock();
        if let Some(number) = segment_number(name) {
            state.segments.remove(&number);
        }
        if state.unstored.remove(name).is_some() {
            return Ok(());
        }
        state.lock()?.remove(&self.stored_name(name)?)
    }

    fn sync_names(&self) -> io::Result<()> {
        Ok(())
    }

    fn publish(&self, id: &SessionId) -> io::Result<()> {
        if self.place.get().is_some() {
            let state = self.state.lock();
            return state.lock()?.replace(&self.stored_name(COMPLETE)?, FLAG);
        }
        let lock = self.connection.lock(id)?.ok_or_else(not_locked)?;
        if self.connection.list(id)?.current().is_some() {
            return Err(ErrorKind::AlreadyExists.into());
        }
        self.store_draft(lock, id, 0)
    }

    fn replace(&self, id: &SessionId) -> io::Result<PathBuf> {
        let lock = self.connection.held_lock(id).ok_or_else(not_locked)?;
        let listing = self.connection.list(id)?;
        let damaged = listing.current().ok_or(ErrorKind::NotFound)?;
        let generation = damaged.checked_add(1).ok_or(ErrorKind::InvalidData)?;
        // An interrupted repair may have left some.
        for (name, _) in listing.of(generation) {
            lock.remove(&stored_name(generation, name))?;
        }
        self.store_draft(lock, id, generation)?;
        Ok(PathBuf::from(id.as_str()).join(stored_name(damaged, "*")))
    }

    fn remove_set_aside(&self) -> io::Result<usize> {
        let (state, place) = (self.state.lock(), self.place()?);
        let (listing, mut generations) = (self.connection.list(&place.session)?, BTreeSet::new());
        for (generation, name, _) in listing.parsed() {
            if generation != place.generation {
                state.lock()?.remove(&stored_name(generation, name))?;
                generations.insert(generation);
            }
        }
        Ok(generations.len())
    }

    fn delete(&self) -> io::Result<()> {
        let mut state = self.state.lock();
        let Some(place) = self.place.get() else {
            return Ok(());
        };
        state.mark = None;
        delete(state.lock()?, &self.connection.list(&place.session)?)
    }
}

fn bytes_of(map: &Map, range: Range<usize>) -> io::Result<&[u8]> {
    Ok(map.bytes(range).ok_or(ErrorKind::InvalidInput)?)
}
