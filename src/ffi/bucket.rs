//! The options of `rejoin_config_set_bucket`, and credentials from a callback.

use std::ffi::{CStr, c_char, c_void};

use serde::Deserialize;

use super::boundary::{duration, parse_options};
use super::status::{Failure, outcome_of, rejoin_status};
use super::user_data::UserData;
use crate::{BucketCredentials, Replication, ReplicationMode};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Options {
    mode: Option<Mode>,
    lease_ms: Option<u64>,
    advertise: Option<String>,
    cache_bytes: Option<u64>,
    instance_role: Option<bool>,
}

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "camelCase")]
enum Mode {
    Shared,
    Backup,
}

pub(super) fn replication(url: &str, options: &str) -> Result<Replication, Failure> {
    let options: Options = parse_options(options)?;
    let mut replication = Replication::new(url)?;
    if options.mode == Some(Mode::Backup) {
        replication = replication.mode(ReplicationMode::Backup);
    }
    if let Some(millis) = options.lease_ms {
        replication = replication.lease(duration(millis));
    }
    if let Some(url) = options.advertise {
        replication = replication.advertise(url);
    }
    if let Some(bytes) = options.cache_bytes {
        replication = replication.cache_bytes(bytes);
    }
    if options.instance_role == Some(true) {
        replication = replication.instance_role();
    }
    Ok(replication)
}

pub(super) fn with_credentials(
    replication: Replication,
    callback: extern "C-unwind" fn(*mut c_void, *mut c_char, usize) -> rejoin_status,
    data: UserData,
) -> Replication {
    replication.credentials(move || {
        let mut json = vec![0; 64 << 10];
        outcome_of(|| callback(data.get(), json.as_mut_ptr().cast(), json.len()))?;
        Ok(BucketCredentials::from_json(
            CStr::from_bytes_until_nul(&json)?.to_bytes(),
        )?)
    })
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader, Write};
    use std::net::TcpListener;

    use crossbeam_channel::Receiver;

    use super::super::status::REJOIN_OK;
    use super::*;
    use crate::Host;

    /// An empty bucket. Returns its URL, and the first line of each request.
    fn empty_bucket() -> (String, Receiver<String>) {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let (seen, requests) = crossbeam_channel::unbounded();
        std::thread::spawn(move || {
            for stream in listener.incoming() {
                let mut stream = stream.unwrap();
                let lines = BufReader::new(&stream).lines().map_while(Result::ok);
                let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
                drop(seen.send(head.into_iter().next().unwrap_or_default()));
                let reply = b"HTTP/1.1 404 X\r\nconnection: close\r\n\r\n<Code>NoSuchKey</Code>";
                drop(stream.write_all(reply));
            }
        });
        (url, requests)
    }

    /// Gives the string that is its user data.
    extern "C-unwind" fn copy(text: *mut c_void, json: *mut c_char, room: usize) -> rejoin_status {
        // SAFETY: `open` passes a static C string, and the library `room` bytes to write.
        let (text, json) = unsafe {
            let text = CStr::from_ptr(text.cast()).to_bytes_with_nul();
            (text, std::slice::from_raw_parts_mut(json.cast(), room))
        };
        json[..text.len()].copy_from_slice(text);
        REJOIN_OK
    }

    fn open(url: &str, json: &'static CStr) -> crate::Result<()> {
        let variable = |name: &str| match name {
            "AWS_ENDPOINT_URL" => Some(url.to_owned()),
            "AWS_ACCESS_KEY_ID" | "AWS_SECRET_ACCESS_KEY" => Some("unused".into()),
            _ => None,
        };
        let bucket = Replication::with_variables("s3://bucket", variable)?;
        let data = UserData::new(json.as_ptr().cast_mut().cast(), None);
        let builder = Host::builder().replicate(with_credentials(bucket, copy, data));
        let dir = tempfile::tempdir().unwrap();
        builder.read_only(true).open(dir.path())?.check_ready()
    }

    #[test]
    fn requests_are_signed_with_what_the_callback_writes() {
        let (url, requests) = empty_bucket();
        let json = cr#"{"AccessKeyId": "from-c", "SecretAccessKey": "s", "SessionToken": "pass", "Expiration": "2100-01-01T00:00:00Z"}"#;
        open(&url, json).unwrap();
        let request = requests.try_recv().unwrap();
        assert!(request.contains("X-Amz-Credential=from-c%2F"), "{request}");
        assert!(request.contains("X-Amz-Security-Token=pass"), "{request}");
    }

    #[test]
    fn what_is_no_key_is_neither_sent_nor_quoted() {
        let (url, requests) = empty_bucket();
        let error = open(&url, c"hunter2").unwrap_err().to_string();
        assert!(error.contains("no JSON with AccessKeyId"), "{error}");
        assert!(!error.contains("hunter2") && requests.is_empty());
    }
}
