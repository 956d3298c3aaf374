//! Who may attach: the funnel, grants, policies and tokens. It knows nothing of journals or
//! sockets.
//!
//! Every attach, and every method that a client calls, needs a [`Grant`]. A [`Policy`] hands them
//! out, and nothing but a well-formed grant in good time admits. The host's own trouble is an error
//! of its own, and never a denial.

mod funnel;
mod grant;
mod keys;
mod operation;
mod policy;
mod stored_owner;
mod token;

#[cfg(feature = "web")]
pub(crate) use self::funnel::undecided;
pub(crate) use self::funnel::{Admission, Funnel};
pub use self::grant::{Actor, Grant, Scope};
pub use self::keys::{Keyring, PrivateKey};
pub use self::operation::Operation;
pub(crate) use self::policy::Capability;
pub use self::policy::{AccessRequest, LocalPolicy, Peer, Policy, Transport};
pub(crate) use self::token::names_a_tenant;
pub use self::token::{TokenBuilder, TokenError, TokenPolicy, verify_token};
