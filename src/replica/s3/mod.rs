//! S3's protocol, and the ways in which AWS's own tools are told how to reach a bucket.
//!
//! The files, each of which uses only those before it: `variables`, `profile`, `http`, `reply`,
//! `credentials`, `process`, `services`, `place`, `source`, `renewal`, `pacing`, `client`.

mod client;
mod credentials;
mod http;
mod pacing;
mod place;
mod process;
mod profile;
mod renewal;
mod reply;
mod services;
mod source;
#[cfg(test)]
mod tests;
mod variables;

pub(super) use self::client::S3;
pub use self::credentials::BucketCredentials;
pub(super) use self::renewal::Renewal;
pub(super) use self::source::Source;
pub(super) use self::variables::Variables;
