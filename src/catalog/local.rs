//! Sessions that are kept in the host's own store.

use std::sync::Arc;

use super::index::entry::{self, Hashes, State};
use super::index::file::Index;
use super::info::{SessionInfo, SessionState};
use super::owners::Owners;
use super::page::{Page, PageQuery};
use super::pager::{LastListing, Source};
use super::remote::BucketMetrics;
use super::traits::{Backup, Catalog, Owned, Progress, Rewrite};
use crate::error::{Error, Result};
use crate::id::{Owner, SessionId};
use crate::journal::{Backend, Draft, Entry, Journal, Options};
use crate::session::{Created, Loaded, latest_if_any_unfinished};

type FindLoaded = dyn Fn(&SessionId) -> Option<Arc<Loaded>> + Send + Sync;

#[derive(Clone)]
pub(crate) struct Local {
    pub(crate) store: Arc<dyn Backend>,
    pub(crate) options: Options,
    pub(crate) is_read_only: bool,
    pub(crate) find_loaded: Arc<FindLoaded>,
    /// Only a directory has one.
    pub(crate) index: Option<Arc<Index>>,
    pub(crate) backup: Option<Arc<dyn Backup>>,
    pub(crate) last_listing: Arc<LastListing>,
    pub(crate) owners: Arc<Owners>,
}

impl Local {
    pub(crate) fn loaded(&self, id: &SessionId) -> Option<Arc<Loaded>> {
        (self.find_loaded)(id)
    }

    /// The session, if this host writes it.
    pub(crate) fn held(&self, id: &SessionId) -> Option<Arc<Loaded>> {
        (self.loaded(id)).filter(|loaded| !loaded.journal().is_following())
    }

    /// Any session's journal, loaded or not. With a shared bucket, it may be behind.
    pub(crate) fn journal(&self, id: &SessionId) -> Result<Arc<Journal>> {
        match self.held(id) {
            Some(loaded) => Ok(Arc::clone(loaded.journal())),
            None => Journal::open_read_only(&*self.store, id),
        }
    }

    /// The directory's time, which changes as sessions come and go.
    pub(crate) fn modified(&self) -> Option<u64> {
        self.index.as_ref().map(|index| index.modified())
    }

    /// `modified_before` is the directory's time before a new session's folder was added.
    pub(crate) fn note_loaded(&self, loaded: &Loaded, modified_before: Option<u64>) {
        (self.owners).note(loaded.id(), loaded.created().owner.as_ref());
        if let Some(index) = self.index.as_ref().filter(|_| !self.is_read_only) {
            let entry = index_entry(loaded, State::Unsettled);
            match modified_before {
                Some(_) => index.note(&entry, modified_before),
                None => index.note_loading(&entry),
            }
        }
    }

    /// For a fork or an import. `modified_before` is the directory's time before it was drafted.
    pub(crate) fn note_published(
        &self,
        id: &SessionId,
        owner: Option<&Owner>,
        modified_before: Option<u64>,
    ) {
        self.owners.note(id, owner);
        if let Some(index) = &self.index
            && let Ok(info) = self.info(id)
        {
            index.note(&info.index_entry(), modified_before);
        }
    }

    fn with_source<T>(&self, read: impl FnOnce(Source<'_>) -> T) -> T {
        read(Source {
            catalog: self,
            index: self.index.as_deref(),
            last_listing: &self.last_listing,
            held: &|id| self.held(id),
            sessions_of: &|owner| self.owners.sessions_of(owner, self),
        })
    }

    /// For while the journal is still locked, so that no later writer's entry is overridden.
    pub(crate) fn note_closing(&self, id: &SessionId) {
        if let Some((index, held)) = self.index.as_ref().zip(self.held(id)) {
            index.note(&index_entry(&held, State::Closed), None);
        }
    }

    /// `delete` says whether it has removed the session.
    fn noting_removal(
        &self,
        id: &SessionId,
        delete: impl FnOnce() -> Result<bool>,
    ) -> Result<bool> {
        let modified_before = self.modified();
        let is_removed = delete()?;
        if is_removed {
            self.owners.note_removed(id);
        }
        if let Some(index) = self.index.as_ref().filter(|_| is_removed) {
            index.note(&entry::Entry::bare(id, State::Removed), modified_before);
        }
        Ok(is_removed)
    }

    /// Whether this host makes a backup, and that lacks some of the session.
    fn awaits_backup(&self, info: &SessionInfo) -> bool {
        // Only a directory keeps track of that.
        self.backup.is_some()
            && self.index.is_some()
            && (info.backup.as_ref()).map(|own| own.high_watermark) < info.high_watermark
    }

    fn backed_up(&self, id: &SessionId, journal: Arc<Journal>) -> Arc<Journal> {
        self.backup.iter().for_each(|own| own.follow(id, &journal));
        journal
    }
}

fn index_entry(loaded: &Loaded, state: State) -> entry::Entry {
    let moved = Created::as_moved(loaded.journal());
    let Created { cwd, agent, owner } = moved.as_ref().unwrap_or(loaded.created());
    entry::Entry {
        id: loaded.id().clone(),
        ts: loaded.journal().summary().ts,
        state,
        hashes: Hashes::of(Some(cwd), agent.as_deref(), owner.as_ref()),
    }
}

impl Catalog for Local {
    fn ids(&self) -> Result<Vec<SessionId>> {
        Journal::ids(&*self.store)
    }

