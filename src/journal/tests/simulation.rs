//! Seeded lives of one session on the simulated disk: open, append, die, and open again.

use std::collections::BTreeSet;
use std::sync::Arc;

use fastrand::Rng;

use super::disk::{Disk, Fault};
use super::{committer, id, read, small, verify, work_ahead};
use crate::journal::contents::Staged;
use crate::journal::flush::Flusher;
use crate::journal::format::header::{SEGMENT_START, STAGED_CHECKPOINT, segment_name};
use crate::journal::recovery::UNFINISHED;
use crate::journal::{Durability, Entry, Journal, Nesting, Options, Packing, Taint};
use crate::{Attach, Epoch, Error, Host, Offset, RecordBuf, Result, TurnId, kind};

const LIVES: usize = 8;

#[derive(Debug, PartialEq)]
struct Row {
    kind: String,
    turn: Option<TurnId>,
    payload: String,
}

impl Row {
    fn of(stored: &RecordBuf) -> Self {
        let record = stored.as_record();
        Self {
            kind: record.kind().into(),
            turn: record.turn(),
            payload: record.payload().into(),
        }
    }
}

/// A client that was shown everything up to `offset`.
struct Reader {
    epoch: Epoch,
    offset: u64,
    holds_lost_records: bool,
}

/// How often the cases that matter came up, so that the simulation cannot pass by missing them.
#[derive(Debug, Default)]
struct Tally {
    power_cuts: u64,
    kills: u64,
    lost_tails: u64,
    deaths_in_recovery: u64,
    deaths_in_rolls: u64,
    short_flushes: u64,
    deaths_with_a_staged_epoch: u64,
    packings: u64,
    deaths_in_packings: u64,
    orphans_closed: u64,
    diverged_readers: u64,
}

struct World<'a> {
    random: Rng,
    disk: Disk,
    /// The length of every record's text, so that a stale frame lies just where the next one is
    /// looked for.
    equal_size: Option<usize>,
    packs: bool,
    serial: u32,
    appended: Vec<Row>,
    acknowledged: usize,
    readers: Vec<Reader>,
    tally: &'a mut Tally,
}

