//! Several `rejoin serve` processes on a real S3 server. `.ci/hosts` starts one and runs these.

mod deployment;
mod outages;
mod providers;
mod takeovers;

use std::io::copy;
use std::net::{Shutdown, TcpListener, TcpStream};
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use rejoin::serde_json::{Value, json};
use rustix::process::Signal;

use self::outages::cuttable_endpoint;
use crate::editor::Editor;
use crate::world::{World, eventually, feed, signal, this_test_as};

fn new_store() -> String {
    format!("s3://sessions/{}", fastrand::u64(..))
}

/// Below those that the system gives out, so that it stays free while its server restarts.
fn free_port() -> u16 {
    let mut ports = std::iter::repeat_with(|| fastrand::u16(2000..12000));
    ports
        .find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok())
        .unwrap()
}

/// Empty if nothing listens.
fn get(port: u16, path: &str) -> String {
    let response = TcpStream::connect(("127.0.0.1", port)).and_then(|mut stream| {
        std::io::Write::write_all(
            &mut stream,
            format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes(),
        )?;
        std::io::read_to_string(stream)
    });
    response.unwrap_or_default()
}

/// A host with a disk of its own, and its owner on stdio.
struct Node {
    client: Editor,
    world: World,
}

impl Node {
    fn start(store: &str, flags: &[&str]) -> Self {
        Self::start_with(store, flags, |_| {})
    }

    fn start_with(store: &str, flags: &[&str], adjust: impl Fn(&mut Command)) -> Self {
        let world = World::new();
        let address = TcpListener::bind("127.0.0.1:0")
            .unwrap()
            .local_addr()
            .unwrap();
        let socket = world.root.path().join("s");
        let mut serve = world.command(&["serve", "--store", store]);
        if !flags.contains(&"--lease") {
            serve.args(["--lease", "4"]);
        }
        serve.args([
            format!("--listen={address}"),
            format!("--advertise=ws://{address}"),
        ]);
        adjust(serve.arg("--socket").arg(&socket).args(flags));
        Self {
            client: Editor::on_socket(&mut serve, &socket)
                .initialize_with(json!({"elicitation": {"form": {}}})),
            world,
        }
    }

    fn wrapping(store: &str) -> Self {
        Self::start_with(store, &[], |serve| {
            serve.arg("--").args(this_test_as("scripted::agent"));
        })
    }

    fn signal(&self, which: Signal) {
        signal(self.client.child.id().into(), which);
    }

    fn lose(mut self) {
        self.signal(Signal::KILL);
        self.client.child.wait().unwrap();
        std::fs::remove_dir_all(&self.world.dir).unwrap();
    }

    /// A message that has come, or will.
    fn ever(&mut self, wanted: impl Fn(&Value) -> bool) -> Value {
        let earlier = self.client.inbox.iter().find(|message| wanted(message));
        (earlier.cloned()).unwrap_or_else(|| self.client.until(wanted))
    }

    fn prompt_with_key(&mut self, session: &str, text: &str) -> u64 {
        let prompt = json!([{"type": "text", "text": text}]);
        let params = json!({"sessionId": session, "prompt": prompt, "_meta": {"raxol.io": {"retryKey": "k"}}});
        self.client.send("session/prompt", params)
    }
}

fn log(store: &str, session: &str) -> Vec<Value> {
    let lines = World::new().ok(&["log", session, "--store", store, "--json"], "");
    lines.lines().map(|line| line.parse().unwrap()).collect()
}

fn outcomes(store: &str, session: &str) -> Vec<Value> {
    let ends = log(store, session)
        .into_iter()
        .filter(|record| record["kind"] == "turn_completed");
    ends.map(|mut record| record["payload"]["outcome"].take())
        .collect()
}

