//! An HTTP server that answers as it is told, and also plays a proxy in front of itself.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;

use crossbeam_channel::Receiver;

use crate::replica::s3::{S3, Variables};

pub(super) const SECRET: &str = "a-made-up-secret";

pub(super) type Pairs = Vec<(&'static str, String)>;

#[derive(Clone)]
pub(super) struct Request {
    pub(super) method: String,
    target: String,
    headers: Vec<String>,
    pub(super) body: Vec<u8>,
}

impl Request {
    pub(super) fn path(&self) -> &str {
        self.target.split('?').next().unwrap()
    }

    pub(super) fn header(&self, name: &str) -> Option<&str> {
        (self.headers.iter()).find_map(|line| {
            let (own, value) = line.split_once(": ")?;
            own.eq_ignore_ascii_case(name).then_some(value)
        })
    }

    pub(super) fn query(&self, name: &str) -> Option<String> {
        let pairs = self.target.split_once('?')?.1.split('&');
        let mut pairs = pairs.map(|pair| pair.split_once('=').unwrap_or((pair, "")));
        Some(pairs.find(|(own, _)| *own == name)?.1.replace("%2F", "/"))
    }

    /// The id of the key that signed it.
    pub(super) fn signer(&self) -> String {
        let credential = self.query("X-Amz-Credential").unwrap();
        credential.split('/').next().unwrap().to_owned()
    }
}

pub(super) struct Answer {
    pub(super) status: u16,
    pub(super) headers: Pairs,
    pub(super) body: Vec<u8>,
    /// It sends half of the body, and then waits for the client to go.
    pub(super) stalls: bool,
}

impl Answer {
    pub(super) fn ok(body: impl Into<Vec<u8>>) -> Self {
        Self {
            status: 200,
            headers: vec![("etag", "\"t\"".into())],
            body: body.into(),
            stalls: false,
        }
    }

    pub(super) fn error(status: u16, code: &str) -> Self {
        let body = format!("<Error><Code>{code}</Code><Message>{SECRET}</Message></Error>");
        Self {
            status,
            ..Self::ok(body)
        }
    }

    pub(super) fn with(mut self, name: &'static str, value: &str) -> Self {
        self.headers.retain(|(own, _)| *own != name);
        self.headers.push((name, value.to_owned()));
        self
    }
}

/// Returns its URL, and each request before it is answered.
pub(super) fn serve(
    answer: impl Fn(&Request) -> Answer + Send + Sync + 'static,
) -> (String, Receiver<Request>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let (answer, (seen, requests)) = (Arc::new(answer), crossbeam_channel::unbounded());
    std::thread::spawn(move || {
        for stream in listener.incoming() {
            let (mut stream, answer, seen) = (
                BufReader::new(stream.unwrap()),
                answer.clone(),
                seen.clone(),
            );
            std::thread::spawn(move || {
                while let Some(request) = read(&mut stream) {
                    drop(seen.send(request.clone()));
                    let answer = match request.method.as_str() {
                        "CONNECT" => Answer::ok(""),
                        _ => answer(&request),
                    };
                    drop(stream.get_mut().write_all(&to_bytes(&answer)));
                }
            });
        }
    });
    (url, requests)
}

fn read(stream: &mut BufReader<TcpStream>) -> Option<Request> {
    let mut lines = stream.lines().map_while(Result::ok);
    let first = lines.next()?;
    let mut words = first.split(' ').map(str::to_owned);
    let mut request = Request {
        method: words.next()?,
        target: words.next()?,
        headers: lines.take_while(|line| !line.is_empty()).collect(),
        body: Vec::new(),
    };
    let length = request
        .header("content-length")
        .map_or(0, |own| own.parse().unwrap());
    stream.take(length).read_to_end(&mut request.body).ok()?;
    Some(request)
}

fn to_bytes(answer: &Answer) -> Vec<u8> {
    let (status, length) = (answer.status, answer.body.len());
    let headers = answer
        .headers
        .iter()
        .map(|(name, value)| [name, ": ", value, "\r\n"].concat());
    let headers: String = headers.collect();
    let head = format!("HTTP/1.1 {status} X\r\n{headers}content-length: {length}\r\n\r\n");
    let sent = if answer.stalls { length / 2 } else { length };
    [head.as_bytes(), &answer.body[..sent]].concat()
}

pub(super) fn keyed(endpoint: &str) -> Pairs {
    keyed_as("key", endpoint)
}

pub(super) fn keyed_as(id: &str, endpoint: &str) -> Pairs {
    vec![
        ("AWS_ENDPOINT_URL", endpoint.into()),
        ("AWS_ACCESS_KEY_ID", id.into()),
        ("AWS_SECRET_ACCESS_KEY", SECRET.into()),
        ("AWS_SESSION_TOKEN", SECRET.into()),
    ]
}

pub(super) fn lookup(pairs: &Pairs) -> impl Fn(&str) -> Option<String> {
    |name| Some(pairs.iter().rfind(|(own, _)| *own == name)?.1.clone())
}

pub(super) fn variables(pairs: &Pairs) -> Variables {
    Variables::read(&lookup(pairs))
}

pub(super) fn store(pairs: &Pairs) -> S3 {
    S3::new("s3://bucket/p", variables(pairs)).unwrap()
}