impl World<'_> {
    fn run(&mut self) {
        for _ in 0..LIVES {
            let horizon = [8, 30, 120][self.random.usize(..3)] << usize::from(self.packs);
            self.disk.arm(self.random.usize(..horizon), Fault::Death);
            let is_host = !self.appended.is_empty() && self.random.u8(..4) == 0;
            let lived = if is_host { self.host() } else { self.writer() };
            assert!(lived.is_ok() || self.disk.state().is_dead, "{lived:?}");

            let lost_power = self.random.u8(..3) > 0;
            if lost_power {
                self.disk.cut_power();
                self.tally.power_cuts += 1;
            } else {
                self.disk.restart();
                self.tally.kills += 1;
            }
            self.examine(lost_power, is_host);
        }
        if !self.appended.is_empty() {
            self.host().unwrap();
            self.disk.cut_power();
            self.examine(true, true);
            assert!(self.open_turns().is_empty());
        }
    }

    /// Compares what is stored with what was appended, and makes it the new truth.
    fn examine(&mut self, lost_power: bool, after_host: bool) {
        let stored: Vec<Row> = match Journal::open_read_only(&self.disk, &id()) {
            Err(Error::UnknownSession) if self.acknowledged == 0 => return self.appended.clear(),
            journal => read(&journal.unwrap()).iter().map(Row::of).collect(),
        };
        assert_eq!(verify(&self.disk).unwrap(), stored.len() as u64);
        let kept = stored
            .iter()
            .zip(&self.appended)
            .take_while(|(stored, appended)| stored == appended)
            .count();
        assert!(
            kept >= self.acknowledged.max(1),
            "kept {kept} of {} acknowledged records",
            self.acknowledged
        );
        assert!(
            lost_power || kept == self.appended.len(),
            "a kill lost records"
        );
        self.tally.lost_tails += u64::from(kept < self.appended.len());
        self.appended.truncate(kept);
        self.readers
            .iter_mut()
            .for_each(|reader| reader.holds_lost_records |= reader.offset > kept as u64);

        for row in stored.into_iter().skip(kept) {
            assert!(
                after_host && row.payload.contains(r#""outcome":"orphaned""#),
                "never appended: {row:?}"
            );
            assert!(
                row.kind == kind::TURN_COMPLETED && self.open_turns().contains(&row.turn.unwrap()),
                "closed twice"
            );
            self.tally.orphans_closed += 1;
            self.appended.push(row);
        }
        if lost_power {
            self.acknowledged = self.appended.len();
        }
    }

    fn open_turns(&self) -> BTreeSet<TurnId> {
        let turns = |kind| {
            self.appended
                .iter()
                .filter(|row| row.kind == kind)
                .filter_map(|row| row.turn)
                .collect()
        };
        let (started, completed): (BTreeSet<_>, BTreeSet<_>) =
            (turns(kind::TURN_STARTED), turns(kind::TURN_COMPLETED));
        &started - &completed
    }

    /// A host opens the session, which closes its open turns, and every reader tries to resume.
    fn host(&mut self) -> Result<()> {
        let host = Host::builder().on(Box::new(self.disk.clone()), small());
        let session = host
            .open(&id())
            .inspect_err(|_| self.tally.deaths_in_recovery += 1)?;
        assert_eq!(
            session.high_watermark().get() as usize,
            self.appended.len() + self.open_turns().len()
        );
        self.acknowledged = self.appended.len();
        for reader in &self.readers {
            let resume = Attach::from_offset(Offset(reader.offset + 1)).epoch(reader.epoch.clone());
            match host.attach(&id(), resume) {
                Err(Error::Diverged { .. }) if reader.holds_lost_records => {
                    self.tally.diverged_readers += 1
                }
                resumed => assert!(
                    resumed.map(|_| !reader.holds_lost_records)?,
                    "a lost tail went unnoticed"
                ),
            }
        }
        Ok(())
    }

    /// Opens the journal and works on it until the disk dies or the steps run out.
    fn writer(&mut self) -> Result<()> {
        let durability = [
            Durability::Standard,
            Durability::Standard,
            Durability::Strict,
        ][self.random.usize(..3)];
        let journal = self.open(&Options {
            durability,
            ..small()
        })?;
        self.acknowledged = self.appended.len();
        self.assert_only_zeros_follow(&journal);

        let mut flusher = Flusher::new(committer(&journal));
        let mut packing = None;
        let appends = self.random.u8(6..60);
        let most_steps = [8, 50, 50][self.random.usize(..3)];
        for _ in 0..self.random.usize(..most_steps) {
            match self.random.u8(..appends + 6) {
                0 => journal
                    .sync()
                    .map(|()| self.acknowledged = self.appended.len())?,
                1 => {
                    // Every record has the time 0, and only a young one may be left to the next
                    // flush.
                    let now_ms = [0, 50][self.random.usize(..2)];
                    flusher.flush(committer(&journal), now_ms);
                    if !self.disk.state().is_dead {
                        let synced = journal.contents.files.mark()?.synced as usize;
                        assert!(
                            synced == self.appended.len() || now_ms == 0,
                            "an old record was left"
                        );
                        self.tally.short_flushes += u64::from(synced < self.appended.len());
                        self.acknowledged = self.acknowledged.max(synced);
                    }
                }
                2 => committer(&journal).sync_mark()?,
                3 => self.disk.leak(),
                5 | 6 if self.packs => self
                    .pack(&journal, &mut packing)
                    .inspect_err(|_| self.tally.deaths_in_packings += 1)?,
                4 | 5 => work_ahead(&journal),
                _ => self
                    .append(&journal)
                    .inspect_err(|_| self.tally.deaths_in_rolls += 1)?,
            }
            if self.disk.state().is_dead {
                break;
            }
            if durability == Durability::Strict {
                self.acknowledged = self.acknowledged.max(journal.high() as usize);
            }
            if self.random.u8(..8) == 0 {
                let epoch = journal.epoch();
                self.readers.push(Reader {
                    epoch,
                    offset: journal.high(),
                    holds_lost_records: false,
                });
            }
        }
        if self.random.u8(..3) == 0 {
            journal
                .close()
                .map(|()| self.acknowledged = self.appended.len())?;
        }
        let is_staged = !matches!(*journal.contents.staged_epoch.lock(), Staged::No);
        self.tally.deaths_with_a_staged_epoch += u64::from(is_staged);
        Ok(())
    }

    /// Stores the pack that was made earlier, or makes one, and perhaps stores it at once.
    fn pack(&mut self, journal: &Journal, made: &mut Option<Packing>) -> Result<()> {
        if made.is_none() {
            let goal = match self.random.u8(..4) {
                0 => journal.packable_while_busy(&small()),
                _ => journal.packable(&small()),
            };
            let Some(goal) = goal else { return Ok(()) };
            let packing = made.insert(journal.begin_packing(goal, &small())?);
            while packing.step()? {}
        }
        if let Some(packing) = made.take_if(|_| self.random.u8(..3) > 0) {
            journal.store_pack(packing)?;
            self.tally.packings += 1;
        }
        Ok(())
    }

    fn open(&mut self, options: &Options) -> Result<Arc<Journal>> {
        if !self.appended.is_empty() {
            return Journal::open(&self.disk, &id(), options)
                .inspect_err(|_| self.tally.deaths_in_recovery += 1);
        }
        // A creation that fails may still have happened.
        self.appended.push(Row {
            kind: kind::SESSION_CREATED.into(),
            turn: None,
            payload: "{}".into(),
        });
        Journal::create(
            &self.disk,
            &id(),
            &Entry::new(kind::SESSION_CREATED, Taint::System, "{}"),
            options,
        )
    }

    /// Epochs would hide a tail that was not zeroed, so that is checked by itself.
    fn assert_only_zeros_follow(&self, journal: &Journal) {
        let (last, end) = journal
            .contents
            .with_state(|state| (state.last_segment(), state.end()));
        for (number, from) in [(last, end), (last + 1, SEGMENT_START)] {
            for content in self.disk.durable(&id(), &segment_name(number)) {
                let tail = &content[from..];
                let tail = tail.strip_prefix(&UNFINISHED.to_le_bytes()).unwrap_or(tail);
                assert!(
                    tail == vec![0; tail.len()],
                    "a discarded tail is still on disk"
                );
            }
        }
    }

    fn append(&mut self, journal: &Journal) -> Result<()> {
        self.serial += 1;
        let (kind, turn, nesting) = match self.random.u8(..10) {
            0 => (
                kind::TURN_STARTED,
                Some(TurnId(self.serial)),
                Nesting::Enter,
            ),
            1 if !self.open_turns().is_empty() => (
                kind::TURN_COMPLETED,
                self.random.choice(self.open_turns()),
                Nesting::End,
            ),
            _ => ("note", None, Nesting::Level),
        };
        let most = if self.random.u8(..20) == 0 { 6000 } else { 400 };
        let size = self
            .equal_size
            .unwrap_or_else(|| self.random.usize(24..most));
        let payload = format!(
            "\"{:x<width$}\"",
            self.serial,
            width = size - kind.len() - 2
        );
        let offset = journal.append_at(
            &Entry {
                turn,
                nesting,
                ..Entry::new(kind, Taint::Agent, &payload)
            },
            0,
        )?;
        self.appended.push(Row {
            kind: kind.into(),
            turn,
            payload,
        });
        assert_eq!(offset.get(), self.appended.len() as u64);
        Ok(())
    }
}

