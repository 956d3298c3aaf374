//! The library's own client.

use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::Arc;
use std::{fs, io};

use parking_lot::Mutex;
use rejoin::access::{Peer, Transport};
use rejoin::client::{Client, ClientEvent, Endpoint};
use rejoin::{CloseReason, Decision, Error, Offset};

use crate::support::*;

/// A way to a server that a test can cut, and point elsewhere.
#[derive(Clone, Default)]
struct Cable(Arc<Mutex<(Option<Rig>, Vec<UnixStream>)>>);

impl Cable {
    fn to(rig: &Rig) -> Self {
        let cable = Self::default();
        cable.plug(rig);
        cable
    }

    fn plug(&self, rig: &Rig) {
        self.0.lock().0 = Some(Rig {
            host: rig.host.clone(),
            server: rig.server.clone(),
        });
    }

    fn cut(&self) {
        let (_, sockets) = std::mem::take(&mut *self.0.lock());
        sockets
            .iter()
            .for_each(|socket| drop(socket.shutdown(Shutdown::Both)));
    }

    fn endpoint(&self, transport: Transport) -> Endpoint {
        let cable = self.clone();
        Endpoint::from_fn(move || {
            let (rig, sockets) = &mut *cable.0.lock();
            let socket = rig
                .as_ref()
                .ok_or(io::ErrorKind::ConnectionRefused)?
                .socket(Peer::new(transport));
            sockets.push(socket.try_clone()?);
            Ok((socket.try_clone()?, socket))
        })
    }
}

/// Returns the first such event, and adds the offsets of the records up to it to `seen`.
pub fn until(
    client: &Client,
    seen: &mut Vec<u64>,
    wanted: impl Fn(&ClientEvent) -> bool,
) -> ClientEvent {
    loop {
        let event = client.events().recv_timeout(PATIENCE).unwrap();
        if let ClientEvent::Record(record) = &event {
            seen.push(record.as_record().offset().get());
        }
        if wanted(&event) {
            return event;
        }
    }
}

macro_rules! next {
    ($client:expr, $seen:expr, $($event:tt)+) => {
        $crate::client::until(&$client, $seen, |event| matches!(event, rejoin::client::ClientEvent::$($event)+))
    };
}
pub(crate) use next;

fn question(client: &Client) -> u64 {
    let ClientEvent::Question { id, call, .. } = next!(client, &mut Vec::new(), Question { .. })
    else {
        panic!()
    };
    assert_eq!(call.title(), "reset");
    id
}

#[test]
fn a_client_that_deletes_its_session_is_told_that_it_did() {
    let (rig, dir, seen) = (Rig::new(), tempfile::tempdir().unwrap(), &mut Vec::new());
    let _listener = rig.server.listen_unix(dir.path().join("s")).unwrap();
    let client = Client::create(Endpoint::unix(dir.path().join("s")), "/").unwrap();
    client.request("session/delete", json!({})).unwrap();
    next!(client, seen, Response { result: Ok(_), .. });
    next!(client, seen, Closed(Ok(CloseReason::Deleted)));
}

#[test]
fn a_client_creates_prompts_cancels_and_lists() {
    let (rig, dir, seen) = (Rig::new(), tempfile::tempdir().unwrap(), &mut Vec::new());
    let _listener = rig.server.listen_unix(dir.path().join("s")).unwrap();
    let endpoint = Endpoint::unix(dir.path().join("s"));
    let client = Client::create(endpoint.clone(), "/").unwrap();
    let done = client.prompt("increment").unwrap();
    next!(client, seen, Answer { prompt, result: Ok(_), .. } if *prompt == done);
    client.prompt("fail").unwrap();
    next!(client, seen, Answer { result: Err(error), .. } if error.to_string().contains("out of cheese"));
    client.prompt("hold").and_then(|_| client.cancel()).unwrap();
    next!(
        client,
        seen,
        Answer {
            result: Err(Error::Cancelled),
            ..
        }
    );
    assert_eq!(
        *seen,
        (1..=rig.high(client.session().as_str())).collect::<Vec<_>>()
    );
    assert_eq!(Client::list(&endpoint).unwrap(), [client.session().clone()]);
    drop(client);
    eventually(|| rig.server.connections() == 0);
}

