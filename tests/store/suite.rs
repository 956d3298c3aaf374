//! The conformance suite passes a store that keeps the contract, and no other.

use std::io;

use rejoin::store::conformance::{self, Storage};

use crate::fake::{Fake, Flaw};

#[test]
fn a_store_that_tears_what_it_may_conforms() {
    conformance::run(|| Ok(Fake::default())).unwrap();
}

#[test]
fn no_store_or_writer_is_left_when_the_power_is_cut() {
    struct Watched(Fake);

    impl Storage for Watched {
        type Store = Fake;

        fn connect(&mut self) -> io::Result<Fake> {
            self.0.connect()
        }

        fn cut_power(&mut self, seed: u64) -> io::Result<()> {
            assert!(!self.0.is_shared());
            self.0.cut_power(seed)
        }

        fn fail_after(&mut self, steps: u32) {
            self.0.fail_after(steps);
        }
    }

    conformance::run(|| Ok(Watched(Fake::default()))).unwrap();
}

#[test]
fn each_flaw_is_caught_and_named() {
    for (flaw, finding) in [
        (Flaw::UnsyncedAppend, "returned and was then lost"),
        (Flaw::UnsyncedReplace, "returned and was then lost"),
        (Flaw::UnsyncedRemove, "returned and was then lost"),
        (Flaw::ReplaceInPlace, "an interrupted change tore"),
        (Flaw::SharedLock, "a lock was given twice"),
        (
            Flaw::LockOutlivesWriter,
            "a lock that nobody holds was refused",
        ),
        (Flaw::AskingLocks, "`is_locked` made a `lock` fail"),
        (Flaw::ReadFromStart, "a read from position 1"),
    ] {
        let failure = conformance::run(|| Ok(Fake::with(flaw))).unwrap_err();
        assert!(failure.to_string().contains(finding), "{flaw:?}: {failure}");
    }
}
