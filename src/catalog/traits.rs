//! What a host asks of the place where its sessions are kept: its own store, or a shared bucket.

use std::any::Any;
use std::collections::HashMap;
use std::sync::Arc;

use super::info::SessionInfo;
use super::page::{Page, PageQuery};
use super::remote::BucketMetrics;
use crate::access::{AccessRequest, Admission};
use crate::error::Result;
use crate::id::{Owner, SessionId};
use crate::journal::{Draft, Entry, Journal};

/// With the one that tells if there are more, this is what a bucket lists in one request.
const LIST_PAGE: usize = 999;

/// It is given the records done and their total.
pub(crate) type Progress<'a> = &'a mut dyn FnMut(u64, u64);

/// Replaces the records of a session that is not loaded, in the host's own store.
pub(crate) type Rewrite<'a> = &'a mut dyn FnMut() -> Result<()>;

/// An owner's sessions, each with a number that changes when the session does, if there is one.
pub(crate) type Owned = HashMap<SessionId, Option<u64>>;

/// It does not keep the host alive. Whoever changes a session has claimed it in the registry.
pub(crate) trait Catalog: Any + Send + Sync {
    fn ids(&self) -> Result<Vec<SessionId>>;
    /// The most recently updated first. One that cannot be read is among them, with its error.
    fn list(&self) -> Result<Vec<SessionInfo>>;
    /// Those that pass the query, in the same order.
    fn page(&self, query: &PageQuery<'_>) -> Result<Page>;
    fn info(&self, id: &SessionId) -> Result<SessionInfo>;
    /// It fails for a session that does not exist, or is too damaged to tell.
    fn owner(&self, id: &SessionId) -> Result<Option<Owner>>;
    /// It opens no session that it can avoid, so one that has just gone may be among them.
    fn owned_by(&self, owner: &Owner) -> Result<Owned>;
    /// Like `list`, from every page of one owner's sessions, or of everyone's.
    fn list_of(&self, owner: Option<&Owner>) -> Result<Vec<SessionInfo>> {
        let (mut sessions, mut query) = (Vec::new(), PageQuery::default());
        (query.owner, query.size) = (owner, LIST_PAGE);
        loop {
            let page = self.page(&query)?;
            sessions.extend(page.sessions);
            query.after = page.next;
            if query.after.is_none() {
                return Ok(sessions);
            }
        }
    }
    fn verify(&self, id: &SessionId, progress: Progress<'_>) -> Result<u64>;
    /// Whether the host's own store is only a cache, in which a session is current once it is loaded.
    fn is_remote(&self) -> bool;
    /// How to admit a request that claims to come from another host with the same sessions.
    fn admission_of_hosts(&self, _: &AccessRequest) -> Option<Admission> {
        None
    }

    fn create(&self, id: &SessionId, first: &Entry<'_>) -> Result<Arc<Journal>>;
    /// Makes a session of a fork or an import.
    fn publish(&self, id: &SessionId, draft: Draft) -> Result<()>;
    /// For a session that is being loaded.
    fn open(&self, id: &SessionId) -> Result<Arc<Journal>>;
    /// Has a loaded copy take in all that was acknowledged before this call.
    fn catch_up(&self, _: &SessionId) -> Result<()> {
        Ok(())
    }
    fn check_repairable(&self) -> Result<()> {
        Ok(())
    }
    /// Calls `rewrite` on the whole session, and then replaces every other copy that it keeps.
    fn rewrite(&self, id: &SessionId, rewrite: Rewrite<'_>) -> Result<()>;
    /// `unloaded` is its journal, if this host had it loaded until now.
    fn delete(&self, id: &SessionId, unloaded: Option<&Journal>) -> Result<()>;

    /// Whether pruning may remove it.
    fn is_unused(&self, info: &SessionInfo) -> bool;
    /// False if the session has been used since `info` was read, when it ended at `high`.
    fn delete_if_unchanged(&self, info: &SessionInfo, high: u64) -> Result<bool>;

    /// Why sessions cannot be served now.
    fn check_ready(&self) -> Result<()> {
        Ok(())
    }
    fn bucket_metrics(&self) -> Option<BucketMetrics>;

    /// Ends the waits that would hold up a shutdown.
    fn begin_shutdown(&self) {}
    /// For when every session is closed. It fails if records were not kept as promised.
    fn finish_shutdown(&self) -> Result<()>;
}

/// Keeps a second copy of the sessions in the host's own store.
pub(crate) trait Backup: Send + Sync {
    /// Copies what is appended to a journal that has been opened for writing.
    fn follow(&self, id: &SessionId, journal: &Arc<Journal>);
    /// A session has appeared whole, and is not open.
    fn note_added(&self, id: &SessionId);
    /// As [`Catalog::rewrite`].
    fn rewrite(&self, id: &SessionId, rewrite: Rewrite<'_>) -> Result<()>;
    fn metrics(&self) -> BucketMetrics;
    fn finish(&self);
}
