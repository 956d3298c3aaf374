//! The lists of sessions: empty objects whose keys sort newest first, one list for all, one for
//! each folder and one for each owner. An entry counts only while the session's head names its time.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::bucket::Bucket;
use super::head::Head;
use crate::error::{Error, Result};
use crate::id::{Owner, SessionId};
use crate::threads;

const ALL: &str = "recent/";
const READERS: usize = 16;

/// An entry, and the head that it stands for.
pub(crate) struct Listed {
    pub(crate) ts: u64,
    pub(crate) id: SessionId,
    /// `None` if the entry no longer counts.
    pub(crate) head: Option<Result<Head>>,
}

/// The keys of a session's entries.
pub(super) fn entries(id: &SessionId, head: &Head) -> Vec<String> {
    let lists = [ALL.to_owned(), folder_list(&head.about.cwd)];
    let lists = lists
        .into_iter()
        .chain(head.about.owner.iter().map(owner_list));
    let keys = lists.map(|list| key(&list, head.listed, id));
    keys.filter(|_| head.exists()).collect()
}

fn owner_list(owner: &Owner) -> String {
    format!("owners/{:016x}/", owner.digest())
}

fn folder_list(cwd: &Path) -> String {
    let plain: PathBuf = cwd.components().collect();
    let hash = crc_fast::crc32_iscsi(plain.as_os_str().as_encoded_bytes());
    format!("folders/{hash:08x}/")
}

fn key(list: &str, ts: u64, id: &SessionId) -> String {
    format!("{list}{:016x}.{id}", !ts)
}

fn parse(key: &str) -> Option<(u64, SessionId)> {
    let (ts, id) = key.rsplit('/').next()?.split_once('.')?;
    Some((!u64::from_str_radix(ts, 16).ok()?, id.parse().ok()?))
}

impl Bucket {
    pub(crate) fn ids(&self) -> Result<Vec<SessionId>> {
        let keys = self.list(ALL, None, usize::MAX)?;
        let ids: BTreeSet<_> = keys.iter().filter_map(|key| Some(parse(key)?.1)).collect();
        Ok(ids.into_iter().collect())
    }

    /// Each session in an owner's list, with the time of its latest entry. It reads no head.
    pub(crate) fn owned_by(&self, owner: &Owner) -> Result<HashMap<SessionId, u64>> {
        let keys = self.list(&owner_list(owner), None, usize::MAX)?;
        let oldest_first = keys.iter().rev().filter_map(|key| parse(key));
        Ok(oldest_first.map(|(ts, id)| (id, ts)).collect())
    }

    /// The next `most` entries, of the owner's list if there is one. With `tidies`, those that can never count again are deleted.
    pub(crate) fn listed(
        &self,
        cwd: Option<&Path>,
        owner: Option<&Owner>,
        after: Option<(u64, &SessionId)>,
        most: usize,
        tidies: bool,
    ) -> Result<Vec<Listed>> {
        let list = owner.map(owner_list).or_else(|| cwd.map(folder_list));
        let list: Arc<str> = list.as_deref().unwrap_or(ALL).into();
        let after = after.map(|(ts, id)| key(&list, ts, id));
        let keys = self.list(&list, after.as_deref(), most)?;
        let entries: Vec<_> = keys.iter().filter_map(|key| parse(key)).collect();
        let mut readers = Vec::new();
        for share in entries.chunks(entries.len().div_ceil(READERS).max(1)) {
            let (bucket, list, share) = (self.clone(), Arc::clone(&list), share.to_vec());
            let (done, read) = crossbeam_channel::bounded(1);
            threads::spawn("list", move || {
                let look = |(ts, id)| bucket.look_up(&list, ts, id, tidies);
                drop(done.send(share.into_iter().map(look).collect::<Result<Vec<_>>>()));
            })?;
            readers.push(read);
        }
        let mut listed = Vec::new();
        for read in readers {
            listed.append(&mut read.recv().unwrap_or(Err(Error::Closed))?);
        }
        // A session may have moved to the front since the keys were read. The front has no page
        // before it, so there its old entry stands in.
        let mut seen = BTreeSet::new();
        for entry in &mut listed {
            entry.head.take_if(|head| {
                head.as_ref().is_ok_and(|head| {
                    let counts =
                        head.listed == entry.ts || (after.is_none() && head.listed > entry.ts);
                    !counts || !seen.insert(entry.id.clone())
                })
            });
        }
        Ok(listed)
    }

    fn look_up(&self, list: &str, ts: u64, id: SessionId, tidies: bool) -> Result<Listed> {
        let head = match self.head(&id) {
            Ok(tagged) => tagged.map(|tagged| tagged.head),
            Err(flaw) => {
                // A failed read is the session's own only if the bucket still answers.
                if matches!(flaw, Error::Io { .. }) {
                    self.list(list, None, 1)?;
                }
                let head = Some(Err(flaw));
                return Ok(Listed { ts, id, head });
            }
        };
        // An entry with a later time is one whose head is about to be written.
        let is_past = |head: &Head| ts < head.listed || (ts == head.listed && !head.exists());
        if tidies && head.as_ref().is_some_and(is_past) {
            drop(self.delete(&key(list, ts, &id)));
        }
        let head = head.filter(Head::exists).map(Ok);
        Ok(Listed { ts, id, head })
    }
}
