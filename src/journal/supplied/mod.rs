//! Puts the journal on a store that the host supplies. Its maps are anonymous memory, and a sync
//! hands the store the frames that it lacks.
//!
//! The files, each of which uses only those before it: `layout`, `connection`, `deletion`, `mark`,
//! `segment`, `folder`, `store`. Lock order: `Handle::state`, then `Lock::writer`.

mod connection;
mod deletion;
mod folder;
mod layout;
mod mark;
mod segment;
mod store;

pub(crate) use self::store::Supplied;
