//! One opening of a journal, for writing or for following another writer.

use std::io::ErrorKind;
use std::sync::atomic::{AtomicU8, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};

use super::append::Appender;
use super::backend::traits::Backend;
use super::contents::{Access, Contents};
use super::cursor::Cursor;
use super::files::Files;
use super::format::checkpoint::{Checkpoint, Opening};
use super::format::frame::BAD_FRAME;
use super::format::header::{CHECKPOINT, MARK};
use super::link::Link;
use super::options::Options;
use super::record::{Entry, Record};
use super::recovery::{self, End, Found};
use super::summary::Summary;
use super::watermark::Wake;
use crate::error::{Error, Result};
use crate::id::{Epoch, Offset, SessionId, TurnId};
use crate::random::new_epoch;
use crate::threads::{Task, unix_millis};

/// A copy may become the writer, and the writer a follower. There is no way back.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Role {
    /// Its link fills it with what another host writes.
    Copy,
    Writer,
    /// Another opening of the same files may be writing.
    Follower,
}

pub(crate) struct Journal {
    pub(super) contents: Arc<Contents>,
    /// `None` in a read-only opening.
    pub(super) appender: Option<Arc<Appender>>,
    /// What readers are told while this opening writes. A copy has none until then.
    pub(super) own_epoch: OnceLock<Epoch>,
    /// A `Role`. Readers look at it without a lock.
    pub(super) role: AtomicU8,
}

impl Journal {
    /// Makes a session that appears whole, with `first` as its record 1, or not at all.
    pub(crate) fn create(
        store: &dyn Backend,
        id: &SessionId,
        first: &Entry<'_>,
        options: &Options,
    ) -> Result<Arc<Self>> {
        let journal = Self::unsynced_draft(store, id, options)?;
        let files = &journal.contents.files;
        let published = journal
            .append_at(first, unix_millis())
            .and_then(|_| journal.sync_draft(options))
            .and_then(|()| files.folder.publish(id).map_err(files.failed("create")));
        if let Err(error) = published {
            // It may have its name though that could not be synced. The first error is the one to
            // report.
            drop(files.folder.delete());
            journal.abandon();
            return Err(error);
        }
        Ok(journal)
    }

    pub(super) fn draft(
        store: &dyn Backend,
        id: &SessionId,
        options: &Options,
    ) -> Result<Arc<Self>> {
        let journal = Self::unsynced_draft(store, id, options)?;
        journal.sync_draft(options).map(|()| journal)
    }

    /// Nobody can see a draft, so its files and their names need no order, and wait for the disk
    /// together.
    fn sync_draft(self: &Arc<Self>, options: &Options) -> Result<()> {
        let syncs: [fn(&Self) -> Result<()>; 4] = [
            Self::sync,
            |journal| journal.contents.files.sync_file(MARK),
            |journal| journal.contents.files.sync_file(CHECKPOINT),
            |journal| journal.contents.files.sync_names(),
        ];
        match &options.pools {
            Some(pools) => pools.together(syncs.map(|sync| {
                let journal = Arc::clone(self);
                move || sync(&journal)
            })),
            None => syncs.iter().try_for_each(|sync| sync(self)),
        }
    }

    fn unsynced_draft(store: &dyn Backend, id: &SessionId, options: &Options) -> Result<Arc<Self>> {
        let files = Files::draft(store, id)?;
        let map = files.create_segment(0, options.first_segment)?;
        let epoch = new_epoch()?;
        let state = Checkpoint::empty(vec![Opening {
            id: epoch.clone(),
            start: 1,
        }]);
        files.create_in_draft(&state)?;
        let contents = Contents::new(files, End { state, map }, Access::Appendable, options);
        Self::with_appender(contents, Some(epoch), options)
    }

    /// Takes the writer's lock. It changes nothing until the first append, unless it has to
    /// recover.
    pub(crate) fn open(
        store: &dyn Backend,
        id: &SessionId,
        options: &Options,
    ) -> Result<Arc<Self>> {
        let files = Files::open(store, id)?;
        files.lock()?;
        let (mut end, found) = recovery::recover(&files)?;
        let was_recovered = found != Found::Closed;
        let epoch = end.state.begin_epoch()?;
        let contents = Contents::new(files, end, Access::EpochUnstored, options);
        if !was_recovered {
            let tail = &mut *contents.tail.lock();
            tail.room_until = tail.end.unsettled_reach();
        }
        let journal = Self::with_appender(contents, Some(epoch), options)?;
        if was_recovered && let Some(appender) = &journal.appender {
            // With a checkpoint, the next opening need not recover again. History can be read
            // without one.
            let stored = match found {
                Found::Crashed { is_untidy: true } => journal.tidy(),
                _ => appender.store_epoch(&mut journal.contents.tail.lock()),
            };
            match stored {
                Err(error) if !error.is_out_of_space() => return Err(error),
                _ => {}
            }
        }
        Ok(journal)
    }

