//! A store of your own: every session in one file, which only grows. Each run adds a note to the
//! same session.
//!
//! ```sh
//! cargo run --example log_store -- sessions.log
//! cargo test --example log_store   # the conformance suite, on a simulated disk
//! ```

mod disk;
mod store;
#[cfg(test)]
mod tests;

use rejoin::{BoxError, Host};

fn main() -> Result<(), BoxError> {
    let path = std::env::args_os().nth(1).ok_or("usage: log_store FILE")?;
    let store = store::LogStore::open(disk::open(path.as_ref())?)?;
    let host = Host::builder().open_store(store)?;
    let session = match host.list()?.first() {
        Some(latest) => host.open(&latest.id)?,
        None => host.create("/")?,
    };
    let offset = session.append("note", r#"{"text":"hello"}"#)?;
    host.shutdown()?;
    println!("session {} now has {offset} records", session.id());
    Ok(())
}
