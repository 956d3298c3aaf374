//! Blocks, and the replacement of stored records by packs.

use std::sync::Arc;

use fastrand::Rng;

use super::disk::{Disk, Fault};
use super::{alter, create, fill, id, note, read, small, verify};
use crate::journal::files::Files;
use crate::journal::format::block::{self, Block, BlockHeader, BlockWriter};
use crate::journal::{Backend, Directory, Entry, Journal, Memory, Nesting, Record, Taint, repair};
use crate::{Error, Offset, RecordBuf, Result, TurnId};

fn deflated(columns: &[u8]) -> Vec<u8> {
    let mut deflater = flate2::write::DeflateEncoder::new(Vec::new(), flate2::Compression::fast());
    std::io::Write::write_all(&mut deflater, columns).unwrap();
    deflater.finish().unwrap()
}

fn read_forged(count: usize, claimed: usize, columns: &[u8]) -> Option<Block> {
    let mut bytes = Vec::new();
    block::seal(&mut bytes, 1, count, claimed, &deflated(columns));
    Block::read(&bytes, &BlockHeader::at(&bytes, 0)?)
}

fn names(store: &dyn Backend) -> Vec<String> {
    let mut names = Files::open(store, &id()).unwrap().names().unwrap();
    names.retain(|name| name.ends_with(".rj"));
    names
}

fn count(store: &dyn Backend, start: &str) -> usize {
    (names(store).iter().filter(|name| name.starts_with(start))).count()
}

fn stored(store: &dyn Backend) -> Vec<RecordBuf> {
    read(&Journal::open_read_only(store, &id()).unwrap())
}

fn on_both_stores(run: impl Fn(&dyn Backend)) {
    run(&Directory::writable(tempfile::tempdir().unwrap().path()).unwrap());
    run(&Memory::default());
}

#[test]
fn any_records_come_back_from_their_blocks() {
    for seed in 0..60 {
        let mut random = Rng::with_seed(seed);
        let shared = [
            "",
            "é",
            r#"{"sessionUpdate":"agent_message_chunk","text":"é"#,
        ];
        let mut text = |most: usize| {
            let own = (0..random.usize(..most)).map(|_| ['a', 'é', 'è', '😀'][random.usize(..4)]);
            let own: String = own.collect();
            [shared[random.usize(..3)], &own, shared[random.usize(..3)]].concat()
        };
        let longest = if seed == 0 { 600_000 } else { 6 };
        let texts =
            Vec::from_iter((0..if seed == 0 { 5 } else { 300 }).map(|_| (text(longest), text(2))));
        let records = texts
            .iter()
            .zip(7..)
            .map(|((payload, meta), offset)| Record {
                offset: Offset(offset),
                ts: [0, 5, u64::MAX, random.u64(..)][random.usize(..4)],
                entry: Entry {
                    turn: [None, Some(TurnId(u32::MAX))][random.usize(..2)],
                    meta: [meta, ""][random.usize(..2)],
                    nesting: [Nesting::Level, Nesting::End][random.usize(..2)],
                    headline: random.bool(),
                    ..Entry::new(["a", "ab"][random.usize(..2)], Taint::External, payload)
                },
            });
        let (records, mut writer, mut bytes) =
            (Vec::from_iter(records), BlockWriter::default(), Vec::new());
        for record in &records {
            writer.push(record, 100, &mut bytes).unwrap();
        }
        writer.flush(&mut bytes).unwrap();
        let blocks =
            BlockHeader::all(&bytes, 0).map(|header| Block::read(&bytes, &header).unwrap());
        let blocks = Vec::from_iter(blocks);
        let whole = |record: Record<'_>| format!("{record:?}");
        let read = blocks.iter().flat_map(Block::records).map(whole);
        assert!(read.eq(records.into_iter().map(whole)), "seed {seed}");
    }
}

