//! `rejoin web`, `share`, `devices` and `revoke`.

mod link;
mod notify;
mod serve;
mod sharing;
mod starter;
mod told;

pub use self::serve::run;
pub use self::sharing::{devices, revoke, share};
