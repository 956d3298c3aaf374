use rejoin::agents::Counter;
use rejoin::*;

use crate::stage::*;

fn ask(session: &Session, text: &str, approver: Approver) -> String {
    session
        .prompt(text, approver, Deadline::After(PATIENCE))
        .unwrap()
        .wait()
        .unwrap()
        .text()
        .to_owned()
}

fn counter() -> HostBuilder {
    Host::builder().agent("counter", Counter::start)
}

#[test]
fn it_counts_and_only_an_allowed_call_changes_the_count() {
    let host = counter().in_memory().unwrap();
    let session = host.create("/").unwrap();
    assert_eq!(
        ask(&session, "  Increment\n", Approver::deny_sensitive()),
        "count: 1"
    );
    assert!(ask(&session, "increment", Approver::deny_all()).contains("denied"));
    assert!(ask(&session, "reset", Approver::deny_sensitive()).contains("denied"));
    assert_eq!(ask(&session, "get", Approver::deny_all()), "count: 1");
    assert_eq!(ask(&session, "reset", Approver::allow_all()), "count: 0");
    for unknown in ["help", "stream", "stream x", "stream 1 -1"] {
        assert!(ask(&session, unknown, Approver::deny_all()).starts_with("commands:"));
    }
}

#[test]
fn it_restores_its_count() {
    let dir = tempfile::tempdir().unwrap();
    let id = counter()
        .open(dir.path())
        .unwrap()
        .create("/")
        .unwrap()
        .id()
        .clone();
    for count in 1..=3 {
        let host = counter().open(dir.path()).unwrap();
        assert_eq!(
            ask(&host.open(&id).unwrap(), "increment", Approver::allow_all()),
            format!("count: {count}")
        );
    }
}

#[test]
fn release_counts_only_the_holds_that_it_freed() {
    let host = counter().in_memory().unwrap();
    let session = host.create("/").unwrap();
    let hold = |approver| session.prompt("hold", approver, Deadline::Never).unwrap();
    assert!(
        hold(Approver::deny_all())
            .wait()
            .unwrap()
            .text()
            .contains("denied")
    );
    let cancelled = hold(Approver::allow_all());
    eventually(|| {
        payloads(&host, session.id(), kind::SESSION_UPDATE)
            .iter()
            .any(|update| update["status"] == "in_progress")
    });
    cancelled.cancel_and_wait().unwrap();
    assert_eq!(ask(&session, "release", Approver::deny_all()), "released 0");
    let held = hold(Approver::allow_all());
    eventually(|| ask(&session, "release", Approver::deny_all()) == "released 1");
    assert_eq!(held.wait().unwrap().text(), "released");

    let updates = payloads(&host, session.id(), kind::SESSION_UPDATE);
    let statuses: Vec<_> = updates
        .iter()
        .filter_map(|update| update["status"].as_str())
        .collect();
    assert_eq!(
        statuses,
        [
            "pending",
            "failed",
            "pending",
            "in_progress",
            "failed",
            "pending",
            "in_progress",
            "completed"
        ]
    );
}

#[test]
fn it_streams() {
    let host = counter().in_memory().unwrap();
    let session = host.create("/").unwrap();
    assert_eq!(ask(&session, "stream 3 1", Approver::deny_all()), "");
    let updates = payloads(&host, session.id(), kind::SESSION_UPDATE);
    assert_eq!(
        updates
            .iter()
            .map(|update| &update["content"]["text"])
            .collect::<Vec<_>>(),
        ["stream 3 1", "1 ", "2 ", "3 "]
    );
}
