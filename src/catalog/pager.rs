//! A page of the sessions in the host's own store, at a cost that does not grow with their number.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use parking_lot::Mutex;

use super::index::entry::{Entry, Hashes, State};
use super::index::file::{Coverage, Index, Snapshot};
use super::info::SessionInfo;
use super::page::{Page, PageQuery, Place};
use super::traits::{Catalog, Owned};
use crate::error::{Error, Result};
use crate::id::{Owner, SessionId};
use crate::session::{Loaded, kind};

/// With fewer sessions than this, opening them all costs about as much as one page.
const FEWEST_INDEXED: usize = 200;
/// A folder that is copied in at the very moment when a host adds one can go unnoticed, so a
/// directory that has changed is read again after this long.
const RECHECK_AFTER: Duration = Duration::from_secs(60);
/// Changes closer together than this may leave a directory with one modification time.
const CLOCK_GRAIN: Duration = Duration::from_secs(2);

/// With no index, what the first page of a list found, for the pages that follow, and whose list
/// that was.
pub(super) type LastListing = Mutex<Option<(Option<Owner>, HashMap<SessionId, Entry>)>>;

enum Failure {
    DamagedIndex,
    Other(Error),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Other(error)
    }
}

impl From<std::io::Error> for Failure {
    fn from(_: std::io::Error) -> Self {
        Self::DamagedIndex
    }
}

/// What pages are made from.
pub(super) struct Source<'a> {
    pub(super) catalog: &'a dyn Catalog,
    pub(super) index: Option<&'a Index>,
    pub(super) last_listing: &'a LastListing,
    /// The session, if this host writes it.
    pub(super) held: &'a dyn Fn(&SessionId) -> Option<Arc<Loaded>>,
    /// An owner's sessions, for when there is no index.
    pub(super) sessions_of: &'a dyn Fn(&Owner) -> Result<Vec<SessionId>>,
}

impl Source<'_> {
    pub(super) fn page(&self, query: &PageQuery<'_>) -> Result<Page> {
        self.with_pager(query, |pager| pager.page())
    }

    pub(super) fn owned_by(&self, owner: &Owner) -> Result<Owned> {
        self.with_pager(&PageQuery::of(owner, None, 0), |pager| {
            pager.owned_by(owner)
        })
    }

    fn with_pager<T>(
        &self,
        query: &PageQuery<'_>,
        run: impl Fn(Pager<'_>) -> Result<T, Failure>,
    ) -> Result<T> {
        let index = self.index;
        let mut snapshot = index.and_then(|index| index.snapshot());
        if let Some(index) = index.filter(|_| snapshot.is_none())
            && self.catalog.ids()?.len() >= FEWEST_INDEXED
            && index.create()
        {
            snapshot = index.snapshot();
        }
        loop {
            match run(Pager::new(self, query, snapshot.take().as_ref())) {
                Ok(found) => return Ok(found),
                Err(Failure::Other(error)) => return Err(error),
                Err(Failure::DamagedIndex) => {
                    if let Some(index) = index {
                        index.remove();
                    }
                }
            }
        }
    }
}

struct Pager<'a> {
    source: &'a Source<'a>,
    query: &'a PageQuery<'a>,
    snapshot: Option<&'a Snapshot>,
    /// The entries that are not in the snapshot's sorted part, or override it.
    recent: HashMap<SessionId, Entry>,
    /// Where the index turned out to be behind the journals.
    corrections: Vec<Entry>,
    coverage: Option<Coverage>,
}

impl<'a> Pager<'a> {
    fn new(
        source: &'a Source<'a>,
        query: &'a PageQuery<'a>,
        snapshot: Option<&'a Snapshot>,
    ) -> Self {
        Self {
            source,
            query,
            snapshot,
            recent: HashMap::new(),
            corrections: Vec::new(),
            coverage: None,
        }
    }

