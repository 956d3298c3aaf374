//! Pulling records: history, and then the live tail.

use std::ffi::{c_char, c_int};
use std::mem::MaybeUninit;
use std::os::fd::AsRawFd;
use std::slice;
use std::time::Duration;

use parking_lot::{Mutex, MutexGuard};

use super::boundary::{CText, duration, free, give, status, value};
use super::epochs::Epochs;
use super::host::rejoin_host;
use super::question::rejoin_question;
use super::record::rejoin_record;
use super::status::{Failure, REJOIN_ERR_CLOSED, REJOIN_ERR_STATE, Result, rejoin_status};
use crate::access::Actor;
use crate::{Attach, CloseReason, Detacher, Epoch, Event, Offset, Question, Subscription};

/// As the first offset of a subscription: all of history.
#[allow(dead_code, reason = "it is for the header")]
pub const REJOIN_FROM_START: u64 = 1;
/// As the first offset of a subscription: live records only.
pub const REJOIN_FROM_TIP: u64 = u64::MAX;

/// What a read found. Skip an event that you do not know.
pub type rejoin_event = i32;
/// Nothing: the read failed.
pub const REJOIN_EVENT_NONE: rejoin_event = 0;
/// One record or more.
pub const REJOIN_EVENT_RECORD: rejoin_event = 1;
/// History has ended, and what follows is live. It comes once, unless the attach ends first.
pub const REJOIN_EVENT_CAUGHT_UP: rejoin_event = 2;
/// A permission request. See rejoin_subscription_take_question.
pub const REJOIN_EVENT_QUESTION: rejoin_event = 3;
/// A question needs no answer any more. See rejoin_subscription_withdrawn.
pub const REJOIN_EVENT_WITHDRAWN: rejoin_event = 4;

/// Why a subscription ended.
pub type rejoin_close_reason = i32;
/// No read has found it closed.
pub const REJOIN_CLOSE_NONE: rejoin_close_reason = 0;
/// By rejoin_subscription_close.
pub const REJOIN_CLOSE_DETACHED: rejoin_close_reason = 1;
/// The host closed. Every record was delivered first.
pub const REJOIN_CLOSE_SHUTDOWN: rejoin_close_reason = 2;
/// The session was deleted.
pub const REJOIN_CLOSE_DELETED: rejoin_close_reason = 3;
/// Its grant expired.
pub const REJOIN_CLOSE_REVOKED: rejoin_close_reason = 4;
/// The session's storage failed.
pub const REJOIN_CLOSE_FAILED: rejoin_close_reason = 5;

/// The options of a subscription.
#[derive(Default)]
pub struct rejoin_attach {
    epoch: Option<String>,
    token: Option<String>,
    actor: Option<String>,
    spin: Duration,
}

impl rejoin_attach {
    fn starting_at(&self, from: u64) -> Attach {
        let attach = if from == REJOIN_FROM_TIP {
            Attach::tip()
        } else {
            Attach::from_offset(Offset::new(from))
        };
        let attach = self
            .epoch
            .iter()
            .fold(attach, |attach, epoch| attach.epoch(epoch.as_str().into()));
        let attach = self.token.iter().fold(attach, Attach::token);
        self.actor
            .iter()
            .map(Actor::new)
            .fold(attach, Attach::actor)
            .spin(self.spin)
    }
}

/// Threads: any. Ownership: gives `out`.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_attach_new(out: Option<&mut *mut rejoin_attach>) -> rejoin_status {
    give(out, || Ok(rejoin_attach::default()))
}

/// Threads: exclusive. Ownership: takes `attach`.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_attach_free(attach: Option<Box<rejoin_attach>>) {
    free(attach);
}

/// The epoch in which the reader got its last record. With it, a tail lost to a power cut is
/// REJOIN_ERR_DIVERGED.
/// Threads: exclusive. Ownership: borrows.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_attach_set_epoch(
    attach: Option<&mut rejoin_attach>,
    epoch: CText,
) -> rejoin_status {
    status(|| {
        check!(attach, epoch);
        attach.epoch = Some(epoch.to_owned());
        Ok(())
    })
}

