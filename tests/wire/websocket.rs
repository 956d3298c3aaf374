//! The WebSocket listener.

use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use rejoin::access::{Actor, Scope, TokenBuilder};
use rejoin::client::{Client, Endpoint};
use rejoin::{Error, Limits, Listener, WebSocketOptions};
use tungstenite::handshake::client::Response;
use tungstenite::protocol::frame::Frame;
use tungstenite::protocol::frame::coding::{Data, OpCode};
use tungstenite::{ClientRequestBuilder, HandshakeError, Message, WebSocket};

use crate::client::next;
use crate::limits::padded;
use crate::support::*;

pub type Socket = WebSocket<TcpStream>;

impl Link for Socket {
    fn send(&mut self, message: &[u8]) {
        WebSocket::send(self, fragment(message, Data::Text, true)).unwrap();
    }

    fn receive(&mut self) -> Option<String> {
        loop {
            match self.read() {
                Ok(Message::Text(text)) => return Some(text.to_string()),
                Ok(message) => assert!(!message.is_binary()),
                Err(tungstenite::Error::Io(error)) if error.kind() == ErrorKind::WouldBlock => {
                    panic!("the server went quiet")
                }
                Err(_) => return None,
            }
        }
    }
}

fn fragment(bytes: &[u8], data: Data, is_final: bool) -> Message {
    Message::Frame(Frame::message(bytes.to_vec(), OpCode::Data(data), is_final))
}

pub struct Site {
    pub listener: Listener,
    pub rig: Rig,
    pub keys: Keys,
    pub session: String,
}

impl Site {
    pub fn new(change: impl FnOnce(&mut Limits)) -> Self {
        let (rig, keys) = (Rig::limited(change), Keys::new());
        let options = WebSocketOptions::new(keys.policy()).allow_origin("https://good.example/");
        Self {
            listener: rig.server.listen_websocket("127.0.0.1:0", options).unwrap(),
            session: rig.filled(2),
            rig,
            keys,
        }
    }

    pub fn url(&self) -> String {
        format!("ws://{}", self.listener.local_addr().unwrap())
    }

    pub fn dial(&self) -> TcpStream {
        let socket = TcpStream::connect(self.listener.local_addr().unwrap()).unwrap();
        socket
            .set_read_timeout(Some(PATIENCE))
            .and_then(|()| socket.set_nodelay(true))
            .unwrap();
        socket
    }

    /// A refusal is its HTTP status.
    pub fn upgrade(&self, path: &str, headers: &[(&str, &str)]) -> Result<(Socket, Response), u16> {
        let request = ClientRequestBuilder::new((self.url() + path).parse().unwrap());
        let request = headers.iter().fold(request, |request, (name, value)| {
            request.with_header(*name, *value)
        });
        tungstenite::client(request, self.dial()).map_err(|error| match error {
            HandshakeError::Failure(tungstenite::Error::Http(refusal)) => refusal.status().as_u16(),
            other => panic!("{other}"),
        })
    }

    pub fn connect(&self, headers: &[(&str, &str)]) -> Raw<Socket> {
        Raw::new(self.upgrade("/acp", headers).unwrap().0).initialized(json!({}))
    }

    pub fn admitted(&self) -> Raw<Socket> {
        let mut guest = self.connect(&[]);
        let frames = guest.load(
            LOAD,
            holding(
                &self.session,
                &self.keys.token(&self.session, Scope::Control),
            ),
        );
        assert_eq!(records(&frames), self.rig.journal(&self.session));
        guest
    }

    fn assert_live(&self, guest: &mut Raw<Socket>) {
        assert_eq!(guest.through(at(self.rig.note(&self.session))).len(), 1);
    }
}

#[test]
fn an_upgrade_needs_the_path_and_an_allowed_origin_and_names_its_connection() {
    let site = Site::new(|_| {});
    let id =
        |headers| site.upgrade("/acp", headers).unwrap().1.headers()["Acp-Connection-Id"].clone();
    assert_ne!(id(&[]), id(&[("Origin", "https://GOOD.example")]));
    assert_eq!(site.upgrade("/", &[]).err(), Some(404));
    for origin in [
        "https://evil.example",
        "http://good.example",
        "https://good.example.evil.example",
        "null",
        "",
    ] {
        assert_eq!(
            site.upgrade("/acp", &[("Origin", origin)]).err(),
            Some(403),
            "{origin}"
        );
    }
}

