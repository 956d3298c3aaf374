//! Hosts that cannot reach their bucket.

use super::takeovers::assert_not_resumed;
use super::*;

/// An endpoint in front of the server, which drops the traffic that `drops` picks while the flag is set.
pub fn cuttable_endpoint(drops: fn(&str) -> bool) -> (String, Arc<AtomicBool>) {
    struct Wire(TcpStream, Arc<AtomicBool>, fn(&str) -> bool);
    impl std::io::Read for Wire {
        fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
            let read = self.0.read(buffer)?;
            let is_cut = self.1.load(SeqCst) && self.2(&String::from_utf8_lossy(&buffer[..read]));
            Ok(if is_cut { 0 } else { read })
        }
    }
    let server = std::env::var("AWS_ENDPOINT_URL")
        .unwrap()
        .replace("http://", "");
    let (listener, is_cut) = (
        TcpListener::bind("127.0.0.1:0").unwrap(),
        Arc::<AtomicBool>::default(),
    );
    let (url, flag) = (
        format!("http://{}", listener.local_addr().unwrap()),
        Arc::clone(&is_cut),
    );
    std::thread::spawn(move || {
        for near in listener.incoming().map(Result::unwrap) {
            let far = TcpStream::connect(&server).unwrap();
            for (from, mut to) in [
                (near.try_clone().unwrap(), far.try_clone().unwrap()),
                (far, near),
            ] {
                let mut from = Wire(from, Arc::clone(&flag), drops);
                std::thread::spawn(move || (copy(&mut from, &mut to), to.shutdown(Shutdown::Both)));
            }
        }
    });
    (url, is_cut)
}

#[test]
#[ignore = "needs an S3 server"]
fn in_an_outage_a_cancel_works_and_nothing_is_acknowledged() {
    let store = new_store();
    let (mut node, is_cut) = cuttable_node(&store, &[]);
    let session = node.client.create();
    let streaming = node.client.prompt(&session, "stream 100000 20");
    node.client.hear("5 ");
    is_cut.store(true, SeqCst);
    node.client
        .post(json!({"method": "session/cancel", "params": {"sessionId": session}}));
    let answer = node.client.response(streaming);
    assert!(
        answer.to_string().contains("out of reach")
            || answer["result"]["stopReason"] == "cancelled",
        "{answer}"
    );
    let refused = node
        .client
        .call("session/new", json!({"cwd": "/", "mcpServers": []}));
    assert!(
        refused["error"]["message"]
            .as_str()
            .unwrap()
            .contains("out of reach"),
        "{refused}"
    );

    is_cut.store(false, SeqCst);
    eventually(|| outcomes(&store, &session) == ["cancelled"]);
    assert_eq!(node.client.ask(&session, "increment"), "count: 1");
}

/// A host that reaches the bucket only while the flag is clear.
fn cuttable_node(store: &str, flags: &[&str]) -> (Node, Arc<AtomicBool>) {
    let (endpoint, is_cut) = cuttable_endpoint(|_| true);
    let node = Node::start_with(store, flags, |serve| {
        serve.env("REJOIN_STORE_ENDPOINT_URL", &endpoint);
    });
    (node, is_cut)
}

#[test]
#[ignore = "needs an S3 server"]
fn a_cancel_reaches_the_holder_from_a_host_that_has_lost_the_bucket() {
    // Within a lease, and after it, when the holder takes that host for dead.
    for (chunk, is_loaded) in [("150 ", true), ("400 ", true), ("400 ", false)] {
        let store = new_store();
        let (mut other, is_cut) = cuttable_node(&store, &[]);
        let mut holder = Node::start(&store, &[]);
        let session = holder.client.create();
        if is_loaded {
            other.client.load(&session);
        }
        let streaming = holder.client.prompt(&session, "stream 100000 20");
        // By now each has seen the other's heartbeat.
        holder.client.hear("100 ");
        is_cut.store(true, SeqCst);
        holder.client.hear(chunk);
        other.client.post(cancel(&session));
        let answer = holder.client.response(streaming);
        assert_eq!(answer["result"]["stopReason"], "cancelled", "{answer}");
    }
}

#[test]
#[ignore = "needs an S3 server"]
fn a_host_that_has_lost_the_bucket_denies_nobody() {
    let store = new_store();
    let (mut holder, (mut other, is_cut)) = (Node::start(&store, &[]), cuttable_node(&store, &[]));
    let session = holder.client.create();
    other.client.load(&session);
    holder.client.prompt(&session, "stream 100000 20");
    is_cut.store(true, SeqCst);
    holder.client.hear("400 ");
    let title = json!({"sessionId": session, "title": "T"});
    let refused = other.client.call("session/set_title", title.clone());
    assert_eq!(refused["error"]["data"]["reason"], "io", "{refused}");
    // Its first request is ahead of its next heartbeat.
    is_cut.store(false, SeqCst);
    let titled = other.client.call("session/set_title", title);
    assert_eq!(titled["result"]["title"], "T", "{titled}");
}

#[test]
#[ignore = "needs an S3 server"]
fn a_holder_that_takes_a_host_for_dead_does_not_deny_its_clients() {
    let is_heartbeat = |text: &str| text.starts_with("PUT") && text.contains("/hosts/");
    let (store, (endpoint, is_cut)) = (new_store(), cuttable_endpoint(is_heartbeat));
    let mut holder = Node::start(&store, &[]);
    let mut other = Node::start_with(&store, &[], |serve| {
        serve.env("REJOIN_STORE_ENDPOINT_URL", &endpoint);
    });
    let session = holder.client.create();
    other.client.load(&session);
    is_cut.store(true, SeqCst);
    let title = json!({"sessionId": session, "title": "T"});
    let mut refusal = Value::Null;
    eventually(|| {
        refusal = other.client.call("session/set_title", title.clone())["error"].take();
        !refusal.is_null()
    });
    assert_eq!(refusal["data"]["reason"], "io", "{refusal}");
    assert!(refusal.to_string().contains("no heartbeat"), "{refusal}");
}

#[test]
#[ignore = "needs an S3 server"]
fn a_turn_that_is_cancelled_at_a_holder_with_no_bucket_is_not_resumed_by_its_successor() {
    let (store, flags) = (new_store(), ["--resume-turns"]);
    let _successor = Node::start(&store, &flags);
    let (mut holder, is_cut) = cuttable_node(&store, &flags);
    let session = holder.client.create();
    holder.client.prompt(&session, "stream 100000 20");
    holder.client.hear("100 ");
    is_cut.store(true, SeqCst);
    holder.client.post(cancel(&session));
    assert_not_resumed(&store, &session);
}