#[test]
#[ignore = "needs an S3 server"]
fn prompts_approvals_and_cancels_reach_the_holder() {
    let store = new_store();
    let (mut holder, mut other) = (Node::start(&store, &[]), Node::start(&store, &[]));
    let session = holder.client.create();
    other.client.load(&session);
    assert_eq!(other.client.ask(&session, "increment"), "count: 1");
    assert!(
        other.client.chunks("user_message_chunk").is_empty(),
        "its own prompt is not echoed"
    );
    holder.client.hear("count: 1");

    let reset = holder.client.prompt(&session, "reset");
    let question = other.client.question();
    other.client.choose(
        &question,
        question["params"]["options"][0]["optionId"]
            .as_str()
            .unwrap(),
    );
    assert_eq!(
        holder.client.response(reset)["result"]["stopReason"],
        "end_turn"
    );
    assert_eq!(holder.client.ask(&session, "get"), "count: 0");

    let held = other.client.prompt(&session, "hold");
    holder
        .client
        .until(|message| message["params"]["update"]["content"]["text"] == "hold");
    other.client.cancel(&session, held);
    let titled = other.client.call(
        "session/set_title",
        json!({"sessionId": session, "title": "T"}),
    );
    assert_eq!(titled["result"]["title"], "T");
    assert_eq!(
        outcomes(&store, &session),
        ["completed", "completed", "completed", "cancelled"]
    );
}

#[test]
#[ignore = "needs an S3 server"]
fn a_tenant_has_its_own_sessions_and_its_limit_through_any_host() {
    use crate::tenants::{call, keygen, token};
    let (store, issuer) = (new_store(), World::new());
    let flags = [
        "--keyring",
        &keygen(&issuer),
        "--require-token",
        "--tenant-sessions",
        "2",
    ];
    let (mut holder, mut other) = (Node::start(&store, &flags), Node::start(&store, &flags));
    let (holder, other) = (&mut holder.client, &mut other.client);
    let (acme, globex) = (token(&issuer, "acme"), token(&issuer, "globex"));
    let session = call(holder, &acme, "session/new", &Value::Null)["result"]["sessionId"].take();
    for method in [
        "session/load",
        "session/prompt",
        "session/fork",
        "session/delete",
    ] {
        let denial = call(other, &globex, method, &session)["error"].take();
        assert_eq!(denial["message"], "attach denied");
    }
    let answer = call(other, &acme, "session/prompt", &session);
    assert_eq!(answer["result"]["stopReason"], "end_turn");
    call(other, &acme, "session/fork", &session);
    let mut count = |token| {
        let page = call(holder, token, "session/list", &Value::Null);
        page["result"]["sessions"].as_array().unwrap().len()
    };
    assert_eq!((count(&acme), count(&globex)), (2, 0));
    let refusal = call(holder, &acme, "session/new", &Value::Null)["error"]["message"].take();
    assert_eq!(refusal, "over the limit `sessions_per_owner` of 2");
    call(other, &acme, "session/delete", &session);
    assert!(call(other, &acme, "session/new", &Value::Null)["result"].is_object());
}

#[test]
#[ignore = "needs an S3 server"]
fn a_tenants_turns_and_retry_keys_follow_its_session_from_host_to_host() {
    use crate::tenants::{call, keygen, token};
    let (store, issuer) = (new_store(), World::new());
    let ring = keygen(&issuer);
    let flags = ["--keyring", &ring, "--require-token", "--tenant-turns", "1"];
    let (mut holder, mut other) = (Node::start(&store, &flags), Node::start(&store, &flags));
    let (acme, globex) = (token(&issuer, "acme"), token(&issuer, "globex"));
    let create = |node: &mut Node, token: &str| {
        let rider = json!({"raxol.io": {"capability": token, "retryKey": "k"}});
        (node.client).create_with(json!({"cwd": "/", "mcpServers": [], "_meta": rider}))
    };
    let session = create(&mut holder, &acme);
    assert_eq!(create(&mut other, &acme), session);
    assert_ne!(create(&mut other, &globex), session);
    assert_eq!(other.client.ask(&session, "increment"), "count: 1");

    let held = other.client.prompt(&session, "hold");
    (holder.client).until(|message| message["params"]["update"]["content"]["text"] == "hold");
    let refused = other.client.prompt(&session, "get");
    let refusal = other.client.response(refused)["error"]["message"].take();
    assert_eq!(refusal, "over the limit `turns_per_owner` of 1");
    other.client.cancel(&session, held);

    holder.lose();
    assert_eq!(other.client.ask(&session, "increment"), "count: 2");
    let (mut third, id) = (Node::start(&store, &flags), json!(session));
    let denial = call(&mut third.client, &globex, "session/load", &id)["error"].take();
    assert_eq!(denial["message"], "attach denied");
    call(&mut third.client, &acme, "session/load", &id);
    assert_eq!(third.client.ask(&session, "get"), "count: 2");
}

