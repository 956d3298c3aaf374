//! What a bucket's heads say of its sessions.

use std::time::{Duration, UNIX_EPOCH};

use crate::catalog::{Candidate, Local, Page, PageQuery, Place, SessionInfo, SessionState};
use crate::error::{Error, Result};
use crate::id::{Offset, SessionId};
use crate::replica::{Head, Listed, Shared};
use crate::session::{LaunchTag, Outcome, bounded_title};

/// A page ends early once this many times its size has been looked at.
const MOST_ROUNDS: usize = 4;

pub(super) fn info(shared: &Shared, id: &SessionId) -> Result<SessionInfo> {
    match shared.bucket().live_head(id) {
        Ok(tagged) => described(shared, id, tagged.head),
        Err(error @ (Error::UnknownSession | Error::Io { .. })) => Err(error),
        Err(flaw) => Ok(SessionInfo::damaged(id, flaw, 0)),
    }
}

fn described(shared: &Shared, id: &SessionId, head: Head) -> Result<SessionInfo> {
    let (is_open, about) = (shared.is_held(&head)?, head.about);
    let state = match (is_open && about.running, about.asking) {
        (false, _) => SessionState::Idle,
        (true, false) => SessionState::Running,
        (true, true) => SessionState::WaitingForApproval,
    };
    Ok(SessionInfo {
        id: id.clone(),
        state,
        is_open,
        is_archived: about.archived,
        title: about.title.as_deref().map(bounded_title),
        agent: about.agent,
        owner: about.owner,
        record_bytes: about.record_bytes.unwrap_or(head.bytes),
        cwd: Some(about.cwd),
        updated: UNIX_EPOCH.checked_add(Duration::from_millis(about.ts)),
        high_watermark: Some(Offset(head.high)),
        bytes: head.bytes,
        error: None,
        backup: None,
        last_turn: 0,
        was_prompted: about.prompted,
        outcome: match about.running && !is_open {
            true => Some(Outcome::Orphaned),
            false => about.outcome,
        },
        queued: about.queued.filter(|_| is_open).map_or(0, usize::from),
        parent: about.parent,
        launch: LaunchTag::default(),
    })
}

/// A head is up to a second late, and a host's own clients must see what they have just changed.
fn freshened(cache: &Local, listed: SessionInfo) -> SessionInfo {
    let held = cache.loaded(&listed.id).filter(|loaded| !loaded.is_copy());
    match held.map(|held| SessionInfo::read(&listed.id, held.journal(), listed.bytes)) {
        // The time is its place in the list.
        Some(Ok(own)) => SessionInfo {
            updated: listed.updated,
            ..own
        },
        _ => listed,
    }
}

pub(super) fn page(shared: &Shared, cache: &Local, query: &PageQuery<'_>) -> Result<Page> {
    // One more than the page holds tells whether there is another.
    let round = query.size + 1;
    let (mut after, mut entries, mut is_last) =
        (query.after.clone(), Vec::<Listed>::new().into_iter(), false);
    let mut next = || -> Result<Option<Candidate>> {
        if entries.len() == 0 && !is_last {
            let from = after.as_ref().map(|place| (place.ts, &place.id));
            entries = (shared.listed(query.cwd, query.owner, from, round)?).into_iter();
            is_last = entries.len() < round;
        }
        let Some(entry) = entries.next() else {
            return Ok(None);
        };
        let (ts, id) = (entry.ts, entry.id);
        let info = match entry.head {
            Some(Ok(head)) => Some(freshened(cache, described(shared, &id, head)?)),
            Some(Err(flaw)) => Some(SessionInfo::damaged(&id, flaw, 0)),
            None => None,
        };
        Ok(Some((after.insert(Place { ts, id }).clone(), info)))
    };
    let candidates = std::iter::from_fn(|| next().transpose());
    Page::fill(query, candidates, MOST_ROUNDS * round)
}
