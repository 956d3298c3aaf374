//! `RXC1.<claims>.<signature>`: a signed right to one session or to one tenant's, for a limited time.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use ed25519_dalek::{Signature, Signer};
use serde::de::IgnoredAny;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::value::{RawValue, to_raw_value};

use super::grant::{Actor, Grant, Scope, TENANT_TOKEN};
use super::keys::{Keyring, PrivateKey};
use super::operation::Operation;
use super::policy::{AccessRequest, Policy, Transport};
use crate::error::{BoxError, Error, Result};
use crate::id::{Owner, SessionId};

const PREFIX: &str = "RXC1.";
const LONGEST: usize = 4096;
/// The year 2100.
const LATEST_EXPIRY: u64 = 4_102_444_800;
const CLOCK_SKEW: u64 = 60;
const HOUR: Duration = Duration::from_secs(60 * 60);
const MONTH: Duration = Duration::from_secs(30 * 24 * 60 * 60);

#[derive(Debug, Clone, Serialize, Deserialize)]
struct Claims {
    kid: String,
    #[serde(
        default,
        deserialize_with = "present",
        skip_serializing_if = "Option::is_none"
    )]
    sid: Option<String>,
    #[serde(
        default,
        deserialize_with = "present",
        skip_serializing_if = "Option::is_none"
    )]
    tnt: Option<Owner>,
    act: BTreeMap<String, Box<RawValue>>,
    iat: u64,
    exp: u64,
    #[serde(
        default,
        deserialize_with = "present",
        skip_serializing_if = "Option::is_none"
    )]
    surf: Option<Vec<String>>,
    #[serde(
        default,
        deserialize_with = "present",
        skip_serializing_if = "Option::is_none"
    )]
    scp: Option<String>,
    #[serde(default, deserialize_with = "present", skip_serializing)]
    min_offset: Option<IgnoredAny>,
}

/// A claim that is `null` is garbled, not absent.
fn present<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    claim: D,
) -> Result<Option<T>, D::Error> {
    T::deserialize(claim).map(Some)
}

