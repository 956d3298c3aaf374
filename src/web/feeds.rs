//! Follows the feed of every holder, each on a thread of its own, so that one which is paused holds
//! up nothing. The list, the pages and `--notify` learn from here what the sessions are doing.

use std::collections::{BTreeMap, HashSet};
use std::io::{self, BufReader};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant, SystemTime};

use parking_lot::{Condvar, Mutex};

use super::activity::{Activity, Event};
use super::folder::Folder;
use super::holders::{self, PATIENCE, Route};
use super::holdings::{Agent, Knock, Wanted, read_line};
use super::watch::Watch;
use crate::catalog::SessionState;
use crate::error::Result;
use crate::host::Host;
use crate::id::{SessionId, TurnId};
use crate::session::Outcome;
use crate::threads::{self, unix_millis};

/// How often the data directory is looked at, for new holders and for the work of other commands.
const LOOK_INTERVAL: Duration = Duration::from_millis(250);
/// Each takes a thread.
const MOST_HOLDERS: usize = 1024;
/// How long a holder whose feed has ended gets to end its turns, or to let go of their sessions.
const ENDING_PATIENCE: Duration = Duration::from_secs(15);

pub(super) struct Feeds {
    pub(super) dir: PathBuf,
    reader: Host,
    /// By their doors. One that has yet to report is `None`.
    holders: Mutex<BTreeMap<PathBuf, Option<Activity>>>,
    reported: Condvar,
    watches: Mutex<Vec<Weak<Watch>>>,
    notify: Box<dyn Fn(Event) + Send + Sync>,
    started: u64,
}

impl Feeds {
    /// Returns once the holders that are there have reported, or have had their time. `notify` must
    /// not block.
    pub(super) fn start(
        dir: &Path,
        reader: Host,
        notify: Box<dyn Fn(Event) + Send + Sync>,
    ) -> Result<Arc<Self>> {
        let feeds = Arc::new(Self {
            dir: dir.to_owned(),
            reader,
            holders: Mutex::default(),
            reported: Condvar::new(),
            watches: Mutex::default(),
            notify,
            started: unix_millis(),
        });
        let (weak, mut seen) = (Arc::downgrade(&feeds), feeds.modified());
        feeds.follow_new_holders();
        threads::spawn("holders", move || {
            while let Some(feeds) = weak.upgrade() {
                feeds.follow_new_holders();
                // `rm`, `fork`, `import` and `prune` add and remove folders with no holder.
                let modified = feeds.modified();
                if std::mem::replace(&mut seen, modified) != modified {
                    feeds.tell_watches(&HashSet::new(), true);
                }
                drop(feeds);
                std::thread::sleep(LOOK_INTERVAL);
            }
        })?;
        feeds.reported.wait_while_for(
            &mut feeds.holders.lock(),
            |holders| holders.values().any(Option::is_none),
            PATIENCE,
        );
        Ok(feeds)
    }

    fn modified(&self) -> Option<SystemTime> {
        self.dir.metadata().and_then(|dir| dir.modified()).ok()
    }

    fn follow_new_holders(self: &Arc<Self>) {
        for door in holders::doors(&Folder::of(&self.dir)) {
            let mut holders = self.holders.lock();
            if holders.contains_key(&door) || holders.len() >= MOST_HOLDERS {
                continue;
            }
            let (weak, own) = (Arc::downgrade(self), door.clone());
            let follow = move || {
                if let Err(error) = Self::follow(&weak, &own) {
                    tracing::debug!(%error, "a holder's feed has ended");
                }
                weak.upgrade().inspect(|feeds| feeds.forget(&own));
            };
            if threads::spawn("feed", follow).is_ok() {
                holders.insert(door, None);
            }
        }
    }

    fn follow(feeds: &Weak<Self>, door: &Path) -> io::Result<()> {
        let mut input = BufReader::new(holders::knock(door, &Knock::Feed)?);
        loop {
            let report = read_line(&mut input)?;
            let Some(feeds) = feeds.upgrade() else {
                return Ok(());
            };
            let mut holders = feeds.holders.lock();
            let activity = holders.entry(door.to_owned()).or_default();
            let news = activity
                .get_or_insert_default()
                .apply(report, feeds.started);
            drop(holders);
            feeds.reported.notify_all();
            feeds.tell_watches(&news.changed, news.changes_all);
            news.events.into_iter().for_each(&feeds.notify);
        }
    }

    fn forget(&self, door: &Path) {
        let last = self.holders.lock().remove(door).flatten();
        self.reported.notify_all();
        if let Some(activity) = last {
            self.tell_watches(&HashSet::new(), true);
            self.notify_of_orphans(activity.running());
        }
    }

    /// A feed also ends when its holder stops in good order, so the journals say what became of its
    /// turns. A session that stays busy has been resumed by the next holder.
    fn notify_of_orphans(&self, mut turns: Vec<(SessionId, TurnId)>) {
        let start = Instant::now();
        while !turns.is_empty() && start.elapsed() < ENDING_PATIENCE {
            std::thread::sleep(LOOK_INTERVAL);
            turns.retain(|(session, turn)| {
                let Ok(info) = self.reader.info(session) else {
                    return false;
                };
                if info.is_open && info.state != SessionState::Idle {
                    return true;
                }
                self.note_change(session);
                if let Some(outcome @ Outcome::Orphaned) = info.outcome {
                    (self.notify)(Event::TurnEnded(session.clone(), *turn, outcome));
                }
                false
            });
        }
    }

    /// For a change that no holder reports.
    pub(super) fn note_change(&self, session: &SessionId) {
        self.tell_watches(&HashSet::from([session.clone()]), false);
    }

    /// It hears of changes for as long as it is kept.
    pub(super) fn watch(&self) -> Arc<Watch> {
        let (watch, mut watches) = (Arc::new(Watch::new()), self.watches.lock());
        watches.retain(|other| other.strong_count() > 0);
        watches.push(Arc::downgrade(&watch));
        watch
    }

    fn tell_watches(&self, changed: &HashSet<SessionId>, changes_all: bool) {
        for watch in self.watches.lock().iter().filter_map(Weak::upgrade) {
            watch.note(changed, changes_all);
        }
    }

    /// As its holder says, if it has one that reports.
    pub(super) fn state_of(&self, session: &SessionId) -> Option<SessionState> {
        let holders = self.holders.lock();
        let mut all = holders.values().flatten();
        all.find_map(|activity| activity.state_of(session))
    }

    /// To its holder, whether or not that answers at present.
    pub(super) fn route_to(&self, wanted: Wanted<'_>) -> Option<Route> {
        let holders = self.holders.lock();
        let (door, agents) = holders.iter().find_map(|(door, activity)| {
            let activity = activity.as_ref()?;
            activity.state_of(&wanted.session.id)?;
            Some((door.clone(), activity.agents.clone()))
        })?;
        drop(holders);
        let agent = wanted.pick_from(&agents);
        Some(Route { door, agent })
    }

    pub(super) fn waiting(&self) -> Vec<SessionId> {
        let holders = self.holders.lock();
        let all = holders.values().flatten();
        all.flat_map(Activity::waiting).cloned().collect()
    }

    pub(super) fn agents(&self) -> Vec<Agent> {
        let holders = self.holders.lock();
        let all = holders.values().flatten();
        all.flat_map(|activity| &activity.agents).cloned().collect()
    }
}
