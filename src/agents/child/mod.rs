//! Any ACP agent on stdio, as an [`Agent`](crate::Agent). It takes the same path through turns and
//! the journal as any other.
//!
//! A `Launcher` holds the command. It has a `Supervisor` for each kind of editor, since an agent is
//! told once what its client can do, and a supervisor runs one `Process` at a time. A session is
//! bound to a session of the agent's in one of those processes.
//!
//! The files, each of which uses only those before it: `settings`, `disk`, `output`, `editors`,
//! `handover`, `route`, `routes`, `process`, `steering`, `requests`, `inbound`, `supervisor`, `own_sessions`, `binding`, `wrapped`,
//! `launcher`, `factory`.
//!
//! Lock order: `Supervisor::starting`, `Supervisor::current`, `Routes`, and then a session's.

mod binding;
mod disk;
mod editors;
mod factory;
mod handover;
mod inbound;
mod launcher;
mod output;
mod own_sessions;
mod process;
mod requests;
mod route;
mod routes;
mod settings;
mod steering;
mod supervisor;
mod wrapped;

pub use self::factory::ChildAgent;
