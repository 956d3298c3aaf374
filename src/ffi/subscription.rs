//! Pulling records: history, and then the live tail.

use std::ffi::{c_char, c_int};
use std::mem::MaybeUninit;
use std::os::fd::AsRawFd;
use std::slice;
use std::sync::{Arc, OnceLock};

use parking_lot::{Mutex, MutexGuard};

use super::attach::rejoin_attach;
use super::background::Lane;
use super::boundary::{CText, duration, free, give, put, status, value};
use super::call::rejoin_call;
use super::epochs::Epochs;
use super::event::{
    REJOIN_CLOSE_DETACHED, REJOIN_CLOSE_NONE, REJOIN_EVENT_ATTACHED, REJOIN_EVENT_CAUGHT_UP,
    REJOIN_EVENT_NONE, REJOIN_EVENT_QUESTION, REJOIN_EVENT_RECORD, REJOIN_EVENT_REQUEST,
    REJOIN_EVENT_WITHDRAWN, closed, rejoin_close_reason, rejoin_event,
};
use super::handoff::Handoff;
use super::host::rejoin_host;
use super::open_hosts::OpenHost;
use super::question::rejoin_question;
use super::ready::Watched;
use super::record::rejoin_record;
use super::status::{Failure, REJOIN_ERR_STATE, Result, rejoin_status};
use crate::{
    Attach, ClientRequest, CloseReason, Detacher, Epoch, Event, Question, SessionId, Subscription,
};

/// A reader of one session. History followed by live equals the journal: no gap, no duplicate.
pub struct rejoin_subscription {
    /// If a queue tells when to read it.
    watched: Option<Watched>,
    /// Empty until a read has found that a background attach succeeded.
    attached: OnceLock<Attached>,
    background: Option<Arc<Handoff<Subscription>>>,
    /// Its lock orders a close and the end of a background attach.
    is_closed: Mutex<bool>,
}

struct Attached {
    /// Never waited for: a second reader would invalidate the first one's records, so it is
    /// refused.
    reader: Mutex<Reader>,
    detacher: Detacher,
    epochs: Epochs,
    high_watermark: u64,
}

struct Reader {
    subscription: Subscription,
    /// The epoch that `Attached::epochs` was last given.
    epoch: Epoch,
    question: Option<Question>,
    request: Option<ClientRequest>,
    withdrawn: u64,
    close_reason: rejoin_close_reason,
}

const IS_QUEUED: Failure = Failure::Plain(
    REJOIN_ERR_STATE,
    "a queue's subscription has no descriptor, and is read with a timeout of 0",
);

impl rejoin_subscription {
    pub(super) fn in_background(
        open: &Arc<OpenHost>,
        id: SessionId,
        mut attach: Attach,
        watched: Option<Watched>,
    ) -> Result<Self> {
        let place = open.background.take_place(0)?;
        let waker = watched.as_ref().map(|watched| watched.0.waker());
        attach.wakeup = waker.clone();
        let handoff = Arc::new(Handoff::new());
        // Weak, so that an attach whose subscription is freed while it waits is never made.
        let (weak, host) = (Arc::downgrade(&handoff), Arc::clone(open));
        open.background.run(Lane::Attach, None, move || {
            if let Some(handoff) = weak.upgrade() {
                handoff.put(host.server.host().attach(&id, attach).map_err(Into::into));
                waker.iter().for_each(|waker| waker.wake());
            }
            drop(place);
        });
        Ok(Self {
            watched,
            attached: OnceLock::new(),
            background: Some(handoff),
            is_closed: Mutex::new(false),
        })
    }

    fn attached(&self) -> Result<&Attached> {
        self.attached.get().ok_or(Failure::Plain(
            REJOIN_ERR_STATE,
            "no read has given REJOIN_EVENT_ATTACHED yet",
        ))
    }

