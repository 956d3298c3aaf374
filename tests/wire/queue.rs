//! The queue and steering on the wire.

use rejoin::access::{Peer, Transport};
use rejoin::client::{Client, ClientEvent, Endpoint};
use rejoin::{Agent, Host, HostBuilder, Prompt, Steering, Turn};

use crate::client::next;
use crate::support::*;

/// It keeps a turn open until it is steered with `finish`, and does not take `later`.
#[derive(Default)]
struct Steerable(Option<Turn>);

impl Agent for Steerable {
    fn prompt(&mut self, _: Prompt, turn: Turn) {
        self.0 = Some(turn);
    }

    fn steer(&mut self, steering: Steering) {
        if steering.prompt().text() != "later"
            && steering.take().is_some_and(|own| own.text() == "finish")
        {
            self.0.take().unwrap().answer("finished");
        }
    }
}

pub fn steerable() -> HostBuilder {
    Host::builder().agent("steerable", |_| Ok(Steerable::default()))
}

pub fn with_rider(session: &str, text: &str, rider: Value) -> Value {
    let mut params = prompt(session, text);
    params["_meta"] = json!({"raxol.io": rider});
    params
}

#[test]
fn a_late_client_tells_equal_prompts_apart_and_withdraws_one_if_it_may_cancel() {
    let rig = Rig::of(steerable().policy(Honour));
    let mut owner = rig.owner();
    let session = owner.create();
    let asked = [(); 3].map(|()| {
        let params = with_rider(&session, "same", json!({"accepted": true}));
        let request = owner.request("session/prompt", params);
        let told = owner.take(is("_rejoin/prompt.accepted"))["params"].take();
        assert_eq!(
            (&told["requestId"], &told["sessionId"]),
            (&json!(request), &json!(session))
        );
        (request, told["turnId"].clone())
    });
    let mut late = rig.guest();
    let mut queue = || late.ok("_raxol/session.queue", holding(&session, "ann attach"));
    let entry =
        |turn| json!({"turnId": turn, "actor": "owner", "text": "same", "place": "in_order"});
    eventually(|| queue()["waiting"] == json!([entry(&asked[1].1), entry(&asked[2].1)]));
    eventually(|| queue()["running"] == json!([asked[0].1]));

    let (mut guest, method) = (rig.guest(), "_raxol/session.withdraw");
    let params = |scope, turn: &Value| {
        let mut params = holding(&session, scope);
        params["turnId"] = turn.clone();
        params
    };
    assert_eq!(
        guest.err(method, params("ann attach", &asked[1].1)),
        denial()
    );
    assert_error(
        &guest.err(method, params("ann control", &json!("2"))),
        -32602,
        "turnId",
    );
    assert_eq!(
        guest.ok(method, params("ann control", &asked[0].1))["withdrawn"],
        false
    );
    assert_eq!(
        guest.ok(method, params("ann control", &asked[1].1))["withdrawn"],
        true
    );
    assert_eq!(owner.result(asked[1].0)["stopReason"], "cancelled");
    assert_eq!(queue()["waiting"], json!([entry(&asked[2].1)]));
    assert_eq!(
        rig.guest().err("_raxol/session.queue", stock(&session)),
        denial()
    );
}

#[test]
fn a_stock_client_is_shown_anothers_steering_in_its_own_turn_and_not_its_own() {
    let rig = Rig::of(steerable());
    let (mut editor, mut other) = (rig.owner(), rig.owner());
    let session = editor.create();
    other.load("session/load", stock(&session));
    let mut if_running = prompt(&session, "unheard");
    if_running["_meta"] = json!({"steering": {"idleBehavior": "promptRequired"}});
    assert_eq!(
        editor.ok("_session/steering", if_running)["outcome"],
        "promptRequired"
    );
    let turn = editor.prompt(&session, "work");
    let mut steer = |text| editor.ok("_session/steering", prompt(&session, text))["outcome"].take();
    assert_eq!(
        [steer("mine"), steer("later")],
        ["injected", "startedNewTurn"]
    );
    let finish = with_rider(&session, "finish", json!({"steer": true}));
    let finish = other.request("session/prompt", finish);
    let (shown, others) = (
        editor.through(answers(turn)),
        other.through(answers(finish)),
    );
    assert_eq!(texts(&shown, "user_message_chunk")[..1], ["finish"]);
    let heard = texts(&others, "user_message_chunk");
    assert!(heard.starts_with(&["work", "mine"]) && !heard.contains(&"finish"));
    assert_eq!(said(&others), "finished");
}

#[test]
fn the_librarys_client_learns_its_prompts_ids_and_steers_and_withdraws() {
    let (rig, seen) = (Rig::of(steerable()), &mut Vec::new());
    let served = Rig::on(rig.host.clone());
    let endpoint = Endpoint::from_fn(move || {
        let socket = served.socket(Peer::new(Transport::Stdio));
        Ok((socket.try_clone()?, socket))
    });
    let client = Client::create(endpoint.clone(), "/").unwrap();
    client.prompt("work").unwrap();
    let waiting = client.prompt("then the docs").unwrap();
    let accepted = next!(client, seen, Accepted { prompt, .. } if *prompt == waiting);
    let ClientEvent::Accepted { turn, .. } = accepted else {
        panic!()
    };
    let queue = || Client::tail(&endpoint, client.session()).unwrap().queue;
    eventually(|| matches!(&queue()[..], [own] if own.turn == turn && own.text == "then the docs"));
    client.withdraw(turn).unwrap();
    next!(client, seen, Answer { prompt, result: Err(rejoin::Error::Cancelled), .. } if *prompt == waiting);
    let steering = client.prompt(Prompt::new("finish").steering()).unwrap();
    next!(client, seen, Answer { prompt, result: Ok(_), .. } if *prompt == steering);
    assert_eq!(
        rig.payloads(client.session().as_str(), "turn_steered")[0]["into"],
        1
    );
}
