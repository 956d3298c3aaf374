//! What a person should be told of: a question, and the end of a turn that nobody watched.

use std::collections::HashMap;
use std::path::Path;

use serde_json::Value;

use super::folder::Folder;
use super::holders::Holders;
use super::holdings::Held;
use crate::error::Result;
use crate::host::Host;
use crate::id::SessionId;
use crate::journal::Journal;
use crate::threads::unix_millis;

/// Longer than a holder may fail to answer and still be there.
const FORGET_AFTER_MILLIS: u64 = 10 * 60 * 1000;

/// It has none of a session's content.
#[derive(Debug, Clone, PartialEq)]
#[allow(missing_docs)]
pub enum Event {
    Question(SessionId),
    /// With the turn's `outcome`.
    TurnEnded(SessionId, String),
}

/// Finds events by comparing what the holders say with what they said before.
#[derive(Debug)]
pub struct Events {
    folder: Folder,
    host: Host,
    /// A turn that ended before this is no news.
    since: u64,
    known: HashMap<SessionId, Known>,
}

#[derive(Debug, Default)]
struct Known {
    question: Option<u64>,
    ended: Option<u64>,
    was_watched: bool,
    seen: u64,
}

impl Events {
    /// Questions that are open already count.
    pub fn new(dir: &Path) -> Result<Self> {
        Ok(Self {
            folder: Folder::of(dir),
            host: Host::builder().read_only(true).open(dir)?,
            since: unix_millis(),
            known: HashMap::new(),
        })
    }

    /// Those since the last call.
    pub fn poll(&mut self) -> Vec<Event> {
        let (now, mut events) = (unix_millis(), Vec::new());
        for held in Holders::ask(&self.folder).sessions() {
            let Held {
                id,
                question,
                ended,
                is_watched,
                ..
            } = held;
            let known = Known {
                question: *question,
                ended: *ended,
                was_watched: *is_watched,
                seen: now,
            };
            let before = self.known.insert(id.clone(), known).unwrap_or_default();
            if *question > before.question {
                events.push(Event::Question(id.clone()));
            }
            // Someone who has just come does not show that anyone saw the end.
            if *ended != before.ended && !(*is_watched && (before.was_watched || before.seen == 0))
            {
                let outcome = ended.and_then(|offset| self.outcome(id, offset));
                events.extend(outcome.map(|outcome| Event::TurnEnded(id.clone(), outcome)));
            }
        }
        let horizon = now.saturating_sub(FORGET_AFTER_MILLIS);
        self.known.retain(|_, known| known.seen >= horizon);
        self.since = self.since.max(horizon);
        events
    }

    /// `None` if it is old, goes on in another turn, or was asked for by a person.
    fn outcome(&self, id: &SessionId, offset: u64) -> Option<String> {
        let journal = Journal::open_read_only(self.host.inner.store(), id).ok()?;
        let read = journal.with_record(offset, |record| {
            let ending: Value = serde_json::from_str(record.payload()).ok()?;
            let is_news = record.ts() >= self.since
                && ending["willResume"] != true
                && ending["reason"] != "requested";
            Some(ending["outcome"].as_str().filter(|_| is_news)?.to_owned())
        });
        read.ok()?
    }
}