#[test]
fn a_block_that_lies_is_refused() {
    let sound = b"\x02\x00\x02\x00\x01\x00\x00\x00\x00\x00k1\xffk2\xff";
    assert_eq!(read_forged(2, sound.len(), sound).unwrap().last(), 2);
    for (count, claimed) in [
        (1, sound.len()),
        (3, sound.len()),
        (2, 3),
        (2, 1000),
        (2, 1 << 30),
    ] {
        assert!(read_forged(count, claimed, sound).is_none());
    }
    assert!(read_forged(1, 1 << 30, sound).is_none());
    assert!(read_forged(2, 100, &vec![0; 16 << 20]).is_none());

    // Each text would repeat the 128 KiB of the first.
    let runs = b"\x01\x00\x02\x00\x01\x00\x00\x00\x63\x00\x02\x00\x01\x00\x80\x80\x08\x00";
    let bomb = [&runs[..], &[0; 100], &vec![b'k'; 128 << 10], &[0xff; 100]].concat();
    assert!(read_forged(100, bomb.len(), &bomb).is_none());
    let split = b"\x02\x00\x02\x00\x01\x00\x00\x00\x00\x00k\xc3\xff\xa9k\xff";
    assert!(read_forged(2, split.len(), split).is_none());

    let mut random = Rng::with_seed(1);
    for _ in 0..3000 {
        let mut columns = sound.to_vec();
        for _ in 0..random.usize(1..4) {
            columns[random.usize(..sound.len())] = [0, 1, 2, 3, 0x80, 0xff][random.usize(..6)];
        }
        let block = read_forged(2, columns.len(), &columns);
        assert!(block.is_none_or(|block| block.records().count() == 2));
    }
}

#[test]
fn cursors_at_every_offset_go_on_through_packings_here_and_in_a_follower() {
    on_both_stores(|store| {
        let writer = create(store, &small()).unwrap();
        fill(&writer, 150);
        let follower = Journal::open_read_only(store, &id()).unwrap();
        let stale = Journal::open_read_only(store, &id()).unwrap();
        let (mut cursors, epoch) = (Vec::new(), writer.epoch());
        for last in [300, 301, 450, 1200] {
            for journal in [&writer, &follower] {
                let offsets = (1..=journal.high() + 1).rev().step_by(7);
                cursors.extend(offsets.map(|offset| journal.cursor(offset).unwrap()));
            }
            writer.pack(&small()).unwrap();
            assert_eq!(count(store, "segment-"), 1);
            fill(&writer, last);
            writer.sync().unwrap();
            follower.refresh().unwrap();
            assert_eq!((follower.high(), verify(store).unwrap()), (last, last));
        }
        writer.pack(&small()).unwrap();
        assert!(count(store, "pack-") > 2 && follower.continues(&epoch, 150).unwrap());
        assert_eq!(read(&stale), read(&writer)[..150]);
        for mut cursor in cursors {
            for expected in cursor.offset()..=1200 {
                assert!(cursor.has_next());
                assert_eq!(cursor.read().unwrap().payload(), expected.to_string());
            }
        }
    });
}

#[test]
fn readers_in_other_openings_never_see_damage_while_a_writer_packs() {
    let dir = tempfile::tempdir().unwrap();
    let store = &Directory::writable(dir.path()).unwrap();
    let writer = create(store, &small()).unwrap();
    let follower = Journal::open_read_only(store, &id()).unwrap();
    std::thread::scope(|scope| {
        let writing = scope.spawn(|| (2..=30).for_each(|round| fill(&writer, round * 100)));
        let packing = scope.spawn(|| {
            for _ in 0..30 {
                writer.pack(&small()).unwrap();
            }
        });
        let mut cursor = follower.cursor(1).unwrap();
        while !(writing.is_finished() && packing.is_finished()) {
            follower.refresh().unwrap();
            while cursor.has_next() {
                let record = cursor.read().unwrap();
                assert_eq!(record.payload(), record.offset().to_string());
            }
            assert!(verify(store).unwrap() <= stored(store).len() as u64);
        }
    });
}

