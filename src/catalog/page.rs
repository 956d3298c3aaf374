//! What is asked of a list of sessions, and one page of the answer.

use std::fmt;
use std::path::Path;

use super::info::SessionInfo;
use crate::error::{Error, Result};
use crate::id::{Owner, SessionId};

/// A session's place in the order, so that sessions which come and go shift no page.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Place {
    pub(crate) ts: u64,
    pub(crate) id: SessionId,
}

impl Place {
    /// Reads what `Display` wrote.
    pub(crate) fn parse(cursor: &str) -> Result<Self> {
        let place = cursor.split_once('.').and_then(|(ts, id)| {
            Some(Self {
                ts: ts.parse().ok()?,
                id: id.parse().ok()?,
            })
        });
        place.ok_or_else(|| Error::invalid("`cursor` is not one of ours"))
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.ts, self.id)
    }
}

#[derive(Default)]
pub(crate) struct PageQuery<'a> {
    pub(crate) after: Option<Place>,
    pub(crate) cwd: Option<&'a Path>,
    /// Sessions that name no agent pass too.
    pub(crate) agent: Option<&'a str>,
    /// Only its sessions pass, and nobody else's are looked at.
    pub(crate) owner: Option<&'a Owner>,
    pub(crate) hides_unprompted: bool,
    /// `None` lets both kinds pass.
    pub(crate) is_archived: Option<bool>,
    pub(crate) size: usize,
}

impl<'a> PageQuery<'a> {
    /// Every session of this owner.
    pub(crate) fn of(owner: &'a Owner, after: Option<Place>, size: usize) -> Self {
        Self {
            after,
            owner: Some(owner),
            size,
            ..Self::default()
        }
    }

    /// One that cannot be read is in no folder, and may have been prompted.
    pub(crate) fn admits(&self, info: &SessionInfo) -> bool {
        let agents = self.agent.zip(info.agent.as_deref());
        (info.was_prompted || info.error.is_some() || !self.hides_unprompted)
            && self
                .is_archived
                .is_none_or(|wanted| wanted == info.is_archived)
            && (self.owner).is_none_or(|wanted| info.owner.as_ref() == Some(wanted))
            && info.is_in(self.cwd)
            && agents.is_none_or(|(ours, theirs)| ours == theirs)
    }
}

pub(crate) struct Page {
    pub(crate) sessions: Vec<SessionInfo>,
    /// The place after which the next page begins, if there may be more.
    pub(crate) next: Option<Place>,
}

/// A place in the order, and the session there unless it has gone or moved.
pub(crate) type Candidate = (Place, Option<SessionInfo>);

impl Page {
    /// Takes what the query admits from `candidates`, which are in order and begin after its
    /// cursor. The page ends early once it has looked at `most` of them.
    pub(crate) fn fill<E>(
        query: &PageQuery<'_>,
        candidates: impl Iterator<Item = Result<Candidate, E>>,
        most: usize,
    ) -> Result<Self, E> {
        let (mut sessions, mut last, mut next) = (Vec::new(), None, None);
        for (seen, candidate) in (1..).zip(candidates) {
            let (place, info) = candidate?;
            if let Some(info) = info.filter(|info| query.admits(info)) {
                if sessions.len() == query.size {
                    next = last;
                    break;
                }
                sessions.push(info);
                last = Some(place.clone());
            }
            if seen == most {
                next = Some(place);
                break;
            }
        }
        Ok(Self { sessions, next })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `x` is a session that the query admits, `o` one that it does not, and `-` one that has gone.
    fn fill(places: &str, size: usize, most: usize) -> (usize, Option<u64>) {
        let (owner, id): (Owner, SessionId) = ("acme".parse().unwrap(), "s".parse().unwrap());
        let candidates = (0..).zip(places.chars()).map(|(ts, mark)| {
            let mut info = SessionInfo::damaged(&id, Error::Closed, 0);
            info.owner = (mark == 'x').then(|| owner.clone());
            let id = id.clone();
            Ok::<_, Error>((Place { ts, id }, (mark != '-').then_some(info)))
        });
        let page = Page::fill(&PageQuery::of(&owner, None, size), candidates, most).unwrap();
        (page.sessions.len(), page.next.map(|place| place.ts))
    }

    #[test]
    fn a_full_page_has_a_cursor_at_its_last_session_only_if_another_follows() {
        assert_eq!(fill("x-xo-x", 2, usize::MAX), (2, Some(2)));
        assert_eq!(fill("x-xo-", 2, usize::MAX), (2, None));
    }

    #[test]
    fn a_page_that_ends_early_goes_on_after_all_that_it_looked_at() {
        assert_eq!(fill("xo--x", 2, 4), (1, Some(3)));
        assert_eq!(fill("----x", 2, 4), (0, Some(3)));
    }
}