/// A token for the host's policy.
/// Threads: exclusive. Ownership: borrows.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_attach_set_token(
    attach: Option<&mut rejoin_attach>,
    token: CText,
) -> rejoin_status {
    status(|| {
        check!(attach, token);
        attach.token = Some(token.to_owned());
        Ok(())
    })
}

/// Who is attaching.
/// Threads: exclusive. Ownership: borrows.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_attach_set_actor(
    attach: Option<&mut rejoin_attach>,
    actor: CText,
) -> rejoin_status {
    status(|| {
        check!(attach, actor);
        attach.actor = Some(actor.to_owned());
        Ok(())
    })
}

/// Makes a read spin this long before it sleeps, trading a core for latency.
/// Threads: exclusive. Ownership: borrows.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_attach_set_spin(
    attach: Option<&mut rejoin_attach>,
    microseconds: u64,
) -> rejoin_status {
    status(|| {
        check!(attach);
        attach.spin = Duration::from_micros(microseconds);
        Ok(())
    })
}

/// A reader of one session. History followed by live equals the journal: no gap, no duplicate.
pub struct rejoin_subscription {
    /// Never waited for: a second reader would invalidate the first one's records, so it is
    /// refused.
    reader: Mutex<Reader>,
    detacher: Detacher,
    epochs: Epochs,
    high_watermark: u64,
}

struct Reader {
    subscription: Subscription,
    /// The epoch that `rejoin_subscription::epochs` was last given.
    epoch: Epoch,
    question: Option<Question>,
    withdrawn: u64,
    close_reason: rejoin_close_reason,
}

impl rejoin_subscription {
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
            // Only an attach that offers to serve is sent one, and dropping it tells the agent so.
            Event::Request(_) => REJOIN_EVENT_NONE,
            Event::Closed(reason) => {
                let (reason, words) = match reason {
                    CloseReason::Detached => (REJOIN_CLOSE_DETACHED, "the subscription was closed"),
                    CloseReason::Shutdown => (REJOIN_CLOSE_SHUTDOWN, "the host has closed"),
                    CloseReason::Deleted => (REJOIN_CLOSE_DELETED, "the session was deleted"),
                    CloseReason::Revoked => (REJOIN_CLOSE_REVOKED, "the grant has expired"),
                    CloseReason::Failed => (REJOIN_CLOSE_FAILED, "the session's storage failed"),
                };
                self.close_reason = reason;
                return Err(Failure::Plain(REJOIN_ERR_CLOSED, words));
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
        let attach = attach_or_null
            .unwrap_or(&rejoin_attach::default())
            .starting_at(from_offset);
        let subscription = host.host().attach(&session_id.parse()?, attach)?;
        Ok(rejoin_subscription {
            detacher: subscription.detacher(),
            epochs: Epochs::new(subscription.epoch()),
            high_watermark: subscription.high_watermark().get(),
            reader: Mutex::new(Reader {
                epoch: subscription.epoch().clone(),
                subscription,
                question: None,
                withdrawn: 0,
                close_reason: REJOIN_CLOSE_NONE,
            }),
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
        subscription.detacher.detach();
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
        *event = subscription.read(|reader| {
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
        *event = subscription.read(|reader| {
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
/// REJOIN_ERR_TIMEOUT, it becomes readable when there may be more. Do not read or close it.
/// Threads: exclusive. Ownership: lends the descriptor for the life of `subscription`.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_subscription_descriptor(
    subscription: Option<&rejoin_subscription>,
    descriptor: Option<&mut c_int>,
) -> rejoin_status {
    status(|| {
        check!(subscription, descriptor);
        *descriptor = subscription
            .reader()?
            .subscription
            .descriptor()?
            .as_raw_fd();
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
        Ok(subscription.high_watermark)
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
        Ok(subscription.epochs.lend())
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
        Ok(subscription.reader()?.close_reason)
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

/// The id of the question of the latest REJOIN_EVENT_WITHDRAWN.
/// Threads: exclusive. Ownership: borrows.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_subscription_withdrawn(subscription: Option<&rejoin_subscription>) -> u64 {
    value(|| {
        check!(subscription);
        Ok(subscription.reader()?.withdrawn)
    })
}
