//! One descriptor for all that a caller's loop waits for, and the calls that report to it.

use std::ffi::c_int;
use std::os::fd::AsRawFd;
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use parking_lot::Mutex;

use super::approver::rejoin_approver;
use super::attach::rejoin_attach;
use super::background::Lane;
use super::boundary::{CBytes, CText, duration, free, give, into_handle, put, rejoin_str, status};
use super::event::{
    REJOIN_EVENT_ACCEPTED, REJOIN_EVENT_ANSWER, REJOIN_EVENT_FEED, REJOIN_EVENT_READABLE,
    REJOIN_EVENT_RESULT, rejoin_event,
};
use super::host::rejoin_host;
use super::methods::{self, Handle};
use super::open_hosts::OpenHost;
use super::params::Params;
use super::pending::rejoin_pending;
use super::prompt::rejoin_prompt;
use super::ready::{Finished, Given, Item, Ready, Watch, Watched};
use super::session::rejoin_session;
use super::status::{
    Failure, REJOIN_ERR_PANIC, REJOIN_ERR_STATE, REJOIN_OK, Result, rejoin_status,
};
use super::subscription::rejoin_subscription;
use super::user_data::may_wait;
use crate::journal::Wake;
use crate::{Deadline, Error, Feed, FeedEvent, PromptHandle, Session, SessionId, json, threads};

/// A result up to this size is never refused, since it may be all that tells of a change.
const SMALL_RESULT_BYTES: usize = 1024;

/// Carries a host's feed, answers, subscriptions and background calls to one loop, by one
/// descriptor. None of its functions waits for the disk, a policy or an agent.
pub struct rejoin_queue {
    open: Arc<OpenHost>,
    ready: Arc<Ready>,
    /// Never waited for: a second reader would invalidate the first one's event.
    reader: Mutex<Reader>,
}

/// What a queue has to tell. Only the library makes these, and a later release may add fields at
/// the end.
#[repr(C)]
#[derive(Default)]
pub struct rejoin_queue_event {
    /// REJOIN_EVENT_READABLE, REJOIN_EVENT_RESULT, REJOIN_EVENT_ACCEPTED, REJOIN_EVENT_ANSWER or
    /// REJOIN_EVENT_FEED.
    event: rejoin_event,
    /// Whether the call of a REJOIN_EVENT_RESULT or a REJOIN_EVENT_ACCEPTED succeeded.
    status: rejoin_status,
    /// What you gave the call that it comes of. It is 0 for the feed.
    tag: u64,
    /// A call's result, or the feed's event. Otherwise it is empty.
    json: rejoin_str,
    /// What went wrong, unless `status` is REJOIN_OK.
    error: rejoin_str,
    /// From the calls "create" and "open", and otherwise NULL. It is yours to free.
    session: *mut rejoin_session,
    /// From a prompt that was accepted or the call "steer", and otherwise NULL. It is yours to
    /// free.
    pending: *mut rejoin_pending,
}

#[derive(Default)]
struct Reader {
    feed: Option<(Feed, Watched)>,
    lent: rejoin_queue_event,
    /// What `lent` points into.
    text: String,
}

impl Drop for rejoin_queue {
    fn drop(&mut self) {
        self.ready.free();
    }
}

impl rejoin_queue {
    fn start(
        &self,
        (event, tag): (rejoin_event, u64),
        (lane, session): (Lane, Option<SessionId>),
        bytes: usize,
        call: impl FnOnce() -> Result<Given> + Send + 'static,
    ) -> Result {
        let place = self.open.background.take_place(bytes)?;
        let ready = Arc::clone(&self.ready);
        ready.begin_call();
        self.open.background.run(lane, session, move || {
            if ready.is_freed() {
                return;
            }
            let panicked = Failure::Plain(REJOIN_ERR_PANIC, "the library panicked");
            ready.push(Item::Finished(Box::new(Finished {
                event,
                tag,
                result: threads::contain(call).unwrap_or(Err(panicked)),
                _place: place,
            })));
        });
        Ok(())
    }
}

fn given_turn(session: &Session, turn: PromptHandle, watched: Watched) -> Result<Given> {
    let watch = Arc::clone(&watched.0);
    turn.on_answer(|| session.high_watermark(), move || watch.list())?;
    Ok(Given {
        turn: Some((turn, watched)),
        ..Given::default()
    })
}

