//! `rejoin serve --metrics`: `/metrics` for Prometheus, and `/ready` for whoever routes to us.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rejoin::Host;

/// A client that says nothing holds one of these for `PATIENCE`.
const THREADS: usize = 4;
const PATIENCE: Duration = Duration::from_secs(2);
const LONGEST_REQUEST: u64 = 16 << 10;

/// Whether clients are being accepted.
#[derive(Clone, Default)]
pub struct Readiness(Arc<AtomicBool>);

impl Readiness {
    pub fn set(&self, is_ready: bool) {
        self.0.store(is_ready, SeqCst);
    }
}

/// It serves for as long as the process lives.
pub fn listen(address: &str, host: &Host, readiness: &Readiness) -> Result<()> {
    let listener =
        Arc::new(TcpListener::bind(address).with_context(|| format!("--metrics {address}"))?);
    crate::note(&format!(
        "metrics on http://{}/metrics",
        listener.local_addr()?
    ));
    for _ in 0..THREADS {
        let (listener, host, readiness) = (Arc::clone(&listener), host.clone(), readiness.clone());
        std::thread::Builder::new().spawn(move || {
            for stream in listener.incoming() {
                match stream {
                    // A client that has gone needs no report.
                    Ok(stream) => drop(answer(&stream, &host, &readiness)),
                    // With no descriptor left, this loop would spin.
                    Err(_) => std::thread::sleep(Duration::from_millis(50)),
                }
            }
        })?;
    }
    Ok(())
}

fn answer(mut stream: &TcpStream, host: &Host, readiness: &Readiness) -> io::Result<()> {
    stream.set_write_timeout(Some(PATIENCE))?;
    let input = Until {
        stream,
        deadline: Instant::now() + PATIENCE,
    };
    let lines = BufReader::new(input.take(LONGEST_REQUEST)).lines();
    let head: Vec<String> = lines
        .take_while(|line| !line.as_ref().is_ok_and(String::is_empty))
        .collect::<io::Result<_>>()?;
    let mut words = head
        .first()
        .into_iter()
        .flat_map(|line| line.split([' ', '?']));
    let method = words.next();
    let (status, body) = match (method, words.next()) {
        (Some("GET" | "HEAD"), Some("/metrics")) => ("200 OK", host.metrics().to_string()),
        (Some("GET" | "HEAD"), Some("/ready")) if readiness.0.load(SeqCst) => {
            ("200 OK", "ready\n".into())
        }
        (Some("GET" | "HEAD"), Some("/ready")) => ("503 Service Unavailable", "not ready\n".into()),
        _ => (
            "404 Not Found",
            "there are GET /metrics and GET /ready\n".into(),
        ),
    };
    let kind = "text/plain; version=0.0.4; charset=utf-8";
    let head = format!(
        "HTTP/1.1 {status}\r\nContent-Type: {kind}\r\nContent-Length: {}\r\nConnection: close\r\n\r\n",
        body.len()
    );
    stream.write_all((head + if method == Some("HEAD") { "" } else { &body }).as_bytes())
}

/// Reads with one deadline for the whole request.
struct Until<'a> {
    stream: &'a TcpStream,
    deadline: Instant,
}

impl Read for Until<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        // A timeout of zero is an error, which is what is wanted by then.
        self.stream.set_read_timeout(Some(
            self.deadline.saturating_duration_since(Instant::now()),
        ))?;
        self.stream.read(buffer)
    }
}