    /// Opens without writing anything, whether or not another process is.
    pub(crate) fn open_read_only(store: &dyn Backend, id: &SessionId) -> Result<Arc<Self>> {
        let files = Files::open(store, id)?;
        let end = recovery::inspect(&files)?;
        let access = Access::Refused(Error::ReadOnly);
        Ok(Arc::new(Self {
            contents: Contents::new(files, end, access, &Options::default()),
            appender: None,
            own_epoch: OnceLock::new(),
            role: AtomicU8::new(Role::Follower as u8),
        }))
    }

    pub(super) fn with_appender(
        contents: Arc<Contents>,
        own_epoch: Option<Epoch>,
        options: &Options,
    ) -> Result<Arc<Self>> {
        Ok(Arc::new(Self {
            appender: Some(Appender::new(&contents, options)?),
            contents,
            role: AtomicU8::new(own_epoch.as_ref().map_or(Role::Copy, |_| Role::Writer) as u8),
            own_epoch: own_epoch.map_or_else(OnceLock::new, OnceLock::from),
        }))
    }

    /// Checks every record, and returns how many there are.
    pub(crate) fn verify(
        store: &dyn Backend,
        id: &SessionId,
        progress: &mut dyn FnMut(u64, u64),
    ) -> Result<u64> {
        recovery::verify(&Files::open(store, id)?, progress)
    }

    /// Removes a session that nobody has open for writing, damaged or not.
    pub(crate) fn delete(store: &dyn Backend, id: &SessionId) -> Result<()> {
        Files::open(store, id)?.delete()
    }

    /// Like `delete`, for a journal that is closed. It needs no free descriptor.
    pub(crate) fn delete_closed(&self) -> Result<()> {
        self.contents.files.delete()
    }

    /// The ids in a store, in no order.
    pub(crate) fn ids(store: &dyn Backend) -> Result<Vec<SessionId>> {
        (store.ids()).map_err(|error| Error::io("list the sessions", error))
    }

    /// The bytes that a session takes, damaged or not.
    pub(crate) fn size(store: &dyn Backend, id: &SessionId) -> Result<u64> {
        Files::open(store, id)?.size()
    }

    /// Appends a record, which is synced soon.
    #[inline]
    pub(crate) fn append(&self, entry: &Entry<'_>) -> Result<Offset> {
        let offset = self.append_at(entry, unix_millis())?;
        if let Some(appender) = &self.appender {
            appender.flush_soon_if_strict();
        }
        Ok(offset)
    }

