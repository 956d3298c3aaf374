//! `rejoin web` on the wire: who gets in, what each may do, and who is told of a question.
//! The page itself is tested in a browser, by `tests/web`.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::Stdio;

use rejoin::serde_json::{self, Value, json};
use rustix::process::Signal;
use tungstenite::client::IntoClientRequest;
use tungstenite::{Message, WebSocket};

use crate::editor::Editor;
use crate::world::{PATIENCE, Reaped, World, eventually, signal};

pub const DENIED: i64 = -32000;

pub struct Site {
    _server: Reaped,
    pub url: String,
    code: String,
}

impl Site {
    pub fn start(world: &World, flags: &[&str]) -> Self {
        let mut command = world.command(&["web", "--listen", "127.0.0.1:0", "--json"]);
        let mut server = Reaped(command.args(flags).stdout(Stdio::piped()).spawn().unwrap());
        let mut lines = BufReader::new(server.0.stdout.take().unwrap()).lines();
        let said: Value = lines.next().unwrap().unwrap().parse().unwrap();
        let text = |key: &str| said[key].as_str().unwrap().to_owned();
        Self {
            _server: server,
            url: text("url"),
            code: text("code"),
        }
    }

    fn address(&self) -> &str {
        self.url.trim_start_matches("http://").trim_end_matches('/')
    }

    fn stream(&self) -> TcpStream {
        let stream = TcpStream::connect(self.address()).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream
    }

    fn get(&self, path: &str, host: &str) -> (String, Vec<u8>) {
        self.fetch("GET", path, host)
    }

    fn fetch(&self, method: &str, path: &str, host: &str) -> (String, Vec<u8>) {
        let (mut stream, mut bytes) = (self.stream(), Vec::new());
        write!(
            stream,
            "{method} {path} HTTP/1.1\r\nHost: {host}\r\nAccept-Encoding: gzip\r\n\r\n"
        )
        .unwrap();
        stream.read_to_end(&mut bytes).unwrap();
        let end = bytes
            .windows(4)
            .position(|four| four == b"\r\n\r\n")
            .unwrap();
        let body = bytes.split_off(end + 4);
        (String::from_utf8(bytes).unwrap(), body)
    }

    fn upgrade(&self, origin: &str) -> Option<WebSocket<TcpStream>> {
        let mut request = format!("ws://{}/acp", self.address())
            .into_client_request()
            .unwrap();
        request
            .headers_mut()
            .insert("Origin", origin.parse().unwrap());
        Some(tungstenite::client(request, self.stream()).ok()?.0)
    }

    pub fn visitor(&self, token: &Value) -> Visitor {
        let socket = self.upgrade(self.url.trim_end_matches('/')).unwrap();
        let mut visitor = Visitor {
            socket,
            token: token.clone(),
        };
        visitor.call("initialize", json!({"protocolVersion": 1}));
        visitor
    }

    pub fn pair(&self) -> Value {
        let params = json!({"code": self.code, "name": "phone"});
        self.visitor(&Value::Null).call("_rejoin/pair", params)["result"]["token"].take()
    }
}

pub struct Visitor {
    socket: WebSocket<TcpStream>,
    token: Value,
}

impl Visitor {
    fn next(&mut self) -> Option<Value> {
        loop {
            match self.socket.read().ok()? {
                Message::Text(text) => return Some(text.parse().unwrap()),
                Message::Close(_) => return None,
                _ => {}
            }
        }
    }

    fn send(&mut self, id: &str, method: &str, mut params: Value) {
        if !self.token.is_null() {
            params["_meta"]["raxol.io"]["capability"] = self.token.clone();
        }
        let request = json!({"jsonrpc": "2.0", "id": id, "method": method, "params": params});
        self.socket
            .send(Message::text(request.to_string()))
            .unwrap();
    }

    pub fn call(&mut self, method: &str, params: Value) -> Value {
        self.send("call", method, params);
        std::iter::from_fn(|| self.next())
            .find(|message| message["id"] == "call")
            .unwrap()
    }

