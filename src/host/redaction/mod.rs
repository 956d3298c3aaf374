//! Takes secrets out of a session's records.
//!
//! The files, each of which uses only those before it: `secrets`, `walk`, `edits`, `finder`, `session`.

mod edits;
mod finder;
mod secrets;
mod session;
mod walk;

pub(super) use self::edits::Edits;
pub(super) use self::finder::find;
pub use self::secrets::Secrets;
pub use self::session::Redaction;
