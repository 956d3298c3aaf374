//! Three hosts fight over one session, through a store that delays, repeats, fails and loses
//! replies. Any of them may pause or crash at any request, and each takes the session whether or
//! not its holder is alive, since safety must not rest on a lease.
//!
//! `REJOIN_HISTORIES` says how many to run, and `REJOIN_SEED` which comes first.

use std::collections::HashMap;
use std::io;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};

use parking_lot::Mutex;

use super::memory::Contents;
use crate::Taint;
use crate::error::{Error, Result};
use crate::id::{Epoch, SessionId};
use crate::journal::{Entry, Journal, Memory, Options, Store};
use crate::replica::bucket::{Bucket, Sizes};
use crate::replica::head::epoch_at;
use crate::replica::mirror::{Mirror, Stores};
use crate::replica::objects::{Condition, OUTAGE, Object, Objects};
use crate::replica::tenure::{Claim, Tenure, is_lost};
use crate::session::kind;

const STEPS: usize = 30;
const PROMPTS: u64 = 6;
const SIZES: Sizes = Sizes {
    slot_bytes: 100,
    pack_bytes: 400,
    pack_at: 3,
    kept_slots: 1,
};

type Late = Box<dyn FnOnce(&Contents) + Send>;

struct World {
    seed: u64,
    random: Mutex<fastrand::Rng>,
    contents: Contents,
    /// Writes that are still on their way.
    late: Mutex<Vec<Late>>,
    /// It numbers the records, and is their time.
    clock: AtomicU64,
    shown: Mutex<HashMap<(Epoch, u64), String>>,
    acknowledged: Mutex<HashMap<u64, String>>,
    takeovers: AtomicU64,
}

impl World {
    fn one_in(&self, times: u64) -> bool {
        self.below(times) == 0
    }

    fn below(&self, bound: u64) -> u64 {
        self.random.lock().u64(..bound)
    }

    fn let_time_pass(&self) {
        for _ in 0..if self.one_in(12) { self.below(200) } else { 1 } {
            shuttle::thread::yield_now();
        }
        let mut late = self.late.lock();
        if !late.is_empty() && self.one_in(15) {
            let index = self.below(late.len() as u64) as usize;
            late.swap_remove(index)(&self.contents);
        }
    }

    /// Whatever a host has, its readers may have seen.
    fn show(&self, journal: &Journal) -> Vec<String> {
        let records = records(journal);
        let epochs = journal.epochs(1..=records.len() as u64);
        for (offset, record) in (1..).zip(&records) {
            let place = (epoch_at(&epochs, offset).unwrap().clone(), offset);
            let other = self.shown.lock().insert(place, record.clone());
            assert!(
                other.is_none_or(|other| other == *record),
                "seed {}: offset {offset} has two values",
                self.seed
            );
        }
        records
    }
}

struct Unreliable {
    world: Arc<World>,
    has_crashed: AtomicBool,
}

impl Unreliable {
    fn call<T>(
        &self,
        request: impl Fn(&Contents) -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let (world, failure) = (&self.world, || Err(io::Error::from(OUTAGE)));
        world.let_time_pass();
        if self.has_crashed.load(SeqCst) {
            return failure();
        }
        self.has_crashed.store(world.one_in(150), SeqCst);
        let fate = world.below(60);
        let outcome = match fate {
            0 | 1 => failure(),
            2 => request(&world.contents).and_then(|_| failure()),
            3 => request(&world.contents).and_then(|_| request(&world.contents)),
            _ => request(&world.contents),
        };
        if fate == 1 || fate == 4 {
            world
                .late
                .lock()
                .push(Box::new(move |contents| drop(request(contents))));
        }
        world.let_time_pass();
        if self.has_crashed.load(SeqCst) {
            failure()
        } else {
            outcome
        }
    }
}

impl Objects for Unreliable {
    fn get(&self, key: &str) -> io::Result<Option<Object>> {
        let key = key.to_owned();
        self.call(move |contents| contents.get(&key))
    }

    fn put(&self, key: &str, bytes: &[u8], condition: Condition<'_>) -> io::Result<Option<String>> {
        let (key, bytes) = (key.to_owned(), bytes.to_vec());
        match condition {
            Condition::None => self.call(move |to| to.put(&key, &bytes, Condition::None)),
            Condition::Absent => self.call(move |to| to.put(&key, &bytes, Condition::Absent)),
            Condition::Tag(tag) => {
                let tag = tag.to_owned();
                self.call(move |to| to.put(&key, &bytes, Condition::Tag(&tag)))
            }
        }
    }

