//! Sessions that are kept in a shared bucket, of which the host's own store is a cache.

use std::any::Any;
use std::sync::Arc;

use super::listing;
use super::vouching::{Vouched, is_voucher};
use crate::access::{AccessRequest, Admission};
use crate::catalog::{
    BucketMetrics, Catalog, Local, Owned, Page, PageQuery, Progress, SessionInfo,
};
use crate::error::{Error, Result};
use crate::host::sessions::Inner;
use crate::id::{Owner, SessionId};
use crate::journal::{Draft, Entry, Journal};
use crate::replica::Shared;

pub(super) struct InBucket {
    pub(super) shared: Arc<Shared>,
    pub(super) cache: Local,
}

impl Inner {
    /// The bucket, if this host shares one with others.
    pub(crate) fn shared(&self) -> Option<&Arc<Shared>> {
        let catalog: &dyn Any = &*self.catalog;
        Some(&catalog.downcast_ref::<InBucket>()?.shared)
    }
}

impl Catalog for InBucket {
    fn ids(&self) -> Result<Vec<SessionId>> {
        self.shared.bucket().ids()
    }

    fn list(&self) -> Result<Vec<SessionInfo>> {
        self.list_of(None)
    }

    fn page(&self, query: &PageQuery<'_>) -> Result<Page> {
        listing::page(&self.shared, &self.cache, query)
    }

    fn is_remote(&self) -> bool {
        true
    }

    fn admission_of_hosts(&self, request: &AccessRequest) -> Option<Admission> {
        (request.capability().is_some_and(is_voucher))
            .then(|| Admission::Custom(Arc::new(Vouched(Arc::clone(&self.shared)))))
    }

    fn info(&self, id: &SessionId) -> Result<SessionInfo> {
        match self.cache.loaded(id) {
            Some(loaded) if !loaded.is_copy() => self.cache.info(id),
            _ => listing::info(&self.shared, id),
        }
    }

    fn owner(&self, id: &SessionId) -> Result<Option<Owner>> {
        match self.cache.loaded(id) {
            Some(loaded) => Ok(loaded.created().owner.clone()),
            None => Ok(self.shared.bucket().live_head(id)?.head.about.owner),
        }
    }

    fn owned_by(&self, owner: &Owner) -> Result<Owned> {
        let stamped = |(id, ts)| {
            // The head of a session that this host holds is behind.
            let stamp = self.cache.held(&id).is_none().then_some(ts);
            (id, stamp)
        };
        Ok((self
            .shared
            .bucket()
            .owned_by(owner)?
            .into_iter()
            .map(stamped))
        .collect())
    }

    fn verify(&self, id: &SessionId, progress: Progress<'_>) -> Result<u64> {
        self.shared.verify(id, progress)
    }

    fn create(&self, id: &SessionId, first: &Entry<'_>) -> Result<Arc<Journal>> {
        self.shared.create(id, first)
    }

    fn publish(&self, id: &SessionId, draft: Draft) -> Result<()> {
        if self.info(id).is_ok() {
            return Err(Error::Invalid(format!("the session {id} exists already")));
        }
        let store = &*self.cache.store;
        draft.publish(store)?;
        (self.shared.upload(id)).inspect_err(|_| drop(Journal::delete(store, id)))
    }

    fn open(&self, id: &SessionId) -> Result<Arc<Journal>> {
        self.shared.open(id)
    }

    fn catch_up(&self, id: &SessionId) -> Result<()> {
        if !self.cache.loaded(id).is_some_and(|loaded| loaded.is_copy()) {
            return Ok(());
        }
        match self.shared.catch_up(id) {
            Err(outage @ Error::Io { .. }) => Err(outage),
            // Any other failure unloads it when it is next refreshed.
            _ => Ok(()),
        }
    }

    fn check_repairable(&self) -> Result<()> {
        Err(Error::invalid("a session in a bucket cannot be repaired"))
    }

    fn rewrite(&self, id: &SessionId, rewrite: &mut dyn FnMut() -> Result<()>) -> Result<()> {
        self.shared.rewrite(id, rewrite)
    }

    fn delete(&self, id: &SessionId, _: Option<&Journal>) -> Result<()> {
        self.shared.delete(id, None).map(drop)
    }

    fn is_unused(&self, info: &SessionInfo) -> bool {
        let head = self.shared.bucket().live_head(&info.id);
        !info.is_open && head.is_ok_and(|tagged| !tagged.head.about.unfinished)
    }

    fn delete_if_unchanged(&self, info: &SessionInfo, high: u64) -> Result<bool> {
        match self.shared.delete(&info.id, Some(high)) {
            Err(Error::UnknownSession) => Ok(false),
            deleted => deleted,
        }
    }

    fn check_ready(&self) -> Result<()> {
        self.shared.check_ready()
    }

    fn bucket_metrics(&self) -> Option<BucketMetrics> {
        Some(self.shared.metrics())
    }

    fn begin_shutdown(&self) {
        self.shared.begin_shutdown();
    }

    fn finish_shutdown(&self) -> Result<()> {
        self.shared.finish_shutdown()
    }
}
