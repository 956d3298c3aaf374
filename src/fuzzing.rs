//! The ways into the crate's private parsers for the targets in `fuzz/`. Each panics if a promise
//! is broken.
#![allow(clippy::unwrap_used, missing_debug_implementations)]

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::sync::Arc;

use serde::de::IgnoredAny;
use serde_json::{Map, Value};

use crate::access::Capability;
use crate::acp::rider::{HistoryPolicy, Rider};
use crate::journal::{self, Backend, Entry, Journal, Memory, Nesting, Options};
use crate::journal::{Block, BlockHeader, BlockWriter, seal_block};
use crate::jsonrpc::{self, Message};
use crate::session::{Created, VENDOR, title};
use crate::{Error, RecordBuf, Result, SessionId, Taint, TurnId, kind};
use crate::{Export, Host, Import, Search, SessionState};

/// A line is accepted only if it is JSON, and whatever is said in reply is one line of JSON.
pub fn line(line: &[u8]) {
    let is_one_line = |reply: String| {
        let reply = reply.strip_suffix('\n').unwrap();
        assert!(
            !reply.contains(['\n', '\r']) && serde_json::from_str::<IgnoredAny>(reply).is_ok(),
            "{reply}"
        );
    };
    let answer = |rejection: jsonrpc::Rejection| {
        is_one_line(jsonrpc::response(&rejection.id, Err(&rejection.error)))
    };
    answer(jsonrpc::over_limit(
        line,
        &Error::Limit {
            name: "message_bytes",
            value: line.len(),
        },
    ));

    let is_json =
        str::from_utf8(line).is_ok_and(|text| serde_json::from_str::<IgnoredAny>(text).is_ok());
    let text = match jsonrpc::clean(line, 16) {
        Ok(Some(text)) => text,
        Ok(None) => return assert!(!is_json),
        Err(rejection) => {
            assert!(!is_json || rejection.error.message.contains("json_depth"));
            return answer(rejection);
        }
    };
    assert!(is_json);
    is_one_line(format!("{text}\n"));
    match jsonrpc::parse(&text) {
        Ok(Message::Call { id, method, params }) => {
            is_one_line(jsonrpc::response(id.unwrap_or("null"), Ok(&method.into())));
            is_one_line(format!("{params}\n"));
        }
        Ok(Message::Response { id, result }) => {
            is_one_line(format!("[{id},{}]\n", result.unwrap_or("null")))
        }
        Err(rejection) => answer(rejection),
    }
}

/// A rider leaves the params whole and without it, and a garbled field means its default.
pub fn rider(params: &str) {
    let Ok(mut params) = serde_json::from_str::<Map<String, Value>>(params) else {
        return;
    };
    let before = Value::Object(params.clone());
    let sent = &before["_meta"][VENDOR];
    let rider = Rider::take(&mut params);

    assert!(
        params
            .get("_meta")
            .is_none_or(|meta| meta.get(VENDOR).is_none())
    );
    assert!(
        before
            .as_object()
            .unwrap()
            .iter()
            .all(|(name, value)| name == "_meta" || params[name] == *value)
    );
    assert_eq!(rider.is_present, sent.is_object());
    assert!(
        rider.from.get() == 1 || (rider.from.get() > 1 && sent["fromOffset"] == rider.from.get())
    );
    assert!(rider.history == HistoryPolicy::FromOffset || sent["historyPolicy"].is_string());
    match &rider.capability {
        Capability::Missing => assert!(sent.get("capability").is_none()),
        Capability::Garbled => assert!(!sent["capability"].is_string()),
        Capability::Token(token) => assert_eq!(sent["capability"], *token),
    }
}

