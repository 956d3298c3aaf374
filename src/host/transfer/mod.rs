//! A session as one file, and back. `docs/library.md` has the formats.
//!
//! The files, each of which uses only those before it: `line`, `seal`, `export`, `import`.

mod export;
mod import;
mod line;
mod seal;

pub use self::export::Export;
pub use self::import::Import;