/// Why a token admits nobody. It quotes nothing of the token.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("the token {0}")]
pub struct TokenError(&'static str);

/// Checks the token that `request` brings. It reads no keyring and no clock. Only for a tenant's
/// token that is otherwise good does it ask for the session's [owner](AccessRequest::owner).
pub fn verify_token(
    request: &AccessRequest,
    keyring: &Keyring,
    now: SystemTime,
) -> Result<Grant, TokenError> {
    let require = |holds: bool, flaw| if holds { Ok(()) } else { Err(TokenError(flaw)) };
    let token = request.capability().ok_or(TokenError("is missing"))?;
    require(token.len() <= LONGEST, "is too long")?;
    let (signed, claims, signature) = take_apart(token).ok_or(TokenError("is malformed"))?;
    let key = keyring
        .0
        .get(&claims.kid)
        .ok_or(TokenError("names an unknown key"))?;
    require(
        key.verify_strict(signed.as_bytes(), &signature).is_ok(),
        "has a bad signature",
    )?;

    require(
        claims.sid.is_some() != claims.tnt.is_some(),
        "must name either a session or a tenant",
    )?;
    require(
        claims.tnt.is_some() || request.session() == claims.sid.as_deref(),
        "is for another session",
    )?;
    let actor = claims
        .act
        .get("id")
        .and_then(|id| serde_json::from_str::<String>(id.get()).ok());
    let actor = actor
        .filter(|id| !id.is_empty())
        .ok_or(TokenError("has no actor id"))?;
    require(
        request.actor().is_none_or(|known| known.id() == actor),
        "is for another actor",
    )?;
    require(
        0 < claims.iat && claims.iat < claims.exp && claims.exp <= LATEST_EXPIRY,
        "has impossible times",
    )?;
    let now = now.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
    require(now < claims.exp, "has expired")?;
    require(claims.iat <= now + CLOCK_SKEW, "is from the future")?;
    let here = |surface: &String| {
        request.transport() != Transport::Unknown && surface == request.transport().surface()
    };
    require(
        claims.surf.is_none_or(|surfaces| surfaces.iter().any(here)),
        "is for another surface",
    )?;
    require(
        claims.min_offset.is_none(),
        "has the reserved claim min_offset",
    )?;
    let scope = claims
        .scp
        .map_or(Ok(Scope::Attach), |name| name.parse())
        .map_err(|_| TokenError("has an unknown scope"))?;

    let grant = |kind: &str| {
        let provenance = format!("{kind}{}", claims.kid);
        Grant::new(request.session(), Actor::new(actor), scope, provenance)
            .with_expiry(UNIX_EPOCH + Duration::from_secs(claims.exp))
    };
    let Some(tenant) = claims.tnt else {
        return Ok(grant("token:").for_guest());
    };
    match request.session() {
        Some(_) => require(request.owner() == Some(&tenant), "is for another tenant")?,
        None => require(
            matches!(request.operation(), Operation::Create | Operation::List),
            "is a tenant's, and the request needs the host's owner",
        )?,
    }
    Ok(grant(TENANT_TOKEN).for_tenant(tenant))
}

/// What the token says of itself, which is not checked.
pub(crate) fn names_a_tenant(token: &str) -> bool {
    token.len() <= LONGEST && take_apart(token).is_some_and(|(_, claims, _)| claims.tnt.is_some())
}

fn take_apart(token: &str) -> Option<(&str, Claims, Signature)> {
    let (signed, signature) = token.rsplit_once('.')?;
    let json =
        String::from_utf8(URL_SAFE_NO_PAD.decode(signed.strip_prefix(PREFIX)?).ok()?).ok()?;
    // Serde would also fill a struct from an array.
    let claims = serde_json::from_str(&json)
        .ok()
        .filter(|_| json.trim_start().starts_with('{'))?;
    Some((
        signed,
        claims,
        Signature::from_slice(&URL_SAFE_NO_PAD.decode(signature).ok()?).ok()?,
    ))
}

/// Admits the holders of `RXC1` tokens. The keyring file is read for each request, so removing a
/// key shuts out its tokens from then on.
#[derive(Debug, Clone)]
pub struct TokenPolicy {
    keyring: PathBuf,
}

impl TokenPolicy {
    /// Fails if the keyring is unusable now.
    pub fn new(keyring: impl Into<PathBuf>) -> Result<Self> {
        let keyring = keyring.into();
        Keyring::load(&keyring)?;
        Ok(Self {
            keyring: std::path::absolute(keyring)
                .map_err(|error| Error::io("find the keyring", error))?,
        })
    }
}

impl Policy for TokenPolicy {
    fn authorize(&self, request: &AccessRequest) -> Result<Grant, BoxError> {
        let keyring = match Keyring::load(&self.keyring) {
            // Removing the file is a way to shut everybody out.
            Err(Error::Io { cause, .. }) if cause.kind() == std::io::ErrorKind::NotFound => {
                return Err("there is no keyring".into());
            }
            loaded => loaded?,
        };
        Ok(verify_token(request, &keyring, SystemTime::now())?)
    }

    fn is_built_in(&self) -> bool {
        true
    }
}

/// Issues a token. By default it lets its holder read, on any surface, for 15 minutes.
///
/// ```
/// use rejoin::access::{Actor, PrivateKey, Scope, TokenBuilder};
///
/// let key = PrivateKey::generate()?;
/// let token = TokenBuilder::new(&"s1".parse()?, Actor::new("reviewer")).scope(Scope::Approve).sign("k1", &key)?;
/// assert!(token.starts_with("RXC1."));
/// # Ok::<(), rejoin::Error>(())
/// ```
#[derive(Debug, Clone)]
#[must_use]
pub struct TokenBuilder {
    session: Option<SessionId>,
    tenant: Option<Owner>,
    actor: Actor,
    scope: Scope,
    lifetime: Duration,
    archival: bool,
    surfaces: Option<Vec<String>>,
}

impl TokenBuilder {
    /// A token for `actor` to this session.
    pub fn new(session: &SessionId, actor: Actor) -> Self {
        Self::of(Some(session.clone()), None, actor)
    }

    /// A token for `actor` to all of this tenant's sessions. It lists them, and with
    /// [`Scope::Control`] also creates and forks them.
    pub fn for_tenant(tenant: &Owner, actor: Actor) -> Self {
        Self::of(None, Some(tenant.clone()), actor)
    }

    fn of(session: Option<SessionId>, tenant: Option<Owner>, actor: Actor) -> Self {
        Self {
            session,
            tenant,
            actor,
            scope: Scope::Attach,
            lifetime: HOUR / 4,
            archival: false,
            surfaces: None,
        }
    }

    /// What it allows.
    pub fn scope(mut self, scope: Scope) -> Self {
        self.scope = scope;
        self
    }

    /// How long it lasts: from a second to an hour, or to 30 days if it is archival.
    pub fn lifetime(mut self, lifetime: Duration) -> Self {
        self.lifetime = lifetime;
        self
    }

    /// Allows a lifetime of up to 30 days.
    pub fn archival(mut self, archival: bool) -> Self {
        self.archival = archival;
        self
    }

    /// Restricts it to this transport's surface, and to those of other calls.
    pub fn surface(mut self, transport: Transport) -> Self {
        self.surfaces
            .get_or_insert_default()
            .push(transport.surface().to_owned());
        self
    }

    /// Signs it with the key that the verifier's keyring knows as `key_id`.
    pub fn sign(self, key_id: &str, key: &PrivateKey) -> Result<String> {
        if key_id.is_empty() || self.actor.id().is_empty() {
            return Err(Error::invalid("a token needs a key id and an actor id"));
        }
        if self.lifetime.as_secs() == 0 || self.lifetime > if self.archival { MONTH } else { HOUR }
        {
            return Err(Error::invalid(
                "a token lasts from a second to an hour, or up to 30 days if it is archival",
            ));
        }
        let now = crate::threads::unix_millis() / 1000;
        let claims = Claims {
            kid: key_id.to_owned(),
            sid: self.session.as_ref().map(SessionId::to_string),
            tnt: self.tenant,
            act: BTreeMap::from([(
                "id".to_owned(),
                to_raw_value(self.actor.id()).map_err(Error::invalid)?,
            )]),
            iat: now,
            exp: now + self.lifetime.as_secs(),
            surf: self.surfaces,
            scp: serde_json::to_value(self.scope)
                .map_err(Error::invalid)?
                .as_str()
                .map(str::to_owned),
            min_offset: None,
        };
        let signed = PREFIX.to_owned()
            + &URL_SAFE_NO_PAD.encode(serde_json::to_vec(&claims).map_err(Error::invalid)?);
        let token = format!(
            "{signed}.{}",
            URL_SAFE_NO_PAD.encode(key.0.sign(signed.as_bytes()).to_bytes())
        );
        if token.len() > LONGEST {
            Err(Error::invalid("the token would be longer than 4,096 bytes"))
        } else {
            Ok(token)
        }
    }
}