#[test]
fn a_pack_that_another_has_overtaken_is_not_stored() {
    let store = &Memory::default();
    let journal = create(store, &small()).unwrap();
    fill(&journal, 40);
    let mut early = journal.begin_packing(40, &small()).unwrap();
    while early.step().unwrap() {}
    fill(&journal, 90);
    journal.pack(&small()).unwrap();
    assert!(!journal.store_pack(early).unwrap());
    assert_eq!(verify(store).unwrap(), 90);
}

fn packed_sample() -> (Memory, Vec<RecordBuf>) {
    let store = Memory::default();
    let journal = create(&store, &small()).unwrap();
    fill(&journal, 120);
    journal.pack(&small()).unwrap();
    fill(&journal, 125);
    journal.close().unwrap();
    (store, read(&journal))
}

/// Returns how many records it could not keep.
fn repaired(store: &Memory, original: &[RecordBuf]) -> usize {
    assert!(matches!(verify(store), Err(Error::Damaged { .. })));
    let repair = repair(store, &id(), "lost", &small(), &mut |_, _| {});
    assert!(repair.unwrap().is_some() && count(store, "pack-") > 0);
    assert_eq!(verify(store).unwrap(), original.len() as u64);
    let records = stored(store);
    let lost = Vec::from_iter(records.iter().zip(original).filter(|(new, old)| new != old));
    assert!(lost.iter().all(|(new, _)| new.as_record().kind() == "lost"));
    lost.len()
}

#[test]
fn a_changed_byte_anywhere_in_a_pack_costs_one_block_at_most() {
    let first_pack = |store: &Memory| {
        let files = Files::open(store, &id()).unwrap();
        files.pack(&files.checkpoint().unwrap().packs[0]).unwrap()
    };
    for at in (0..first_pack(&packed_sample().0).len()).step_by(3) {
        let (store, original) = packed_sample();
        // The records' times decide its exact length.
        let at = at.min(first_pack(&store).len() - 1);
        alter(&first_pack(&store), at..at + 1, |byte| byte[0] ^= 0x10);
        assert!(repaired(&store, &original) <= small().pack_sizes.block_records);
    }
}

#[test]
fn a_repair_finds_the_packs_of_a_lost_checkpoint_and_fills_in_for_a_lost_pack() {
    let (store, original) = packed_sample();
    store.open(&id()).unwrap().remove("checkpoint.rj").unwrap();
    assert_eq!(repaired(&store, &original), 0);

    let files = Files::open(&store, &id()).unwrap();
    let pack = files.checkpoint().unwrap().packs[0];
    files.folder.remove(&pack.name()).unwrap();
    assert_eq!(repaired(&store, &original) as u64, pack.last);
}

fn rewrite(store: &dyn Backend) -> Result<()> {
    let edit = |record: &Record<'_>| Some([format!("-{}", record.payload()), String::new()]);
    Journal::open(store, &id(), &small())?.rewrite(&edit, &note("0"), &mut |_, _| {})
}

fn is_rewritten(records: &[RecordBuf], before: &[RecordBuf]) -> bool {
    let is_edited = |(new, old): (&RecordBuf, &RecordBuf)| {
        let (new, old) = (new.as_record(), old.as_record());
        (new.ts(), new.payload()) == (old.ts(), &format!("-{}", old.payload()))
    };
    records.len() == before.len() + 1 && records.iter().zip(before).all(is_edited)
}

