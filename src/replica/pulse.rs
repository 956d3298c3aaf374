//! This host's own heartbeat. One covers every session that it holds.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::{Duration, Instant};

use ed25519_dalek::{Signer, SigningKey};
use parking_lot::Mutex;

use super::bucket::{Bucket, beat_to_json};
use super::objects::Condition;
use super::peers::{Beat, HOSTS};
use super::settings::Replication;
use crate::error::{Error, Result};
use crate::random::{random_bytes, random_hex};

pub(super) struct Pulse {
    bucket: Bucket,
    pub(super) run: String,
    lease: Duration,
    key: SigningKey,
    /// The latest beat and its tag. It is held while one is written.
    written: Mutex<(Beat, Option<String>)>,
    /// When the latest beat that reached the bucket was sent.
    sent: Mutex<Instant>,
    /// Why the latest beat did not reach it.
    failure: Mutex<Option<Error>>,
    /// How often there has been cause to think that other hosts took this one for dead.
    doubts: AtomicU64,
}

impl Pulse {
    /// It makes no request.
    pub(super) fn new(bucket: &Bucket, settings: &Replication) -> Result<Self> {
        let (run, key) = (random_hex::<8>()?, SigningKey::from_bytes(&random_bytes()?));
        let beat = Beat {
            run: run.clone(),
            count: 0,
            lease_ms: settings.lease.as_millis() as u32,
            url: settings.advertised.clone(),
            key: hex::encode(key.verifying_key().as_bytes()),
            has_left: false,
            recalls: 0,
        };
        Ok(Self {
            bucket: bucket.clone(),
            run,
            lease: settings.lease,
            key,
            written: Mutex::new((beat, None)),
            sent: Mutex::new(Instant::now()),
            failure: Mutex::default(),
            doubts: AtomicU64::new(0),
        })
    }

    /// Returns whether it has raised a doubt.
    pub(super) fn beat(&self) -> Result<bool> {
        let written = self.write();
        *self.failure.lock() = written.as_ref().err().cloned();
        written
    }

    pub(super) fn failure(&self) -> Option<Error> {
        self.failure.lock().clone()
    }

    fn write(&self) -> Result<bool> {
        let (beat, tag) = &mut *self.written.lock();
        beat.count += 1;
        let (key, bytes, sent) = (self.key(), beat_to_json(beat)?, Instant::now());
        let condition = tag.as_deref().map_or(Condition::None, Condition::Tag);
        let written = self.bucket.put_if(&key, &bytes, condition)?;
        // Whoever finds a host dead deletes its heartbeat.
        let raises_doubt = written.is_none() || self.has_lapsed();
        *tag = match written {
            None => self.bucket.put_if(&key, &bytes, Condition::None)?,
            written => written,
        };
        self.doubts.fetch_add(raises_doubt.into(), SeqCst);
        *self.sent.lock() = sent;
        Ok(raises_doubt)
    }

    /// A heartbeat that stays sends the other hosts to this one's sessions.
    pub(super) fn leave(&self, leaves_work: bool) -> Result<()> {
        let (beat, _) = &mut *self.written.lock();
        beat.has_left = true;
        if leaves_work {
            self.bucket.put(&self.key(), &beat_to_json(beat)?)
        } else {
            self.bucket.delete(&self.key())
        }
    }

    fn key(&self) -> String {
        format!("{HOSTS}{}", self.run)
    }

    pub(super) fn silence(&self) -> Duration {
        self.sent.lock().elapsed()
    }

    pub(super) fn has_lapsed(&self) -> bool {
        self.silence() > self.lease * 2 / 3
    }

    pub(super) fn doubts(&self) -> u64 {
        self.doubts.load(SeqCst)
    }

    pub(super) fn sign(&self, statement: &str) -> String {
        hex::encode(self.key.sign(statement.as_bytes()).to_bytes())
    }
}
