//! Ordered records: append, cursor and recovery. It knows nothing of what a record means, of ACP or
//! of clients. `docs/journal.md` has the format.
//!
//! The files, each of which uses only those before it: `record`, `backend`, `format`, `supplied`,
//! `pacer`, `options`, `watermark`, `files`, `recovery`, `contents`, `cursor`, `prealloc`, `link`,
//! `commit`, `prefault`, `flush`, `append`, `summary`, `handle`, `draft`, `shipping`, `copy`,
//! `removal`, `packing`, `repair`.
//!
//! Lock order: `Appender::prefaulter`, `Committer::is_finished`, `Committer::syncing`,
//! `Contents::tail`, `Contents::staged_epoch`, `Prealloc::next`, `Contents::maps`, `Watermark::parked`, `Pacer::queue`. Only
//! `prefaulter`, `is_finished`, `tail`, `staged_epoch` and `next` are ever held while the disk is waited for.

mod append;
mod backend;
mod backup_note;
mod commit;
mod contents;
mod copy;
mod cursor;
mod draft;
mod files;
mod flush;
mod format;
mod handle;
mod link;
mod options;
mod pacer;
mod packing;
mod prealloc;
mod prefault;
mod primitives;
mod record;
mod recovery;
mod removal;
mod repair;
mod shipping;
mod summary;
mod supplied;
#[cfg(test)]
pub(crate) mod tests;
mod watermark;

pub(crate) use self::backend::directory::Directory;
#[cfg(feature = "web")]
pub(crate) use self::backend::locking::check_locks_hold;
pub(crate) use self::backend::map::Map;
pub(crate) use self::backend::memory::Memory;
pub(crate) use self::backend::traits::Backend;
pub(crate) use self::backup_note::BackupNote;
pub(crate) use self::copy::DraftCopy;
pub(crate) use self::cursor::{Cursor, Run};
pub(crate) use self::draft::Draft;
#[cfg(fuzzing)]
pub(crate) use self::format::block::seal as seal_block;
pub(crate) use self::format::block::{Block, BlockHeader, BlockWriter};
pub(crate) use self::format::checkpoint::Opening;
pub(crate) use self::handle::Journal;
pub(crate) use self::link::Link;
pub use self::options::Durability;
pub(crate) use self::options::Options;
pub(crate) use self::pacer::Pacer;
pub(crate) use self::packing::Packing;
pub(crate) use self::record::{Entry, Nesting};
pub use self::record::{Record, RecordBuf, Taint};
pub use self::repair::Repair;
pub(crate) use self::repair::repair;
pub(crate) use self::supplied::Supplied;
pub(crate) use self::watermark::Wake;