#[test]
fn a_clients_records_equal_the_journals() {
    let rig = Rig::new();
    let mut author = rig.owner();
    let session = author.create();
    author.turn(
        &session,
        r#"emit [[{"sessionUpdate":"plan","entries":[]}, {"own":1}]]"#,
    );
    let client = Client::attach(
        Cable::to(&rig).endpoint(Transport::Stdio),
        &session.parse().unwrap(),
    )
    .unwrap();
    let mut local = rig
        .host
        .attach(client.session(), rejoin::Attach::from_start())
        .unwrap();
    while let rejoin::Event::Record(stored) = local.recv().unwrap() {
        let ClientEvent::Record(sent) = until(&client, &mut Vec::new(), |_| true) else {
            panic!()
        };
        let parts = |record: rejoin::Record<'_>| {
            json!([
                record.offset(),
                record.ts(),
                record.kind(),
                record.taint(),
                record.turn(),
                record.payload(),
                record.meta()
            ])
        };
        assert_eq!(parts(sent.as_record()), parts(stored));
    }
    assert!(matches!(
        until(&client, &mut Vec::new(), |_| true),
        ClientEvent::CaughtUp
    ));
}

#[test]
fn a_refusal_has_its_own_error() {
    let rig = Rig::new();
    let (session, cable) = (rig.filled(0).parse().unwrap(), Cable::to(&rig));
    let resume = |transport, from, epoch| {
        Client::resume(
            cable.endpoint(transport),
            &session,
            Offset::new(from),
            epoch,
        )
    };
    assert!(matches!(
        resume(Transport::Unknown, 1, None),
        Err(Error::Denied)
    ));
    assert!(matches!(
        resume(Transport::Stdio, 99, None),
        Err(Error::PastEnd { .. })
    ));
    assert!(matches!(
        resume(Transport::Stdio, 2, Some("other".into())),
        Err(Error::Diverged { .. })
    ));
    let missing = Client::attach(
        cable.endpoint(Transport::Stdio),
        &"missing".parse().unwrap(),
    );
    assert!(matches!(missing, Err(Error::UnknownSession)));
    cable.cut();
    assert!(matches!(
        resume(Transport::Stdio, 1, None),
        Err(Error::Io { .. })
    ));
}

#[test]
fn connections_lost_during_history_and_live_leave_no_gap_and_no_duplicate() {
    let (rig, seen) = (Rig::new(), &mut Vec::new());
    let (session, cable) = (rig.filled(2000), Cable::to(&rig));
    let client =
        Client::attach(cable.endpoint(Transport::Stdio), &session.parse().unwrap()).unwrap();
    for _ in 0..8 {
        next!(client, seen, Record(_));
        cable.cut();
        next!(client, seen, Disconnected);
        assert!(matches!(client.prompt("get"), Err(Error::Disconnected)));
        rig.note(&session);
        cable.plug(&rig);
    }
    let last = rig.note(&session);
    next!(client, seen, Record(record) if record.as_record().offset().get() == last);
    assert_eq!(*seen, (1..=last).collect::<Vec<_>>());
}

#[test]
fn a_question_is_withdrawn_with_the_connection_and_asked_again_on_the_next() {
    let (rig, seen) = (Rig::new(), &mut Vec::new());
    let cable = Cable::to(&rig);
    let client = Client::create(cable.endpoint(Transport::Stdio), "/").unwrap();
    client.prompt("reset").unwrap();
    let first = question(&client);
    cable.cut();
    next!(client, seen, Withdrawn(id) if *id == first);
    cable.plug(&rig);
    let second = question(&client);
    client
        .choose(first, &Decision::Deny)
        .and_then(|()| client.choose(second, &Decision::Allow))
        .unwrap();
    // The prompt was sent again under its key, so it is answered, and ran once.
    next!(client, seen, Answer { result: Ok(_), .. });
    assert_eq!(
        rig.payloads(client.session().as_str(), "turn_started")
            .len(),
        1
    );
    assert_eq!(
        rig.payloads(client.session().as_str(), "permission_resolved")[0]["allowed"],
        true
    );

    client.prompt("reset").unwrap();
    let third = question(&client);
    client.cancel().unwrap();
    next!(client, seen, Withdrawn(id) if *id == third);
}