#[test]
fn a_bearer_token_stands_in_for_a_missing_capability_only() {
    let site = Site::new(|_| {});
    assert_eq!(
        site.connect(&[]).err("session/load", stock(&site.session)),
        denial()
    );
    let token = site.keys.token(&site.session, Scope::Control);
    assert_eq!(
        site.connect(&[("Authorization", &format!("Basic {token}"))])
            .err(LOAD, stock(&site.session)),
        denial()
    );
    let mut guest = site.connect(&[("Authorization", &format!("bearer  {token}"))]);
    for capability in [json!("RXC1.a.b"), json!(7), json!(null)] {
        assert_eq!(
            guest.err(
                LOAD,
                rider(&site.session, json!({"capability": capability}))
            ),
            denial()
        );
    }
    guest.ok("session/load", stock(&site.session));
    assert_eq!(said(&guest.turn(&site.session, "stream 3")), "1 2 3 ");
    assert_eq!(guest.err("session/list", json!({})), denial());
}

#[test]
fn binary_frames_are_ignored_fragments_are_joined_and_pings_are_answered() {
    let site = Site::new(|_| {});
    let mut guest = site.connect(&[]);
    let request = r#"{"jsonrpc":"2.0","id":"é","method":"session/list"}"#.as_bytes();
    let (head, tail) = request.split_at(request.iter().position(|byte| *byte > 127).unwrap() + 1);
    for message in [
        Message::binary(padded(100)),
        Message::binary(vec![0xff; 100_000]),
        fragment(head, Data::Text, false),
        Message::Ping("hello".into()),
        fragment(tail, Data::Continue, true),
    ] {
        guest.link.send(message).unwrap();
    }
    assert_eq!(guest.link.read().unwrap(), Message::Pong("hello".into()));
    assert!(
        guest
            .link
            .receive()
            .unwrap()
            .starts_with(r#"{"jsonrpc":"2.0","id":"é","#)
    );
    assert_eq!(guest.exchange("{")["error"]["code"], -32700);
    assert_eq!(
        guest.exchange("{\n\"jsonrpc\": \"2.0\",\n\"id\": 5,\n\"method\": \"x\"\n}")["id"],
        5
    );
}

#[test]
fn an_overlong_message_is_refused_by_its_id_and_a_grant_lifts_the_limit() {
    let site = Site::new(|limits| limits.guest_message_bytes = 1000);
    let mut guest = site.connect(&[]);
    assert_eq!(guest.exchange(padded(1000))["result"], json!({}));
    let refusal = guest.exchange(padded(100_000));
    assert_eq!(refusal["id"], "big");
    assert_error(&refusal["error"], -32600, "guest_message_bytes");

    let long = padded(999).replace('x', "é");
    guest
        .link
        .send(fragment(&long.as_bytes()[..1001], Data::Text, false))
        .unwrap();
    guest
        .link
        .send(fragment(&long.as_bytes()[1001..], Data::Continue, true))
        .unwrap();
    assert!(
        guest
            .link
            .receive()
            .unwrap()
            .contains(r#""id":"big","error""#)
    );
    assert_eq!(guest.exchange(padded(1000))["result"], json!({}));
    assert_eq!(
        site.admitted().exchange(padded(100_000))["result"],
        json!({})
    );
}

#[test]
fn a_connection_with_no_grant_is_closed_in_time_even_in_its_handshake() {
    let site = Site::new(|limits| limits.guest_timeout = Duration::from_secs(3));
    let (mut admitted, mut idle, silent, mut slow) =
        (site.admitted(), site.connect(&[]), site.dial(), site.dial());
    slow.write_all(b"GET /acp HTTP/1.1\r\n").unwrap();
    assert_eq!(idle.err(LOAD, stock(&site.session)), denial());
    assert!(idle.until_end().is_empty());
    [silent, slow]
        .iter()
        .for_each(|mut socket| assert_eq!(socket.read(&mut [0]).unwrap(), 0));
    eventually(|| site.rig.server.connections() == 1);
    site.assert_live(&mut admitted);
}

#[test]
fn connections_with_no_grant_are_bounded_and_those_with_one_do_not_count() {
    let site = Site::new(|limits| limits.guest_connections = 2);
    let mut admitted = [(); 3].map(|()| site.admitted());
    let guests = [site.connect(&[]), site.connect(&[])];
    assert_eq!(site.upgrade("/acp", &[]).err(), Some(503));
    site.assert_live(&mut admitted[0]);
    drop(guests);
    eventually(|| site.rig.server.connections() == 3);
    site.admitted();
}

#[test]
fn a_tenant_holds_its_grant_from_initialize_and_one_with_an_untrusted_key_does_not() {
    let site = Site::new(|limits| limits.guest_message_bytes = 1000);
    let send_a_long_message = |keys: &Keys| {
        let token = TokenBuilder::for_tenant(&"acme".parse().unwrap(), Actor::new("ann"));
        let bearer = format!("Bearer {}", token.sign("k1", &keys.key).unwrap());
        (site.connect(&[("Authorization", &bearer)])).exchange(padded(100_000))
    };
    assert_eq!(send_a_long_message(&site.keys)["result"], json!({}));
    let refusal = send_a_long_message(&Keys::new());
    assert_error(&refusal["error"], -32600, "guest_message_bytes");
}

#[test]
fn holders_of_a_token_cannot_take_the_owners_connection() {
    let site = Site::new(|limits| limits.connections = 16);
    let _guests = [(); 15].map(|()| site.admitted());
    assert_eq!(site.upgrade("/acp", &[]).err(), Some(503));
    site.rig.owner().create();
}

#[test]
fn a_peer_that_answers_pings_stays_and_one_that_does_not_is_dropped() {
    let site = Site::new(|limits| limits.ping_interval = Duration::from_millis(500));
    let (mut alive, _dead) = (site.admitted(), site.admitted());
    let mut pings = 0;
    while site.rig.server.connections() == 2 || pings < 4 {
        assert!(alive.link.read().unwrap().is_ping() && pings < 100);
        alive.link.flush().unwrap();
        pings += 1;
    }
    site.assert_live(&mut alive);
}

#[test]
fn either_side_closes_with_one_close_frame() {
    let site = Site::new(|_| {});
    let (mut leaving, mut staying) = (site.admitted(), site.admitted());
    leaving.link.close(None).unwrap();
    let mut rest = Vec::new();
    leaving.link.get_mut().read_to_end(&mut rest).unwrap();
    assert_eq!(rest, [0x88, 0]);
    site.rig.host.shutdown().unwrap();
    assert_eq!(staying.take(is(CLOSED))["params"]["reason"], "shutdown");
    assert!(
        matches!(staying.link.read().unwrap(), Message::Close(Some(frame)) if u16::from(frame.code) == 1001)
    );
}

#[test]
fn the_librarys_client_resumes_over_a_websocket() {
    let (site, seen) = (Site::new(|_| {}), &mut Vec::new());
    let (endpoint, session) = (
        Endpoint::websocket(&site.url()).unwrap(),
        site.session.parse().unwrap(),
    );
    assert!(matches!(
        Client::attach(endpoint.clone(), &session),
        Err(Error::Denied)
    ));
    let lost = Client::attach(
        Endpoint::websocket(&(site.url() + "/other")).unwrap(),
        &session,
    )
    .unwrap_err();
    assert!(lost.to_string().contains("404"), "{lost}");
    assert_eq!(
        Endpoint::websocket("wss://127.0.0.1:1").is_ok(),
        cfg!(feature = "tls")
    );

    let client = Client::attach(
        endpoint.with_token(site.keys.token(&site.session, Scope::Control)),
        &session,
    )
    .unwrap();
    client.prompt("x".repeat(200_000)).unwrap();
    next!(client, seen, Answer { result: Ok(_), .. });
    let address = site.listener.local_addr().unwrap();
    drop(site.listener);
    let last = site.rig.note(&site.session);
    let _listener = site
        .rig
        .server
        .listen_websocket(address, WebSocketOptions::new(site.keys.policy()))
        .unwrap();
    next!(client, seen, CaughtUp);
    assert_eq!(*seen, (1..=last).collect::<Vec<_>>());
}