    /// Those of the methods that are not denied. Each gets every parameter that any of them needs.
    fn allowed<'a>(&mut self, methods: &[&'a str], session: &str, world: &World) -> Vec<&'a str> {
        let params = json!({"sessionId": session, "cwd": world.root.path(), "mcpServers": [], "text": "a", "prompt": [{"type": "text", "text": "a"}]});
        let mut is_allowed = |method: &&str| {
            let mut params = params.clone();
            if matches!(*method, "session/new" | "session/list") {
                params.as_object_mut().unwrap().remove("sessionId");
            }
            self.call(method, params)["error"]["code"] != DENIED
        };
        methods.iter().copied().filter(&mut is_allowed).collect()
    }
}

pub fn share(world: &World, session: &str, scope: &str) -> Value {
    world
        .ok(&["share", session, "--scope", scope, "--json"], "")
        .parse()
        .unwrap()
}

const METHODS: [&str; 11] = [
    "_rejoin/session.item",
    "_rejoin/watch",
    "_rejoin/session.info",
    "_rejoin/session.history",
    "_raxol/session.load",
    "session/prompt",
    "_rejoin/sessions",
    "_rejoin/search",
    "session/list",
    "session/fork",
    "session/new",
];

#[test]
fn each_token_allows_its_own_and_no_more() {
    let world = World::new();
    let mut editor = world.editor();
    let (shared, other) = (editor.create(), editor.create());
    let site = Site::start(&world, &[]);
    let token = |scope| share(&world, &shared, scope)["token"].take();
    let allowed = |token: &Value, session| site.visitor(token).allowed(&METHODS, session, &world);

    assert_eq!(allowed(&Value::Null, &shared), [""; 0]);
    assert_eq!(
        allowed(&format!("RJS1.{shared}.00").into(), &shared),
        [""; 0]
    );
    assert_eq!(allowed(&token("read"), &shared), METHODS[..5]);
    assert_eq!(allowed(&token("approve"), &shared), METHODS[..5]);
    assert_eq!(allowed(&token("control"), &shared), METHODS[..6]);
    assert_eq!(allowed(&token("control"), &other), [""; 0]);
    assert_eq!(allowed(&site.pair(), &other), METHODS);
    assert_eq!(site.pair(), Value::Null, "a code works once");
}

#[test]
fn a_device_brings_no_server_folder_or_login() {
    let world = World::new();
    let _editor = world.editor();
    let site = Site::start(&world, &[]);
    let mut device = site.visitor(&site.pair());
    let mut cwd = Value::Null;
    eventually(|| {
        cwd = device.call("_rejoin/sessions", json!({}))["result"]["agents"][0]["cwd"].clone();
        cwd.is_string()
    });
    let servers = json!([{"name": "n", "command": "true", "args": [], "env": []}]);
    assert!(device.call("session/new", json!({"cwd": "/", "mcpServers": []}))["error"].is_object());
    assert!(device.call("authenticate", json!({"methodId": "any"}))["error"].is_object());
    device.call("session/new", json!({"cwd": cwd, "mcpServers": servers}));
    assert!(
        device.call("session/new", json!({"cwd": cwd, "mcpServers": []}))["result"].is_object()
    );

    let created = world.agent_calls("session/new");
    assert!(!created.is_empty() && world.agent_calls("authenticate").is_empty());
    assert!(
        !json!(created).to_string().contains("\"command\""),
        "{created:?}"
    );
}

#[test]
fn a_device_is_told_which_session_is_unknown() {
    let world = World::new();
    let site = Site::start(&world, &[]);
    let mut device = site.visitor(&site.pair());
    let error = device.call("session/load", json!({"sessionId": "missing"}))["error"].take();
    assert_eq!(error["code"], -32002);
    assert_eq!(error["data"], json!({"sessionId": "missing"}));
}

#[test]
fn revoking_ends_an_open_connection() {
    let world = World::new();
    let mut editor = world.editor();
    let session = editor.create();
    let site = Site::start(&world, &[]);
    let token = site.pair();
    let mut device = site.visitor(&token);
    assert!(
        device.call("_raxol/session.load", json!({"sessionId": session}))["result"].is_object()
    );
    assert!(world.ok(&["devices"], "").contains("phone"));

    world.ok(&["revoke", "phone"], "");
    editor.ask(&session, "secret");
    let rest = Value::from_iter(std::iter::from_fn(|| device.next())).to_string();
    assert!(
        rest.contains("_rejoin/revoked") && !rest.contains("secret"),
        "{rest}"
    );
    assert_eq!(
        site.visitor(&token).allowed(&METHODS, &session, &world),
        [""; 0]
    );
    assert!(!world.ok(&["devices"], "").contains("phone"));
}