impl Reader {
    /// Returns false if there is nothing to tell after all.
    fn take_woken(&mut self, watch: &Arc<Watch>) -> Result<bool> {
        if watch.is_dropped() {
            return Ok(false);
        }
        // An answer is told once.
        if watch.event != REJOIN_EVENT_ANSWER {
            watch.arm();
        }
        if watch.event == REJOIN_EVENT_FEED {
            let event = self.feed.as_mut().and_then(|(feed, _)| feed.try_recv());
            let Some(event) = event.filter(|event| *event != FeedEvent::Closed) else {
                return Ok(false);
            };
            watch.list();
            self.text = serde_json::to_string(&event).map_err(Failure::invalid)?;
            self.lent.json = rejoin_str::lend(&self.text);
        }
        (self.lent.event, self.lent.tag) = (watch.event, watch.tag);
        Ok(true)
    }

    fn take_finished(&mut self, finished: Finished) {
        (self.lent.event, self.lent.tag) = (finished.event, finished.tag);
        let given = match finished.result {
            Ok(given) => given,
            Err(failure) => {
                self.text = failure.to_string();
                self.lent.status = failure.status();
                self.lent.error = rejoin_str::lend(&self.text);
                return;
            }
        };
        self.text = given.json;
        self.lent.status = REJOIN_OK;
        self.lent.json = rejoin_str::lend(&self.text);
        if let Some(session) = given.session {
            self.lent.session = into_handle(session.into());
        }
        if let Some((turn, watched)) = given.turn {
            // Only now, so that the answer is told after the handle that has it.
            watched.0.arm();
            if turn.wait_timeout(duration(0)).is_some() {
                watched.0.list();
            }
            self.lent.pending = into_handle(rejoin_pending::watched(turn, watched));
        }
    }
}

/// A queue for a host, which may have several. `options` is a JSON object. With "feed": true, it
/// also carries what happens to all sessions, or with "owner", to that owner's. The descriptor is
/// for your poll or epoll: it is readable while rejoin_queue_read may have an event. Do not read or
/// close it.
/// Threads: any. Ownership: gives `out`; lends the descriptor for its life.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_queue_new(
    host: Option<&rejoin_host>,
    options: CBytes,
    descriptor_or_null: Option<&mut c_int>,
    out: Option<&mut *mut rejoin_queue>,
) -> rejoin_status {
    give(out, || {
        check!(host, options);
        let options = Params::parse(options, &["feed", "owner"])?;
        let (has_feed, owner) = (
            options.optional("feed")? == Some(true),
            options.present("owner")?,
        );
        if owner.is_some() && !has_feed {
            return Err(Failure::invalid("`owner` narrows only the `feed`"));
        }
        let (open, host) = (Arc::clone(&host.open), host.host());
        let ready = Arc::<Ready>::default();
        if let Some(descriptor) = descriptor_or_null {
            *descriptor = ready.readiness.descriptor(|| false)?.as_raw_fd();
        }
        let feed = has_feed.then(|| {
            let feed = owner.map_or_else(|| host.feed(), |owner| host.tenant(owner).feed());
            let watched = ready.watch(REJOIN_EVENT_FEED, 0);
            watched.0.arm();
            feed.also_wake(watched.0.waker());
            (feed, watched)
        });
        host.inner.wake_when_closed(ready.clone());
        if host.inner.closed.is_set() {
            ready.wake();
        }
        let reader = Mutex::new(Reader {
            feed,
            ..Reader::default()
        });
        Ok(rejoin_queue {
            open,
            ready,
            reader,
        })
    })
}

/// Calls that have not begun are never made, and turns whose handles were not read are cancelled.
/// Its subscriptions and the handles that were read stay yours.
/// Threads: exclusive. Ownership: takes `queue`.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_queue_free(queue: Option<Box<rejoin_queue>>) {
    free(queue);
}

/// Waits for the next event. A timeout of 0 does not wait. It fails with REJOIN_ERR_TIMEOUT if
/// nothing came, and with REJOIN_ERR_CLOSED once the host has closed and all has been told.
/// Threads: exclusive, but for the queue's functions that say "any". Ownership: lends `event` and
/// its text until the next read or the free; gives the handles in it.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_queue_read(
    queue: Option<&rejoin_queue>,
    timeout_ms: u64,
    mut event: Option<&mut *const rejoin_queue_event>,
) -> rejoin_status {
    put(event.as_deref_mut(), ptr::null());
    status(|| {
        check!(queue, event);
        if timeout_ms > 0 {
            may_wait()?;
        }
        let busy = Failure::Plain(REJOIN_ERR_STATE, "another thread is reading the queue");
        let reader = &mut *queue.reader.try_lock().ok_or(busy)?;
        reader.lent = rejoin_queue_event::default();
        let deadline = threads::after(duration(timeout_ms));
        loop {
            match queue.ready.next(deadline)? {
                Item::Finished(finished) => break reader.take_finished(*finished),
                Item::Woken(watch) if reader.take_woken(&watch)? => break,
                Item::Woken(_) => {}
            }
        }
        *event = &reader.lent;
        Ok(())
    })
}

