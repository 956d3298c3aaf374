//! Checks the register, publish and wake protocol under the schedules of a model checker. A lost
//! wake-up is a deadlock.

use std::sync::Arc;

use shuttle::sync::mpsc::{SyncSender, sync_channel};
use shuttle::thread;

use self::watermark::{Sleepers, Wake, Watermark};

#[expect(
    clippy::duplicate_mod,
    reason = "the real source, built on the checker's primitives"
)]
#[allow(dead_code)]
#[path = "../watermark.rs"]
mod watermark;

mod primitives {
    pub(super) use shuttle::sync::atomic::*;

    #[derive(Default)]
    pub(super) struct Mutex<T>(shuttle::sync::Mutex<T>);

    impl<T> Mutex<T> {
        pub(super) fn lock(&self) -> shuttle::sync::MutexGuard<'_, T> {
            self.0.lock().unwrap()
        }
    }
}

struct Waker(SyncSender<()>);

impl Wake for Waker {
    fn wake(&self) {
        let _ = self.0.try_send(());
    }
}

fn every_reader_sees_the_last_record(readers: usize, records: u64) {
    let watermark = Arc::new(Watermark::default());
    let read = move |watermark: Arc<Watermark>| {
        let (waker, rung) = sync_channel(1);
        let reader: Arc<dyn Wake> = Arc::new(Waker(waker));
        let mut seen = 0;
        while seen < records {
            match watermark.get() {
                high if high > seen => seen = high,
                _ => {
                    let _stale = rung.try_recv();
                    if watermark.park(&reader, seen + 1) {
                        rung.recv().unwrap();
                    }
                }
            }
        }
        watermark.forget(&reader);
    };
    let readers: Vec<_> = (0..readers)
        .map(|_| Arc::clone(&watermark))
        .map(|watermark| thread::spawn(move || read(watermark)))
        .collect();
    let ((nudge, nudges), relayed) = (sync_channel(1), Arc::clone(&watermark));
    let relay = thread::spawn(move || {
        nudges
            .iter()
            .for_each(|()| relayed.wake_all(&mut Vec::new()))
    });
    for offset in 1..=records {
        watermark.advance(offset);
        if watermark.wake_one() == Sleepers::Several {
            let _ = nudge.try_send(());
        }
    }
    readers
        .into_iter()
        .for_each(|reader| reader.join().unwrap());
    drop(nudge);
    relay.join().unwrap();
}

#[test]
fn no_schedule_loses_a_wake_up() {
    for (readers, records) in [(1, 1), (1, 3), (2, 1), (3, 2)] {
        let scheduler = shuttle::scheduler::RandomScheduler::new_from_seed(1, 2000);
        let mut config = shuttle::Config::new();
        config.failure_persistence = shuttle::FailurePersistence::None;
        config.silence_warnings = true;
        shuttle::Runner::new(scheduler, config)
            .run(move || every_reader_sees_the_last_record(readers, records));
    }
}