    fn page(self) -> Result<Page, Failure> {
        match self.source.index.zip(self.snapshot) {
            Some((index, snapshot)) => self.with_index(index, snapshot, Self::fill),
            None => self.run_without_index(),
        }
    }

    fn owned_by(self, owner: &Owner) -> Result<Owned, Failure> {
        let Some((index, snapshot)) = self.source.index.zip(self.snapshot) else {
            let ids = (self.source.sessions_of)(owner)?;
            return Ok(ids.into_iter().map(|id| (id, None)).collect());
        };
        let wanted = Hashes::of(None, None, Some(owner));
        self.with_index(index, snapshot, |pager| {
            let mut owned = Owned::new();
            for entry in snapshot.sorted(None, wanted)? {
                let Entry { id, ts, .. } = entry?;
                owned.insert(id, Some(ts));
            }
            for (id, entry) in &pager.recent {
                match entry.state {
                    _ if !entry.hashes.may_match(wanted) => owned.remove(id),
                    State::Removed => owned.remove(id),
                    State::Closed => owned.insert(id.clone(), Some(entry.ts)),
                    State::Unsettled => owned.insert(id.clone(), None),
                };
            }
            Ok(owned)
        })
    }

    /// Brings `recent` up to date for `read`, and afterwards tells the index what it had missed.
    fn with_index<T>(
        mut self,
        index: &Index,
        snapshot: &Snapshot,
        read: impl FnOnce(&mut Self) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        self.recent = snapshot.changes()?;
        self.examine_unsettled()?;
        let now = SystemTime::now()
            .duration_since(UNIX_EPOCH)
            .unwrap_or_default();
        let present = Coverage {
            modified: index.modified(),
            checked: now.as_nanos() as u64,
        };
        if is_outdated(snapshot.coverage(), present) {
            self.compare_with_directory(snapshot.all()?)?;
            self.coverage = Some(present);
        }
        let found = read(&mut self)?;
        if self.coverage.is_some() || !self.corrections.is_empty() {
            index.amend(snapshot, &self.corrections, self.coverage);
        }
        Ok(found)
    }

    /// A first page looks at every session, or at every one of its owner, and those after it go by what it found.
    fn run_without_index(mut self) -> Result<Page, Failure> {
        let (remembered, owner) = (self.source.last_listing, self.query.owner);
        let earlier = remembered
            .lock()
            .take_if(|(whose, _)| whose.as_ref() == owner);
        match (earlier.filter(|_| self.query.after.is_some()), owner) {
            (Some((_, entries)), _) => self.recent = entries,
            (None, None) => self.compare_with_directory(HashMap::new())?,
            (None, Some(owner)) => {
                for id in (self.source.sessions_of)(owner)? {
                    let entry = self.examine(&id)?;
                    self.recent.insert(id, entry);
                }
            }
        }
        let page = self.fill()?;
        if page.next.is_some() {
            *remembered.lock() = Some((owner.cloned(), self.recent));
        }
        Ok(page)
    }

    fn examine_unsettled(&mut self) -> Result<()> {
        let (mut elsewhere, owners) = (Vec::new(), Hashes::of(None, None, self.query.owner));
        for entry in self
            .recent
            .values_mut()
            .filter(|entry| entry.state == State::Unsettled)
            .filter(|entry| entry.hashes == Hashes::default() || entry.hashes.may_match(owners))
        {
            match (self.source.held)(&entry.id) {
                // It may have been moved since it was loaded.
                Some(loaded)
                    if self.query.cwd.is_some()
                        && loaded.journal().latest(kind::SESSION_SETUP).is_some() =>
                {
                    elsewhere.push(entry.id.clone())
                }
                Some(loaded) if entry.hashes != Hashes::default() => {
                    entry.ts = loaded.journal().summary().ts
                }
                _ => elsewhere.push(entry.id.clone()),
            }
        }
        for id in elsewhere {
            let entry = self.examine(&id)?;
            if entry.state != State::Unsettled {
                self.corrections.push(entry.clone());
            }
            self.recent.insert(id, entry);
        }
        Ok(())
    }

