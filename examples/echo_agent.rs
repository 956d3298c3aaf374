//! The shortest complete agent. Name its binary as an editor's agent command, and its sessions are
//! durable.

use rejoin::{Agent, Host, Prompt, Server, Turn};

struct Echo;

impl Agent for Echo {
    fn prompt(&mut self, prompt: Prompt, turn: Turn) {
        turn.start(move |work| {
            for word in prompt.text().split_inclusive(' ') {
                work.say(word)?; // Journaled, then streamed. After a cancel, `?` ends the work.
            }
            Ok("".into())
        });
    }
}

fn main() -> rejoin::Result<()> {
    rejoin::silence_panics();
    let dir = std::env::args_os().nth(1).unwrap_or("sessions".into());
    let host = Host::builder()
        .agent("echo", |_context| Ok(Echo))
        .open(dir)?;
    Server::new(host).serve_stdio()
}
