//! How one host tells another whom it acts for.
//!
//! It signs the caller's grant with its run's key, whose public half is in its heartbeat. So the
//! hosts that trust each other are those that can write to the bucket.

use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

use crate::access::{AccessRequest, Actor, Grant, Policy, Scope};
use crate::error::{BoxError, Error, Result};
use crate::replica::{Beat, Shared};

const PREFIX: &str = "RJH1.";
/// A connection that outlasts it is made again.
const LIFE: Duration = Duration::from_secs(3600);

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Claims {
    from: String,
    to: String,
    session: Option<String>,
    actor: String,
    scope: Scope,
    is_delegate: bool,
    /// In Unix seconds.
    expires: u64,
}

/// A capability that gives `grant` on the host `to`, and on no other.
pub(crate) fn vouch(shared: &Shared, to: &Beat, grant: &Grant) -> Result<String> {
    // A voucher names no tenant, so it must name the session that this host found to be the tenant's.
    if grant.has_expired() || (grant.tenant().is_some() && grant.session().is_none()) {
        return Err(Error::Denied);
    }
    let latest = SystemTime::now() + LIFE;
    let expiry = grant.expiry().map_or(latest, |expiry| expiry.min(latest));
    let claims = Claims {
        from: shared.run().to_owned(),
        to: to.run.clone(),
        session: grant.session().map(str::to_owned),
        actor: grant.actor().id().to_owned(),
        scope: grant.scope(),
        is_delegate: grant.is_delegate,
        expires: (expiry.duration_since(UNIX_EPOCH).unwrap_or_default()).as_secs(),
    };
    let claims = serde_json::to_vec(&claims).map_err(Error::invalid)?;
    let statement = format!("{PREFIX}{}", hex::encode(claims));
    Ok(format!("{statement}.{}", shared.sign(&statement)))
}

pub(crate) fn is_voucher(capability: &str) -> bool {
    capability.starts_with(PREFIX)
}

/// Admits those whom another live host vouches for. One whose heartbeat has stopped may have lost
/// only the bucket, so it can still cancel.
pub(crate) struct Vouched(pub(crate) Arc<Shared>);

impl Policy for Vouched {
    fn authorize(&self, request: &AccessRequest) -> Result<Grant, BoxError> {
        let parts = request.capability().and_then(|text| text.rsplit_once('.'));
        let (statement, proof) = parts.ok_or("it has no signature")?;
        let claims = hex::decode(statement.strip_prefix(PREFIX).ok_or("it is no voucher")?);
        let claims: Claims = serde_json::from_slice(&claims.map_err(Error::invalid)?)?;
        let covers = claims.session.is_none() || claims.session.as_deref() == request.session();
        if claims.to != self.0.run() || !covers {
            return Err("it is for another host or session".into());
        }
        let (alive, earlier) = (self.0.peer(&claims.from), self.0.once_seen(&claims.from));
        let is_alive = matches!(alive, Ok(Some(_)));
        let peer = earlier.map_or(alive, |earlier| Ok(Some(earlier)))?;
        if !peer.is_some_and(|peer| peer.has_signed(statement, proof)) {
            return Err("no known host has signed it".into());
        }
        let expiry = UNIX_EPOCH.checked_add(Duration::from_secs(claims.expires));
        let mut grant = Grant::new(
            request.session(),
            Actor::new(claims.actor),
            claims.scope,
            "host",
        )
        .with_expiry(expiry.ok_or("its expiry is out of range")?);
        (grant.is_delegate, grant.is_relayed) = (claims.is_delegate, true);
        grant.only_cancels = !is_alive;
        Ok(grant)
    }

    fn is_built_in(&self) -> bool {
        true
    }
}