    /// Finds the folders that have come or gone without the index being told.
    fn compare_with_directory(&mut self, mut known: HashMap<SessionId, Entry>) -> Result<()> {
        known.retain(|_, entry| entry.state != State::Removed);
        let present: HashSet<SessionId> = self.source.catalog.ids()?.into_iter().collect();
        let mut found = Vec::new();
        for id in present.iter().filter(|id| !known.contains_key(id)) {
            found.push(self.examine(id)?);
        }
        let gone = known.keys().filter(|id| !present.contains(id));
        found.extend(gone.map(|id| Entry::bare(id, State::Removed)));
        self.recent
            .extend(found.iter().map(|entry| (entry.id.clone(), entry.clone())));
        self.corrections.append(&mut found);
        Ok(())
    }

    /// A folder that is no whole session may be one that is still being copied.
    fn examine(&self, id: &SessionId) -> Result<Entry> {
        let info = self.read(id)?.filter(|info| info.error.is_none());
        Ok(info.map_or_else(
            || Entry::bare(id, State::Unsettled),
            |info| info.index_entry(),
        ))
    }

    /// `None` if the session is gone.
    fn read(&self, id: &SessionId) -> Result<Option<SessionInfo>> {
        match self.source.catalog.info(id) {
            Ok(info) => Ok(Some(info)),
            Err(Error::UnknownSession) => Ok(None),
            Err(error) => Err(error),
        }
    }

    fn fill(&mut self) -> Result<Page, Failure> {
        let PageQuery {
            after,
            cwd,
            agent,
            owner,
            ..
        } = self.query;
        let after = after.as_ref().map(|place| (place.ts, &place.id));
        let wanted = Hashes::of(*cwd, *agent, *owner);
        let is_candidate = |entry: &&Entry| {
            entry.state != State::Removed
                && entry.hashes.may_match(wanted)
                && after.is_none_or(|after| entry.order() < after)
        };
        // The newest is last.
        let mut recent: Vec<&Entry> = self.recent.values().filter(is_candidate).collect();
        recent.sort_unstable_by(|a, b| a.order().cmp(&b.order()));
        let sorted = self
            .snapshot
            .map(|snapshot| snapshot.sorted(after, wanted))
            .transpose()?;
        let is_overridden = |entry: &Entry| self.recent.contains_key(&entry.id);
        let sorted = sorted
            .into_iter()
            .flatten()
            .filter(|entry| !entry.as_ref().is_ok_and(is_overridden));

        let mut sorted = sorted.peekable();
        let merged = std::iter::from_fn(|| {
            let is_newer = |entry: &mut &Entry| match sorted.peek() {
                Some(Ok(other)) => entry.order() > other.order(),
                Some(Err(_)) => false,
                None => true,
            };
            (recent.pop_if(is_newer).cloned().map(Ok)).or_else(|| sorted.next())
        });

        let mut corrections = Vec::new();
        let candidates = merged.map(|entry| {
            let Entry { id, ts, state, .. } = entry?;
            let info = self.read(&id)?;
            // A host that keeps no index has written it since. One that cannot be read keeps its place.
            let has_moved = |info: &&SessionInfo| {
                state == State::Closed && info.error.is_none() && info.ts() != ts
            };
            corrections.extend(info.iter().filter(has_moved).map(SessionInfo::index_entry));
            Ok((Place { ts, id }, info))
        });
        let page = Page::fill(self.query, candidates, usize::MAX);
        self.corrections.append(&mut corrections);
        page
    }
}

fn is_outdated(stored: Coverage, present: Coverage) -> bool {
    let elapsed = |from: u64, to: u64| Duration::from_nanos(to.saturating_sub(from));
    let is_certain = elapsed(stored.modified, stored.checked) > CLOCK_GRAIN;
    stored.modified != present.modified
        || (!is_certain && elapsed(stored.checked, present.checked) > RECHECK_AFTER)
}
