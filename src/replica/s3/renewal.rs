//! Keeps credentials fresh. They are renewed on the side before they expire, so that no request, and
//! no heartbeat, waits for their source while the last ones are good.
//!
//! Times are the wall clock's, which goes on while a laptop sleeps.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use parking_lot::{Condvar, Mutex};

use super::credentials::BucketCredentials;
use super::source::Source;
use super::variables::Variables;
use crate::error::{Error, Result};
use crate::threads;

/// They are renewed this long before they expire, or at half of a shorter life.
const MARGIN: Duration = Duration::from_secs(300);
/// The least time between two calls on a source.
pub(super) const PAUSE: Duration = Duration::from_secs(1);
/// The same after a failure, while the last credentials are still good.
const LONG_PAUSE: Duration = Duration::from_secs(10);
const MOST_SOURCES: usize = 4;

pub(super) struct Issued {
    pub(super) credentials: BucketCredentials,
    pub(super) origin: String,
}

pub(in crate::replica) struct Renewal {
    state: Mutex<State>,
    fetched: Condvar,
}

struct State {
    /// The first is asked. It goes to the back if it fails, since a later launch may be the stale one.
    sources: VecDeque<Source>,
    latest: Result<Arc<Issued>>,
    /// `None` if `latest` lasts until it is refused.
    due: Option<SystemTime>,
    is_refused: bool,
    is_fetching: bool,
    /// When the last fetch ended, and how long the next must wait.
    rest: Option<(SystemTime, Duration)>,
}

impl Renewal {
    pub(in crate::replica) fn new(source: Source) -> Arc<Self> {
        Arc::new(Self {
            state: Mutex::new(State {
                sources: [source].into(),
                latest: Err(Error::invalid("there are no credentials yet")),
                due: None,
                is_refused: false,
                is_fetching: false,
                rest: None,
            }),
            fetched: Condvar::new(),
        })
    }

    pub(in crate::replica) fn check(&self) -> Result<&'static [&'static str]> {
        let first = self.state.lock().sources.front().cloned();
        first.map_or(Ok(&[]), |source| source.check())
    }

    /// Asks these variables first from now on, unless the credentials come from elsewhere.
    pub(in crate::replica) fn prefer(&self, variables: Variables) {
        if Source::Found(variables.clone()).check().is_err() {
            return;
        }
        let mut state = self.state.lock();
        let is_it = |source: &Source| matches!(source, Source::Found(own) if *own == variables);
        if (state.sources.front()).is_some_and(|own| matches!(own, Source::Found(_)) && !is_it(own))
        {
            state.sources.retain(|source| !is_it(source));
            state.sources.push_front(Source::Found(variables));
            state.sources.truncate(MOST_SOURCES);
            (state.due, state.rest) = (Some(SystemTime::UNIX_EPOCH), None);
        }
    }

    pub(super) fn has_other_sources(&self) -> bool {
        self.state.lock().sources.len() > 1
    }

    pub(super) fn current(self: &Arc<Self>, now: SystemTime) -> Result<Arc<Issued>> {
        let mut state = self.state.lock();
        // A caller may have read the clock just before a fetch ended. One set far back ends the rest.
        let is_resting = (state.rest)
            .is_some_and(|(ended, pause)| (ended - PAUSE..ended + pause).contains(&now));
        let is_due = !state.is_good(now) || state.due.is_some_and(|due| due <= now);
        if is_due && !state.is_fetching && !is_resting {
            let this = Arc::clone(self);
            threads::spawn("credentials", move || this.fetch(now))?;
            state.is_fetching = true;
        }
        (self.fetched).wait_while(&mut state, |state| state.is_fetching && !state.is_good(now));
        state.latest.clone()
    }

    /// The store has refused them, so the next call asks for others.
    pub(super) fn note_refused(&self, issued: &Arc<Issued>) {
        let mut state = self.state.lock();
        let is_latest = (state.latest.as_ref()).is_ok_and(|own| Arc::ptr_eq(own, issued));
        if is_latest && !std::mem::replace(&mut state.is_refused, true) {
            // Unless a newer source has yet to be asked.
            if state.due != Some(SystemTime::UNIX_EPOCH) {
                state.sources.rotate_left(1);
            }
            state.rest = state.rest.map(|(ended, _)| (ended, PAUSE));
        }
    }

    fn fetch(&self, asked: SystemTime) {
        let began = std::time::Instant::now();
        let source = {
            let mut state = self.state.lock();
            state.due = state.due.map(|_| asked);
            state.sources.front().cloned()
        };
        let fetched = threads::contain(|| source.map(|source| source.fetch())).flatten();
        let fetched =
            fetched.unwrap_or_else(|| Err(Error::invalid("the source of credentials panicked")));
        let (mut state, now) = (self.state.lock(), asked + began.elapsed());
        let is_outdated = state.due == Some(SystemTime::UNIX_EPOCH);
        let pause = match fetched {
            Ok((credentials, origin)) => {
                let left = |expiry: SystemTime| expiry.duration_since(now).unwrap_or_default();
                let due = (credentials.expiry)
                    .map(|expiry| now + left(expiry) - MARGIN.min(left(expiry) / 2));
                state.due = if is_outdated { state.due } else { due };
                (state.latest, state.is_refused) = (
                    Ok(Arc::new(Issued {
                        credentials,
                        origin,
                    })),
                    false,
                );
                PAUSE
            }
            Err(error) => {
                state.sources.rotate_left(usize::from(!is_outdated));
                let is_good = state.is_good(now);
                if is_good {
                    tracing::warn!(%error, "the bucket's credentials cannot be renewed yet");
                } else {
                    state.latest = Err(error);
                }
                if is_good { LONG_PAUSE } else { PAUSE }
            }
        };
        (state.is_fetching, state.rest) = (false, Some((now, pause)).filter(|_| !is_outdated));
        self.fetched.notify_all();
    }
}

impl State {
    fn is_good(&self, now: SystemTime) -> bool {
        let lasts = |own: &Arc<Issued>| own.credentials.expiry.is_none_or(|expiry| now < expiry);
        !self.is_refused && self.latest.as_ref().is_ok_and(lasts)
    }
}
