//! `rejoin chat` and `attach`, with piped input.

use std::process::Stdio;

use crate::world::*;

#[test]
fn piped_lines_are_prompts_and_attach_goes_on_with_the_latest_session() {
    let world = World::new();
    assert!(world.fails(&["attach"]).contains("no sessions"));
    assert_eq!(
        world.ok(&["chat"], "get\n\nstream 2\n"),
        "> get\ncount: 0\n> stream 2\n1 2 \n"
    );
    world.ok(&["stop"], "");
    assert_eq!(
        world.ok(&["attach"], "get\n"),
        "> get\ncount: 0\n> stream 2\n1 2 \n> get\ncount: 0\n"
    );
}

#[test]
fn piped_input_leaves_a_question_open() {
    let world = World::new();
    assert!(
        world
            .ok(&["chat"], "reset\n")
            .ends_with("Allow reset?\n  1. Allow\n  2. Reject\n")
    );
    assert!(world.ok(&["ls"], "").contains("waiting for approval"));
}

#[test]
fn attach_shows_the_history_of_an_agent_that_is_not_running_and_starts_it_if_told_how() {
    let world = World::new();
    let with_agent = |verb, input| {
        feed(
            world
                .command(&[verb, "--"])
                .args(this_test_as("rogue::agent")),
            input,
        )
    };
    assert!(with_agent("chat", "hello\n").status.success());
    world.ok(&["stop"], "");
    let output = world.output(&["attach"], "");
    assert!(
        output.stdout == b"> hello\nhello\n"
            && String::from_utf8_lossy(&output.stderr).contains("not running")
    );
    assert!(
        with_agent("attach", "context\n")
            .stdout
            .ends_with(b"prompts: 2\n")
    );
    assert_eq!(with_agent("attach", "fail\n").status.code(), Some(1));
}

#[test]
fn one_keeper_serves_every_project() {
    let world = World::new();
    world.ok(&["chat"], "increment\n");
    world.ok(&["stop"], "");
    let id = world.ok(&["ls"], "").lines().nth(1).unwrap()[..8].to_owned();
    assert!(
        feed(world.command(&["chat"]).current_dir("/"), "")
            .status
            .success()
    );
    assert!(
        feed(
            world
                .command(&["attach", &id])
                .env("REJOIN_TOKEN", "for a server"),
            ""
        )
        .status
        .success()
    );
    assert_eq!(world.output(&["stop"], "").stderr, b"stopped 1 keeper\n");
}

#[test]
fn a_piped_prompt_that_is_cancelled_ends_the_run() {
    let world = World::new();
    let output = std::thread::scope(|scope| {
        let chat = scope.spawn(|| world.output(&["chat"], "hold\nincrement\n"));
        eventually(|| world.ok(&["ls"], "").contains("running"));
        world.ok(&["stop"], "");
        chat.join().unwrap()
    });
    assert!(output.status.code() == Some(1) && output.stdout.ends_with(b"[cancelled]\n"));
}

#[test]
fn a_guest_attaches_over_a_websocket_with_only_a_token() {
    let world = World::new();
    world.ok(&["chat"], "increment\n");
    world.ok(&["stop"], "");
    world.ok(
        &["keygen", "--kid", "k", "--key", "key", "--keyring", "ring"],
        "",
    );
    let mut server = Reaped(
        world
            .command(&["serve", "--listen", "0", "--keyring", "ring"])
            .stderr(Stdio::piped())
            .spawn()
            .unwrap(),
    );
    let url = &announced_url(&mut server.0);
    let id = world.ok(&["ls"], "").lines().nth(1).unwrap()[..8].to_owned();
    let attach = |scope, input| {
        let token = world.ok(
            &[
                "token", &id, "--kid", "k", "--key", "key", "--actor", "guest", "--scope", scope,
            ],
            "",
        );
        world.output(&["attach", "--connect", url, "--token", &token], input)
    };
    let (reader, controller) = (
        attach("attach", "increment\n"),
        attach("control", "increment\n"),
    );
    assert!(reader.stdout.ends_with(b"count: 1\n") && reader.status.code() == Some(1));
    assert!(controller.stdout.ends_with(b"count: 2\n") && controller.status.success());
}
