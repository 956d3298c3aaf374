//! An ACP client that does as little as it can, so that what is measured is the other end.

use std::io::{Read, Write};

use rejoin::serde_json::{self, Value, json};

use super::workload::text;
use super::{Result, ensure};

pub struct Client<R, W> {
    input: R,
    output: W,
    buffer: Vec<u8>,
    /// The part of `buffer` that is read but not handed out.
    unread: std::ops::Range<usize>,
    pub bytes_read: usize,
}

impl<R: Read, W: Write> Client<R, W> {
    /// It has said nothing yet.
    pub fn new(input: R, output: W) -> Self {
        Self {
            input,
            output,
            buffer: vec![0; 128 << 10],
            unread: 0..0,
            bytes_read: 0,
        }
    }

    pub fn say(&mut self, line: &str) -> Result<()> {
        Ok(self.output.write_all(format!("{line}\n").as_bytes())?)
    }

    pub fn connect(input: R, output: W) -> Result<Self> {
        let mut client = Self::new(input, output);
        client.call(
            "initialize",
            json!({"protocolVersion": 1, "clientCapabilities": {}}),
            |_| false,
        )?;
        Ok(client)
    }

    pub fn new_session(&mut self) -> Result<String> {
        let result = self.call("session/new", json!({"cwd": "/", "mcpServers": []}), |_| {
            false
        })?;
        Ok(result["sessionId"]
            .as_str()
            .ok_or("no session id")?
            .to_owned())
    }

    pub fn load(&mut self, session: &str, claim: impl FnMut(&[u8]) -> bool) -> Result<()> {
        self.call(
            "session/load",
            json!({"sessionId": session, "cwd": "/", "mcpServers": []}),
            claim,
        )
        .map(drop)
    }

    pub fn prompt(
        &mut self,
        session: &str,
        text: &str,
        claim: impl FnMut(&[u8]) -> bool,
    ) -> Result<()> {
        let params = json!({"sessionId": session, "prompt": [{"type": "text", "text": text}]});
        self.call("session/prompt", params, claim).map(drop)
    }

    /// Until the response, each line is offered to `claim`. Only those that it leaves are parsed.
    pub fn call(
        &mut self,
        method: &str,
        params: Value,
        mut claim: impl FnMut(&[u8]) -> bool,
    ) -> Result<Value> {
        let request = json!({"jsonrpc": "2.0", "id": method, "method": method, "params": params});
        self.say(&request.to_string())?;
        loop {
            let line = self.line()?;
            if !claim(line) {
                let mut message: Value = serde_json::from_slice(line)?;
                if message["id"] == method {
                    ensure(
                        message["error"].is_null(),
                        &format!("{method}: {}", message["error"]),
                    )?;
                    return Ok(message["result"].take());
                }
            }
        }
    }

    #[inline]
    pub fn line(&mut self) -> Result<&[u8]> {
        loop {
            if let Some(len) = memchr::memchr(b'\n', &self.buffer[self.unread.clone()]) {
                let start = self.unread.start;
                self.unread.start += len + 1;
                return Ok(&self.buffer[start..start + len]);
            }
            self.buffer.copy_within(self.unread.clone(), 0);
            let kept = self.unread.len();
            let read = self.input.read(&mut self.buffer[kept..])?;
            ensure(read > 0, "the connection ended, or a line is too long")?;
            self.bytes_read += read;
            self.unread = 0..kept + read;
        }
    }
}

/// Claims each line that carries the text of the next record. After a lost one it claims too few.
#[derive(Default)]
pub struct Updates {
    count: usize,
    /// Where the text was in the line before.
    column: usize,
}

impl Updates {
    #[inline]
    pub fn claim(&mut self, line: &[u8]) -> bool {
        let wanted = text(self.count).as_bytes();
        if line.get(self.column..self.column + wanted.len()) != Some(wanted) {
            let Some(column) = memchr::memmem::find(line, wanted) else {
                return false;
            };
            self.column = column;
        }
        self.count += 1;
        true
    }

    pub fn expect(&self, sent: usize) -> Result<()> {
        ensure(
            self.count == sent,
            &format!("of {sent} updates {} arrived in order", self.count),
        )
    }
}