    fn reader(&self) -> Result<MutexGuard<'_, Reader>> {
        self.attached()?.reader()
    }

    #[inline]
    fn read(
        &self,
        timeout_ms: u64,
        read: impl FnOnce(&mut Reader) -> Result<rejoin_event>,
    ) -> Result<rejoin_event> {
        if self.watched.is_some() && timeout_ms > 0 {
            return Err(IS_QUEUED);
        }
        let event = match self.attached.get() {
            Some(attached) => attached.read(read),
            None => self.finish_attach(timeout_ms),
        }?;
        // There may be more, and a loop that is fair to its other sessions does not read on.
        self.list();
        Ok(event)
    }

    #[inline]
    fn list(&self) {
        if let Some(watched) = &self.watched {
            watched.0.list();
        }
    }

    #[cold]
    fn finish_attach(&self, timeout_ms: u64) -> Result<rejoin_event> {
        let background = self.background.as_ref().ok_or_else(Failure::timeout)?;
        let subscription = background.take(duration(timeout_ms))?;
        let is_closed = self.is_closed.lock();
        let attached = self.attached.get_or_init(|| Attached::new(subscription));
        if *is_closed {
            attached.detacher.detach();
        }
        Ok(REJOIN_EVENT_ATTACHED)
    }

    fn close(&self) {
        let mut is_closed = self.is_closed.lock();
        *is_closed = true;
        if let Some(attached) = self.attached.get() {
            attached.detacher.detach();
        } else if let Some(background) = &self.background {
            background.put(Err(closed(CloseReason::Detached).1));
            self.list();
        }
    }
}

impl Attached {
    fn new(subscription: Subscription) -> Self {
        Self {
            detacher: subscription.detacher(),
            epochs: Epochs::new(subscription.epoch()),
            high_watermark: subscription.high_watermark().get(),
            reader: Mutex::new(Reader {
                epoch: subscription.epoch().clone(),
                subscription,
                question: None,
                request: None,
                withdrawn: 0,
                close_reason: REJOIN_CLOSE_NONE,
            }),
        }
    }

    #[inline]
    fn reader(&self) -> Result<MutexGuard<'_, Reader>> {
        self.reader.try_lock().ok_or(Failure::Plain(
            REJOIN_ERR_STATE,
            "another thread is using the subscription",
        ))
    }

    /// Runs a read, and then publishes the epoch if the read has changed it.
    #[inline]
    fn read<T>(&self, read: impl FnOnce(&mut Reader) -> Result<T>) -> Result<T> {
        let reader = &mut *self.reader()?;
        let result = read(reader);
        if reader.epoch != *reader.subscription.epoch() {
            reader.epoch = reader.subscription.epoch().clone();
            self.epochs.set(&reader.epoch);
        }
        result
    }
}

impl Reader {
    #[inline]
    fn next(
        &mut self,
        timeout_ms: u64,
        slot: &mut MaybeUninit<rejoin_record>,
    ) -> Result<rejoin_event> {
        // A request that was not taken fails, or the agent would wait for it.
        self.request = None;
        self.subscription.take_wakeup();
        let event = match timeout_ms {
            0 => self.subscription.try_recv()?,
            _ => self.subscription.recv_timeout(duration(timeout_ms))?,
        };
        Ok(match event.ok_or_else(Failure::timeout)? {
            Event::Record(record) => {
                slot.write(record.into());
                REJOIN_EVENT_RECORD
            }
            Event::CaughtUp => REJOIN_EVENT_CAUGHT_UP,
            Event::Question(question) => {
                self.question = Some(question);
                REJOIN_EVENT_QUESTION
            }
            Event::Withdrawn(id) => {
                self.withdrawn = id;
                REJOIN_EVENT_WITHDRAWN
            }
            Event::Request(request) => {
                self.request = Some(request);
                REJOIN_EVENT_REQUEST
            }
            Event::Closed(reason) => {
                let (number, failure) = closed(reason);
                self.close_reason = number;
                return Err(failure);
            }
        })
    }
}

