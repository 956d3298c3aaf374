//! As much of HTTP/1.1 as one streamed POST needs. For TLS, use an HTTP crate that lets you close
//! its socket from another thread.

use std::io::{self, BufRead, BufReader, ErrorKind, Read, Take, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::time::Duration;

/// A cancel cannot interrupt a connect, so that is kept short.
const CONNECTING: Duration = Duration::from_secs(3);
const SILENCE: Duration = Duration::from_secs(300);
const RESPONSE_BYTES: u64 = 64 << 20;
const QUOTED_BYTES: u64 = 500;

pub fn connect(address: &str) -> io::Result<TcpStream> {
    let mut connected = Err(ErrorKind::NotFound.into());
    for candidate in address.to_socket_addrs()? {
        connected = connected.or_else(|_| TcpStream::connect_timeout(&candidate, CONNECTING));
    }
    let socket = connected?;
    socket.set_read_timeout(Some(SILENCE))?;
    socket.set_write_timeout(Some(SILENCE))?;
    Ok(socket)
}

/// Returns the response's body, as it comes. Any status but 200 is an error.
pub fn post(mut socket: TcpStream, host: &str, path: &str, json: &str) -> io::Result<impl BufRead> {
    let request = format!(
        "POST {path} HTTP/1.1\r\nHost: {host}\r\nConnection: close\r\n\
         Content-Type: application/json\r\nContent-Length: {}\r\n\r\n{json}",
        json.len(),
    );
    socket.write_all(request.as_bytes())?;

    let mut response = BufReader::new(socket.take(RESPONSE_BYTES));
    let status = read_line(&mut response)?;
    let mut is_chunked = false;
    loop {
        let header = read_line(&mut response)?.to_ascii_lowercase();
        if header.is_empty() {
            break;
        }
        is_chunked |= header.starts_with("transfer-encoding:") && header.ends_with("chunked");
    }
    let body: Box<dyn Read> = if is_chunked {
        Box::new(Chunks(response.take(0)))
    } else {
        Box::new(response)
    };
    if status.split(' ').nth(1) != Some("200") {
        let mut reason = Vec::new();
        // The status is worth reporting even if the reason is cut short.
        drop(body.take(QUOTED_BYTES).read_to_end(&mut reason));
        let reason = String::from_utf8_lossy(&reason);
        return Err(io::Error::other(format!("`{status}`: {reason}")));
    }
    Ok(BufReader::new(body))
}

/// The limit is what remains of the present chunk.
struct Chunks<R>(Take<R>);

impl<R: BufRead> Read for Chunks<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.0.limit() == 0 {
            let mut line = read_line(self.0.get_mut())?;
            if line.is_empty() {
                // That was the end of the chunk before.
                line = read_line(self.0.get_mut())?;
            }
            let digits = line.split(';').next().unwrap_or_default();
            let len = u64::from_str_radix(digits, 16)
                .map_err(|_| io::Error::other("a chunk of the response has no length"))?;
            self.0.set_limit(len);
        }
        self.0.read(buffer)
    }
}

fn read_line(reader: &mut impl BufRead) -> io::Result<String> {
    let mut line = String::new();
    if reader.read_line(&mut line)? == 0 {
        return Err(io::Error::other("the response broke off"));
    }
    Ok(line.trim_end().to_owned())
}
