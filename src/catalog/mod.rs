//! Which sessions there are, and a page of them at a time. `Catalog` is all that a host asks of the
//! place where they are kept. `Local` is that for the host's own store.
//!
//! The files, each of which uses only those before it: `index`, `info`, `project`, `page`, `remote`, `traits`, `owners`,
//! `pager`, `local`.

mod index;
mod info;
mod local;
mod owners;
mod page;
mod pager;
mod project;
mod remote;
mod traits;

pub(crate) use self::index::file::Index;
pub use self::info::{BackupInfo, SessionInfo, SessionState};
pub(crate) use self::local::Local;
pub(crate) use self::page::{Candidate, Page, PageQuery, Place};
pub use self::project::Project;
pub use self::remote::BucketMetrics;
pub(crate) use self::traits::{Backup, Catalog, Owned, Progress};
