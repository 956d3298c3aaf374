//! All that the keeper runs, and the rules of which launch may have which session.

use std::path::PathBuf;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use parking_lot::Mutex;
use rejoin::web::Offer;
use rejoin::{Error, Server, SessionId};

use super::files::eventually;
use super::group::{Group, Listening};
use super::guards::Guards;
use super::launch::Launch;
use super::launched::{IDLE_EXIT, Launched};
use super::protocol::Wanted;
use super::storage::{Settings, Storage, guarded};
use crate::hosting::{self, Listeners};

const MOST_LAUNCHES: usize = 256;
const MOST_GROUPS: usize = 16;
/// How long it may take to see that an editor has gone, which is being started again.
const DEPARTURE: Duration = Duration::from_secs(2);

pub struct Launches {
    dir: PathBuf,
    /// Held while a group is opened or closed, which may wait for a disk or a bucket.
    changing: Mutex<()>,
    /// It is never held across a wait, since every request to a listener looks here.
    tables: Mutex<Tables>,
}

/// In each, the one that was launched last is last.
#[derive(Default)]
struct Tables {
    groups: Vec<Arc<Group>>,
    launches: Vec<(Arc<Group>, Arc<Launched>)>,
}

/// Keeps a group and a launch from being closed. It begins under the lock of the tables.
pub struct Visit {
    pub group: Arc<Group>,
    launched: Option<Arc<Launched>>,
}

impl Visit {
    fn begin(group: &Arc<Group>, launched: Option<&Arc<Launched>>) -> Self {
        group.visits.fetch_add(1, SeqCst);
        if let Some(launched) = launched {
            launched.users.fetch_add(1, SeqCst);
        }
        Self {
            group: Arc::clone(group),
            launched: launched.cloned(),
        }
    }

    pub fn has_agent(&self) -> bool {
        self.launched.is_some()
    }

    fn server(&self) -> &Server {
        (self.launched.as_ref()).map_or(&self.group.server, |launched| &launched.server)
    }
}

impl Drop for Visit {
    fn drop(&mut self) {
        *self.group.last_used.lock() = Instant::now();
        if let Some(launched) = &self.launched {
            launched.users.fetch_sub(1, SeqCst);
        }
        self.group.visits.fetch_sub(1, SeqCst);
    }
}

impl Launches {
    pub fn new(dir: PathBuf) -> Arc<Self> {
        Arc::new(Self {
            dir,
            changing: Mutex::default(),
            tables: Mutex::default(),
        })
    }

    pub fn is_empty(&self) -> bool {
        self.tables.lock().groups.is_empty()
    }

    pub fn storages(&self) -> Vec<Arc<Storage>> {
        let mut storages: Vec<Arc<Storage>> = Vec::new();
        for group in &self.tables.lock().groups {
            if !storages.iter().any(|own| Arc::ptr_eq(own, &group.storage)) {
                storages.push(Arc::clone(&group.storage));
            }
        }
        storages
    }

    fn groups(&self) -> Vec<Arc<Group>> {
        self.tables.lock().groups.clone()
    }

    fn launches_of(&self, is_wanted: impl Fn(&Group) -> bool) -> Vec<Arc<Launched>> {
        let tables = self.tables.lock();
        let wanted = tables.launches.iter().filter(|(group, _)| is_wanted(group));
        wanted.map(|(_, launched)| Arc::clone(launched)).collect()
    }

    fn members(&self, group: &Group) -> Vec<Arc<Launched>> {
        self.launches_of(|own| std::ptr::eq(own, group))
    }

    pub fn launch(self: &Arc<Self>, launch: Launch) -> Result<Visit> {
        let to_group = self.find_or_open_group(&launch)?;
        let (group, acp_v2) = (Arc::clone(&to_group.group), launch.acp_v2);
        group.storage.take_credentials_of(&launch);
        let visit = self.find_or_add(&group, launch)?;
        drop(to_group);
        if let Err(error) = self.listen(&visit, acp_v2) {
            drop(visit);
            self.close_if_unused(&group);
            return Err(error);
        }
        Ok(visit)
    }

