//! `rejoin serve --metrics`: `/metrics` for Prometheus, and `/ready` for whoever routes to us.

use std::io::{self, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rejoin::Host;
use rejoin::web::http::{self, Request, Response, StatusCode};

/// A client that says nothing holds one of these for `PATIENCE`.
const THREADS: usize = 4;
const PATIENCE: Duration = Duration::from_secs(2);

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
    crate::report::note(&format!(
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
    let request = http::read_request(&mut BufReader::new(input))?;
    let response = match &request {
        Some(request) => respond(request, host, readiness),
        None => Response::text(StatusCode::BAD_REQUEST, "this is not an HTTP request\n"),
    };
    stream.write_all(&response.to_bytes(request.as_ref()))
}

fn respond(request: &Request, host: &Host, readiness: &Readiness) -> Response {
    let exposition = "text/plain; version=0.0.4; charset=utf-8";
    Response::unless_read(request).unwrap_or_else(|| match request.uri().path() {
        "/metrics" => Response::new(StatusCode::OK).body(exposition, host.metrics().to_string()),
        "/ready" if readiness.0.load(SeqCst) => match host.check_ready() {
            Ok(()) => Response::text(StatusCode::OK, "ready\n"),
            Err(cause) => Response::text(
                StatusCode::SERVICE_UNAVAILABLE,
                format!("not ready: {cause}\n"),
            ),
        },
        "/ready" => Response::text(StatusCode::SERVICE_UNAVAILABLE, "not ready\n"),
        _ => Response::text(
            StatusCode::NOT_FOUND,
            "there are GET /metrics and GET /ready\n",
        ),
    })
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
