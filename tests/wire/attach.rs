//! The steps of an attach, and the rider.

use std::thread;

use crate::support::*;

fn talked(rig: &Rig) -> String {
    let mut client = rig.owner();
    let session = client.create();
    client.turn(&session, "increment");
    session
}

#[test]
fn history_then_caught_up_then_the_answer_then_live() {
    let rig = Rig::new();
    let (session, mut client) = (talked(&rig), rig.owner());
    let (high, frames) = (
        rig.high(&session),
        client.load(LOAD, json!({"sessionId": session})),
    );
    let [history @ .., caught_up, response] = &frames[..] else {
        panic!()
    };
    assert_eq!(
        history
            .iter()
            .map(|frame| record(frame).unwrap())
            .collect::<Vec<_>>(),
        rig.journal(&session)
    );
    assert!(is(CAUGHT_UP)(caught_up));
    assert_eq!(
        caught_up["params"],
        json!({"sessionId": session, "offset": high + 1})
    );
    let epoch = rig.session(&session).epoch();
    assert_eq!(
        response["result"]["_meta"]["raxol.io"],
        json!({"highWatermark": high, "epoch": epoch})
    );
    assert_eq!(offsets(&client.through(at(rig.note(&session)))), [high + 1]);
}

#[test]
fn every_offset_up_to_one_past_the_end_is_a_place_to_start() {
    let rig = Rig::new();
    let (session, mut client) = (talked(&rig), rig.owner());
    let high = rig.high(&session);
    for method in [LOAD, "session/load", "session/resume"] {
        for from in 0..=high + 1 {
            let frames = client.load(method, rider(&session, json!({"fromOffset": from})));
            assert_eq!(offsets(&frames), (from.max(1)..=high).collect::<Vec<_>>());
            assert_eq!(
                frames.iter().filter(|frame| is(CAUGHT_UP)(frame)).count(),
                1
            );
        }
    }
}

#[test]
fn an_offset_past_the_end_or_an_unknown_epoch_is_refused_and_leaves_the_attach_alone() {
    let rig = Rig::new();
    let (session, mut client) = (talked(&rig), rig.owner());
    let high = rig.high(&session);
    client.load(LOAD, stock(&session));
    for (fields, data) in [
        (
            json!({"fromOffset": high + 2}),
            json!({"highWatermark": high}),
        ),
        (
            json!({"fromOffset": u64::MAX}),
            json!({"highWatermark": high}),
        ),
        (
            json!({"fromOffset": 2, "epoch": "other"}),
            json!({"highWatermark": high, "reason": "diverged"}),
        ),
        (
            json!({"fromOffset": high + 2, "epoch": "other"}),
            json!({"highWatermark": high, "reason": "diverged"}),
        ),
    ] {
        let error = client.err(LOAD, rider(&session, fields));
        assert_eq!((&error["code"], &error["data"]), (&json!(-32602), &data));
    }
    assert_eq!(client.through(at(rig.note(&session))).len(), 1);
    assert_eq!(rig.host.stats().subscribers, 1);
}

#[test]
fn an_epoch_from_before_a_restart_is_still_good() {
    let dir = tempfile::tempdir().unwrap();
    let first = Rig::on(builder().open(dir.path()).unwrap());
    let created = first
        .owner()
        .ok("session/new", json!({"cwd": "/", "mcpServers": []}));
    let (session, epoch) = (
        created["sessionId"].as_str().unwrap(),
        &created["_meta"]["raxol.io"]["epoch"],
    );
    let seen = first.note(session);
    first.host.shutdown().unwrap();

    let second = Rig::on(builder().open(dir.path()).unwrap());
    let next = second.note(session);
    let frames = second.owner().load(
        LOAD,
        rider(session, json!({"fromOffset": seen + 1, "epoch": epoch})),
    );
    assert_eq!(offsets(&frames), [next]);
    assert_ne!(
        frames.last().unwrap()["result"]["_meta"]["raxol.io"]["epoch"],
        *epoch
    );
    let claimed = second.owner().err(
        LOAD,
        rider(session, json!({"fromOffset": next + 1, "epoch": epoch})),
    );
    assert_eq!(claimed["data"]["reason"], "diverged");
}

#[test]
fn tip_and_a_stock_resume_are_live_only() {
    let rig = Rig::new();
    let (session, mut aware, mut editor) = (talked(&rig), rig.owner(), rig.owner());
    let frames = aware.load(LOAD, rider(&session, json!({"historyPolicy": "tip"})));
    assert_eq!(
        (frames.len(), &frames[0]["params"]["offset"]),
        (2, &json!(rig.high(&session) + 1))
    );
    assert_eq!(editor.load("session/resume", stock(&session)).len(), 1);
    assert_eq!(said(&editor.turn(&session, "get")), "count: 1");
    assert_eq!(said(&aware.through(at(rig.high(&session)))), "count: 1");
}