    /// To the session's own launch, else to a launch that suits it, else to its host.
    pub fn join(&self, session: &SessionId, wanted: Option<&Wanted>) -> Option<Visit> {
        let holder = self.storages().into_iter().find(|own| own.has(session));
        let assigned = holder.as_ref().and_then(|own| own.host().agent_of(session));
        let may_serve = |group: &Group| match &holder {
            Some(holder) => Arc::ptr_eq(holder, &group.storage),
            None => !group.access.read_only && !group.access.require_token,
        };
        let launches = self.launches_of(may_serve).into_iter();
        let chosen = match assigned {
            Some(assigned) => { launches }.find(|own| own.server.agent_id() == assigned),
            None => (launches.filter_map(|own| Some((own.fit(wanted?)?, own))))
                .max_by_key(|(fit, _)| *fit)
                .map(|(_, launched)| launched),
        };
        let tables = self.tables.lock();
        let is_chosen = |own| (chosen.as_ref()).is_some_and(|chosen| Arc::ptr_eq(own, chosen));
        if let Some((group, launched)) = tables.launches.iter().find(|(_, own)| is_chosen(own)) {
            return Some(Visit::begin(group, Some(launched)));
        }
        let mut groups = tables.groups.iter();
        let group = groups.find(|group| holder.is_some() && may_serve(group))?;
        Some(Visit::begin(group, None))
    }

    fn find_or_open_group(self: &Arc<Self>, launch: &Launch) -> Result<Visit> {
        let find = || {
            let mut tables = self.tables.lock();
            let place = (tables.groups.iter()).position(|group| group.flags == launch.flags)?;
            tables.groups[place..].rotate_left(1);
            Some(Visit::begin(tables.groups.last()?, None))
        };
        if let Some(visit) = find() {
            return Ok(visit);
        }
        let flags = launch.parsed_flags()?;
        ensure!(
            !(flags.access.read_only && flags.access.listens()),
            "a launch's listener serves only its own sessions, and a read-only one has none; use `rejoin serve --read-only`"
        );
        // A keyring that cannot be read must cost no other group its place.
        hosting::policy(&flags.access)?;
        for group in self.groups() {
            // If it stays, listening fails, and says why.
            if group.flags != launch.flags && group.has_address_of(&flags.access) {
                eventually(DEPARTURE, || self.close_if_unused(&group));
            }
        }
        if self.groups().len() >= MOST_GROUPS {
            self.groups()
                .iter()
                .any(|group| self.close_if_unused(group));
        }
        let _changing = self.changing.lock();
        if let Some(visit) = find() {
            return Ok(visit);
        }
        ensure!(
            self.groups().len() < MOST_GROUPS,
            "{MOST_GROUPS} different sets of flags are in use, which is the keeper's limit"
        );
        let settings = Settings::of(&flags);
        let storage = match self
            .storages()
            .into_iter()
            .find(|own| own.settings == settings)
        {
            Some(storage) => storage,
            None => {
                let (this, own) = (Arc::downgrade(self), settings.clone());
                let storage =
                    Storage::open(&self.dir, &flags, launch, move || offers(&this, &own))?;
                let this = Arc::downgrade(self);
                storage.host().before_load(move |session| {
                    this.upgrade()
                        .ok_or(Error::Closed)?
                        .move_to(&settings, session)
                });
                Arc::new(storage)
            }
        };
        let group = Arc::new(Group::new(launch.flags.clone(), flags.access, storage));
        let mut tables = self.tables.lock();
        tables.groups.push(Arc::clone(&group));
        Ok(Visit::begin(&group, None))
    }