#[test]
#[ignore = "needs an S3 server"]
fn a_cancel_that_names_its_last_turn_spares_later_ones_through_any_host() {
    let store = new_store();
    let (mut holder, mut other) = (Node::start(&store, &[]), Node::start(&store, &[]));
    let session = holder.client.create();
    other.client.load(&session);
    holder.client.ask(&session, "increment");
    let held = holder.client.prompt(&session, "hold");
    other
        .client
        .until(|message| message["params"]["update"]["content"]["text"] == "hold");
    let through = |turn| json!({"sessionId": session, "_meta": {"raxol.io": {"turn": turn}}});
    for node in [&mut holder, &mut other] {
        let late = node.client.call("session/cancel", through(1));
        assert_eq!(late["result"], json!({"cancelled": 0}));
    }
    let timely = other.client.call("session/cancel", through(2));
    assert_eq!(timely["result"], json!({"cancelled": 1}));
    assert_eq!(
        holder.client.response(held)["result"]["stopReason"],
        "cancelled"
    );
}

#[test]
#[ignore = "needs an S3 server"]
fn a_client_of_version_2_gets_its_receipt_from_another_host() {
    let store = new_store();
    let (mut holder, other) = (Node::start(&store, &[]), Node::start(&store, &["--acp-v2"]));
    let session = holder.client.create();
    let mut client = Editor::on_socket(
        &mut Command::new("true"),
        &other.world.root.path().join("s"),
    );
    client.call(
        "initialize",
        json!({"protocolVersion": 2, "info": {"name": "t", "version": "1"}}),
    );
    client.call("session/resume", json!({"sessionId": session, "cwd": "/"}));
    let prompt = client.prompt(&session, "increment");
    let id = client.response(prompt)["result"]["messageId"].take();
    client.until(|frame| frame["params"]["update"]["content"]["text"] == "count: 1");
    let is_echo = |frame: &Value| frame["params"]["update"]["messageId"] == id;
    assert!(id.is_string() && client.inbox.iter().any(is_echo), "{id}");
}

#[test]
#[ignore = "needs an S3 server"]
fn a_guests_grant_goes_with_the_request_and_a_stranger_cannot_pass_for_a_host() {
    let (store, keys) = (new_store(), World::new());
    keys.ok(
        &["keygen", "--kid", "k", "--key", "key", "--keyring", "ring"],
        "",
    );
    let ring = keys.root.path().join("ring");
    let mut holder = Node::start(&store, &[]);
    let mut other = Node::start(
        &store,
        &["--require-token", "--keyring", ring.to_str().unwrap()],
    );
    let session = holder.client.create();
    let mut prompt = |token: &str| {
        let meta = json!({"raxol.io": {"capability": token.trim()}});
        let params = json!({"sessionId": session, "prompt": [{"type": "text", "text": "increment"}], "_meta": meta});
        other.client.call("session/prompt", params)
    };
    let token = |scope| {
        let dir = holder.world.dir.to_str().unwrap();
        keys.ok(
            &[
                "token", &session, "--dir", dir, "--kid", "k", "--key", "key", "--actor", "ann",
                "--scope", scope,
            ],
            "",
        )
    };
    assert_eq!(prompt(&token("approve"))["error"]["code"], -32000);
    assert_eq!(prompt("RJH1.7b7d.00")["error"]["code"], -32000);
    assert_eq!(
        prompt(&token("control"))["result"]["stopReason"],
        "end_turn"
    );
    let started = log(&store, &session)
        .into_iter()
        .filter(|record| record["kind"] == "turn_started");
    assert!(
        started
            .map(|record| record["payload"]["actor"]["id"].clone())
            .eq(["ann"])
    );
}