/// A file is refused and leaves nothing, or gives a session that can be read, forked and carried on.
pub fn import(file: &[u8]) {
    let host = || Host::builder().in_memory().unwrap();
    let (here, there) = (host(), host());
    let Ok(id) = here.import(file, &Import::new(), |_, _| {}) else {
        return assert!(here.ids().unwrap().is_empty());
    };
    assert_eq!(here.info(&id).unwrap().state, SessionState::Idle);
    here.open(&id).unwrap();
    here.fork(&id, None, |_, _| {}).unwrap();
    here.export(&id, &Export::markdown(), std::io::sink(), |_, _| {})
        .unwrap();
    let search = Search::new("a");
    let searched = here.search(&search, |_| ControlFlow::Continue(()), |_, _| {});
    assert!(searched.unwrap().unreadable.is_empty());
    let mut again = Vec::new();
    here.export(&id, &Export::archive(), &mut again, |_, _| {})
        .unwrap();
    there.import(&again[..], &Import::new(), |_, _| {}).unwrap();
}

/// A block is refused, or gives all its records, and writing those gives the same again.
pub fn block(input: &[u8]) {
    let Some((&[how, count, claimed], rest)) = input.split_first_chunk() else {
        return;
    };
    let (count, mut bytes) = (usize::from(count), Vec::new());
    match how % 3 {
        0 => bytes = rest.to_vec(),
        1 => seal_block(
            &mut bytes,
            1,
            count,
            usize::from(claimed) << (how / 11),
            rest,
        ),
        _ => {
            let mut data =
                flate2::write::DeflateEncoder::new(Vec::new(), flate2::Compression::none());
            std::io::Write::write_all(&mut data, rest).unwrap();
            seal_block(&mut bytes, 1, count, rest.len(), &data.finish().unwrap());
        }
    }
    let blocks = |bytes: &[u8]| -> Vec<Block> {
        let read = |header: BlockHeader| {
            let block = Block::read(bytes, &header)?;
            let offsets = block.records().map(|record| record.offset().get());
            assert!(offsets.eq(header.first..=header.last));
            Some(block)
        };
        BlockHeader::all(bytes, 0).filter_map(read).collect()
    };
    for block in blocks(&bytes) {
        let (mut writer, mut again) = (BlockWriter::default(), Vec::new());
        for record in block.records() {
            writer.push(&record, usize::MAX, &mut again).unwrap();
        }
        writer.flush(&mut again).unwrap();
        assert!(
            blocks(&again)
                .iter()
                .flat_map(Block::records)
                .eq(block.records())
        );
    }
}

/// A session's files, by name.
pub type Files = BTreeMap<String, Vec<u8>>;

/// A session of several segments and two epochs.
pub struct Sample {
    /// Its files.
    pub files: Files,
    records: Vec<RecordBuf>,
}