    fn find_or_add(&self, group: &Arc<Group>, launch: Launch) -> Result<Visit> {
        let idle_exit = launch.idle_exit.unwrap_or(IDLE_EXIT);
        loop {
            let mut tables = self.tables.lock();
            let is_same = |(own, known): &(_, Arc<Launched>)| {
                Arc::ptr_eq(own, group) && known.launch.is_like(&launch)
            };
            let launched = match tables.launches.iter().position(is_same) {
                Some(place) => tables.launches.remove(place).1,
                None if tables.launches.len() < MOST_LAUNCHES => {
                    Arc::new(Launched::new(launch, &group.server))
                }
                None => {
                    drop(tables);
                    ensure!(
                        self.forget_oldest_unused(),
                        "{MOST_LAUNCHES} agents are in use, which is the keeper's limit"
                    );
                    continue;
                }
            };
            *launched.idle_exit.lock() = idle_exit;
            let visit = Visit::begin(group, Some(&launched));
            tables.launches.push((Arc::clone(group), launched));
            return Ok(visit);
        }
    }

    /// Its sessions go on with whichever agent their next client brings.
    fn forget_oldest_unused(&self) -> bool {
        let _changing = self.changing.lock();
        self.launches_of(|_| true).iter().any(|launched| {
            let (host, agent) = (launched.server.host(), launched.server.agent_id());
            if launched.has_users()
                || launched.stop_unused(Duration::ZERO)
                || !host.release_agents(&[agent])
            {
                return false;
            }
            let mut tables = self.tables.lock();
            if launched.has_users() {
                return false;
            }
            (tables.launches).retain(|(_, own)| !Arc::ptr_eq(own, launched));
            drop(tables);
            launched.shutdown();
            true
        })
    }

    fn listen(self: &Arc<Self>, visit: &Visit, acp_v2: bool) -> Result<()> {
        let group = &visit.group;
        let mut listeners = group.listeners.lock();
        if listeners.is_some() {
            return Ok(());
        }
        let (this, own) = (Arc::downgrade(self), Arc::downgrade(group));
        let server = visit
            .server()
            .clone()
            .acp_v2(acp_v2)
            .only_for(move |session| {
                let alive = this.upgrade().zip(own.upgrade());
                alive.is_some_and(|(this, group)| this.is_open_to(&group, session))
            });
        let started = Listeners::start(&server, &group.access, hosting::policy(&group.access)?)?;
        *listeners = Some(Listening::new(started, visit.launched.as_ref()));
        Ok(())
    }

    pub fn server_for(self: &Arc<Self>, visit: &Visit) -> Server {
        let settings = &visit.group.storage.settings;
        guarded(visit.server(), &self.dir, settings)
    }

    /// A group's listeners serve the sessions that its launches have, or had last.
    fn is_open_to(&self, group: &Group, session: &SessionId) -> bool {
        let (storage, members) = (&group.storage, self.members(group));
        let is_elsewhere = (self.storages().iter())
            .any(|other| !Arc::ptr_eq(other, storage) && other.has(session));
        let is_own = || match storage.host().agent_of(session) {
            Some(agent) => members.iter().any(|own| own.server.agent_id() == agent),
            None => (storage.host().launch_of(session))
                .is_ok_and(|last| members.iter().any(|own| last.was_with(&own.launch.tag))),
        };
        !is_elsewhere && is_own() && storage.settings.admit(&self.dir, storage.host(), session)
    }

    /// Has the keeper's other hosts let go of a session that one is about to load.
    fn move_to(&self, target: &Settings, session: &SessionId) -> rejoin::Result<()> {
        let (guards, keyring) = (Guards::of(&self.dir), target.required_keyring.as_deref());
        if !guards.admit(session, keyring) {
            return Err(Error::Denied);
        }
        if target.is_read_only {
            return Ok(());
        }
        for holder in self.storages() {
            let is_other = holder.settings != *target && holder.has(session);
            if is_other && !eventually(DEPARTURE, || holder.host().release(session)) {
                return Err(Error::Locked(session.clone()));
            }
        }
        Ok(keyring.map_or(Ok(()), |keyring| guards.demand(session, keyring))?)
    }