#[test]
#[ignore = "needs an S3 server"]
fn a_wrapped_agents_form_is_filled_in_at_another_host() {
    let store = new_store();
    let (mut holder, mut other) = (Node::wrapping(&store), Node::wrapping(&store));
    let session = holder.client.create();
    other.client.load(&session);
    let ask = json!(["ask", "elicitation/create", {"sessionId": "SESSION", "mode": "form"}]);
    holder.client.start_script(&session, json!([ask]));
    let form = other.ever(|message| message["method"] == "elicitation/create");
    (other.client).post(json!({"id": form["id"], "result": {"action": "accept"}}));
    holder.client.hear("accept");
}

#[test]
#[ignore = "needs an S3 server"]
fn an_extension_request_goes_to_a_client_and_not_to_a_host_that_relays_questions() {
    let store = new_store();
    let (mut holder, mut other) = (Node::wrapping(&store), Node::wrapping(&store));
    let session = holder.client.create();
    other.client.load(&session);
    // The form shows that the other host has attached.
    let form = json!(["ask", "elicitation/create", {"sessionId": "SESSION", "mode": "form"}]);
    let extension = json!(["ask", "_x/ask", {"sessionId": "SESSION"}]);
    let turn = (holder.client).start_script(&session, json!([form, extension]));
    let form = other.ever(|message| message["method"] == "elicitation/create");
    (other.client).post(json!({"id": form["id"], "result": {"action": "accept"}}));
    let asked = holder.ever(|message| message["method"] == "_x/ask");
    (holder.client).post(json!({"id": asked["id"], "result": {}}));
    let answer = holder.client.response(turn);
    assert_eq!(answer["result"]["stopReason"], "end_turn");
}

#[test]
#[ignore = "needs an S3 server"]
fn a_deletion_at_another_host_ends_the_holders_turn_as_one_at_home_does() {
    let store = new_store();
    let (mut holder, mut other) = (Node::start(&store, &[]), Node::start(&store, &[]));
    let session = holder.client.create();
    other.client.load(&session);
    let streaming = holder.client.prompt(&session, "stream 100000 20");
    holder.client.hear("5 ");
    let deleted = (other.client).call("session/delete", json!({"sessionId": session}));
    assert_eq!(deleted["result"], json!({}));
    let answer = holder.client.response(streaming);
    assert_eq!(answer["result"]["stopReason"], "cancelled", "{answer}");
    for node in [&mut holder, &mut other] {
        let is_closing = |message: &Value| message["method"] == "_raxol/session.closed";
        assert_eq!(node.ever(is_closing)["params"]["reason"], "deleted");
        assert!(!node.world.dir.join(&session).exists());
    }
}

fn cancel(session: &str) -> Value {
    json!({"method": "session/cancel", "params": {"sessionId": session}})
}