/// Subscribes to a session, if the host's policy admits it. `from_offset` is the first record
/// wanted, which may be one past the last; or REJOIN_FROM_START or REJOIN_FROM_TIP.
/// Threads: any. Ownership: gives `out`.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_subscription_new(
    host: Option<&rejoin_host>,
    session_id: CText,
    from_offset: u64,
    attach_or_null: Option<&rejoin_attach>,
    out: Option<&mut *mut rejoin_subscription>,
) -> rejoin_status {
    give(out, || {
        check!(host, session_id);
        let default = rejoin_attach::default();
        let options = attach_or_null.unwrap_or(&default);
        let (id, attach) = (session_id.parse()?, options.starting_at(from_offset));
        if options.is_background {
            return rejoin_subscription::in_background(&host.open, id, attach, None);
        }
        Ok(rejoin_subscription {
            watched: None,
            attached: Attached::new(host.host().attach(&id, attach)?).into(),
            background: None,
            is_closed: Mutex::new(false),
        })
    })
}

/// Ends the subscription and wakes a blocked read, which returns REJOIN_ERR_CLOSED. Records already
/// read stay valid.
/// Threads: any. Ownership: borrows.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_subscription_close(
    subscription: Option<&rejoin_subscription>,
) -> rejoin_status {
    status(|| {
        check!(subscription);
        subscription.close();
        Ok(())
    })
}

/// Threads: exclusive; close it and let a blocked read return first. Ownership: takes
/// `subscription`.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_subscription_free(subscription: Option<Box<rejoin_subscription>>) {
    free(subscription);
}

/// Waits for the next event, and fills `record` if it is REJOIN_EVENT_RECORD. A timeout of 0 does
/// not wait. It fails with REJOIN_ERR_TIMEOUT if nothing came, and with REJOIN_ERR_CLOSED once the
/// subscription has ended.
/// Threads: exclusive, but for rejoin_subscription_close. Ownership: lends the record's text,
/// straight from the journal, until the next read or the free.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_subscription_read(
    subscription: Option<&rejoin_subscription>,
    timeout_ms: u64,
    event: Option<&mut rejoin_event>,
    record: Option<&mut MaybeUninit<rejoin_record>>,
) -> rejoin_status {
    status(|| {
        check!(subscription, event, record);
        *event = REJOIN_EVENT_NONE;
        *event = subscription.read(timeout_ms, |reader| {
            // The usual case, which needs no event to be built and taken apart.
            if let Some(ready) = reader.subscription.records().next() {
                record.write(ready.into());
                return Ok(REJOIN_EVENT_RECORD);
            }
            reader.next(timeout_ms, record)
        })?;
        Ok(())
    })
}

/// Like rejoin_subscription_read, for up to `capacity` records. `count` is 0 unless the event is
/// REJOIN_EVENT_RECORD. A short batch does not mean that no more is ready.
/// Threads: exclusive, but for rejoin_subscription_close. Ownership: lends the records' text,
/// straight from the journal, until the next read or the free.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn rejoin_subscription_read_batch(
    subscription: Option<&rejoin_subscription>,
    timeout_ms: u64,
    event: Option<&mut rejoin_event>,
    records: *mut rejoin_record,
    capacity: usize,
    count: Option<&mut usize>,
) -> rejoin_status {
    status(|| {
        check!(subscription, event, count);
        (*event, *count) = (REJOIN_EVENT_NONE, 0);
        if records.is_null() {
            return Err(Failure::Null("records"));
        }
        if !(1..=isize::MAX as usize / size_of::<rejoin_record>()).contains(&capacity) {
            return Err(Failure::invalid(
                "`capacity` must be the length of `records`, and at least 1",
            ));
        }
        // SAFETY: C vouches for room for `capacity` records, which need not be initialized.
        let slots = unsafe {
            slice::from_raw_parts_mut(records.cast::<MaybeUninit<rejoin_record>>(), capacity)
        };
        let mut filled = 0;
        *event = subscription.read(timeout_ms, |reader| {
            // The slots lead, so that no record is taken for which there is no room.
            for (slot, record) in slots.iter_mut().zip(reader.subscription.records()) {
                slot.write(record.into());
                filled += 1;
            }
            if filled > 0 {
                return Ok(REJOIN_EVENT_RECORD);
            }
            reader.next(timeout_ms, &mut slots[0])
        })?;
        *count = filled.max(usize::from(*event == REJOIN_EVENT_RECORD));
        Ok(())
    })
}

