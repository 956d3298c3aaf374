//! Any ACP agent on stdio, as an [`Agent`](crate::Agent). It takes the same path through turns and
//! the journal as any other.
//!
//! The files, each of which uses only those before it: `settings`, `routes`, `process`, `inbound`,
//! `supervisor`, `restore`, `wrapped`, `factory`.

mod factory;
mod inbound;
mod process;
mod restore;
mod routes;
mod settings;
mod supervisor;
mod wrapped;

pub use self::factory::ChildAgent;