#[test]
fn revoking_needs_no_new_file() {
    let world = World::new();
    let first = Site::start(&world, &[]).pair();
    let site = Site::start(&world, &[]);
    let tokens = [first, site.pair()];
    let draft = world.dir.join(".web/tokens.json.new");
    std::fs::create_dir(&draft).unwrap();
    world.ok(&["revoke", "phone"], "");
    let is_in =
        |token| site.visitor(token).call("_rejoin/identity", json!({}))["result"].is_object();
    assert_eq!(tokens.each_ref().map(is_in), [false, true]);
    assert_eq!(world.ok(&["devices"], "").lines().count(), 1);

    std::fs::remove_dir(draft).unwrap();
    world.ok(&["revoke", "phone 2"], "");
    let stored = std::fs::read_to_string(world.dir.join(".web/tokens.json")).unwrap();
    assert!(!stored.contains("phone"));
}

#[test]
fn tokens_that_cannot_be_read_deny_no_device() {
    let world = World::new();
    let site = Site::start(&world, &[]);
    let token = site.pair();
    let mut device = site.visitor(&Value::Null);
    device.token = token;
    let (file, away) = (world.dir.join(".web/tokens.json"), world.dir.join(".away"));
    std::fs::rename(&file, &away).unwrap();
    std::fs::create_dir(&file).unwrap();
    let refused = device.call("_rejoin/identity", json!({}));
    assert_eq!(refused["error"]["data"]["reason"], "io", "{refused}");
    std::fs::remove_dir(&file).unwrap();
    std::fs::rename(&away, &file).unwrap();
    let identity = device.call("_rejoin/identity", json!({}));
    assert_eq!(identity["result"]["actor"], "device:phone");
}

#[test]
fn tokens_of_format_1_are_still_good() {
    let world = World::new();
    std::fs::create_dir_all(world.dir.join(".web")).unwrap();
    std::fs::write(
        world.dir.join(".web/tokens.json"),
        include_str!("tokens-1.json"),
    )
    .unwrap();
    let site = Site::start(&world, &[]);
    let identity = site
        .visitor(&"RJD1.74c0592fd73bac93c3f820dc86f230d5ace2d5733792c21148d6612b5c48bf8e".into())
        .call("_rejoin/identity", json!({}));
    assert_eq!(identity["result"]["actor"], "device:phone");
}

#[test]
fn other_hosts_and_origins_are_refused() {
    let world = World::new();
    let site = Site::start(&world, &[]);
    let (head, _) = site.get("/", site.address());
    assert!(
        head.starts_with("HTTP/1.1 200") && head.contains("default-src 'none'"),
        "{head}"
    );
    assert!(site.get("/", "other.example").0.starts_with("HTTP/1.1 403"));
    assert!(
        site.get("/../Cargo.toml", site.address())
            .0
            .starts_with("HTTP/1.1 404")
    );
    assert!(site.upgrade("http://other.example").is_none());
}

#[test]
fn head_is_answered_as_get_is_but_with_no_body() {
    let world = World::new();
    let site = Site::start(&world, &[]);
    for path in ["/", "/nothing", "/acp"] {
        let (head, body) = site.get(path, site.address());
        assert!(head.contains(&format!("Content-Length: {}\r", body.len())));
        assert_eq!(site.fetch("HEAD", path, site.address()), (head, vec![]));
    }
    let (head, _) = site.fetch("POST", "/", site.address());
    assert!(head.starts_with("HTTP/1.1 405"), "{head}");
}

pub fn notified(world: &World) -> Vec<Value> {
    let text = std::fs::read(world.root.path().join("events")).unwrap_or_default();
    let events = serde_json::Deserializer::from_slice(&text).into_iter();
    events.map_while(Result::ok).collect()
}

