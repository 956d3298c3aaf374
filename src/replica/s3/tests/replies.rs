//! S3's documented replies, from a server that follows a script.

use std::time::{Duration, SystemTime};

use crossbeam_channel::Receiver;
use parking_lot::Mutex;

use super::server::{Answer, Request, SECRET, keyed, serve, store};
use crate::replica::objects::{Condition, OUTAGE, Objects};
use crate::replica::s3::S3;

fn scripted(replies: Vec<Answer>) -> (S3, Receiver<Request>) {
    let replies = Mutex::new(replies.into_iter());
    let (url, requests) = serve(move |_| replies.lock().next().unwrap());
    (store(&keyed(&url)), requests)
}

fn error(status: u16, code: &str) -> Answer {
    Answer::error(status, code)
}

#[test]
fn a_conflict_and_a_slow_down_are_tried_again_and_a_failed_condition_is_not() {
    let replies = [
        error(409, "ConditionalRequestConflict"),
        error(503, "SlowDown"),
        Answer::ok(""),
        error(412, "PreconditionFailed"),
    ];
    let (store, server) = scripted(replies.into());
    assert!(store.put("k", b"1", Condition::Absent).unwrap().is_some());
    assert!(store.put("k", b"2", Condition::Absent).unwrap().is_none());
    assert!(
        server
            .try_iter()
            .map(|request| request.header("if-none-match") == Some("*"))
            .eq([true; 4])
    );
    let metrics = store.traffic.read();
    assert_eq!((metrics.writes, metrics.errors), (4, 2));
}

#[test]
fn a_list_follows_its_continuation() {
    let page = |key: &str, rest: &str| {
        let entry = format!(
            "<Key>p/{key}</Key><ETag>t</ETag><Size>0</Size><LastModified>2026-01-01T00:00:00Z</LastModified>"
        );
        Answer::ok(format!(
            r#"<ListBucketResult xmlns="http://s3.amazonaws.com/doc/2006-03-01/"><Contents>{entry}</Contents>{rest}</ListBucketResult>"#
        ))
    };
    let more = "<IsTruncated>true</IsTruncated><NextContinuationToken>more</NextContinuationToken>";
    let (store, server) = scripted(vec![
        page("a", more),
        page("b", "<IsTruncated>false</IsTruncated>"),
    ]);
    assert_eq!(store.list("", None, 10).unwrap(), ["a", "b"]);
    assert!(server.iter().nth(1).unwrap().query("continuation-token") == Some("more".into()));
}

#[test]
fn a_refusal_is_no_outage_and_no_missing_key_and_quotes_no_secret() {
    for (status, code) in [(403, "SignatureDoesNotMatch"), (404, "NoSuchBucket")] {
        let error = scripted(vec![error(status, code)])
            .0
            .get("k")
            .err()
            .unwrap();
        let text = error.to_string();
        assert!(
            error.kind() != OUTAGE && text.contains(code) && !text.contains(SECRET),
            "{text}"
        );
    }
}

#[test]
fn a_refusal_names_its_real_cause() {
    let dated = |minutes: u64| {
        let time = jiff::Timestamp::try_from(SystemTime::now() + Duration::from_secs(minutes * 60));
        let date =
            jiff::fmt::rfc2822::DateTimePrinter::new().timestamp_to_rfc9110_string(&time.unwrap());
        error(403, "AccessDenied").with("date", &date.unwrap())
    };
    for (answer, cause) in [
        (
            error(400, "ExpiredToken"),
            "the credentials from AWS_ACCESS_KEY_ID have expired",
        ),
        (dated(40), "clock is 40 minutes behind"),
        (dated(0), "were refused"),
        (error(301, "PermanentRedirect"), "another region"),
    ] {
        let error = scripted(vec![answer]).0.get("k").err().unwrap();
        assert!(
            error.kind() != OUTAGE && error.to_string().contains(cause),
            "{error}"
        );
    }
}

#[test]
fn a_body_that_stalls_is_given_up_and_asked_for_again() {
    let stalled = Answer {
        stalls: true,
        ..Answer::ok("whole")
    };
    let (store, _) = scripted(vec![stalled, Answer::ok("whole")]);
    assert_eq!(store.get("k").unwrap().unwrap().bytes, b"whole");
    assert_eq!(store.traffic.read().errors, 1);
}

#[test]
fn a_proxy_carries_the_requests_and_the_bucket_may_be_in_the_hosts_name() {
    let (proxy, requests) = serve(|_| Answer::ok(""));
    let mut variables = keyed("http://store.test");
    variables.extend([
        ("HTTP_PROXY", proxy),
        ("REJOIN_STORE_ADDRESSING_STYLE", "virtual".into()),
    ]);
    store(&variables).get("k").unwrap();
    let request = requests.try_iter().last().unwrap();
    assert_eq!(request.header("host"), Some("bucket.store.test"));
    assert!(request.path().ends_with("/p/k") && !request.path().contains("/bucket/"));
}

#[test]
fn a_host_that_is_exempt_is_reached_without_the_proxy() {
    let ((proxy, proxied), (url, direct)) = (serve(|_| Answer::ok("")), serve(|_| Answer::ok("")));
    let mut variables = keyed(&url);
    variables.extend([
        ("http_proxy", proxy),
        ("NO_PROXY", "other.test, 127.0.0.1".into()),
    ]);
    store(&variables).get("k").unwrap();
    assert_eq!((proxied.len(), direct.len()), (0, 1));
}
