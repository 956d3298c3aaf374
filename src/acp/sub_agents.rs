//! The sub-agents that one attach has met. A sub-agent's id is kept as its JSON text.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, LazyLock};

use memchr::memmem::Finder;
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::fields::{parse, set};
use super::lookback::scan_before;
use super::stock::sub_session;
use crate::id::SessionId;
use crate::journal::{Journal, Record, Taint};
use crate::session::kind;

pub(super) const ANNOUNCEMENT: &str = "subagent_update";
/// Of what an attach, or a connection, remembers of sub-agents.
const MOST_BYTES: usize = 4 << 20;
const ENTRY_OVERHEAD: usize = 256;
const DEEPEST: usize = 16;
const DESCRIBED_BY: [&str; 6] = [
    "title",
    "description",
    "capabilities",
    "state",
    "cwd",
    "additionalDirectories",
];

static NAME: LazyLock<Finder<'static>> = LazyLock::new(|| Finder::new(ANNOUNCEMENT));

/// For each sub-agent that a connection has been told of, the session that stores it. The oldest
/// are forgotten.
#[derive(Default)]
pub(super) struct Roots(Mutex<RootTable>);

#[derive(Default)]
struct RootTable {
    by_child: HashMap<String, SessionId>,
    order: VecDeque<String>,
    bytes: usize,
}

impl Roots {
    pub(super) fn of(&self, child: &str) -> Option<SessionId> {
        self.0.lock().by_child.get(child).cloned()
    }

    fn note(&self, child: &str, root: &SessionId) {
        let cost = |child: &str| 2 * child.len() + ENTRY_OVERHEAD;
        let mut table = self.0.lock();
        if (table.by_child.insert(child.to_owned(), root.clone())).is_none() {
            table.order.push_back(child.to_owned());
            table.bytes += cost(child);
        }
        while table.bytes > MOST_BYTES
            && let Some(oldest) = table.order.pop_front()
        {
            table.by_child.remove(&oldest);
            table.bytes -= cost(&oldest);
        }
    }
}

/// An update that no record stands for.
pub(super) struct Announcement {
    /// `None` for the session itself.
    pub(super) under: Option<String>,
    pub(super) update: Value,
}

#[derive(Default)]
struct Child {
    parent: Option<String>,
    /// Its announcements in one. Null if the agent names its parent in a way of its own.
    update: Value,
    bytes: usize,
    is_told: bool,
}

pub(super) struct SubAgents {
    root: SessionId,
    journal: Arc<Journal>,
    /// The attach's first offset.
    from: u64,
    roots: Arc<Roots>,
    children: HashMap<String, Child>,
    /// Those that the client knows of, each after its parent.
    told: Vec<String>,
    bytes: usize,
}

impl SubAgents {
    pub(super) fn new(
        root: &SessionId,
        journal: &Arc<Journal>,
        from: u64,
        roots: &Arc<Roots>,
    ) -> Self {
        Self {
            root: root.clone(),
            journal: Arc::clone(journal),
            from,
            roots: Arc::clone(roots),
            children: HashMap::new(),
            told: Vec::new(),
            bytes: 0,
        }
    }

    /// Takes in a record of the kind [`ANNOUNCEMENT`]. Returns the sub-agent's id.
    pub(super) fn note(&mut self, record: &Record<'_>, update: &Value) -> String {
        let id = update["sessionId"].to_string();
        if let Some(child) = self.find(&id) {
            let before = child.bytes;
            child.take_in(record, update);
            let after = child.bytes;
            self.bytes = self.bytes + after - before;
        }
        id
    }

    /// Whether the agent has announced it as the protocol says. With no room to know, it has.
    pub(super) fn is_announced(&mut self, id: &str) -> bool {
        self.find(id).is_none_or(|child| child.update.is_object())
    }

    pub(super) fn is_told(&self, id: &str) -> bool {
        self.children.get(id).is_some_and(|child| child.is_told)
    }

    /// Adds what the client must be sent before anything that names this sub-agent.
    pub(super) fn introduce(&mut self, id: &str, announcements: &mut Vec<Announcement>) {
        let (start, mut next) = (announcements.len(), Some(id.to_owned()));
        let mut newly_told = Vec::new();
        while let Some(id) = next.take().filter(|id| !self.is_told(id))
            && newly_told.len() < DEEPEST
        {
            let mut update = json!({"sessionUpdate": ANNOUNCEMENT, "sessionId": parse(&id)});
            if let Some(name) = update["sessionId"].as_str() {
                self.roots.note(name, &self.root);
            }
            if let Some(child) = self.find(&id) {
                child.is_told = true;
                next.clone_from(&child.parent);
                if child.update.is_object() {
                    update = child.update.clone();
                }
                newly_told.push(id);
            }
            let under = next.clone();
            announcements.insert(start, Announcement { under, update });
        }
        self.told.extend(newly_told.into_iter().rev());
    }

    /// The latest word on each that the client knows of.
    #[cfg(feature = "acp-v2")]
    pub(super) fn told(&self) -> impl Iterator<Item = (&str, Option<&str>, &Value)> {
        self.told.iter().filter_map(|id| {
            let child = self.children.get(id)?;
            Some((id.as_str(), child.parent.as_deref(), &child.update))
        })
    }

    /// `None` if there is no room for it.
    fn find(&mut self, id: &str) -> Option<&mut Child> {
        if !self.children.contains_key(id) {
            if self.bytes > MOST_BYTES {
                return None;
            }
            let child = self.look_back(id);
            self.bytes += 2 * id.len() + ENTRY_OVERHEAD + child.bytes;
            self.children.insert(id.to_owned(), child);
        }
        self.children.get_mut(id)
    }

    #[cold]
    fn look_back(&self, id: &str) -> Child {
        let (mut child, wanted) = (Child::default(), parse(id));
        scan_before(&self.journal, self.from, |record| {
            if (record.taint(), record.kind()) == (Taint::System, kind::SESSION_UPDATE)
                && NAME.find(record.payload().as_bytes()).is_some()
            {
                let update = parse(record.payload());
                if update["sessionUpdate"] == ANNOUNCEMENT && update["sessionId"] == wanted {
                    child.take_in(record, &update);
                }
            }
        });
        child
    }
}

impl Child {
    fn take_in(&mut self, record: &Record<'_>, update: &Value) {
        if self.update.is_null() {
            self.parent = sub_session(record).map(str::to_owned);
            self.update = json!({"sessionUpdate": ANNOUNCEMENT, "sessionId": update["sessionId"]});
        }
        for name in DESCRIBED_BY {
            if let Some(value) = update.get(name) {
                set(&mut self.update, name, value.clone());
            }
        }
        self.bytes = crate::json::size(&self.update) + self.parent.as_ref().map_or(0, String::len);
    }
}