#[test]
fn every_end_is_notified_unless_a_page_shows_its_session() {
    let world = World::new();
    let site = Site::start(&world, &["--notify", "cat >> events"]);
    let mut editor = world.editor();
    let (shown, unseen) = (editor.create(), editor.create());
    for session in [&shown, &unseen] {
        editor.post(json!({"method": "_raxol/session.detach", "params": {"sessionId": session}}));
    }
    editor.create();
    let mut device = site.visitor(&site.pair());
    for (session, is_background) in [(&shown, false), (&unseen, true)] {
        let rider = json!({"raxol.io": {"background": is_background}});
        let params = json!({"sessionId": session, "_meta": rider});
        assert!(device.call("_raxol/session.load", params)["result"].is_object());
        for _ in 0..5 {
            let prompt = [json!({"type": "text", "text": "hello"})];
            let params = json!({"sessionId": session, "prompt": prompt});
            assert!(device.call("session/prompt", params)["result"].is_object());
        }
    }
    eventually(|| notified(&world).len() >= 5);
    let sessions = notified(&world)
        .into_iter()
        .map(|event| event["session"].clone());
    assert_eq!(Vec::from_iter(sessions), [&*unseen; 5]);
}

#[test]
fn a_watch_hears_of_a_form_which_every_list_shows_as_waiting() {
    let world = World::new();
    let site = Site::start(&world, &[]);
    let offers = json!({"elicitation": {"form": {}}});
    let mut editor = Editor::start(&mut world.run_scripted(&[])).initialize_with(offers);
    let (session, other) = (editor.create(), editor.create());
    let mut guest = site.visitor(&share(&world, &other, "read")["token"]);
    assert_eq!(
        guest.call("_rejoin/watch", json!({}))["error"]["code"],
        DENIED
    );
    guest.call("_rejoin/watch", json!({"sessionId": other}));
    let token = site.pair();
    let (mut watcher, mut device) = (site.visitor(&token), site.visitor(&token));
    watcher.call("_rejoin/watch", json!({}));
    let form = json!({"sessionId": "SESSION", "mode": "form"});
    editor.start_script(&session, json!([["ask", "elicitation/create", form]]));
    loop {
        assert_eq!(watcher.next().unwrap()["method"], "_rejoin/changed");
        let list = device.call("_rejoin/sessions", json!({}));
        if list["result"]["sessions"][0]["state"] == "waiting_for_approval" {
            break;
        }
    }
    assert!(world.ok(&["ls"], "").contains("waiting for approval"));
    editor.run(&other, json!([]));
    assert_eq!(
        guest.next().unwrap()["params"],
        json!({"sessionIds": [other]})
    );
}

#[test]
fn a_session_that_was_loaded_while_its_holder_was_paused_can_be_cancelled() {
    let world = World::new();
    let site = Site::start(&world, &[]);
    let mut device = site.visitor(&site.pair());
    let (mut editor, params, turn) = running(&world, &mut device);
    signal(editor.child.id().into(), Signal::STOP);
    let loaded = device.call("_raxol/session.load", params.clone());
    signal(editor.child.id().into(), Signal::CONT);
    assert!(loaded["result"].is_object());
    let info = device.call("_rejoin/session.info", params.clone());
    assert_eq!(info["result"]["isReadFromDisk"], true);
    device.call("session/cancel", params);
    assert_eq!(editor.response(turn)["result"]["stopReason"], "cancelled");
}

/// A holder, and a session of its that the gateway knows to be running.
fn running(world: &World, device: &mut Visitor) -> (Editor, Value, u64) {
    let mut editor = Editor::start(&mut world.command(&["serve"])).initialize();
    let session = editor.create();
    let (turn, params) = (
        editor.prompt(&session, "hold"),
        json!({"sessionId": session}),
    );
    eventually(|| {
        let info = device.call("_rejoin/session.info", params.clone())["result"].take();
        info["isServed"] == true && info["state"] == "running"
    });
    (editor, params, turn)
}

#[test]
fn a_cancel_passes_a_long_prompt_for_a_paused_holder() {
    let world = World::new();
    let site = Site::start(&world, &[]);
    let mut device = site.visitor(&site.pair());
    let (sleeper, mut asleep, _) = running(&world, &mut device);
    let (mut editor, awake, turn) = running(&world, &mut device);
    device.call("_raxol/session.load", asleep.clone());
    signal(sleeper.child.id().into(), Signal::STOP);
    asleep["prompt"] = json!([{"type": "text", "text": "x".repeat(2 << 20)}]);
    device.send("long", "session/prompt", asleep);
    device.call("session/cancel", awake);
    assert_eq!(editor.response(turn)["result"]["stopReason"], "cancelled");
}

