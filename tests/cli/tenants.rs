//! `token --tenant`, and the commands that take a tenant.

use std::process::Command;

use rejoin::serde_json::{Value, json};

use crate::editor::Editor;
use crate::world::World;

/// Makes a key, and returns the path of its keyring.
pub fn keygen(world: &World) -> String {
    let [key, ring] = ["key", "ring"].map(|name| path(world, name));
    world.ok(
        &["keygen", "--kid", "k", "--key", &key, "--keyring", &ring],
        "",
    );
    ring
}

pub fn token(world: &World, tenant: &str) -> String {
    let key = path(world, "key");
    let flags = [
        "--kid", "k", "--key", &key, "--actor", "ann", "--scope", "control",
    ];
    let printed = world.ok(&[&["token", "--tenant", tenant], &flags[..]].concat(), "");
    printed.trim().to_owned()
}

/// The response to a request that brings this token, about this session.
pub fn call(client: &mut Editor, token: &str, method: &str, session: &Value) -> Value {
    let params = json!({
        "sessionId": session, "cwd": "/etc", "mcpServers": [],
        "prompt": [{"type": "text", "text": "increment"}],
        "_meta": {"raxol.io": {"capability": token}},
    });
    client.call(method, params)
}

fn path(world: &World, name: &str) -> String {
    world.root.path().join(name).to_str().unwrap().to_owned()
}

#[test]
fn a_tenant_is_served_listed_searched_and_carried() {
    let world = World::new();
    let (ring, socket) = (keygen(&world), path(&world, "socket"));
    let mut serve: Command = world.command(&["serve", "--socket", &socket, "--keyring", &ring]);
    serve.args(["--require-token", "--tenant-sessions", "1"]);
    let mut client = Editor::on_socket(&mut serve, socket.as_ref()).initialize();
    let (acme, globex) = (token(&world, "acme"), token(&world, "globex"));
    let mut create = |token| call(&mut client, token, "session/new", &Value::Null);
    let session = create(&acme)["result"]["sessionId"].take();
    let refusal = create(&acme)["error"]["message"].take();
    assert_eq!(refusal, "over the limit `sessions_per_owner` of 1");
    create(&globex);
    let attach = ["attach", "--connect", &socket, "--token", &acme];
    assert!(world.ok(&attach, "increment\n").contains("count: 1"));

    let listed = |tenant| {
        let lines = world.ok(&["ls", "--json", "--tenant", tenant], "");
        lines.parse::<Value>().unwrap()
    };
    assert_eq!(
        (&listed("acme")["sessionId"], &listed("acme")["owner"]),
        (&session, &json!("acme"))
    );
    assert_ne!(listed("acme")["cwd"], "/etc");
    world.ok(&["search", "increment", "--tenant", "acme"], "");
    assert!((world.fails(&["search", "increment", "--tenant", "globex"])).contains("nothing"));
    let exported = world.ok(&["export", session.as_str().unwrap(), "--json"], "");
    let imported = world.ok(
        &["import", "-", "--tenant", "initech", "--cwd", "."],
        &exported,
    );
    assert_eq!(listed("initech")["sessionId"], imported.trim());
}

#[test]
fn a_token_is_for_a_session_or_for_a_tenant() {
    let world = World::new();
    for (subject, cause) in [
        (&[][..], "SESSION"),
        (&["s1", "--tenant", "acme"], "cannot be used with"),
        (&["--tenant", ""], "1 to 128 bytes"),
    ] {
        let args = [
            &["token", "--kid", "k", "--key", "key", "--actor", "ann"],
            subject,
        ]
        .concat();
        let output = world.output(&args, "");
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success() && said.contains(cause), "{said}");
    }
}