/// Names the seed if its run panics.
struct Seed(u64);

impl Drop for Seed {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!(
                "to run this case alone: REJOIN_FIRST_SEED={} REJOIN_SEEDS=1",
                self.0
            );
        }
    }
}

fn live(seed: u64, packs: bool, tally: &mut Tally) {
    let mut random = Rng::with_seed(seed);
    let disk = Disk::new(random.u64(..));
    let equal_size = [Some(24), Some(88), Some(216), Some(472), None][random.usize(..5)];
    let (appended, readers) = Default::default();
    World {
        random,
        disk,
        equal_size,
        packs,
        serial: 0,
        appended,
        acknowledged: 0,
        readers,
        tally,
    }
    .run();
}

/// The seed has a power cut behind a closed checkpoint, and then a kill as the tail is zeroed.
#[test]
fn a_record_that_survived_with_a_staged_epoch_survives_a_cut_in_its_recovery() {
    for (seed, calls) in (0..16).flat_map(|seed| (0..30).map(move |calls| (seed, calls))) {
        let disk = Disk::new(seed);
        super::create(&disk, &small()).unwrap().close().unwrap();
        let journal = Journal::open(&disk, &id(), &small()).unwrap();
        journal.append(&super::note("2")).unwrap();
        let files = &journal.contents.files;
        for name in [STAGED_CHECKPOINT, segment_name(0).as_str()] {
            files.sync_file(name).unwrap();
        }
        files.sync_names().unwrap();
        drop(journal);
        disk.cut_power();
        disk.arm(calls, Fault::Death);
        drop(Journal::open(&disk, &id(), &small()));
        disk.cut_power();
        assert_eq!(verify(&disk).unwrap(), 2, "seed {seed}, call {calls}");
    }
}

#[test]
fn zeros_that_a_killed_recovery_left_in_memory_are_not_trusted() {
    let mut tally = Tally::default();
    live(4833, false, &mut tally);
    assert!(tally.deaths_with_a_staged_epoch > 0 && tally.deaths_in_recovery > 0);
}

#[test]
fn power_cuts_and_kills_leave_a_prefix_with_everything_acknowledged() {
    let setting = |name, default| {
        std::env::var(name).map_or(default, |text: String| text.parse::<u64>().unwrap())
    };
    let (first, count) = (
        setting("REJOIN_FIRST_SEED", 0),
        setting("REJOIN_SEEDS", 300),
    );
    let mut tally = Tally::default();
    for seed in (first..first + count).map(Seed) {
        live(seed.0, false, &mut tally);
        live(seed.0, true, &mut tally);
    }
    println!("{count} seeds: {tally:?}");
    let cases = [
        tally.lost_tails,
        tally.deaths_in_recovery,
        tally.deaths_in_rolls,
        tally.short_flushes,
        tally.deaths_with_a_staged_epoch,
        tally.packings,
        tally.deaths_in_packings,
        tally.orphans_closed,
        tally.diverged_readers,
    ];
    assert!(cases.iter().all(|&times| times >= count / 20), "{tally:?}");
}