/// Like rejoin_subscription_new in the "background", for a subscription with no descriptor of its
/// own. The queue gives REJOIN_EVENT_READABLE with `tag` when it may have an event, and again after
/// any read that had one. Its reads must have a timeout of 0.
/// Threads: any. Ownership: gives `out`; once that is freed, `tag` is not given again.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_queue_subscribe(
    queue: Option<&rejoin_queue>,
    session_id: CText,
    from_offset: u64,
    attach_or_null: Option<&rejoin_attach>,
    tag: u64,
    out: Option<&mut *mut rejoin_subscription>,
) -> rejoin_status {
    give(out, || {
        check!(queue, session_id);
        let default = rejoin_attach::default();
        let attach = attach_or_null.unwrap_or(&default).starting_at(from_offset);
        let watched = queue.ready.watch(REJOIN_EVENT_READABLE, tag);
        watched.0.arm();
        rejoin_subscription::in_background(&queue.open, session_id.parse()?, attach, Some(watched))
    })
}

/// Like rejoin_session_prompt, but returns at once. The queue gives REJOIN_EVENT_ACCEPTED with `tag`
/// when that call would have returned, with its status and its `pending`; and REJOIN_EVENT_ANSWER
/// when rejoin_pending_wait has the answer, unless `pending` is freed first. A session's prompts
/// keep their order, and rejoin_session_cancel on the same handle covers those not yet accepted.
/// Threads: any. Ownership: borrows; the turn shares the approver's user data.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_queue_prompt(
    queue: Option<&rejoin_queue>,
    session: Option<&rejoin_session>,
    prompt: Option<&rejoin_prompt>,
    approver: Option<&rejoin_approver>,
    deadline_ms: u64,
    tag: u64,
) -> rejoin_status {
    status(|| {
        check!(queue, session, prompt, approver);
        let (prompt, approver) = (prompt.prompt.clone(), approver.0.clone());
        let deadline = threads::after(duration(deadline_ms)).map_or(Deadline::Never, Deadline::At);
        let (cancels, earlier) = (Arc::clone(&session.cancels), session.cancels.load(SeqCst));
        let is_cancelled = move || cancels.load(SeqCst) != earlier;
        let session = session.session.clone();
        let watched = queue.ready.watch(REJOIN_EVENT_ANSWER, tag);
        let bytes = json::size(&prompt.blocks()) + json::size(prompt.fields());
        let lane = (Lane::Short, Some(session.id().clone()));
        queue.start((REJOIN_EVENT_ACCEPTED, tag), lane, bytes, move || {
            if is_cancelled() {
                return Err(Error::Cancelled.into());
            }
            let turn = session.prompt(prompt, approver, deadline)?;
            if is_cancelled() {
                turn.cancel();
            }
            given_turn(&session, turn, watched)
        })
    })
}

/// Like rejoin_host_call, but returns at once. Unless it fails here, the queue gives one
/// REJOIN_EVENT_RESULT with `tag`. That of "create" and of "open" has the `session`. That of
/// "steer" has a `pending`, whose REJOIN_EVENT_ANSWER follows.
/// Threads: any. Ownership: borrows.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_queue_call(
    queue: Option<&rejoin_queue>,
    method: CText,
    params: CBytes,
    tag: u64,
) -> rejoin_status {
    status(|| {
        check!(queue, method, params);
        let (call, open) = (methods::prepare(method, params)?, Arc::clone(&queue.open));
        let lane = (call.lane(), call.named_session());
        let watched = queue.ready.watch(REJOIN_EVENT_ANSWER, tag);
        queue.start((REJOIN_EVENT_RESULT, tag), lane, params.len(), move || {
            let (json, handle) = call.make(open.server.host())?;
            let is_large = json.len() > SMALL_RESULT_BYTES;
            let bytes = is_large.then(|| open.background.bytes.take_many(json.len()));
            let mut given = Given::default();
            match handle {
                Some(Handle::Session(session)) => given.session = Some(session),
                Some(Handle::Turn(session, turn)) => given = given_turn(&session, turn, watched)?,
                None => {}
            }
            Ok(Given {
                _bytes: bytes.transpose()?,
                json,
                ..given
            })
        })
    })
}
