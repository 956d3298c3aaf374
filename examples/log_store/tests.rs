//! Runs the conformance suite on a disk that loses what was not synced.

use std::io;
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};
use rejoin::store::conformance::{self, Storage};
use rejoin::{BoxError, Host};

use crate::disk::{self, Disk};
use crate::store::LogStore;

#[test]
fn the_store_conforms() -> Result<(), BoxError> {
    conformance::run(|| Ok(Machine::default()))
}

#[test]
fn the_suite_catches_a_skipped_sync() {
    let failure = conformance::run(|| {
        let machine = Machine::default();
        machine.disk.0.lock().skips_syncs = true;
        Ok(machine)
    });
    let failure = failure.unwrap_err().to_string();
    assert!(failure.contains("returned and was then lost"), "{failure}");
}

#[test]
fn a_real_file_keeps_a_session() -> Result<(), BoxError> {
    let folder = tempfile::tempdir()?;
    let open = || -> Result<Host, BoxError> {
        let store = LogStore::open(disk::open(&folder.path().join("log"))?)?;
        Ok(Host::builder().open_store(store)?)
    };
    let host = open()?;
    let id = host.create("/")?.id().clone();
    host.open(&id)?.append("note", "1")?;
    drop(host);
    let note = open()?.open(&id)?.latest("note")?.ok_or("no note")?;
    assert_eq!(note.as_record().payload(), "1");
    Ok(())
}

#[derive(Default)]
struct Machine {
    disk: Simulated,
    running: Option<LogStore>,
}

impl Storage for Machine {
    type Store = LogStore;

    fn connect(&mut self) -> io::Result<LogStore> {
        let store = match self.running.take() {
            Some(store) => store,
            None => LogStore::open(self.disk.clone())?,
        };
        Ok(self.running.insert(store).clone())
    }

    fn cut_power(&mut self, seed: u64) -> io::Result<()> {
        self.running = None;
        let mut random = fastrand::Rng::with_seed(seed);
        let file = &mut *self.disk.0.lock();
        // Of what was not synced, any length is left, and any sector of that may be zeros.
        file.bytes
            .truncate(random.usize(file.synced..=file.bytes.len()));
        for sector in file.bytes[file.synced..].chunks_mut(512) {
            if random.bool() {
                sector.fill(0);
            }
        }
        file.synced = file.bytes.len();
        file.steps_left = None;
        Ok(())
    }

    fn fail_after(&mut self, steps: u32) {
        self.disk.0.lock().steps_left = Some(steps);
    }
}

#[derive(Default, Clone)]
struct Simulated(Arc<Mutex<File>>);

#[derive(Default)]
struct File {
    bytes: Vec<u8>,
    synced: usize,
    steps_left: Option<u32>,
    skips_syncs: bool,
}

impl Simulated {
    fn step(&self) -> io::Result<MutexGuard<'_, File>> {
        let mut file = self.0.lock();
        match &mut file.steps_left {
            Some(0) => return Err(io::Error::other("the power is off")),
            Some(steps) => *steps -= 1,
            None => {}
        }
        Ok(file)
    }
}

impl Disk for Simulated {
    fn read_all(&mut self) -> io::Result<Vec<u8>> {
        Ok(self.step()?.bytes.clone())
    }

    fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.step()?.bytes.extend_from_slice(bytes);
        Ok(())
    }

    fn truncate(&mut self, len: u64) -> io::Result<()> {
        let mut file = self.step()?;
        file.bytes.truncate(len as usize);
        file.synced = file.synced.min(len as usize);
        Ok(())
    }

    fn sync(&mut self) -> io::Result<()> {
        let mut file = self.step()?;
        if !file.skips_syncs {
            file.synced = file.bytes.len();
        }
        Ok(())
    }
}