#[test]
fn a_cancel_passes_loads_that_wait_for_a_paused_holder() {
    let world = World::new();
    let site = Site::start(&world, &[]);
    let mut device = site.visitor(&site.pair());
    let (sleeper, asleep, _) = running(&world, &mut device);
    let (mut editor, awake, turn) = running(&world, &mut device);
    signal(sleeper.child.id().into(), Signal::STOP);
    // Each waits for the holder, and is then answered from the disk.
    const LOADS: usize = 20;
    for _ in 0..LOADS {
        device.send("load", "_raxol/session.load", asleep.clone());
    }
    device.send("call", "session/cancel", awake);
    let earlier = std::iter::from_fn(|| device.next()).take_while(|one| one["id"] != "call");
    assert!(earlier.filter(|one| one["id"] == "load").count() < LOADS / 2);
    assert_eq!(editor.response(turn)["result"]["stopReason"], "cancelled");
}

#[test]
fn the_gateway_keeps_the_index_so_that_a_list_opens_only_its_page() {
    let world = World::new();
    for number in 0..200 {
        std::fs::create_dir_all(world.dir.join(format!("{number:024x}"))).unwrap();
    }
    let site = Site::start(&world, &[]);
    site.visitor(&site.pair())
        .call("_rejoin/sessions", json!({}));
    assert!(world.dir.join(".index/sessions").exists());
}

#[test]
fn the_whole_page_is_under_200_kb() {
    let world = World::new();
    let site = Site::start(&world, &[]);
    let root = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("src/web/page");
    let (mut folders, mut bytes) = (vec![root.clone()], 0);
    while let Some(folder) = folders.pop() {
        for path in folder
            .read_dir()
            .unwrap()
            .map(|entry| entry.unwrap().path())
        {
            let name = path.strip_prefix(&root).unwrap().to_str().unwrap();
            if path.is_dir() {
                folders.push(path);
            } else if !name.ends_with("LICENSE") && !name.contains(".d.") {
                let (head, body) = site.get(&format!("/{name}"), site.address());
                assert!(head.starts_with("HTTP/1.1 200"), "{name}: {head}");
                bytes += body.len();
            }
        }
    }
    println!("{bytes} bytes");
    assert!((1..200_000).contains(&bytes));
}

#[test]
fn a_question_and_an_unwatched_end_are_notified_without_content() {
    let world = World::new();
    // It fails the first time, so the question is told of by a retry.
    let site = Site::start(
        &world,
        &[
            "--notify",
            "if [ -e ready ]; then cat >> events; else touch ready; exit 1; fi",
        ],
    );
    let events = || notified(&world);
    let mut editor = world.editor();
    let (session, other) = (editor.create(), editor.create());
    world.touch("go");
    editor.prompt(&session, "ask");
    editor.question();
    drop(editor);
    let url = format!("{}#/s/{session}", site.url);
    eventually(|| !events().is_empty());
    assert_eq!(
        events(),
        [json!({"event": "question", "session": session, "url": url})]
    );

    let prompt = json!({"sessionId": other, "prompt": [{"type": "text", "text": "hello"}]});
    site.visitor(&site.pair()).call("session/prompt", prompt);
    eventually(|| events().len() == 2);
    let url = format!("{}#/s/{other}", site.url);
    assert_eq!(
        events()[1],
        json!({"event": "turn_ended", "outcome": "completed", "session": other, "url": url})
    );
    assert!(
        world
            .fails(&["web", "--notify", "exit 3", "--notify-test"])
            .contains('3')
    );
}