impl Sample {
    /// One that is not `closed` has records above its checkpoint, and some above its mark.
    pub fn new(closed: bool, packed: bool) -> Self {
        let store = Memory::default();
        let first = Entry::new(kind::SESSION_CREATED, Taint::System, r#"{"cwd":"/"}"#);
        let mut journal = Journal::create(&store, &id(), &first, &options()).unwrap();
        for number in 0..24 {
            let nesting = [
                Nesting::Enter,
                Nesting::Level,
                Nesting::Enter,
                Nesting::Leave,
                Nesting::End,
            ][number % 5];
            let (turn, headline) = (Some(TurnId(number as u32 / 5 + 1)), number == 1);
            let payload = format!(r#"{{"title":"{}"}}"#, "é".repeat(number * 7 % 60));
            let entry = Entry::new(["a", "b"][number % 2], Taint::Agent, &payload);
            journal
                .append(&Entry {
                    turn,
                    nesting,
                    headline,
                    meta: ["{}", "", ""][number % 3],
                    ..entry
                })
                .unwrap();
            match number {
                8 => {
                    journal = journal
                        .close()
                        .and_then(|()| Journal::open(&store, &id(), &options()))
                        .unwrap()
                }
                12 if packed => journal.pack(&options()).unwrap(),
                16 => journal.sync().unwrap(),
                _ => {}
            }
        }
        if closed {
            journal.close().unwrap();
        }
        Self {
            files: dump(&store),
            records: read(&journal).into_iter().map(Result::unwrap).collect(),
        }
    }

    /// Reads, verifies, recovers and repairs a damaged copy. Unless checksums were `forged`, no
    /// record may have changed.
    pub fn check(&self, files: &Files, forged: bool) {
        let genuine = |record: &RecordBuf| {
            let original = self
                .records
                .get(record.as_record().offset().get() as usize - 1);
            assert!(
                forged
                    || original == Some(record)
                    || record.as_record().kind() == kind::RECORD_LOST
            );
        };
        let store = load(files);
        let verified = refused_clearly(verify(&store));
        let opened = refused_clearly(Journal::open_read_only(&store, &id()));
        let records = opened.as_ref().map(read).unwrap_or_default();
        records.iter().flatten().for_each(genuine);
        assert!(verified.is_none_or(|count| records.iter().flatten().count() as u64 == count));
        if let Some(journal) = opened {
            refused_clearly(
                journal
                    .refresh()
                    .and(Created::read(&journal))
                    .and(title(&journal)),
            );
            refused_clearly(
                journal.with_record(journal.high().max(1), |record| genuine(&record.to_buf())),
            );
        }
        assert!(dump(&store) == *files, "reading changed the files");

        match refused_clearly(Journal::open(&store, &id(), &options())) {
            Some(journal) => {
                let offset = journal
                    .append(&Entry::new("c", Taint::User, &"1".repeat(300)))
                    .unwrap();
                journal.close().unwrap();
                assert!(verified.is_none_or(
                    |count| offset.get() == count + 1 && verify(&store).unwrap() > count
                ));
            }
            None => assert!(
                verified.is_none() && dump(&store) == *files,
                "a refused opening changed the files"
            ),
        }

        let store = load(files);
        if let Some(repair) = refused_clearly(journal::repair(
            &store,
            &id(),
            kind::RECORD_LOST,
            &options(),
            &mut |_, _| {},
        )) {
            assert_eq!(repair.is_none(), verified.is_some());
            let count = verify(&store).unwrap();
            let records = read(&Journal::open(&store, &id(), &options()).unwrap());
            assert!(count > 0 && records.len() as u64 == count);
            records
                .iter()
                .for_each(|record| genuine(record.as_ref().unwrap()));
        }
    }
}

fn id() -> SessionId {
    "sample".parse().unwrap()
}

fn options() -> Options {
    Options {
        first_segment: 512,
        largest_segment: 1024,
        ..Options::default()
    }
}

fn refused_clearly<T>(result: Result<T>) -> Option<T> {
    match result {
        Err(Error::Damaged { .. } | Error::NewerFormat { .. } | Error::UnknownSession) => None,
        other => Some(other.unwrap()),
    }
}

fn verify(store: &Memory) -> Result<u64> {
    Journal::verify(store, &id(), &mut |_, _| {})
}

/// Every record up to the first error, and that error.
fn read(journal: &Arc<Journal>) -> Vec<Result<RecordBuf>> {
    let mut records: Vec<Result<RecordBuf>> = Vec::new();
    let Some(mut cursor) = refused_clearly(journal.cursor(1)) else {
        return records;
    };
    while cursor.has_next() && records.last().is_none_or(Result::is_ok) {
        records.push(cursor.read().map(|record| record.to_buf()));
    }
    records
}

fn load(files: &Files) -> Memory {
    let store = Memory::default();
    let folder = store.draft().unwrap();
    files
        .iter()
        .for_each(|(name, bytes)| folder.create(name, bytes, bytes.len()).unwrap());
    folder.publish(&id()).unwrap();
    store
}

fn dump(store: &Memory) -> Files {
    let folder = store.open(&id()).unwrap();
    let content = |name: String| {
        let map = folder.map(&name, false).unwrap();
        (name, map.bytes(0..map.len()).unwrap().to_vec())
    };
    folder.names().unwrap().into_iter().map(content).collect()
}
