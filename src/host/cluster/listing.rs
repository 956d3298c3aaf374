//! What a bucket's heads say of its sessions.

use std::path::Path;
use std::time::{Duration, UNIX_EPOCH};

use crate::catalog::{Local, Page, Place, SessionInfo, SessionState};
use crate::error::{Error, Result};
use crate::id::{Offset, Owner, SessionId};
use crate::replica::{Head, Shared};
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

/// Up to `size` sessions that are `wanted`, the newest first, and where the next page begins.
pub(super) fn page(
    shared: &Shared,
    cache: &Local,
    cwd: Option<&Path>,
    owner: Option<&Owner>,
    mut after: Option<Place>,
    size: usize,
    wanted: impl Fn(&SessionInfo) -> bool,
) -> Result<Page> {
    let mut sessions = Vec::new();
    for _ in 0..MOST_ROUNDS {
        let from = after.as_ref().map(|place| (place.ts, &place.id));
        let entries = shared.listed(cwd, owner, from, size + 1)?;
        let is_last = entries.len() <= size;
        for entry in entries {
            let info = match entry.head {
                Some(Ok(head)) => Some(freshened(cache, described(shared, &entry.id, head)?)),
                Some(Err(flaw)) => Some(SessionInfo::damaged(&entry.id, flaw, 0)),
                None => None,
            };
            let info = info.filter(&wanted);
            if info.is_some() && sessions.len() == size {
                return Ok(Page {
                    sessions,
                    next: after,
                });
            }
            sessions.extend(info);
            after = Some(Place {
                ts: entry.ts,
                id: entry.id,
            });
        }
        if is_last {
            return Ok(Page {
                sessions,
                next: None,
            });
        }
    }
    Ok(Page {
        sessions,
        next: after,
    })
}

pub(super) fn all(shared: &Shared, cache: &Local) -> Result<Vec<SessionInfo>> {
    let mut all = page(shared, cache, None, None, None, 500, |_| true)?;
    while all.next.is_some() {
        let more = page(shared, cache, None, None, all.next, 500, |_| true)?;
        all.sessions.extend(more.sessions);
        all.next = more.next;
    }
    Ok(all.sessions)
}
