//! Credentials that change, readiness, and a bucket with versions.

use std::io::{BufRead, BufReader, Write};

use super::*;

#[test]
fn a_keeper_takes_up_the_credentials_of_a_new_launch() {
    let (world, server) = (World::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    let endpoint = format!("http://{}", server.local_addr().unwrap());
    let (seen, requests) = rejoin::crossbeam_channel::unbounded();
    std::thread::spawn(move || {
        for mut stream in server.incoming().map(Result::unwrap) {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            drop(
                seen.send(
                    lines
                        .take_while(|line| !line.is_empty())
                        .collect::<String>(),
                ),
            );
            drop(
                stream.write_all(
                    b"HTTP/1.1 403 No\r\nConnection: close\r\nContent-Length: 0\r\n\r\n",
                ),
            );
        }
    });
    let _editors = ["monday", "tuesday"].map(|key| {
        let mut run = world.run_scripted(&["--store=s3://b/p", "--store-mode=backup", "--lease=1"]);
        run.env("REJOIN_STORE_ENDPOINT_URL", &endpoint)
            .env("no_proxy", "*");
        run.envs([
            ("REJOIN_STORE_ACCESS_KEY_ID", key),
            ("REJOIN_STORE_SECRET_ACCESS_KEY", "s"),
        ]);
        let editor = Editor::start(&mut run).initialize();
        eventually(|| {
            requests
                .try_iter()
                .any(|own| own.contains(&format!("Credential={key}")))
        });
        editor
    });
}

#[test]
#[ignore = "needs an S3 server"]
fn readiness_and_metrics_follow_the_bucket() {
    let (port, (endpoint, is_cut)) = (free_port(), cuttable_endpoint(|_| true));
    let mut node = Node::start_with(&new_store(), &["--metrics", &port.to_string()], |serve| {
        serve.env("AWS_ENDPOINT_URL", &endpoint);
    });
    let is_zero = |name: &str| get(port, "/metrics").contains(&format!("\nrejoin_{name} 0\n"));
    let session = node.client.create();
    node.client.prompt(&session, "stream 100000 20");
    node.client.hear("5 ");
    assert!(get(port, "/ready").starts_with("HTTP/1.1 200") && is_zero("bucket_errors_total"));
    is_cut.store(true, SeqCst);
    eventually(|| get(port, "/ready").starts_with("HTTP/1.1 503"));
    assert!(get(port, "/ready").contains("out of reach"));
    eventually(|| {
        ![
            "bucket_errors_total",
            "unshipped_records",
            "shipping_lag_seconds",
        ]
        .into_iter()
        .any(is_zero)
    });
    is_cut.store(false, SeqCst);
    eventually(|| get(port, "/ready").starts_with("HTTP/1.1 200"));
}

#[test]
#[ignore = "needs an S3 server"]
fn a_removed_session_leaves_no_version_with_its_text() {
    let variable = |name| std::env::var(name).unwrap();
    let fetch = |rest: &str| {
        let mut curl = Command::new("curl");
        curl.args(["--silent", "--aws-sigv4", "aws:amz:us-east-1:s3", "--user"]);
        curl.arg(format!(
            "{}:{}",
            variable("AWS_ACCESS_KEY_ID"),
            variable("AWS_SECRET_ACCESS_KEY")
        ));
        let output = curl
            .arg(format!("{}/versioned{rest}", variable("AWS_ENDPOINT_URL")))
            .output();
        String::from_utf8_lossy(&output.unwrap().stdout).into_owned()
    };
    let prefix = fastrand::u64(..);
    let versions_with_the_text = || {
        let listing = fetch(&format!("?prefix={prefix}&versions="));
        let versions = listing.split("<Version>").skip(1).filter(|entry| {
            let field = |name: &str| {
                entry
                    .split_once(&format!("<{name}>"))
                    .unwrap()
                    .1
                    .split('<')
                    .next()
                    .unwrap()
            };
            fetch(&format!(
                "/{}?versionId={}",
                field("Key"),
                field("VersionId")
            ))
            .contains("marmalade")
        });
        versions.count()
    };
    let store = format!("s3://versioned/{prefix}");
    let mut node = Node::start(&store, &[]);
    let session = node.client.create();
    node.client.ask(&session, "marmalade");
    node.signal(Signal::TERM);
    node.client.child.wait().unwrap();
    assert!(versions_with_the_text() > 0);
    World::new().ok(&["rm", &session, "--store", &store], "");
    assert_eq!(versions_with_the_text(), 0);
}
