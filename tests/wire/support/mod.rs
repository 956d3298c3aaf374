//! A server to test, a raw client for it, and the agent and policies behind it.

mod logs;
mod probe;
mod raw;
mod schema;

use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use rejoin::access::{AccessRequest, Actor, Grant, Keyring, Peer, Policy, PrivateKey, Scope};
use rejoin::access::{TokenBuilder, TokenPolicy, Transport};
use rejoin::{Attach, BoxError, Event, Host, HostBuilder, Limits, Server, Session};
pub use serde_json::{Value, json};

pub use self::logs::capture_logs;
pub use self::probe::{Capable, Probe};
pub use self::raw::*;

/// Only a test that fails waits this long.
pub const PATIENCE: Duration = Duration::from_secs(30);

pub struct Rig {
    pub host: Host,
    pub server: Server,
}

pub fn builder() -> HostBuilder {
    Host::builder().factory(Probe)
}

pub fn limits(change: impl FnOnce(&mut Limits)) -> Limits {
    let mut limits = Limits::default();
    change(&mut limits);
    limits
}

impl Rig {
    pub fn new() -> Self {
        Self::of(builder())
    }

    pub fn of(builder: HostBuilder) -> Self {
        Self::on(builder.in_memory().unwrap())
    }

    pub fn limited(change: impl FnOnce(&mut Limits)) -> Self {
        Self::of(builder().limits(limits(change)))
    }

    pub fn on(host: Host) -> Self {
        Self {
            server: Server::new(host.clone()),
            host,
        }
    }

    /// The client's end of a socket pair that is being served.
    pub fn socket(&self, peer: Peer) -> UnixStream {
        let (server, (ours, theirs)) = (self.server.clone(), UnixStream::pair().unwrap());
        thread::spawn(move || {
            drop(server.serve(theirs.try_clone().unwrap(), &theirs, peer));
            drop(server);
            drop(theirs.shutdown(Shutdown::Both));
        });
        ours
    }

    pub fn connect(&self, peer: Peer) -> Raw {
        Raw::over(self.socket(peer)).initialized(json!({}))
    }

    pub fn owner(&self) -> Raw {
        self.connect(Peer::new(Transport::Stdio))
    }

    pub fn guest(&self) -> Raw {
        self.connect(Peer::new(Transport::Unknown))
    }

    pub fn session(&self, id: &str) -> Session {
        self.host.open(&id.parse().unwrap()).unwrap()
    }

    /// A session with this many records of 1 KiB after its first ones. A thousand overfill a
    /// socket's buffer.
    pub fn filled(&self, records: usize) -> String {
        let session = self.host.create("/").unwrap();
        let payload = json!("x".repeat(1024)).to_string();
        (0..records).for_each(|_| _ = session.append("note", &payload).unwrap());
        session.id().to_string()
    }

    pub fn high(&self, id: &str) -> u64 {
        self.session(id).high_watermark().get()
    }

    pub fn note(&self, id: &str) -> u64 {
        self.session(id).append("note", "{}").unwrap().get()
    }

    /// The journal, read in process, in the form that [`record`] gives a frame.
    pub fn journal(&self, id: &str) -> Vec<Value> {
        let mut subscription = self
            .host
            .attach(&id.parse().unwrap(), Attach::from_start())
            .unwrap();
        let mut records = Vec::new();
        while let Event::Record(record) = subscription.recv().unwrap() {
            records.push(json!({
                "offset": record.offset(), "kind": record.kind(), "taint": record.taint(), "ts": record.ts(),
                "turnId": record.turn(), "payload": serde_json::from_str::<Value>(record.payload()).unwrap(),
            }));
        }
        records
    }

    pub fn payloads(&self, id: &str, kind: &str) -> Vec<Value> {
        self.journal(id)
            .iter()
            .filter(|record| record["kind"] == kind)
            .map(|record| record["payload"].clone())
            .collect()
    }
}

/// Waits for a state that nothing announces.
#[track_caller]
pub fn eventually(mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !holds() {
        assert!(Instant::now() < deadline, "the state was never reached");
        thread::sleep(Duration::from_millis(1));
    }
}

pub struct Decide<F>(pub F);

impl<F: Fn(&AccessRequest) -> Result<Grant, BoxError> + Send + Sync + 'static> Policy
    for Decide<F>
{
    fn authorize(&self, request: &AccessRequest) -> Result<Grant, BoxError> {
        self.0(request)
    }
}

/// Local peers own the host. Any other gets, in a session, what its capability says:
/// `ACTOR SCOPE [MILLISECONDS]`.
pub struct Honour;

impl Policy for Honour {
    fn authorize(&self, request: &AccessRequest) -> Result<Grant, BoxError> {
        if matches!(request.transport(), Transport::Process | Transport::Stdio) {
            return Ok(Grant::new(
                request.session(),
                Actor::new("owner"),
                Scope::Control,
                "local",
            ));
        }
        let words: Vec<&str> = request
            .capability()
            .unwrap_or_default()
            .split(' ')
            .collect();
        let [actor, scope, lifetime @ ..] = &words[..] else {
            return Err("no capability".into());
        };
        let grant = Grant::new(
            Some(request.session().ok_or("no session")?),
            Actor::new(*actor),
            scope.parse()?,
            "word",
        );
        Ok(match lifetime {
            [millis] => {
                grant.with_expiry(SystemTime::now() + Duration::from_millis(millis.parse()?))
            }
            _ => grant,
        })
    }
}

/// A private key, and a keyring file that has it as `k1`.
pub struct Keys {
    pub key: PrivateKey,
    pub ring: PathBuf,
    _dir: tempfile::TempDir,
}

impl Keys {
    pub fn new() -> Self {
        let (dir, key, mut keyring) = (
            tempfile::tempdir().unwrap(),
            PrivateKey::generate().unwrap(),
            Keyring::default(),
        );
        let ring = dir.path().join("ring.json");
        keyring
            .insert("k1", &key.public_key())
            .and_then(|()| keyring.save(&ring))
            .unwrap();
        Self {
            key,
            ring,
            _dir: dir,
        }
    }

    pub fn policy(&self) -> TokenPolicy {
        TokenPolicy::new(&self.ring).unwrap()
    }

    pub fn token(&self, session: &str, scope: Scope) -> String {
        TokenBuilder::new(&session.parse().unwrap(), Actor::new("guest"))
            .scope(scope)
            .sign("k1", &self.key)
            .unwrap()
    }
}
