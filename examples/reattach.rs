//! A client leaves in the middle of a turn and comes back. What it saw, in two pieces, is exactly
//! the journal.

use std::path::Path;

use rejoin::agents::Counter;
use rejoin::client::{Client, ClientEvent, Endpoint};
use rejoin::{Attach, BoxError, Event, Host, Record, RecordBuf, Server, SessionId, kind};

fn main() -> Result<(), BoxError> {
    rejoin::silence_panics();
    let dir = tempfile::tempdir()?;
    let host = Host::builder()
        .agent("counter", Counter::start)
        .open(dir.path())?;
    let socket = dir.path().join(".socket");
    let listener = Server::new(host.clone()).listen_unix(&socket)?;
    let mut seen: Vec<RecordBuf> = Vec::new();

    let client = Client::create(Endpoint::unix(&socket), dir.path())?;
    client.prompt("stream 200 5")?;
    read_until(&client, &mut seen, |record| {
        record.payload().contains(r#""20 ""#)
    })?;
    let (session, epoch) = (client.session().clone(), client.epoch());
    let last = seen.last().ok_or("nothing came")?.as_record().offset();
    drop(client);
    println!("streamed up to offset {last}, then dropped the client");

    let client = Client::resume(Endpoint::unix(&socket), &session, last.next(), Some(epoch))?;
    println!(
        "rejoined at offset {}, with {} turn still running",
        last.next(),
        host.stats().open_turns
    );
    let ending = read_until(&client, &mut seen, |record| {
        record.kind() == kind::TURN_COMPLETED
    })?;
    println!("the turn ended: {ending}");

    client.prompt("hold")?;
    read_until(&client, &mut seen, |record| {
        record.payload().contains("in_progress")
    })?;
    client.cancel()?;
    let ending = read_until(&client, &mut seen, |record| {
        record.kind() == kind::TURN_COMPLETED
    })?;
    println!("cancelled a held turn: {ending}");

    drop((client, listener));
    host.shutdown()?;
    let journal = reopen_and_read(dir.path(), &session)?;
    if seen != journal {
        return Err(format!(
            "the client saw {} records, which are not the journal's {}",
            seen.len(),
            journal.len()
        )
        .into());
    }
    println!(
        "reopened the directory: history plus live equals the journal, all {} records",
        journal.len()
    );
    Ok(())
}

/// Keeps records up to the first that is `wanted`, and returns its payload.
fn read_until(
    client: &Client,
    seen: &mut Vec<RecordBuf>,
    wanted: fn(Record<'_>) -> bool,
) -> Result<String, BoxError> {
    loop {
        if let ClientEvent::Record(record) = client.events().recv()? {
            seen.push(record.clone());
            if wanted(record.as_record()) {
                return Ok(record.as_record().payload().to_owned());
            }
        }
    }
}

fn reopen_and_read(dir: &Path, session: &SessionId) -> Result<Vec<RecordBuf>, BoxError> {
    let host = Host::builder().open(dir)?;
    let mut subscription = host.attach(session, Attach::from_start())?;
    let mut records = Vec::new();
    while let Event::Record(record) = subscription.recv()? {
        records.push(record.to_buf());
    }
    Ok(records)
}

#[test]
fn history_plus_live_equals_the_journal() -> Result<(), BoxError> {
    main()
}
