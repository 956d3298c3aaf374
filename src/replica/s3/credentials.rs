//! A key to a bucket.

use std::fmt;
use std::time::SystemTime;

use serde::Deserialize;

use crate::error::{Error, Result};

/// What a host gives [`Replication::credentials`](crate::Replication::credentials).
#[derive(Clone, PartialEq, Eq)]
#[must_use]
pub struct BucketCredentials {
    pub(super) key: rusty_s3::Credentials,
    pub(super) expiry: Option<SystemTime>,
}

impl BucketCredentials {
    /// An access key, with a session token if it is temporary.
    pub fn new(id: &str, secret: &str, token: Option<&str>) -> Self {
        let key = match token.filter(|token| !token.is_empty()) {
            Some(token) => rusty_s3::Credentials::new_with_token(id, secret, token),
            None => rusty_s3::Credentials::new(id, secret),
        };
        Self { key, expiry: None }
    }

    /// They are asked for again before this time.
    pub fn expiring(mut self, time: SystemTime) -> Self {
        self.expiry = Some(time);
        self
    }

    /// As a `credential_process` prints them, and as a container's or an instance's service does.
    pub(crate) fn from_json(json: &[u8]) -> Result<Self> {
        #[derive(Deserialize)]
        #[serde(rename_all = "PascalCase")]
        struct Printed {
            access_key_id: String,
            secret_access_key: String,
            #[serde(alias = "Token")]
            session_token: Option<String>,
            expiration: Option<String>,
        }
        // The parser's message may quote a secret.
        let own: Printed = serde_json::from_slice(json)
            .map_err(|_| Error::invalid("it gave no JSON with AccessKeyId and SecretAccessKey"))?;
        let token = own.session_token.as_deref();
        Self::new(&own.access_key_id, &own.secret_access_key, token)
            .until(own.expiration.as_deref())
    }

    pub(super) fn until(mut self, time: Option<&str>) -> Result<Self> {
        let time = time.map(str::parse::<jiff::Timestamp>).transpose();
        let time = time.map_err(|_| Error::invalid("its Expiration is no time with a zone"))?;
        self.expiry = time.map(SystemTime::from);
        Ok(self)
    }
}

impl fmt::Debug for BucketCredentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BucketCredentials")
            .field("expiry", &self.expiry)
            .finish_non_exhaustive()
    }
}
