//! Makes random changes, cuts the power, and compares what is left with what had returned.

use std::io;

use super::storage::Storage;
use super::support::{Checked, Files, Random, lock, read_all};
use crate::id::SessionId;
use crate::store::Writer;

const NAMES: [&str; 3] = ["a", "b", "c"];

pub(super) fn changes_survive(storage: &mut impl Storage, seed: u64) -> Checked {
    let mut random = Random(seed);
    let session: SessionId = "one".parse()?;
    let mut files = Files::new();
    for round in 0..16 {
        let store = storage.connect()?;
        let mut writer = lock(&store, &session)?;
        // In the other rounds the power goes right after a change, which no later sync can cover.
        let may_fail = round % 2 == 1;
        if may_fail {
            storage.fail_after(random.below(12) as u32);
        }
        let mut interrupted = None;
        for _ in 0..=random.below(6) {
            let change = Change::random(&mut random, &files);
            match change.make(&mut *writer) {
                Ok(()) => change.apply(&mut files),
                Err(error) if !may_fail => return Err(error.into()),
                Err(_) => {
                    interrupted = Some(change);
                    break;
                }
            }
        }
        drop((writer, store));
        storage.cut_power(random.next())?;

        let found = read_all(&storage.connect()?, &session)?;
        for name in files.keys().chain(found.keys()) {
            let (before, after) = (files.get(name), found.get(name));
            let change = interrupted.as_ref().filter(|change| change.file == name);
            match change {
                _ if before == after => {}
                Some(change) if change.may_leave(before, after) => {}
                Some(_) => {
                    return Err(format!("an interrupted change tore `{name}`").into());
                }
                None => {
                    return Err(format!("a change to `{name}` returned and was then lost").into());
                }
            }
        }
        files = found;
    }
    Ok(())
}

struct Change {
    file: &'static str,
    kind: Kind,
}

enum Kind {
    Replace(Vec<u8>),
    Append(usize, Vec<u8>),
    Remove,
}

impl Change {
    fn random(random: &mut Random, files: &Files) -> Self {
        let file = NAMES[random.below(NAMES.len())];
        let len = 1 + random.below(3000);
        let kind = match (files.get(file), random.below(4)) {
            (None, _) | (_, 0) => Kind::Replace(random.bytes(len)),
            (_, 1) => Kind::Remove,
            (Some(content), _) => Kind::Append(content.len(), random.bytes(len)),
        };
        Self { file, kind }
    }

    fn make(&self, writer: &mut dyn Writer) -> io::Result<()> {
        match &self.kind {
            Kind::Replace(bytes) => writer.replace(self.file, bytes),
            Kind::Append(at, bytes) => writer.append(self.file, *at as u64, bytes),
            Kind::Remove => writer.remove(self.file),
        }
    }

    fn apply(self, files: &mut Files) {
        match self.kind {
            Kind::Replace(bytes) => drop(files.insert(self.file.into(), bytes)),
            Kind::Append(_, bytes) => files.entry(self.file.into()).or_default().extend(bytes),
            Kind::Remove => drop(files.remove(self.file)),
        }
    }

    /// Whether the file may go from `before` to `after` if this is interrupted.
    fn may_leave(&self, before: Option<&Vec<u8>>, after: Option<&Vec<u8>>) -> bool {
        match &self.kind {
            Kind::Replace(bytes) => after == Some(bytes),
            Kind::Append(at, bytes) => before.zip(after).is_some_and(|(before, after)| {
                after.starts_with(before) && after.len() <= at + bytes.len()
            }),
            Kind::Remove => after.is_none(),
        }
    }
}
