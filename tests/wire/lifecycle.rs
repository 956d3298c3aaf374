//! Clients that stall or leave, servers that stop, and the Unix socket.

use std::io::{self, ErrorKind, Write};
use std::net::Shutdown;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::time::Duration;
use std::{fs, thread};

use rejoin::access::{Peer, Transport};
use rejoin::crossbeam_channel::{Sender, unbounded};

use crate::support::*;

#[test]
fn a_stalled_client_delays_no_cancel_and_loses_nothing() {
    let rig = Rig::new();
    let (session, mut stalled, mut other) = (rig.filled(1000), rig.owner(), rig.owner());
    let load = stalled.request(LOAD, stock(&session));
    other.load("session/resume", stock(&session));
    let own = stalled.prompt(&session, "hold");
    other.take(|frame| frame["params"]["update"]["status"] == "in_progress");
    let turn = other.hold(&session);
    other.notify("session/cancel", json!({"sessionId": session}));
    assert_eq!(other.result(turn)["stopReason"], "cancelled");

    let turn = other.hold(&session);
    stalled.notify("session/cancel", json!({"sessionId": session}));
    assert_eq!(other.result(turn)["stopReason"], "cancelled");
    assert!(rig.host.stats().max_lag > 100, "the client was not stalled");

    stalled.result(load);
    assert_eq!(stalled.result(own)["stopReason"], "cancelled");
    assert_eq!(
        records(&stalled.through(at(rig.high(&session)))),
        rig.journal(&session)
    );
}

/// Writes `request` without reading until the server takes no more.
fn flood(client: &Raw, request: Value) {
    client
        .socket()
        .set_write_timeout(Some(Duration::from_millis(200)))
        .unwrap();
    let line = format!("{request}\n");
    let refused = (0..50_000).find_map(|_| client.socket().write_all(line.as_bytes()).err());
    assert_eq!(
        refused.map(|error| error.kind()),
        Some(ErrorKind::WouldBlock)
    );
}

#[test]
fn a_client_that_does_not_read_cannot_pile_up_answers_or_loads() {
    let rig = Rig::new();
    let (session, asker, loader) = (rig.filled(1000), rig.owner(), rig.owner());
    flood(&asker, json!({"id": "x".repeat(1000)}));
    flood(
        &loader,
        json!({"jsonrpc": "2.0", "id": 1, "method": LOAD, "params": stock(&session)}),
    );
    assert!(rig.host.stats().subscribers <= 257);
    drop((asker, loader));
    eventually(|| rig.server.connections() == 0 && rig.host.stats().subscribers == 0);
}

#[test]
fn a_turn_outlives_its_client_and_nothing_else_does() {
    let rig = Rig::limited(|limits| limits.idle_timeout = Duration::from_millis(1));
    let mut client = rig.owner();
    let session = client.create();
    client.hold(&session);
    drop(client);
    eventually(|| rig.server.connections() == 0 && rig.host.stats().subscribers == 0);
    assert_eq!(rig.host.stats().open_turns, 1);
    rig.session(&session).cancel();
    eventually(|| rig.host.stats().sessions == 0);
}

#[test]
fn what_a_client_sent_before_it_hung_up_still_counts() {
    /// A client that has gone, and says when the server finds that out.
    struct Gone(Sender<()>);

    impl Write for Gone {
        fn write(&mut self, _: &[u8]) -> io::Result<usize> {
            self.0.send(()).unwrap();
            Err(ErrorKind::BrokenPipe.into())
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }

    let (rig, (ours, theirs), (found, finding)) =
        (Rig::new(), UnixStream::pair().unwrap(), unbounded());
    let mut owner = rig.owner();
    let session = owner.create();
    let turn = owner.hold(&session);
    let served = thread::spawn(move || {
        rig.server
            .serve(theirs, Gone(found), Peer::new(Transport::Stdio))
    });
    let mut leaving = Raw::over(ours);
    leaving.request("initialize", json!({"protocolVersion": 1}));
    finding.recv().unwrap();
    leaving.notify("session/cancel", json!({"sessionId": session}));
    drop(leaving);
    assert_eq!(owner.result(turn)["stopReason"], "cancelled");
    served.join().unwrap().unwrap();
}

#[test]
fn a_shutdown_answers_open_turns_delivers_every_record_and_says_goodbye() {
    let rig = Rig::new();
    let mut client = rig.owner();
    let session = client.create();
    client.load(LOAD, stock(&session));
    let turn = client.hold(&session);
    rig.host.shutdown().unwrap();
    assert_eq!(client.result(turn)["stopReason"], "cancelled");
    let frames = client.until_end();
    let [.., completed, closed] = &frames[..] else {
        panic!("{frames:?}")
    };
    assert_eq!(completed["params"]["payload"]["outcome"], "cancelled");
    assert_eq!(
        closed["params"],
        json!({"sessionId": session, "reason": "shutdown"})
    );
}

#[test]
fn the_end_of_stdio_answers_every_request_that_was_read() {
    let (rig, (ours, theirs)) = (Rig::new(), UnixStream::pair().unwrap());
    let session = rig.filled(300);
    let (high, server) = (rig.high(&session), rig.server.clone());
    let peer = Peer::new(Transport::Stdio);
    let served = thread::spawn(move || {
        server.serve_and_shut_down(theirs.try_clone().unwrap(), theirs, peer)
    });
    let mut client = Raw::over(ours).initialized(json!({}));
    let requests = [
        client.request(LOAD, stock(&session)),
        client.prompt(&session, "hold"),
        client.request("session/new", json!({"cwd": "/"})),
        client.request("session/list", json!({})),
    ];
    client.socket().shutdown(Shutdown::Write).unwrap();
    assert_eq!(
        requests.map(|id| client.result(id))[1]["stopReason"],
        "cancelled"
    );
    assert!(offsets(&client.until_end()).len() as u64 > high);
    served.join().unwrap().unwrap();
    assert!(matches!(rig.host.create("/"), Err(rejoin::Error::Closed)));
}

#[test]
fn a_unix_socket_is_private_of_any_path_length_and_gone_with_its_listener() {
    let (rig, dir) = (Rig::new(), tempfile::tempdir().unwrap());
    let path = dir.path().join("d".repeat(200)).join("socket");
    fs::create_dir(path.parent().unwrap()).unwrap();
    let listener = rig.server.listen_unix(&path).unwrap();
    assert_eq!(
        fs::metadata(&path).unwrap().permissions().mode() & 0o777,
        0o600
    );
    let mut client = Raw::over(rejoin::connect_unix(&path).unwrap()).initialized(json!({}));
    let session = client.create();
    client.hold(&session);
    drop(listener);
    assert!(client.until_end().iter().all(is("session/update")));
    assert_eq!(
        (
            path.exists(),
            rig.server.connections(),
            rig.host.stats().open_turns
        ),
        (false, 0, 1)
    );
}

#[test]
fn only_a_stale_socket_is_replaced() {
    let (rig, dir) = (Rig::new(), tempfile::tempdir().unwrap());
    let (socket, file) = (dir.path().join("socket"), dir.path().join("file"));
    drop(UnixListener::bind(&socket).unwrap());
    let _listener = rig.server.listen_unix(&socket).unwrap();
    assert!(
        rig.server
            .listen_unix(&socket)
            .unwrap_err()
            .to_string()
            .contains("socket")
    );
    Raw::over(UnixStream::connect(&socket).unwrap())
        .initialized(json!({}))
        .create();
    fs::write(&file, "mine").unwrap();
    assert!(rig.server.listen_unix(&file).is_err());
    assert_eq!(fs::read_to_string(file).unwrap(), "mine");
}