fn copy_folder(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        fs::copy(entry.path(), to.join(entry.file_name())).unwrap();
    }
}

#[test]
fn a_client_rides_out_a_restart_but_reports_a_journal_that_lost_what_it_saw() {
    let (dir, backup, seen) = (
        tempfile::tempdir().unwrap(),
        tempfile::tempdir().unwrap(),
        &mut Vec::new(),
    );
    let first = Rig::on(builder().open(dir.path()).unwrap());
    let cable = Cable::to(&first);
    let client = Client::create(cable.endpoint(Transport::Stdio), "/").unwrap();
    let (session, first_epoch) = (client.session().as_str(), client.epoch());
    first.host.shutdown().unwrap();
    next!(client, seen, Disconnected);
    copy_folder(&dir.path().join(session), &backup.path().join(session));

    let second = Rig::on(builder().open(dir.path()).unwrap());
    let last = second.note(session);
    cable.plug(&second);
    next!(client, seen, CaughtUp);
    assert_eq!(*seen, (1..=last).collect::<Vec<_>>());
    assert_ne!(client.epoch(), first_epoch);

    // The backup uses the same offset for another record.
    let restored = Rig::on(builder().open(backup.path()).unwrap());
    assert_eq!(restored.note(session), last);
    cable.cut();
    cable.plug(&restored);
    let closed = next!(client, seen, Closed(_));
    assert!(
        matches!(closed, ClientEvent::Closed(Err(Error::Diverged { .. }))),
        "{closed:?}"
    );
}

#[test]
fn a_client_stops_for_good_when_its_session_is_deleted() {
    let rig = Rig::of(builder().policy(Honour));
    let session = rig.filled(0).parse().unwrap();
    let client = Client::attach(
        Cable::to(&rig)
            .endpoint(Transport::Unknown)
            .with_token("ann attach\n"),
        &session,
    )
    .unwrap();
    next!(client, &mut Vec::new(), CaughtUp);
    client.prompt("get").unwrap();
    next!(
        client,
        &mut Vec::new(),
        Answer {
            result: Err(Error::Denied),
            ..
        }
    );
    rig.host.delete(&session).unwrap();
    next!(client, &mut Vec::new(), Closed(Ok(CloseReason::Deleted)));
    assert!(
        client
            .events()
            .recv_timeout(PATIENCE)
            .unwrap_err()
            .is_disconnected()
    );
}

#[test]
fn a_client_whose_events_nobody_takes_can_be_dropped() {
    let (rig, dir) = (Rig::new(), tempfile::tempdir().unwrap());
    let _listener = rig.server.listen_unix(dir.path().join("s")).unwrap();
    let client = Client::attach(
        Endpoint::unix(dir.path().join("s")),
        &rig.filled(1000).parse().unwrap(),
    )
    .unwrap();
    eventually(|| client.events().is_full());
    drop(client);
    eventually(|| rig.server.connections() == 0 && rig.host.stats().subscribers == 0);
}

#[test]
fn a_client_can_pipeline_megabytes_before_it_takes_an_event() {
    const PROMPTS: usize = 30_000;
    let rig = Rig::of(builder().policy(Honour));
    // Each prompt is denied, which is the cheapest way to a long queue of answers.
    let endpoint = Cable::to(&rig).endpoint(Transport::Unknown);
    let session = rig.filled(0).parse().unwrap();
    let client = Client::attach(endpoint.with_token("ann attach"), &session).unwrap();
    let (done, pipelined) = rejoin::crossbeam_channel::bounded(1);
    std::thread::spawn(move || {
        for _ in 0..PROMPTS {
            client.prompt("get").unwrap();
        }
        done.send(client)
    });
    let client = pipelined.recv_timeout(PATIENCE).expect("a prompt blocked");
    for _ in 0..PROMPTS {
        next!(
            client,
            &mut Vec::new(),
            Answer {
                result: Err(Error::Denied),
                ..
            }
        );
    }
}
