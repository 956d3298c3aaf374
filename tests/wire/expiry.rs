//! Grants expire by the wall clock, so these tests wait for it.

use crate::support::*;

/// Long enough for a busy machine to attach in.
const BRIEF: &str = "ann control 1500";

#[test]
fn expiry_closes_an_idle_attach_and_ends_its_rights_and_no_other() {
    let rig = Rig::of(builder().policy(Honour));
    let (session, renewed, mut guest) = (rig.filled(0), rig.filled(0), rig.guest());
    guest.load(LOAD, holding(&renewed, BRIEF));
    guest.load(LOAD, holding(&renewed, "ann control 600000"));
    guest.load(LOAD, holding(&session, BRIEF));
    let (turn, question) = (guest.prompt(&session, "reset"), guest.take(is(QUESTION)));
    let frames = guest.through(is(CLOSED));
    assert_eq!(
        frames.last().unwrap()["params"],
        json!({"sessionId": session, "reason": "revoked"})
    );
    assert!(frames.iter().any(is("$/cancel_request")));

    guest.choose(&question, "allow");
    assert_eq!(
        guest.err("session/prompt", prompt(&session, "get")),
        denial()
    );
    rig.session(&session).cancel();
    assert_eq!(
        guest.through(answers(turn))[0]["result"]["stopReason"],
        "cancelled",
        "and no record comes with it"
    );
    assert_eq!(said(&guest.turn(&renewed, "get")), "count: 0");
}

#[test]
fn a_load_that_expires_while_its_client_stalls_is_cut_short_and_denied() {
    let rig = Rig::of(builder().policy(Honour));
    let (session, mut guest) = (rig.filled(3000), rig.guest());
    let load = guest.request(LOAD, holding(&session, BRIEF));
    guest.take(at(1));
    eventually(|| rig.host.stats().subscribers == 0);
    let frames = guest.through(answers(load));
    let [history @ .., closed, response] = &frames[..] else {
        panic!()
    };
    assert!(history.len() < 1500 && offsets(history).len() == history.len());
    assert_eq!(
        (&closed["params"]["reason"], &response["error"]),
        (&json!("revoked"), &denial())
    );
}

#[test]
fn a_stalled_client_gets_nothing_that_was_written_after_its_expiry() {
    let rig = Rig::of(builder().policy(Honour));
    let (session, mut guest) = (rig.filled(0), rig.guest());
    guest.load(LOAD, holding(&session, BRIEF));
    let payload = json!("x".repeat(100_000)).to_string();
    (0..10).for_each(|_| _ = rig.session(&session).append("note", &payload).unwrap());
    eventually(|| rig.host.stats().subscribers == 0);
    let late = rig.note(&session);
    assert!(
        offsets(&guest.through(is(CLOSED)))
            .iter()
            .all(|offset| *offset < late)
    );
    assert!(guest.drain().is_empty());
}