#[test]
fn no_agent_sees_the_credentials_that_the_bucket_uses() {
    let endpoint = TcpListener::bind("127.0.0.1:0").unwrap();
    let endpoint = format!("http://{}", endpoint.local_addr().unwrap());
    let names = ["AWS", "REJOIN_STORE"]
        .map(|set| ["ACCESS_KEY_ID", "SECRET_ACCESS_KEY"].map(|end| format!("{set}_{end}")));
    for (verb, sets, expected) in [("serve", 1, ""), ("serve", 2, "aa"), ("run", 2, "aa")] {
        let world = World::new();
        let mut command = world.command(&[verb, "--store", "s3://b/p", "--store-mode", "backup"]);
        command.env("REJOIN_STORE_ENDPOINT_URL", &endpoint);
        for (names, value) in names.iter().zip(["a", "r"]).take(sets) {
            command.envs(names.iter().map(|name| (name, value)));
        }
        command.arg("--").args(this_test_as("scripted::agent"));
        let mut editor = Editor::start(&mut command).initialize();
        let session = editor.create();
        let steps = names.iter().flatten().map(|name| json!(["getenv", name]));
        assert_eq!(editor.run(&session, steps.collect()), expected, "{verb}");
    }
}

#[test]
#[ignore = "needs an S3 server"]
fn the_commands_work_on_a_bucket() {
    let (store, world) = (new_store(), World::new());
    let mut editor = world.editor_with(&["--store", &store, "--store-mode", "backup"]);
    let sessions = [editor.create(), editor.create()];
    editor.ask(&sessions[0], "marmalade");
    let on_bucket = |args: &[&str]| World::new().ok(&[args, &["--store", &store]].concat(), "");
    eventually(|| {
        on_bucket(&["ls", "--json"]).lines().count() == 2
            && outcomes(&store, &sessions[0]).len() == 1
    });
    world.ok(&["stop"], "");
    let export = ["export", &sessions[0], "--format", "jsonl"];
    assert_eq!(on_bucket(&export), world.ok(&export, ""));
    assert_eq!(on_bucket(&["verify", "--json"]).lines().count(), 2);
    let fork = on_bucket(&["fork", &sessions[0]]);
    assert_eq!(outcomes(&store, fork.trim()).len(), 1);
    on_bucket(&["rm", fork.trim()]);
    let exported = on_bucket(&export);
    on_bucket(&["rm", &sessions[0]]);
    World::new().ok(&["import", "-", "--store", &store], &exported);
    assert_eq!(outcomes(&store, &sessions[0]).len(), 1);
    on_bucket(&["rm", &sessions[0]]);
    assert!(on_bucket(&["prune", "--max-size", "1B"]).contains(&sessions[1]));
    assert_eq!(on_bucket(&["ls", "--json"]), "");
}

#[test]
#[ignore = "needs an S3 server"]
fn a_wrong_secret_and_a_missing_bucket_are_named() {
    let world = World::new();
    let mut serve = world.command(&["serve", "--store", &new_store()]);
    let refused = feed(
        serve
            .env("AWS_SECRET_ACCESS_KEY", "wrong-secret")
            .env("REJOIN_LOG", "trace"),
        "",
    );
    let error = String::from_utf8_lossy(&refused.stderr);
    assert!(
        error.contains("SignatureDoesNotMatch") && !error.contains("wrong-secret"),
        "{error}"
    );
    assert!(
        world
            .fails(&["ls", "--store", "s3://missing/x"])
            .contains("NoSuchBucket")
    );
}

