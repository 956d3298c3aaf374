//! Forces an append into each window of the attach.

use std::time::Duration;

use crate::access::{Actor, Grant, Scope};
use crate::{Attach, Event, Host, Session, Subscription};

#[derive(Debug, Clone, Copy, PartialEq)]
enum Window {
    BeforeRegistering,
    BeforeReadingTheWatermark,
    DuringHistory,
    BeforeTheAnswer,
    WhileParked,
}

/// The offsets of the records that are ready, with 0 for the end of history.
fn take(subscription: &mut Subscription, most: usize) -> Vec<u64> {
    let next = || match subscription.try_recv().unwrap()? {
        Event::Record(record) => Some(record.offset().get()),
        Event::CaughtUp => Some(0),
        other => panic!("{other:?}"),
    };
    std::iter::from_fn(next).take(most).collect()
}

fn attach_with_an_append_in(window: Window) -> Vec<u64> {
    let host = Host::builder().in_memory().unwrap();
    let session = host.create("/").unwrap();
    session.append("note", "2").unwrap();
    let pass = |now: Window| (now == window).then(|| session.append("note", "3").unwrap());
    let (attach, grant) = (
        Attach::from_start(),
        Grant::new(None, Actor::local(), Scope::Attach, "test"),
    );

    pass(Window::BeforeRegistering);
    let registration = session.register(grant, &attach).unwrap();
    pass(Window::BeforeReadingTheWatermark);
    let mut subscription = registration.start(&attach).unwrap();
    let history = subscription.high_watermark().get() as usize;
    let mut seen = take(&mut subscription, 1);
    pass(Window::DuringHistory);
    seen.extend(take(&mut subscription, history - 1));
    pass(Window::BeforeTheAnswer);
    seen.extend(take(&mut subscription, usize::MAX));
    pass(Window::WhileParked);
    if subscription.ready().try_recv().is_ok() {
        seen.extend(take(&mut subscription, usize::MAX));
    }
    seen
}

#[test]
fn an_append_before_the_watermark_is_read_is_history() {
    for window in [Window::BeforeRegistering, Window::BeforeReadingTheWatermark] {
        assert_eq!(attach_with_an_append_in(window), [1, 2, 3, 0], "{window:?}");
    }
}

#[test]
fn an_append_after_the_watermark_is_read_is_live_and_comes_once() {
    for window in [
        Window::DuringHistory,
        Window::BeforeTheAnswer,
        Window::WhileParked,
    ] {
        assert_eq!(attach_with_an_append_in(window), [1, 2, 0, 3], "{window:?}");
    }
}

/// Each append races with its reader's going to sleep, and nothing comes after it to hide a lost
/// wake-up.
#[test]
fn a_reader_that_is_about_to_sleep_misses_no_append() {
    let host = Host::builder().in_memory().unwrap();
    let (ping, pong) = (host.create("/").unwrap(), host.create("/").unwrap());
    let player = |own: &Session, other: &Session, serves: bool| {
        let (mut subscription, own) =
            (host.attach(other.id(), Attach::tip()).unwrap(), own.clone());
        assert!(matches!(subscription.recv().unwrap(), Event::CaughtUp));
        move || {
            for round in 0..20_000 {
                if serves || round > 0 {
                    own.append("ball", "0").unwrap();
                }
                assert!(
                    subscription
                        .recv_timeout(Duration::from_secs(30))
                        .unwrap()
                        .is_some(),
                    "a wake-up was lost"
                );
            }
            own.append("ball", "0").unwrap();
        }
    };
    let players = [player(&ping, &pong, true), player(&pong, &ping, false)].map(std::thread::spawn);
    players
        .into_iter()
        .for_each(|player| player.join().unwrap());
}