    fn list(&self) -> Result<Vec<SessionInfo>> {
        let mut sessions = Vec::new();
        for id in self.ids()? {
            match self.info(&id) {
                Ok(info) => sessions.push(info),
                Err(Error::UnknownSession) => {}
                Err(error) => return Err(error),
            }
        }
        sessions.sort_unstable_by(|a, b| (b.updated, &b.id).cmp(&(a.updated, &a.id)));
        Ok(sessions)
    }

    fn page(&self, query: &PageQuery<'_>) -> Result<Page> {
        self.with_source(|source| source.page(query))
    }

    fn owner(&self, id: &SessionId) -> Result<Option<Owner>> {
        match self.loaded(id) {
            Some(loaded) => Ok(loaded.created().owner.clone()),
            None => Ok(Created::read(&*self.journal(id)?)?.owner),
        }
    }

    fn owned_by(&self, owner: &Owner) -> Result<Owned> {
        self.with_source(|source| source.owned_by(owner))
    }

    fn info(&self, id: &SessionId) -> Result<SessionInfo> {
        let read = (self.journal(id)).and_then(|journal| SessionInfo::read(id, &journal, 0));
        // The size is taken last, so that it also tells if the session was removed meanwhile.
        match (read, Journal::size(&*self.store, id)) {
            (Ok(info), size) => Ok(SessionInfo {
                bytes: size.unwrap_or(0),
                ..info
            }),
            (Err(gone @ Error::UnknownSession), _) | (_, Err(gone @ Error::UnknownSession)) => {
                Err(gone)
            }
            // That says nothing about the session.
            (Err(error), _) if error.is_scarcity() => Err(error),
            (Err(error), size) => Ok(SessionInfo::damaged(id, error, size.unwrap_or(0))),
        }
    }

    fn is_remote(&self) -> bool {
        false
    }

    fn verify(&self, id: &SessionId, progress: Progress<'_>) -> Result<u64> {
        Journal::verify(&*self.store, id, progress)
    }

    fn create(&self, id: &SessionId, first: &Entry<'_>) -> Result<Arc<Journal>> {
        Ok(self.backed_up(id, Journal::create(&*self.store, id, first, &self.options)?))
    }

    fn publish(&self, id: &SessionId, draft: Draft) -> Result<()> {
        draft.publish(&*self.store)?;
        self.backup.iter().for_each(|own| own.note_added(id));
        Ok(())
    }

    fn open(&self, id: &SessionId) -> Result<Arc<Journal>> {
        if self.is_read_only {
            return Journal::open_read_only(&*self.store, id);
        }
        Ok(self.backed_up(id, Journal::open(&*self.store, id, &self.options)?))
    }

    fn rewrite(&self, id: &SessionId, rewrite: Rewrite<'_>) -> Result<()> {
        let mut noting = || {
            rewrite()?;
            if let Some(index) = &self.index {
                index.note(&self.info(id)?.index_entry(), None);
            }
            Ok(())
        };
        match &self.backup {
            Some(backup) => backup.rewrite(id, &mut noting),
            None => noting(),
        }
    }

    fn delete(&self, id: &SessionId, unloaded: Option<&Journal>) -> Result<()> {
        let delete = || match unloaded.filter(|journal| !journal.is_following()) {
            Some(journal) => journal.delete_closed(),
            None => Journal::delete(&*self.store, id),
        };
        self.noting_removal(id, || delete().map(|()| true))
            .map(drop)
    }

    /// Of a session that another process holds, nothing says who is attached.
    fn is_unused(&self, info: &SessionInfo) -> bool {
        let waits_to_resume = || {
            let journal = self.journal(&info.id);
            let unfinished = journal.and_then(|journal| latest_if_any_unfinished(&journal));
            !matches!(unfinished, Ok(None))
        };
        info.state == SessionState::Idle
            && !waits_to_resume()
            && !self.awaits_backup(info)
            && match self.loaded(&info.id) {
                Some(loaded) => {
                    loaded.is_idle() && !(info.is_open && loaded.journal().is_following())
                }
                None => !info.is_open,
            }
    }

    fn delete_if_unchanged(&self, info: &SessionInfo, high: u64) -> Result<bool> {
        let delete = || Journal::delete_unless_past(&*self.store, &info.id, high, info.ts());
        match self.noting_removal(&info.id, delete) {
            Err(Error::Locked(_) | Error::UnknownSession) => Ok(false),
            deleted => deleted,
        }
    }

    fn bucket_metrics(&self) -> Option<BucketMetrics> {
        self.backup.as_ref().map(|own| own.metrics())
    }

    fn finish_shutdown(&self) -> Result<()> {
        self.backup.iter().for_each(|own| own.finish());
        Ok(())
    }
}