    fn delete(&self, key: &str) -> io::Result<()> {
        let key = key.to_owned();
        self.call(move |contents| contents.delete(&key))
    }

    fn list(&self, prefix: &str, after: Option<&str>, most: usize) -> io::Result<Vec<String>> {
        let (prefix, after) = (prefix.to_owned(), after.map(str::to_owned));
        self.call(move |contents| contents.list(&prefix, after.as_deref(), most))
    }
}

fn id() -> SessionId {
    "s".parse().unwrap()
}

fn records(journal: &Journal) -> Vec<String> {
    let mut records = Vec::new();
    let scanned = journal.scan(1..=journal.summary().appended, |record| {
        records.push(record.payload().to_owned());
        ControlFlow::Continue(())
    });
    scanned.map(|()| records).unwrap()
}

fn stores(objects: Arc<dyn Objects>) -> Stores {
    let mut bucket = Bucket::new(objects, "s3://simulated");
    bucket.sizes = SIZES;
    let local: Arc<dyn Store> = Arc::new(Memory::default());
    Stores {
        bucket,
        local,
        options: Options::default(),
        is_read_only: false,
    }
}

struct Host {
    world: Arc<World>,
    way: Arc<Unreliable>,
    stores: Stores,
    mirror: Option<Mirror>,
    tenure: Option<Tenure>,
}

impl Host {
    fn run(world: Arc<World>) {
        let way = Arc::new(Unreliable {
            world: Arc::clone(&world),
            has_crashed: false.into(),
        });
        let mut host = Self {
            stores: stores(way.clone()),
            world,
            way,
            mirror: None,
            tenure: None,
        };
        for _ in 0..STEPS {
            let stepped = host.step();
            host.mirror
                .as_ref()
                .map(|mirror| host.world.show(&mirror.journal));
            let has_crashed = host.way.has_crashed.swap(false, SeqCst);
            match stepped {
                Err(error) if is_lost(&error) => host.unload(),
                Ok(()) | Err(Error::Io { .. }) => {}
                Err(error) => panic!("seed {}: {error}", host.world.seed),
            }
            if has_crashed {
                host.unload();
                if host.world.one_in(2) {
                    host.stores = stores(host.way.clone());
                }
            }
        }
        host.unload();
    }

    fn unload(&mut self) {
        self.tenure = None;
        if let Some(mirror) = self.mirror.take() {
            mirror.journal.close().unwrap();
        }
    }

    fn step(&mut self) -> Result<()> {
        let (world, bucket) = (&self.world, &self.stores.bucket);
        let Some(mirror) = &mut self.mirror else {
            return match self.stores.open(&id()) {
                Err(Error::UnknownSession) => self.create(),
                opened => opened.map(|mirror| self.mirror = Some(mirror)),
            };
        };
        let Some(tenure) = &mut self.tenure else {
            let seen = mirror.catch_up()?;
            if seen.head.owner.is_none() || world.one_in(5) {
                let tenure = Tenure::take(bucket, &id(), &Claim::new(Some("host"))?, &seen)?;
                mirror.begin_writing(&tenure)?;
                self.tenure = Some(tenure);
                world.takeovers.fetch_add(1, SeqCst);
            }
            return Ok(());
        };
        let journal = &mirror.journal;
        match world.below(12) {
            _ if tenure.must_pack() => tenure.pack(journal),
            0 | 1 if tenure.should_pack() => tenure.pack(journal),
            2 => tenure.describe(journal),
            3 | 4 => (0..tenure.garbage()).try_for_each(|_| tenure.collect()),
            5 if world.one_in(2) && tenure.high() == journal.summary().appended => {
                let released = tenure.release(journal);
                self.unload();
                released
            }
            6 | 7 => append(world, journal, "text"),
            _ => answer(world, journal, tenure),
        }
    }