/// A descriptor for your own poll loop. Once a read with a timeout of 0 has returned
/// REJOIN_ERR_TIMEOUT, it becomes readable when there may be more. Do not read or close it. A
/// background attach has another descriptor after REJOIN_EVENT_ATTACHED, so ask again then.
/// Threads: exclusive. Ownership: lends the descriptor for the life of `subscription`.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_subscription_descriptor(
    subscription: Option<&rejoin_subscription>,
    descriptor: Option<&mut c_int>,
) -> rejoin_status {
    status(|| {
        check!(subscription, descriptor);
        *descriptor = match (subscription.attached.get(), &subscription.background) {
            _ if subscription.watched.is_some() => return Err(IS_QUEUED),
            (None, Some(background)) => background.descriptor()?,
            _ => subscription
                .reader()?
                .subscription
                .descriptor()?
                .as_raw_fd(),
        };
        Ok(())
    })
}

/// The offset of the next record. Subscribe from it when you rejoin.
/// Threads: exclusive. Ownership: borrows.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_subscription_next_offset(
    subscription: Option<&rejoin_subscription>,
) -> u64 {
    value(|| {
        check!(subscription);
        Ok(subscription.reader()?.subscription.next_offset().get())
    })
}

/// The last offset of history.
/// Threads: any. Ownership: borrows.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_subscription_high_watermark(
    subscription: Option<&rejoin_subscription>,
) -> u64 {
    value(|| {
        check!(subscription);
        Ok(subscription.attached()?.high_watermark)
    })
}

/// Give this to rejoin_attach_set_epoch when you rejoin. A read may change it while the session is
/// written by another process, so ask after your last read. Earlier results stay valid.
/// Threads: any. Ownership: lends the result for the life of `subscription`.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_subscription_epoch(
    subscription: Option<&rejoin_subscription>,
) -> *const c_char {
    value(|| {
        check!(subscription);
        Ok(subscription.attached()?.epochs.lend())
    })
}

/// Why a read returned REJOIN_ERR_CLOSED.
/// Threads: exclusive. Ownership: borrows.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_subscription_close_reason(
    subscription: Option<&rejoin_subscription>,
) -> rejoin_close_reason {
    value(|| {
        check!(subscription);
        Ok(match subscription.attached.get() {
            Some(attached) => attached.reader()?.close_reason,
            None if *subscription.is_closed.lock() => REJOIN_CLOSE_DETACHED,
            None => REJOIN_CLOSE_NONE,
        })
    })
}

/// The question of the latest REJOIN_EVENT_QUESTION. One that is not taken stays open for other
/// subscribers.
/// Threads: exclusive. Ownership: gives `out`.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_subscription_take_question(
    subscription: Option<&rejoin_subscription>,
    out: Option<&mut *mut rejoin_question>,
) -> rejoin_status {
    give(out, || {
        check!(subscription);
        let question = subscription.reader()?.question.take();
        question.map(Into::into).ok_or(Failure::Plain(
            REJOIN_ERR_STATE,
            "there is no question to take",
        ))
    })
}

/// The request of the latest REJOIN_EVENT_REQUEST, and the id by which it may be withdrawn. Take it
/// before the next read, or it fails. Answer it at any time with rejoin_call_respond.
/// Threads: exclusive. Ownership: gives `out`.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_subscription_take_request(
    subscription: Option<&rejoin_subscription>,
    id_or_null: Option<&mut u64>,
    out: Option<&mut *mut rejoin_call>,
) -> rejoin_status {
    give(out, || {
        check!(subscription);
        let request = subscription.reader()?.request.take().ok_or(Failure::Plain(
            REJOIN_ERR_STATE,
            "there is no request to take",
        ))?;
        put(id_or_null, request.id());
        Ok(request.into())
    })
}

/// The id of the question or request of the latest REJOIN_EVENT_WITHDRAWN.
/// Threads: exclusive. Ownership: borrows.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_subscription_withdrawn(subscription: Option<&rejoin_subscription>) -> u64 {
    value(|| {
        check!(subscription);
        Ok(subscription.reader()?.withdrawn)
    })
}
