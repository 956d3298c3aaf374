//! `pack`, `redact` and `export --redact`.

use std::fs;

use serde_json::Value;

use crate::pty::Terminal;
use crate::world::*;

const SECRET: &str = "sk-made-up-4711";

fn only_session(world: &World) -> String {
    let listed: Value = serde_json::from_str(&world.ok(&["ls", "--json"], "")).unwrap();
    listed["sessionId"].as_str().unwrap().to_owned()
}

#[test]
fn pack_shrinks_a_session_whether_or_not_the_keeper_holds_it() {
    let world = World::new();
    let mut editor = world.editor();
    let id = editor.create();
    for stops in [false, true] {
        editor.ask(&id, "stream 3000");
        if stops {
            world.ok(&["stop"], "");
        }
        let before = world.ok(&["log", &id, "--json"], "");
        let sizes: Value = serde_json::from_str(&world.ok(&["pack", "--json"], "")).unwrap();
        assert!(sizes["bytes"].as_u64().unwrap() * 5 < sizes["bytesBefore"].as_u64().unwrap());
        assert_eq!(world.ok(&["log", &id, "--json"], ""), before);
    }
}

#[test]
fn redact_works_on_a_session_that_an_editor_has_open_in_the_keeper() {
    let world = World::new();
    let mut editor = world.editor();
    let id = editor.create();
    editor.ask(&id, &format!("say {SECRET}"));
    let log = world.dir.join(".keepers/keeper.old.log");
    fs::write(&log, format!("starting\nkey={SECRET};\n")).unwrap();

    let done = world.output(&["redact", &id[..8]], &format!("{SECRET}\r\n"));
    let [out, notes] = [done.stdout, done.stderr].map(|text| String::from_utf8(text).unwrap());
    assert!(out.starts_with(&format!("{id}: redacted ")), "{out}{notes}");
    assert!(notes.contains("forks, exports") && !notes.contains(SECRET));
    for view in [&["log", &id, "--json"][..], &["ls"]] {
        let shown = world.ok(view, "");
        assert!(shown.contains("say [redacted]") && !shown.contains(SECRET));
    }
    assert_eq!(
        fs::read_to_string(log).unwrap(),
        "starting\nkey=***************;\n"
    );
    editor.until(|message| message["method"] == "_raxol/session.closed");
    assert_eq!(editor.ask(&id, "stream 3"), "1 2 3 ");
}

#[test]
fn an_export_is_redacted_by_a_file_and_the_session_by_stdin() {
    let world = World::new();
    world.ok(&["chat"], &format!("{SECRET}\n"));
    world.ok(&["stop"], "");
    let (id, file) = (only_session(&world), world.touch("secrets"));
    let export = ["export", &id, "--redact", file.to_str().unwrap()];
    assert!(world.fails(&export).contains("no secret"));
    assert!(world.fails(&["redact", &id]).contains("no secret"));
    fs::write(&file, SECRET).unwrap();
    assert!(!world.ok(&export, "").contains(SECRET));
    assert!(world.ok(&["export", &id], "").contains(SECRET));

    let places = || {
        let done = world.ok(&["redact", &id, "--json"], SECRET);
        serde_json::from_str::<Value>(&done).unwrap()["places"].as_u64()
    };
    assert!(places() > Some(0) && places() == Some(0));
    assert!(
        world
            .ok(&["log", &id], "")
            .contains("[secrets were redacted]")
    );
}

#[test]
fn a_terminal_takes_every_line_of_a_paste_unseen_and_is_put_back() {
    let (world, long) = (World::new(), "long-key-".repeat(600) + "end");
    let prompt = format!("{SECRET} second-key {long} tÿped-key\n");
    world.ok(&["chat"], &prompt);
    world.ok(&["stop"], "");
    let id = only_session(&world);
    let asking = || {
        let mut terminal = Terminal::start(world.command(&["redact", &id]));
        terminal.sees("Enter the secrets");
        terminal
    };

    let mut terminal = asking();
    terminal.press(&format!("{SECRET}\r\x03"));
    terminal.sees("interrupted");
    assert!(!terminal.ends().success());
    assert!(world.ok(&["log", &id], "").contains(SECRET));

    let mut terminal = asking();
    terminal.press(&format!(
        "{SECRET}\r\n\r\nsecond-key\r{long}\rwrong\x15tÿpé\x7fed-key\r\r"
    ));
    let screen = terminal.sees("Revoke");
    assert!(screen.contains("Secrets read: 4.") && !screen.contains("-key"));
    assert!(terminal.ends().success());
    let log = world.ok(&["log", &id, "--json"], "");
    assert!(log.contains(&["[redacted]"; 4].join(" ")) && !log.contains("-key"));
}
