//! Reading a session changes nothing, and needs no working agent.

use rejoin::*;

use crate::{ask, contents, copy, history, host};

#[test]
fn opening_and_reading_leave_the_files_as_they_are() {
    let dir = tempfile::tempdir().unwrap();
    let id = host(dir.path()).create("/").unwrap().id().clone();
    let before = contents(&dir.path().join(id.as_str()));
    for _ in 0..3 {
        let host = host(dir.path());
        host.open(&id).unwrap().sync().unwrap();
        assert_eq!(history(&host, &id).len(), 1);
    }
    assert!(contents(&dir.path().join(id.as_str())) == before);
}

#[test]
fn a_reader_resumes_from_an_opening_that_wrote_nothing_but_not_from_a_lost_one() {
    let (dir, backup) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let id = host(dir.path()).create("/").unwrap().id().clone();
    copy(
        &dir.path().join(id.as_str()),
        &backup.path().join(id.as_str()),
    );
    let place_after = |dir, prompts| {
        let host = host(dir);
        let subscription = host.attach(&id, Attach::tip()).unwrap();
        let session = host.open(&id).unwrap();
        for _ in 0..prompts {
            ask(&session, "increment");
        }
        Attach::from_offset(session.high_watermark().next()).epoch(subscription.epoch().clone())
    };
    let (quiet, written) = (place_after(dir.path(), 0), place_after(dir.path(), 1));
    drop(place_after(backup.path(), 2));
    let resume =
        |dir: &tempfile::TempDir, place: &Attach| host(dir.path()).attach(&id, place.clone());
    assert!(
        resume(&dir, &quiet).is_ok()
            && resume(&dir, &written).is_ok()
            && resume(&backup, &quiet).is_ok()
    );
    assert!(matches!(
        resume(&backup, &written),
        Err(Error::Diverged { .. })
    ));
}

#[test]
fn history_is_read_while_the_agent_is_broken_and_only_a_change_says_so() {
    struct Broken;

    impl AgentFactory for Broken {
        fn describe(&self) -> Result<Description, BoxError> {
            Err("no model".into())
        }

        fn start(&self, _context: Context) -> Result<Box<dyn Agent>, BoxError> {
            Err("no model".into())
        }
    }

    let dir = tempfile::tempdir().unwrap();
    let id = host(dir.path()).create("/").unwrap().id().clone();
    let host = Host::builder().factory(Broken).open(dir.path()).unwrap();
    assert_eq!(history(&host, &id).len(), 1);
    let refused = host
        .open(&id)
        .unwrap()
        .prompt("get", Approver::deny_all(), Deadline::Never);
    assert!(matches!(refused, Err(Error::AgentDown(cause)) if cause == "no model"));
}

#[test]
fn a_reader_of_a_copy_cannot_resume_on_an_original_that_has_gone_on() {
    let (dir, other) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let original = host(dir.path());
    let session = original.create("/").unwrap();
    let id = session.id();
    copy(
        &dir.path().join(id.as_str()),
        &other.path().join(id.as_str()),
    );
    let copied = host(other.path());
    let epoch = copied.open(id).unwrap().epoch();
    let last = copied.open(id).unwrap().append("note", "1").unwrap();
    session.append("note", "2").unwrap();
    let resumed = original.attach(id, Attach::from_offset(last.next()).epoch(epoch));
    assert!(matches!(resumed, Err(Error::Diverged { .. })));
}
