//! Gives a host its bucket, as its catalogue or as its backup.

use std::sync::Arc;

use super::in_bucket::InBucket;
use crate::catalog::{self, BucketMetrics, Catalog, Local};
use crate::error::Result;
use crate::host::builder::{HostBuilder, Replicator};
use crate::host::sessions::Host;
use crate::id::SessionId;
use crate::journal::Journal;
use crate::replica::{Backup, Replica, Replication, ReplicationMode};

impl HostBuilder {
    /// Keeps the sessions in an S3 bucket too. If the bucket is shared, opening the host fails
    /// unless it can be reached and honours conditional writes.
    pub fn replicate(mut self, replication: Replication) -> Self {
        self.replication = Some(Box::new(replication));
        self
    }
}

impl Replicator for Replication {
    fn is_remote(&self) -> bool {
        self.mode == ReplicationMode::Shared
    }

    fn catalog(&self, mut local: Local, resumes_turns: bool) -> Result<Arc<dyn Catalog>> {
        let (store, options) = (&local.store, &local.options);
        match Replica::start(self, store, options, local.is_read_only, resumes_turns)? {
            Replica::Shared(shared) => Ok(Arc::new(InBucket {
                shared,
                cache: local,
            })),
            Replica::Backup(backup) => {
                local.backup = Some(Arc::new(backup));
                Ok(Arc::new(local))
            }
        }
    }

    fn start(&self, host: &Host) -> Result<()> {
        host.join_cluster()
    }
}

impl catalog::Backup for Arc<Backup> {
    fn follow(&self, id: &SessionId, journal: &Arc<Journal>) {
        self.ship(id, journal);
    }

    fn note_added(&self, id: &SessionId) {
        self.note_behind(id.clone());
    }

    fn rewrite(&self, id: &SessionId, rewrite: &mut dyn FnMut() -> Result<()>) -> Result<()> {
        self.replace(id, rewrite)
    }

    fn metrics(&self) -> BucketMetrics {
        Backup::metrics(self)
    }

    fn finish(&self) {
        self.shut_down();
    }
}
