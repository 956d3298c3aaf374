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
            cwd: None,
            agent: None,
            owner: Some(owner),
            hides_unprompted: false,
            is_archived: None,
            size,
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
    /// The place of the last one, if there are more.
    pub(crate) next: Option<Place>,
}
