//! An agent that streams from an OpenAI-style endpoint, such as that of a local llama.cpp or Ollama
//! server. It asks before it runs a command, stops in mid-read when it is cancelled, and has its
//! conversation back after a restart.
//!
//! Name its binary as an editor's agent command:
//!
//! ```sh
//! model_agent 127.0.0.1:11434 MODEL sessions
//! ```

mod agent;
mod http;
mod model;
#[cfg(test)]
mod tests;

use rejoin::{BoxError, Host, Server};

use self::agent::Assistant;
use self::model::Model;

fn main() -> Result<(), BoxError> {
    rejoin::silence_panics();
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [address, name, dir] = arguments.as_slice() else {
        return Err("usage: model_agent HOST:PORT MODEL DIR".into());
    };
    let host = open_host(Model::new(address, name), dir.as_ref())?;
    Ok(Server::new(host).serve_stdio()?)
}

fn open_host(model: Model, dir: &std::path::Path) -> rejoin::Result<Host> {
    Host::builder()
        .agent("assistant", move |context| {
            Ok(Assistant::new(context, model.clone()))
        })
        .open(dir)
}
