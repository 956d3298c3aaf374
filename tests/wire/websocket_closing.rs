//! How a WebSocket ends, and how an upgrade is refused, by RFC 6455.

use std::io::{Read, Write};
use std::thread;
use std::time::Duration;

use rejoin::access::Scope;
use rejoin::client::{Client, Endpoint};
use tungstenite::Message;

use crate::support::*;
use crate::websocket::{Site, Socket};

/// A client's frame, with a mask that changes nothing.
fn frame(first_byte: u8, payload: &[u8]) -> Vec<u8> {
    let header = [first_byte, 0x80 | payload.len() as u8, 0, 0, 0, 0];
    [&header, payload].concat()
}

/// Expects a Close frame, answers it, and expects the stream to end with no reset.
#[track_caller]
fn close_code(socket: &mut Socket) -> u16 {
    let Message::Close(Some(close)) = socket.read().unwrap() else {
        panic!("not a Close frame with a code");
    };
    drop(socket.flush());
    assert_eq!(socket.get_mut().read(&mut [0]).unwrap(), 0);
    close.code.into()
}

#[test]
fn each_way_to_end_has_its_close_code() {
    let site = Site::new(|_| {});
    let close = |code: u16, reason: &[u8]| frame(0x88, &[&code.to_be_bytes(), reason].concat());
    let unfinished = frame(0x01, b"{");
    for (case, bytes, code) in [
        ("a normal close", close(1000, b"bye"), 1000),
        ("a private code", close(4000, b""), 4000),
        ("a reserved code", close(1005, b""), 1002),
        ("no such code", close(999, b""), 1002),
        ("half a code", frame(0x88, &[3]), 1002),
        ("a reason that is not UTF-8", close(1000, b"\xff"), 1007),
        ("text that is not UTF-8", frame(0x81, b"\"\xff\""), 1007),
        ("no mask", vec![0x81, 1, b'1'], 1002),
        ("a reserved bit", frame(0xc1, b"1"), 1002),
        ("a reserved opcode", frame(0x83, b""), 1002),
        ("a fragmented ping", frame(0x09, b""), 1002),
        ("a long ping", vec![0x89, 0xfe, 0, 126, 0, 0, 0, 0], 1002),
        ("a continuation of nothing", frame(0x80, b"1"), 1002),
        ("a message in a message", unfinished.repeat(2), 1002),
    ] {
        let mut socket = site.upgrade("/acp", &[]).unwrap().0;
        socket.get_mut().write_all(&bytes).unwrap();
        assert_eq!(close_code(&mut socket), code, "{case}");
    }
}

#[test]
fn a_guest_that_overstays_is_told_so() {
    let site = Site::new(|limits| limits.guest_timeout = Duration::from_secs(1));
    assert_eq!(close_code(&mut site.upgrade("/acp", &[]).unwrap().0), 1008);
}

#[test]
fn a_client_that_is_still_reading_gets_everything_before_the_close() {
    for shuts_host_down in [true, false] {
        let site = Site::new(|_| {});
        let session = site.rig.filled(3000);
        let (last, mut guest) = (site.rig.high(&session), site.connect(&[]));
        let token = site.keys.token(&session, Scope::Attach);
        guest.request(LOAD, holding(&session, &token));
        guest.take(at(1));
        if shuts_host_down {
            site.rig.host.shutdown().unwrap();
        }
        let listener = site.listener;
        let dropping = thread::spawn(|| drop(listener));
        // Input that a closed socket is sent, or has not read, makes the kernel reset it.
        let (mut records, mut was_told) = (1, false);
        let code = loop {
            match guest.link.read().unwrap() {
                Message::Close(close) => break u16::from(close.unwrap().code),
                Message::Text(text) => {
                    records += u64::from(text.contains("_raxol/session.record"));
                    was_told = text.contains(CLOSED);
                }
                other => panic!("{other}"),
            }
            guest.link.send(Message::Pong("here".into())).unwrap();
        };
        assert_eq!((records, was_told, code), (last, shuts_host_down, 1001));
        guest.link.flush().unwrap();
        assert_eq!(guest.link.get_mut().read(&mut [0]).unwrap(), 0);
        dropping.join().unwrap();
    }
}

#[test]
fn a_peer_that_never_answers_the_close_is_let_go() {
    let site = Site::new(|_| {});
    let _silent = site.admitted();
    site.rig.host.shutdown().unwrap();
    eventually(|| site.rig.server.connections() == 0);
}

#[test]
fn the_librarys_client_sends_its_last_prompt_before_it_closes() {
    let site = Site::new(|_| {});
    let token = site.keys.token(&site.session, Scope::Control);
    let endpoint = Endpoint::websocket(&site.url()).unwrap().with_token(token);
    let client = Client::attach(endpoint, &site.session.parse().unwrap()).unwrap();
    client.prompt("x".repeat(1 << 20)).unwrap();
    drop(client);
    eventually(|| site.rig.payloads(&site.session, "turn_started").len() == 1);
}

const UPGRADE: &str = "GET /acp HTTP/1.1\r\nHost: localhost\r\nConnection: Upgrade\r\n\
    Upgrade: websocket\r\nSec-WebSocket-Version: 13\r\n\
    Sec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==\r\n\r\n";

/// The whole response, which must not end in a reset.
fn response_to(site: &Site, request: &str) -> String {
    let (mut socket, mut response) = (site.dial(), String::new());
    socket.write_all(request.as_bytes()).unwrap();
    socket.read_to_string(&mut response).unwrap();
    response
}

#[test]
fn a_bad_upgrade_is_answered() {
    let site = Site::new(|_| {});
    for request in [
        UPGRADE.replace("GET", "POST") + &"x".repeat(50_000),
        UPGRADE.replace("HTTP/1.1", "HTTP/1.0"),
        UPGRADE.replace("Upgrade: websocket\r\n", ""),
        UPGRADE.replace("dGhl", ""),
        UPGRADE.replace("localhost", &"x".repeat(100_000)),
        "GET /acp HTTP/1.1\r\n\r\n".to_owned(),
        "\x16\x03\x01 is how TLS starts".to_owned(),
    ] {
        let response = response_to(&site, &request);
        assert!(response.starts_with("HTTP/1.1 400 "), "{response}");
    }
    let response = response_to(&site, &UPGRADE.replace(": 13", ": 8"));
    assert!(response.starts_with("HTTP/1.1 426 "), "{response}");
    assert!(response.contains("\r\nSec-WebSocket-Version: 13\r\n"));
}

#[test]
fn a_refusal_for_lack_of_room_can_be_read() {
    let site = Site::new(|limits| limits.guest_connections = 0);
    for _ in 0..20 {
        let response = response_to(&site, UPGRADE);
        assert!(response.starts_with("HTTP/1.1 503 "), "{response}");
        assert!(response.ends_with("`guest_connections` of 0"), "{response}");
    }
}
