//! Three hosts fight over one session, through a store that delays, repeats, fails and loses
//! replies. Any of them may pause or crash at any request, and each takes the session whether or
//! not its holder is alive, since safety must not rest on a lease. Now and then one deletes it, and
//! the id is used again.
//!
//! `REJOIN_HISTORIES` says how many to run, and `REJOIN_SEED` which comes first.

use std::collections::{HashMap, HashSet};
use std::io;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};

use parking_lot::Mutex;

use super::memory::Contents;
use crate::Taint;
use crate::error::{Error, Result};
use crate::id::{Epoch, SessionId};
use crate::journal::{Backend, Entry, Journal, Memory, Options};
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
    contents: Arc<Contents>,
    /// Writes that are still on their way.
    late: Mutex<Vec<Late>>,
    /// It numbers the records, and is their time.
    clock: AtomicU64,
    shown: Mutex<HashMap<(Epoch, u64), String>>,
    /// By the session's first record, and the offset.
    acknowledged: Mutex<HashMap<(String, u64), String>>,
    /// The records that the bucket had when a deletion went ahead.
    deleted: Mutex<HashSet<String>>,
    /// The hosts' last disks.
    disks: Mutex<Vec<Arc<dyn Backend>>>,
    takeovers: AtomicU64,
    set_aside: AtomicU64,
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

    /// What a host with an empty disk would find now.
    fn stored(&self) -> Vec<String> {
        let contents = Contents(Mutex::new(self.contents.0.lock().clone()));
        match stores(Arc::new(contents)).open(&id()) {
            Err(Error::UnknownSession) => Vec::new(),
            opened => self.show(&opened.unwrap().journal),
        }
    }

    /// Whether it succeeds or not, an opening keeps in place all that the disk has shown, unless
    /// the user has deleted that or another host has written in its place. Then it is set aside.
    fn open(&self, stores: &Stores) -> Result<Mirror> {
        let on_disk = || Journal::open_read_only(&*stores.local, &id()).ok();
        let old = on_disk();
        let shown = old.as_deref().map(records).unwrap_or_default();
        let opened = stores.open(&id());
        let kept = on_disk().as_deref().map(records).unwrap_or_default();
        let is_deleted = |record| self.deleted.lock().contains(record);
        if !kept.starts_with(&shown) && !shown.iter().all(is_deleted) {
            let seed = self.seed;
            let has_files = old.is_some_and(|old| old.durable().is_ok());
            assert!(has_files, "seed {seed}: records that were shown are gone");
            assert!(
                shown.iter().zip(&kept).any(|(own, other)| own != other),
                "seed {seed}: records are set aside, though no other host has written"
            );
            self.set_aside.fetch_add(1, SeqCst);
        }
        opened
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
    let local: Arc<dyn Backend> = Arc::new(Memory::default());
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
                // Another session has taken the place of the copy's.
                Err(Error::Diverged { .. }) => host.unload(),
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
        host.world.disks.lock().push(host.stores.local);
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
            return match world.open(&self.stores) {
                Err(Error::UnknownSession) => self.create(),
                opened => opened.map(|mirror| self.mirror = Some(mirror)),
            };
        };
        let Some(tenure) = &mut self.tenure else {
            let seen = mirror.catch_up()?;
            if world.one_in(40) {
                let note = |_: &_, _| {
                    let stored = world.stored();
                    world.deleted.lock().extend(stored);
                    true
                };
                return bucket.delete_session(&id(), &note).map(drop);
            }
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
        // Records that have outlived their session stay until their owner removes them.
        if Journal::size(&**local, &id()).is_ok() {
            return match self.world.one_in(3) {
                true => Journal::delete(&**local, &id()),
                false => Ok(()),
            };
        }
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
    let records = world.show(journal);
    for (offset, record) in (1..=high).zip(&records) {
        let place = (records[0].clone(), offset);
        let other = world.acknowledged.lock().insert(place, record.clone());
        assert!(
            other.is_none_or(|other| other == *record),
            "seed {}: offset {offset} was acknowledged twice",
            world.seed
        );
    }
}

/// Returns the counts of records acknowledged, takeovers, disks set aside and records deleted.
fn history(seed: u64) -> [u64; 4] {
    let world = Arc::new(World {
        seed,
        random: Mutex::new(fastrand::Rng::with_seed(seed)),
        contents: Arc::default(),
        late: Mutex::default(),
        // Later than any session's creation, which has the real time.
        clock: AtomicU64::new(1 << 50),
        shown: Mutex::default(),
        acknowledged: Mutex::default(),
        deleted: Mutex::default(),
        disks: Mutex::default(),
        takeovers: AtomicU64::new(0),
        set_aside: AtomicU64::new(0),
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

    // Each host starts once more, with a bucket that works.
    for local in world.disks.lock().drain(..) {
        let stores = Stores {
            local,
            ..stores(world.contents.clone())
        };
        match world.open(&stores) {
            Err(Error::UnknownSession) => {}
            opened => assert!(
                (world.stored()).starts_with(&world.show(&opened.unwrap().journal)),
                "seed {seed}: records that were shown are not shipped"
            ),
        }
    }
    let stored = world.stored();
    let (acknowledged, deleted) = (world.acknowledged.lock(), world.deleted.lock());
    for ((first, offset), record) in &*acknowledged {
        let is_kept = match stored.first() == Some(first) {
            true => stored.get(*offset as usize - 1) == Some(record),
            false => deleted.contains(record),
        };
        assert!(is_kept, "seed {seed}: offset {offset} is lost");
    }
    for prompt in (0..PROMPTS).map(|number| format!("answer {number}")) {
        let answers = stored.iter().filter(|record| record.contains(&prompt));
        assert!(
            answers.count() <= 1,
            "seed {seed}: there is more than one {prompt}"
        );
    }
    [
        acknowledged.len() as u64,
        world.takeovers.load(SeqCst),
        world.set_aside.load(SeqCst),
        deleted.len() as u64,
    ]
}

#[test]
fn nothing_acknowledged_or_shown_is_lost_or_doubled() {
    let setting = |name, default| std::env::var(name).map_or(default, |text| text.parse().unwrap());
    let (first, histories): (u64, u64) =
        (setting("REJOIN_SEED", 0), setting("REJOIN_HISTORIES", 200));
    let all = (first..first + histories).map(history);
    let add = |sum: [u64; 4], one: [u64; 4]| std::array::from_fn(|at| sum[at] + one[at]);
    let [records, takeovers, set_aside, deleted] = all.fold([0; 4], add);
    println!(
        "{histories} histories: {records} records acknowledged, {takeovers} takeovers, \
         {set_aside} disks set aside, {deleted} records deleted"
    );
    assert!(records > histories && takeovers > histories);
    assert!(histories < 100 || (set_aside > 0 && deleted > 0));
}