    /// Appends one record or more with nothing between them, or on an error none.
    #[inline]
    pub(crate) fn append_all<'a>(
        &self,
        entries: impl Iterator<Item = Entry<'a>> + Clone,
    ) -> Result<Offset> {
        let appender = self.appender.as_ref().ok_or(Error::ReadOnly)?;
        let last = appender.append_all(entries, unix_millis())?;
        appender.flush_soon_if_strict();
        Ok(last)
    }

    /// Appends a record and waits until it is on disk.
    pub(crate) fn commit(&self, entry: &Entry<'_>) -> Result<Offset> {
        let offset = self.append_at(entry, unix_millis())?;
        self.sync_to(offset.0)?;
        Ok(offset)
    }

    #[inline]
    pub(crate) fn append_at(&self, entry: &Entry<'_>, ts: u64) -> Result<Offset> {
        match &self.appender {
            Some(appender) => appender.append(entry, ts),
            None => Err(Error::ReadOnly),
        }
    }

    /// Waits until everything appended so far is on disk.
    pub(crate) fn sync(&self) -> Result<()> {
        self.sync_to(self.summary().appended)
    }

    fn sync_to(&self, offset: u64) -> Result<()> {
        match &self.appender {
            Some(appender) if !self.is_following() => {
                appender.committer.sync_to(offset)?;
                self.link().map_or(Ok(()), |link| link.wait_for(offset))
            }
            _ => Ok(()),
        }
    }

    /// Syncs, and stores what was appended so far in the checkpoint.
    pub(super) fn checkpoint(&self) -> Result<()> {
        self.appender
            .as_ref()
            .map_or(Ok(()), |appender| appender.committer.checkpoint())
    }

    /// The high watermark: the last offset that readers may see. It takes no lock.
    #[inline]
    pub(crate) fn high(&self) -> u64 {
        self.contents.watermark.get()
    }

    pub(crate) fn summary(&self) -> Summary {
        self.contents.with_state(Summary::of)
    }

    /// Each turn that has not ended, and whether a question of it is open.
    pub(crate) fn open_turns(&self) -> Vec<(TurnId, bool)> {
        self.contents.with_state(|state| {
            state
                .open_turns
                .iter()
                .map(|(turn, depth)| (*turn, *depth > 1))
                .collect()
        })
    }

    /// The last offset, and as of it, for each turn that has not ended, one more than its open
    /// questions.
    pub(crate) fn turn_depths(&self) -> (u64, std::collections::BTreeMap<TurnId, u32>) {
        self.contents
            .with_state(|state| (state.high, state.open_turns.clone()))
    }

    /// The offset of the latest record of a kind.
    pub(crate) fn latest(&self, kind: &str) -> Option<u64> {
        self.contents.with_state(|state| state.latest(kind))
    }

    /// The epoch that a reader of the records up to the present watermark resumes with.
    pub(crate) fn epoch(&self) -> Epoch {
        let own = self.own_epoch.get().filter(|_| !self.is_following());
        own.cloned()
            .unwrap_or_else(|| self.contents.with_state(Checkpoint::epoch))
    }

    /// Whether a reader that was at `offset` in `epoch` holds only records that are still here.
    pub(crate) fn continues(&self, epoch: &Epoch, offset: u64) -> Result<bool> {
        let state = &mut self.contents.tail.lock().end.state;
        if self.role() == Role::Follower {
            // The writer may have begun an epoch in which it has appended nothing yet.
            let stored = self.contents.files.checkpoint()?;
            if !state.has_origin_of(&stored) {
                return Ok(false);
            }
            state.epochs = stored.epochs;
        }
        Ok(state.continues(epoch, offset))
    }

    /// A reader that comes from the writer's host may be ahead of a copy. This waits for what it
    /// has read, and is [`Error::Diverged`] if that is lost.
    pub(crate) fn overtake(&self, epoch: Option<&Epoch>, offset: u64) -> Result<()> {
        let is_behind = || self.is_copy() && self.high() < offset;
        let Some(link) = self.link().filter(|_| is_behind()) else {
            return Ok(());
        };
        let has_ended = |epoch| self.contents.with_state(|state| state.has_ended(epoch));
        link.fill_until(&|| !is_behind() || epoch.is_some_and(has_ended))?;
        if epoch.is_some() && is_behind() {
            let high_watermark = Offset(self.high());
            return Err(Error::Diverged { high_watermark });
        }
        Ok(())
    }

    /// A cursor whose first record is `offset`, which is at most one past the watermark.
    pub(crate) fn cursor(&self, offset: u64) -> Result<Cursor> {
        Cursor::seek(&self.contents, offset)
    }

    /// Reads one record, waiting if strict durability still holds it back.
    pub(crate) fn with_record<T>(
        &self,
        offset: u64,
        look: impl FnOnce(Record<'_>) -> T,
    ) -> Result<T> {
        if offset > self.high() {
            self.sync()?;
        }
        let mut cursor = self.cursor(offset)?;
        if self.appender.is_none() {
            // A link's view of the journal must not wait for the link.
            cursor.reach(self.summary().appended);
        }
        if cursor.has_next() {
            cursor.read().map(look)
        } else {
            Err(self.contents.files.damaged(offset, BAD_FRAME))
        }
    }

    /// Registers `reader` for one wake-up, and returns whether it may sleep: false if record `next`
    /// is there.
    #[must_use]
    pub(crate) fn park(&self, reader: &Arc<dyn Wake>, next: u64) -> bool {
        self.contents.watermark.park(reader, next)
    }

    pub(crate) fn unpark(&self, reader: &Arc<dyn Wake>) {
        self.contents.watermark.forget(reader);
    }

    fn role(&self) -> Role {
        [Role::Copy, Role::Writer, Role::Follower][usize::from(self.role.load(SeqCst))]
    }

    pub(super) fn change_role(&self, from: Role, to: Role) {
        let _ = (self.role).compare_exchange(from as u8, to as u8, SeqCst, SeqCst);
    }

    /// Whether somebody else may be writing, here or on another host.
    pub(crate) fn is_following(&self) -> bool {
        self.role() != Role::Writer
    }

    pub(crate) fn is_copy(&self) -> bool {
        self.role() == Role::Copy
    }

    pub(crate) fn link(&self) -> Option<&dyn Link> {
        Some(&**self.appender.as_ref()?.committer.link.get()?)
    }

    pub(crate) fn has_writer(&self) -> Result<bool> {
        self.contents.files.has_writer()
    }

    /// If it is following, takes in what the writer has appended since.
    pub(crate) fn refresh(&self) -> Result<()> {
        match self.role() {
            Role::Copy => return self.link().map_or(Ok(()), Link::watch),
            Role::Writer => return Ok(()),
            Role::Follower => {}
        }
        let Contents {
            files,
            tail,
            watermark,
            ..
        } = &*self.contents;
        let mut tail = tail.lock();
        let followed = tail.end.refresh(files);
        watermark.advance(tail.end.state.high);
        let first_segment = tail.end.state.first_segment();
        drop(tail);
        self.contents.forget_segments_before(first_segment);
        self.contents.wake_readers();
        match files.folder.is_in_place() {
            Ok(true) => followed,
            Ok(false) => Err(Error::Diverged {
                high_watermark: Offset(self.high()),
            }),
            Err(error) if error.kind() == ErrorKind::NotFound => Err(Error::UnknownSession),
            Err(error) => Err(files.failed("follow")(error)),
        }
    }

    /// Removes what a packing or a rewrite that was cut short has left. This opening must hold the
    /// lock.
    pub(crate) fn tidy(&self) -> Result<()> {
        let state = self.contents.with_state(Clone::clone);
        if self.contents.files.replaced(&state)?.is_empty() {
            return Ok(());
        }
        // The checkpoint that was read may not be on disk, so it is stored again.
        self.locked()?.committer.replace(|_| Ok(()))
    }

    /// The appender, once this opening may store checkpoints.
    pub(super) fn locked(&self) -> Result<&Appender> {
        let appender = self.appender.as_ref().ok_or(Error::ReadOnly)?;
        appender.store_epoch(&mut self.contents.tail.lock())?;
        Ok(appender)
    }

    /// The failed sync after which nothing more is taken.
    pub(crate) fn poison(&self) -> Option<&Error> {
        self.appender.as_ref()?.committer.poison()
    }

    /// Has `task` woken if a sync fails from now on.
    pub(crate) fn on_poison(&self, task: Task) {
        if let Some(appender) = &self.appender {
            appender.committer.on_poison.get_or_init(|| task);
        }
    }

    /// Syncs, stores a checkpoint and gives up the lock. What was appended can still be read.
    pub(crate) fn close(&self) -> Result<()> {
        self.release(true)
    }

    /// Closes it, and from then on follows whoever writes next.
    pub(crate) fn follow(&self) -> Result<()> {
        self.close()?;
        let stored = self.contents.files.checkpoint()?;
        let state = &mut self.contents.tail.lock().end.state;
        recovery::check_origin(state, &stored)?;
        state.epochs = stored.epochs;
        self.change_role(Role::Writer, Role::Follower);
        Ok(())
    }

    /// Gives up the lock, and stores nothing more.
    pub(crate) fn abandon(&self) {
        drop(self.release(false));
    }

    fn release(&self, stores: bool) -> Result<()> {
        let Some(appender) = &self.appender else {
            return Ok(());
        };
        let mut tail = self.contents.tail.lock();
        let was_written = !matches!(tail.access, Access::EpochUnstored);
        if !matches!(tail.access, Access::Refused(_)) {
            tail.access = Access::Refused(Error::Closed);
        }
        drop(tail);
        appender.prealloc.close(&self.contents.files);
        let stored = appender.committer.finish(stores && was_written);
        self.contents.watermark.wake_all(&mut Vec::new());
        self.contents.files.folder.unlock();
        if let Some(link) = self.link() {
            link.close();
        }
        stored
    }
}