    /// Ends the agents and closes the groups that have had no use for their time, or for any time
    /// if `is_hurried`. Returns how soon to come again.
    pub fn sweep(&self, is_hurried: bool) -> Duration {
        let mut shortest = IDLE_EXIT;
        for group in self.groups() {
            let (mut has_process, mut longest) = (false, Duration::ZERO);
            for launched in self.members(&group) {
                let patience = if is_hurried {
                    Duration::ZERO
                } else {
                    *launched.idle_exit.lock()
                };
                (shortest, longest) = (shortest.min(patience), longest.max(patience));
                has_process |= launched.stop_unused(patience);
            }
            let is_due = !has_process && group.last_used.lock().elapsed() >= longest;
            if group.has_clients() || (is_due && !self.retire(&group, is_hurried)) {
                *group.last_used.lock() = Instant::now();
            }
        }
        (shortest / 20).clamp(Duration::from_millis(50), Duration::from_secs(1))
    }

    /// Like `close_if_unused`, but while the page is served the launches stay, so that it can go on
    /// with their sessions.
    fn retire(&self, group: &Arc<Group>, is_hurried: bool) -> bool {
        if is_hurried || !rejoin::web::Folder::of(&self.dir).is_served() {
            return self.close_if_unused(group);
        }
        let mut listeners = group.listeners.lock();
        if !group.has_clients() {
            *listeners = None;
        }
        false
    }

    /// Returns whether the group is gone.
    fn close_if_unused(&self, group: &Arc<Group>) -> bool {
        let _changing = self.changing.lock();
        let (members, storage) = (self.members(group), &group.storage);
        let (own, others): (Vec<_>, Vec<_>) =
            (self.groups().into_iter()).partition(|other| Arc::ptr_eq(other, group));
        if own.is_empty() {
            return true;
        }
        let is_last = !others
            .iter()
            .any(|other| Arc::ptr_eq(&other.storage, storage));
        let has_clients = || group.has_clients() || (is_last && storage.server.connections() > 0);
        let agents = Vec::from_iter(members.iter().map(|own| own.server.agent_id()));
        if has_clients()
            || members.iter().any(|own| own.stop_unused(Duration::ZERO))
            || !storage.host().release_agents(&agents)
        {
            return false;
        }
        let mut tables = self.tables.lock();
        let count = (tables.launches.iter())
            .filter(|(own, _)| Arc::ptr_eq(own, group))
            .count();
        if has_clients() || count != members.len() {
            return false;
        }
        tables.groups.retain(|own| !Arc::ptr_eq(own, group));
        tables.launches.retain(|(own, _)| !Arc::ptr_eq(own, group));
        drop(tables);
        drop(group.listeners.lock().take());
        if is_last && let Err(error) = storage.close(None) {
            tracing::warn!(%error, "a host did not close cleanly");
        }
        in_parallel(&members, |launched| launched.shutdown());
        true
    }

    pub fn shutdown(&self, signal: Option<i32>) -> rejoin::Result<()> {
        let failure = Mutex::new(None);
        in_parallel(&self.storages(), |storage| {
            if let Err(error) = storage.close(signal) {
                *failure.lock() = Some(error);
            }
        });
        in_parallel(&self.launches_of(|_| true), |launched| launched.shutdown());
        in_parallel(&self.groups(), |group| drop(group.listeners.lock().take()));
        failure.into_inner().map_or(Ok(()), Err)
    }
}

/// The agents that the page may use on the host with these settings.
fn offers(launches: &Weak<Launches>, settings: &Settings) -> Vec<Offer> {
    let Some(all) = launches.upgrade() else {
        return Vec::new();
    };
    let offer = |launched: Arc<Launched>| Offer {
        cwd: launched.launch.cwd().to_owned(),
        server: guarded(&launched.server, &all.dir, settings),
    };
    let on_host = all.launches_of(|group| group.storage.settings == *settings);
    on_host.into_iter().map(offer).collect()
}

/// Each may take seconds, so they all go at once.
fn in_parallel<T: Sync>(all: &[T], end: impl Fn(&T) + Sync) {
    std::thread::scope(|scope| {
        for one in all {
            let spawned = std::thread::Builder::new().spawn_scoped(scope, || end(one));
            if spawned.is_err() {
                end(one);
            }
        }
    });
}