#[test]
#[ignore = "needs an S3 server"]
fn the_queue_is_seen_withdrawn_from_and_steered_past_through_any_host() {
    let store = new_store();
    let (mut holder, mut other) = (Node::wrapping(&store), Node::wrapping(&store));
    let session = holder.client.create();
    other.client.load(&session);
    let turn =
        (holder.client).start_script(&session, json!([["say", "under way"], ["await", "go"]]));
    other.client.hear("under way");
    let params = |text: &str, rider: Value| json!({"sessionId": session, "prompt": [{"type": "text", "text": text}], "_meta": {"raxol.io": rider}});
    let waiting = other
        .client
        .send("session/prompt", params("later", json!({"accepted": true})));
    let accepted = other.ever(|message| message["method"] == "_rejoin/prompt.accepted");
    assert_eq!(accepted["params"]["requestId"], waiting);
    let about = json!({"sessionId": session, "turnId": accepted["params"]["turnId"]});
    eventually(|| {
        let queue = other.client.call("_raxol/session.queue", about.clone());
        queue["result"]["waiting"][0]["turnId"] == about["turnId"]
    });
    assert_eq!(
        other.client.call("_raxol/session.withdraw", about)["result"]["withdrawn"],
        true
    );
    let steered = other
        .client
        .call("_session/steering", params("use tabs", json!({})));
    assert_eq!(steered["result"]["outcome"], "injected");
    let steering = other.client.send(
        "session/prompt",
        params("and be brief", json!({"steer": true})),
    );
    holder.ever(|message| message["params"]["update"]["content"]["text"] == "and be brief");
    holder.world.touch("go");
    holder.client.response(turn);
    assert_eq!(
        other.client.response(steering)["result"]["stopReason"],
        "end_turn"
    );
    assert_eq!(
        other.client.chunks("user_message_chunk").len(),
        1,
        "only the holder's prompt"
    );
    assert_eq!(outcomes(&store, &session), ["cancelled", "completed"]);
}

#[test]
#[ignore = "needs an S3 server"]
fn redact_finds_a_backup_and_tells_of_a_cache_that_it_has_not_reached() {
    for mode in ["backup", "shared"] {
        let (world, store) = (World::new(), new_store());
        let chat = ["chat", "--store", &store, "--store-mode", mode];
        world.ok(&chat, "sk-made-up-4711\n");
        let listed = || world.ok(&["ls", "--all", "--json", "--store", &store], "");
        eventually(|| listed().contains("sk-made-up"));
        world.ok(&["stop"], "");
        let session: Value = listed().parse().unwrap();
        let id = session["sessionId"].as_str().unwrap();

        let done = world.output(&["redact", id, "--store", &store], "sk-made-up-4711");
        let notes = String::from_utf8(done.stderr).unwrap();
        assert!(done.status.success(), "{notes}");
        assert!(!json!(log(&store, id)).to_string().contains("sk-made-up"));
        let is_left = world.ok(&["log", id], "").contains("sk-made-up");
        assert_eq!(is_left, mode == "shared");
        assert_eq!(notes.contains("still has a secret"), is_left, "{notes}");
    }
}

#[test]
#[ignore = "needs an S3 server"]
fn initial_options_and_a_sub_agents_cancel_reach_the_holder() {
    let store = new_store();
    let start = || {
        Node::start_with(&store, &[], |serve| {
            let mut variables = serve.get_envs();
            let home = variables.find_map(|(name, value)| value.filter(|_| name == "ROGUE_HOME"));
            std::fs::write(std::path::Path::new(home.unwrap()).join("particular"), "").unwrap();
            serve.arg("--").args(this_test_as("scripted::agent"));
        })
    };
    let (mut holder, mut other) = (start(), start());
    other.client = other.client.initialize_with(json!({"subagents": {}}));
    let session = holder.client.create();
    for model in ["large", "small", "large"] {
        let entries = json!([{"configId": "model", "value": model}]);
        let params = json!({"sessionId": session, "configOptions": entries});
        let resumed = other.client.call("session/resume", params);
        let options = resumed["result"]["configOptions"].as_array().unwrap();
        assert_eq!(options.last().unwrap()["currentValue"], model);
    }

    let steps = json!([crate::conformance::announce("child"), ["await", "go"]]);
    let turn = holder.client.start_script(&session, steps);
    other.ever(|message| message["params"]["update"]["sessionId"] == "child");
    (other.client).post(json!({"method": "session/cancel", "params": {"sessionId": "child"}}));
    let cancels = || holder.world.agent_calls("session/cancel");
    eventually(|| !cancels().is_empty());
    assert_eq!(cancels(), [json!({"sessionId": "child"})]);
    holder.world.touch("go");
    let answer = holder.client.response(turn);
    assert_eq!(answer["result"]["stopReason"], "end_turn");
}