#[test]
fn none_reports_the_watermark_and_neither_attaches_nor_replaces() {
    let rig = Rig::new();
    let (session, mut client) = (talked(&rig), rig.owner());
    let probe = rider(
        &session,
        json!({"historyPolicy": "none", "fromOffset": 999, "epoch": "other"}),
    );
    let frames = client.load(LOAD, probe.clone());
    assert_eq!((frames.len(), rig.host.stats().sessions), (1, 1));
    assert_eq!(
        frames[0]["result"]["_meta"]["raxol.io"]["highWatermark"],
        rig.high(&session)
    );
    eventually(|| rig.host.stats().subscribers == 0);
    client.load(LOAD, stock(&session));
    client.ok(LOAD, probe);
    assert_eq!(client.through(at(rig.note(&session))).len(), 1);
}

#[test]
fn a_garbled_rider_means_the_defaults() {
    let rig = Rig::new();
    let (session, mut client) = (talked(&rig), rig.owner());
    let garbled = [
        json!(-3),
        json!("4"),
        json!(2.5),
        json!(null),
        json!([4]),
        json!({}),
    ];
    for value in garbled {
        let epoch = if value.is_string() {
            json!(4)
        } else {
            value.clone()
        };
        let fields = json!({"fromOffset": value, "historyPolicy": value, "epoch": epoch});
        assert_eq!(
            records(&client.load("session/load", rider(&session, fields))),
            rig.journal(&session)
        );
        assert_eq!(
            records(&client.load(LOAD, rider(&session, value))),
            rig.journal(&session)
        );
    }
    let frames = client.load("session/load", rider(&session, json!("no object")));
    assert!(frames[..frames.len() - 1].iter().all(is("session/update")));
}

#[test]
fn a_new_session_is_answered_before_its_frames_and_has_no_caught_up() {
    let rig = Rig::new();
    let mut client = rig.owner();
    let frames = client.load(
        "session/new",
        json!({"cwd": "/", "mcpServers": [], "_meta": {"raxol.io": {"fromOffset": 9}}}),
    );
    let [response] = &frames[..] else {
        panic!("{frames:?}")
    };
    let session = response["result"]["sessionId"].as_str().unwrap();
    let frames = client.through(at(rig.note(session)));
    assert_eq!(
        (frames.len(), records(&frames)),
        (rig.high(session) as usize, rig.journal(session))
    );
}

#[test]
fn a_second_attach_replaces_the_first_and_detach_ends_it() {
    let rig = Rig::new();
    let (session, mut client) = (talked(&rig), rig.owner());
    let high = rig.high(&session);
    let ids = [(); 3].map(|()| client.request(LOAD, stock(&session)));
    for id in ids {
        assert_eq!(
            offsets(&client.through(answers(id))),
            (1..=high).collect::<Vec<_>>()
        );
    }
    rig.note(&session);
    assert_eq!(
        offsets(&client.through(at(rig.note(&session)))),
        [high + 1, high + 2]
    );
    assert_eq!(rig.host.stats().subscribers, 1);

    client.notify("_raxol/session.detach", json!({"sessionId": session}));
    eventually(|| rig.host.stats().subscribers == 0);
    assert_eq!(
        client.turn(&session, "get").len(),
        1,
        "only the answer comes"
    );
}

#[test]
fn records_appended_during_history_come_after_the_answer() {
    let rig = Rig::new();
    let (session, mut client) = (rig.filled(1000), rig.owner());
    let (high, id) = (rig.high(&session), client.request(LOAD, stock(&session)));
    let mut frames = client.through(at(1));
    let live = rig.note(&session);
    frames.extend(client.through(answers(id)));
    assert_eq!(offsets(&frames), (1..=high).collect::<Vec<_>>());
    assert_eq!(offsets(&client.through(at(live))), [live]);
}

#[test]
fn clients_that_join_mid_stream_see_the_journal_with_no_gap_and_no_duplicate() {
    let rig = Rig::new();
    let mut author = rig.owner();
    let session = author.create();
    let turn = author.prompt(&session, "stream 1000000 1");
    let seen: Vec<_> = thread::scope(|scope| {
        let mut join = |_| {
            author.take(is("session/update"));
            let mut client = rig.owner();
            let frames = client.load(LOAD, stock(&session));
            scope.spawn(move || {
                [
                    frames,
                    client.through(|frame| frame["params"]["kind"] == "turn_completed"),
                ]
                .concat()
            })
        };
        let readers: Vec<_> = (0..8).map(&mut join).collect();
        author.notify("session/cancel", json!({"sessionId": session}));
        readers
            .into_iter()
            .map(|reader| records(&reader.join().unwrap()))
            .collect()
    });
    assert_eq!(author.result(turn)["stopReason"], "cancelled");
    seen.iter()
        .for_each(|records| assert_eq!(*records, rig.journal(&session)));
}

#[test]
fn one_connection_follows_several_sessions() {
    let rig = Rig::new();
    let mut client = rig.owner();
    let sessions = [client.create(), client.create()];
    let turns = [
        client.prompt(&sessions[0], "stream 3"),
        client.prompt(&sessions[1], "stream 2"),
    ];
    turns.into_iter().for_each(|turn| _ = client.result(turn));
    let (first, second): (Vec<_>, Vec<_>) = client
        .drain()
        .into_iter()
        .partition(|frame| frame["params"]["sessionId"] == sessions[0]);
    assert_eq!(
        (said(&first), said(&second)),
        ("1 2 3 ".to_owned(), "1 2 ".to_owned())
    );
}