#[test]
fn a_question_knows_its_call_across_a_withdrawn_turn_and_a_damaged_session_is_listed() {
    let world = World::new();
    let update = |name: &str, mut fields: Value| {
        (fields["sessionUpdate"], fields["toolCallId"]) = (name.into(), "a".into());
        ("session_update", fields)
    };
    let input = |command: &str| json!({"rawInput": {"command": command}});
    let resolved = json!({"request": 8, "allowed": false});
    let records = [
        ("session_created", json!({"cwd": "/"})),
        ("turn_started", json!({"turnId": 1})),
        update("tool_call", json!({"title": "Shell", "rawInput": {}})),
        update("tool_call_update", input("ls")),
        ("turn_started", json!({"turnId": 2, "withdrawn": true})),
        (
            "turn_completed",
            json!({"turnId": 2, "outcome": "cancelled"}),
        ),
        update("tool_call_update", json!({"rawInput": null})),
        (
            "permission_requested",
            json!({"toolCall": {"toolCallId": "a"}}),
        ),
        update("tool_call_update", input("rm -r build")),
        ("permission_resolved", resolved.clone()),
        update("tool_call_update", input("too late")),
        (
            "turn_completed",
            json!({"turnId": 1, "outcome": "cancelled"}),
        ),
    ];
    let (count, mut file) = (records.len(), String::new());
    for (offset, (kind, payload)) in (1..).zip(records) {
        let mut line = json!({"offset": offset, "ts": 1, "kind": kind, "taint": "agent"});
        match offset {
            1 => line["export"] = json!({"version": 1, "sessionId": "s", "records": count}),
            _ => line["turnId"] = payload["turnId"].as_u64().unwrap_or(1).into(),
        }
        line["payload"] = payload;
        file += &format!("{line}\n");
    }
    world.ok(&["import", "-"], &file);
    let site = Site::start(&world, &[]);
    let mut device = site.visitor(&site.pair());
    let params = json!({"sessionId": "s", "request": 8});
    let found = device.call("_rejoin/session.question", params)["result"].take();
    assert_eq!(found["toolCall"]["title"], "Shell");
    assert_eq!(found["toolCall"]["rawInput"]["command"], "rm -r build");
    assert_eq!(found["resolved"], resolved);

    std::fs::write(world.dir.join("s/checkpoint.rj"), "torn").unwrap();
    let list = device.call("_rejoin/sessions", json!({}))["result"].take();
    assert_eq!(list["sessions"][0]["state"], "damaged");
    assert_eq!(list["sessions"][0]["isListed"], true);
}

#[test]
fn a_visitor_sees_the_queue_and_with_control_withdraws_and_steers() {
    let world = World::new();
    let (mut editor, session) = world.scripted_session();
    editor.start_script(&session, json!([["say", "under way"], ["await", "go"]]));
    editor.hear("under way");
    let waiting = editor.prompt(&session, "then the docs");
    let site = Site::start(&world, &[]);
    let visitor = |scope| site.visitor(&share(&world, &session, scope)["token"]);
    let (mut reader, mut guest) = (visitor("read"), visitor("control"));
    let about = json!({"sessionId": session, "turnId": 2});
    let mut queue = || reader.call("_raxol/session.queue", about.clone())["result"].take();
    eventually(|| queue()["waiting"][0]["text"] == "then the docs");
    assert_eq!(queue()["running"], json!([1]));
    assert_eq!(
        reader.call("_raxol/session.withdraw", about.clone())["error"]["code"],
        DENIED
    );
    // It is an error until the keeper has noticed the gateway.
    eventually(|| {
        let response = guest.call("_raxol/session.withdraw", about.clone());
        assert_ne!(response["result"]["withdrawn"], false);
        response["result"]["withdrawn"] == true
    });
    assert_eq!(
        editor.response(waiting)["result"]["stopReason"],
        "cancelled"
    );

    let prompt = json!([{"type": "text", "text": "use tabs"}]);
    let rider = json!({"raxol.io": {"steer": true, "accepted": true}});
    guest.send(
        "steer",
        "session/prompt",
        json!({"sessionId": session, "prompt": prompt, "_meta": rider}),
    );
    let accepted = json!({"sessionId": session, "requestId": "steer", "turnId": 3});
    assert_eq!(guest.next().unwrap()["params"], accepted);
    editor.until(|message| message["params"]["update"]["content"]["text"] == "use tabs");
    world.touch("go");
    assert_eq!(guest.next().unwrap()["result"]["stopReason"], "end_turn");
    assert_eq!(world.agent_calls("session/prompt").len(), 1);
}