#[test]
fn whoever_holds_records_from_before_a_rewrite_has_diverged() {
    for is_packed in [false, true] {
        on_both_stores(|store| {
            let writer = create(store, &small()).unwrap();
            fill(&writer, 300);
            if is_packed {
                writer.pack(&small()).unwrap();
            }
            writer.close().unwrap();
            let follower = Journal::open_read_only(store, &id()).unwrap();
            let (before, epoch) = (read(&follower), follower.epoch());
            rewrite(store).unwrap();

            assert!(is_rewritten(&stored(store), &before));
            assert!(matches!(follower.cursor(1), Err(Error::Diverged { .. })));
            assert!(!follower.continues(&epoch, 300).unwrap());
            assert!(matches!(follower.refresh(), Err(Error::Diverged { .. })));
            let next = Journal::open(store, &id(), &small()).unwrap();
            assert!(!next.continues(&epoch, 1).unwrap());
            fill(&next, 400);
            assert_eq!(verify(store).unwrap(), 400);
        });
    }
}

/// Strikes each call of `change` in turn. Whatever is left must be whole, pass `check`, and take
/// records and a packing.
fn at_every_step(
    change: impl Fn(&Disk) -> Result<()>,
    check: impl Fn(&[RecordBuf], &[RecordBuf]) -> bool,
) {
    let prepared = |seed: u64| -> (Disk, Arc<Journal>) {
        let disk = Disk::new(seed);
        let journal = create(&disk, &small()).unwrap();
        fill(&journal, 40);
        if seed % 2 == 1 {
            journal.pack(&small()).unwrap();
        }
        fill(&journal, 130);
        journal.close().unwrap();
        (disk, journal)
    };
    for (seed, fault) in (0..8).flat_map(|seed| [(seed, Fault::Death), (seed, Fault::Error)]) {
        for calls in 0.. {
            let (disk, closed) = prepared(seed + 8 * calls as u64);
            let before = read(&closed);
            disk.arm(calls, fault);
            let changed = change(&disk);
            let is_over = disk.state().struck.is_none();
            // A kill first, and the power cut in the opening after it.
            if seed >= 4 {
                disk.restart();
                disk.arm(calls % 24, Fault::Death);
                drop(Journal::open(&disk, &id(), &small()));
            }
            disk.cut_power();
            let records = stored(&disk);
            assert!(check(&records, &before) || (changed.is_err() && records == before));
            assert_eq!(verify(&disk).unwrap(), records.len() as u64);

            let journal = Journal::open(&disk, &id(), &small()).unwrap();
            let state = journal.contents.with_state(Clone::clone);
            // Only a process that lives on after a failure can close the session untidied.
            if fault == Fault::Death && state.packed() > 130 {
                assert_eq!(journal.contents.files.replaced(&state).unwrap(), [""; 0]);
            }
            fill(&journal, 160);
            journal.pack(&small()).unwrap();
            assert_eq!(read(&journal)[..records.len()], records);
            assert_eq!((verify(&disk).unwrap(), count(&disk, "segment-")), (160, 1));
            if is_over {
                assert!(changed.is_ok() && calls > 20);
                break;
            }
        }
    }
}

#[test]
fn power_cuts_and_failures_at_every_step_of_packing_change_no_record() {
    let pack = |disk: &Disk| {
        let journal = Journal::open(disk, &id(), &small())?;
        journal.pack(&small()).and(journal.close())
    };
    at_every_step(pack, |records, before| records == before);
}

#[test]
fn power_cuts_and_failures_at_every_step_of_a_rewrite_leave_the_old_session_or_the_new() {
    at_every_step(|disk| rewrite(disk), is_rewritten);
}

#[test]
fn a_record_too_large_for_the_small_segment_survives_without_the_next_checkpoint() {
    let disk = Disk::new(1);
    let journal = create(&disk, &small()).unwrap();
    fill(&journal, 40);
    let appender = journal.appender.as_ref().unwrap();
    assert!(appender.begin_small_segment(|_| true).unwrap());
    journal.commit(&note(&"7".repeat(3000))).unwrap();
    drop(journal);
    disk.cut_power();
    assert_eq!((stored(&disk).len(), verify(&disk).unwrap()), (41, 41));
}