    fn create(&mut self) -> Result<()> {
        let Stores {
            bucket,
            local,
            options,
            ..
        } = &self.stores;
        let cwd = format!(r#"{{"cwd":"/{}"}}"#, self.world.clock.fetch_add(1, SeqCst));
        let first = Entry::new(kind::SESSION_CREATED, Taint::System, &cwd);
        let created = Journal::create(&**local, &id(), &first, options)?;
        created.close()?;
        let journal = Journal::open_copy(&**local, &id(), options)?;
        let founded = Tenure::found(bucket, &id(), &Claim::new(Some("host"))?, &journal, 1);
        let Ok(tenure) = founded else {
            return journal.close().and(created.delete_closed());
        };
        acknowledge(&self.world, &journal, 1);
        let mirror = self
            .mirror
            .insert(self.stores.mirror(&id(), journal, tenure.end()));
        mirror.begin_writing(&tenure)?;
        self.tenure = Some(tenure);
        Ok(())
    }
}

fn append(world: &World, journal: &Journal, text: &str) -> Result<()> {
    let now = world.clock.fetch_add(1, SeqCst);
    journal.append_at(
        &Entry::new("test", Taint::Agent, &format!("\"{text} {now}\"")),
        now,
    )?;
    journal.sync()
}

/// A client may send any prompt to any host again. One that has an answer gets no other.
fn answer(world: &World, journal: &Journal, tenure: &mut Tenure) -> Result<()> {
    let prompt = format!("answer {}", world.below(PROMPTS));
    if !records(journal)
        .iter()
        .any(|record| record.contains(&prompt))
    {
        append(world, journal, &prompt)?;
    }
    let high = journal.summary().appended;
    while tenure.high() < high {
        tenure.ship(journal, high)?;
    }
    acknowledge(world, journal, high);
    Ok(())
}

fn acknowledge(world: &World, journal: &Journal, high: u64) {
    for (offset, record) in (1..=high).zip(world.show(journal)) {
        let other = world.acknowledged.lock().insert(offset, record.clone());
        assert!(
            other.is_none_or(|other| other == record),
            "seed {}: offset {offset} was acknowledged twice",
            world.seed
        );
    }
}

/// Returns how many records were acknowledged, and how often the session was taken.
fn history(seed: u64) -> [u64; 2] {
    let world = Arc::new(World {
        seed,
        random: Mutex::new(fastrand::Rng::with_seed(seed)),
        contents: Contents::default(),
        late: Mutex::default(),
        // Later than any session's creation, which has the real time.
        clock: AtomicU64::new(1 << 50),
        shown: Mutex::default(),
        acknowledged: Mutex::default(),
        takeovers: AtomicU64::new(0),
    });
    let mut config = shuttle::Config::new();
    (config.stack_size, config.silence_warnings) = (1 << 20, true);
    config.failure_persistence = shuttle::FailurePersistence::None;
    let (scheduler, own) = (
        shuttle::scheduler::RandomScheduler::new_from_seed(seed, 1),
        Arc::clone(&world),
    );
    shuttle::Runner::new(scheduler, config).run(move || {
        for world in [&own; 3].map(Arc::clone) {
            shuttle::thread::spawn(|| Host::run(world));
        }
    });
    for write in world.late.lock().drain(..) {
        write(&world.contents);
    }

    let contents = Contents(Mutex::new(world.contents.0.lock().clone()));
    let stored = match stores(Arc::new(contents)).open(&id()) {
        Err(Error::UnknownSession) => Vec::new(),
        opened => world.show(&opened.unwrap().journal),
    };
    let acknowledged = world.acknowledged.lock();
    for (offset, record) in &*acknowledged {
        assert_eq!(
            stored.get(*offset as usize - 1),
            Some(record),
            "seed {seed}: offset {offset} is lost"
        );
    }
    for prompt in (0..PROMPTS).map(|number| format!("answer {number}")) {
        let answers = stored.iter().filter(|record| record.contains(&prompt));
        assert!(
            answers.count() <= 1,
            "seed {seed}: there is more than one {prompt}"
        );
    }
    [acknowledged.len() as u64, world.takeovers.load(SeqCst)]
}

#[test]
fn nothing_acknowledged_is_lost_or_doubled() {
    let setting = |name, default| std::env::var(name).map_or(default, |text| text.parse().unwrap());
    let (first, histories): (u64, u64) =
        (setting("REJOIN_SEED", 0), setting("REJOIN_HISTORIES", 200));
    let all = (first..first + histories).map(history);
    let [records, takeovers] = all.fold([0, 0], |sum, one| [sum[0] + one[0], sum[1] + one[1]]);
    println!("{histories} histories: {records} records acknowledged, {takeovers} takeovers");
    assert!(records > histories && takeovers > histories);
}
