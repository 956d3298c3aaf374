//! Checks the register, publish and wake protocol under the schedules of a model checker. A lost
//! wake-up is a deadlock.

use std::sync::Arc;

use shuttle::sync::mpsc::{SyncSender, sync_channel};
use shuttle::thread;

use self::bell::{Bell, Crowd, Wake};

#[expect(
    clippy::duplicate_mod,
    reason = "the real source, built on the checker's primitives"
)]
#[allow(dead_code)]
#[path = "bell.rs"]
mod bell;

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

struct Doorbell(SyncSender<()>);

impl Wake for Doorbell {
    fn wake(&self) {
        let _ = self.0.try_send(());
    }
}

fn every_reader_sees_the_last_record(readers: usize, records: u64) {
    let bell = Arc::new(Bell::default());
    let read = move |bell: Arc<Bell>| {
        let (doorbell, rung) = sync_channel(1);
        let reader: Arc<dyn Wake> = Arc::new(Doorbell(doorbell));
        let mut seen = 0;
        while seen < records {
            match bell.high() {
                high if high > seen => seen = high,
                _ => {
                    let _stale = rung.try_recv();
                    if bell.park(&reader, seen + 1) {
                        rung.recv().unwrap();
                    }
                }
            }
        }
        bell.leave(&reader);
    };
    let readers: Vec<_> = (0..readers)
        .map(|_| Arc::clone(&bell))
        .map(|bell| thread::spawn(move || read(bell)))
        .collect();
    let ((nudge, nudges), relayed) = (sync_channel(1), Arc::clone(&bell));
    let relay = thread::spawn(move || {
        nudges
            .iter()
            .for_each(|()| relayed.wake_all(&mut Vec::new()))
    });
    for offset in 1..=records {
        bell.advance(offset);
        if bell.ring() == Crowd::Waiting {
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
