//! The records that every contender is given, the check that they arrived, and sessions that hold
//! them.

use std::path::Path;
use std::sync::LazyLock;

use rejoin::{
    Agent, Answer, Approver, Attach, Deadline, Event, Host, HostBuilder, Prompt, Session,
    SessionId, Turn,
};
use tempfile::TempDir;

use super::shared::payload::{self, DISTINCT, HEAD, TAIL};
use super::{Result, record_bytes, scratch};

pub const KIND: &str = "bench";
/// The records in a batch.
pub const BATCH: usize = 64;

/// The cycle, and as much of it again as lets a batch start anywhere.
static RECORDS: LazyLock<Vec<String>> = LazyLock::new(|| {
    let record = |number| payload::make(number % DISTINCT, record_bytes());
    (0..DISTINCT + BATCH).map(record).collect()
});

/// An ACP message chunk of exactly `record_bytes()`.
#[inline]
pub fn record(number: usize) -> &'static str {
    &RECORDS[number % DISTINCT]
}

/// `BATCH` records, from `record(first)` on.
#[inline]
pub fn batch(first: usize) -> &'static [String] {
    &RECORDS[first % DISTINCT..][..BATCH]
}

/// The text inside `record(number)`.
#[inline]
pub fn text(number: usize) -> &'static str {
    let record = record(number);
    &record[HEAD.len()..record.len() - TAIL.len()]
}

/// Compares each record, whole, with the one that was sent in its place.
#[derive(Default)]
pub struct Arrivals {
    pub count: usize,
    first: usize,
    wrong: usize,
}

impl Arrivals {
    /// For records that were sent from `record(first)` on.
    pub fn starting_at(first: usize) -> Self {
        Self {
            first,
            ..Self::default()
        }
    }

    #[inline]
    pub fn check(&mut self, bytes: &[u8]) {
        self.wrong += usize::from(bytes != record(self.first + self.count).as_bytes());
        self.count += 1;
    }

    pub fn expect(&self, sent: usize) -> Result<()> {
        if (self.count, self.wrong) == (sent, 0) {
            return Ok(());
        }
        Err(format!(
            "of {sent} records {} arrived, {} of them wrong",
            self.count, self.wrong
        )
        .into())
    }
}

/// An agent whose prompt is the number of records to stream.
pub struct Streamer;

impl Streamer {
    pub fn host() -> HostBuilder {
        Host::builder().agent("streamer", |_| Ok(Self))
    }
}

impl Agent for Streamer {
    fn prompt(&mut self, prompt: Prompt, turn: Turn) {
        turn.start(move |work| {
            (0..prompt.text().parse()?).try_for_each(|number| work.say(text(number)).map(drop))?;
            Ok(Answer::new(""))
        });
    }
}

/// A new session on disk. The fields are dropped in this order.
pub struct Live {
    pub session: Session,
    pub host: Host,
    dir: TempDir,
}

impl Live {
    pub fn new(builder: HostBuilder) -> Result<Self> {
        let dir = scratch()?;
        let host = builder.open(dir.path())?;
        Ok(Self {
            session: host.create("/")?,
            host,
            dir,
        })
    }

    #[inline]
    pub fn append(&self, number: usize) -> Result<()> {
        self.session.append(KIND, record(number))?;
        Ok(())
    }

    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    pub fn close(self, records: usize) -> Result<Stored> {
        self.host.shutdown()?;
        Ok(Stored {
            id: self.session.id().clone(),
            dir: self.dir,
            records,
        })
    }
}

/// A closed session that should hold `records`.
pub struct Stored {
    pub id: SessionId,
    dir: TempDir,
    pub records: usize,
}

impl Stored {
    pub fn appended(records: usize) -> Result<Self> {
        let live = Live::new(Host::builder())?;
        (0..records).try_for_each(|number| live.append(number))?;
        live.close(records)
    }

    pub fn packed(records: usize) -> Result<Self> {
        let stored = Self::appended(records)?;
        Host::builder()
            .open(stored.dir())?
            .pack(&stored.id, |_, _| {})?;
        Ok(stored)
    }

    /// The records are one turn's updates.
    pub fn streamed(records: usize) -> Result<Self> {
        let live = Live::new(Streamer::host())?;
        live.session
            .prompt(
                records.to_string().as_str(),
                Approver::deny_all(),
                Deadline::Never,
            )?
            .wait()?;
        live.close(records)
    }

    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    pub fn folder(&self) -> std::path::PathBuf {
        self.dir().join(self.id.as_str())
    }

    pub fn reader(&self) -> Result<Host> {
        Ok(Host::builder().read_only(true).open(self.dir())?)
    }

    /// Opens the files anew, and gives `visit` every appended record.
    #[inline]
    pub fn replay(&self, host: &Host, visit: impl FnMut(&[u8])) -> Result<()> {
        replay(host, &self.id, visit)
    }

    pub fn check(&self) -> Result<()> {
        let mut arrivals = Arrivals::default();
        self.replay(&self.reader()?, |bytes| arrivals.check(bytes))?;
        arrivals.expect(self.records)
    }
}

#[inline]
pub fn replay(host: &Host, id: &SessionId, mut visit: impl FnMut(&[u8])) -> Result<()> {
    let mut subscription = host.attach(id, Attach::from_offset(rejoin::Offset::FIRST.next()))?;
    while let Event::Record(record) = subscription.recv()? {
        visit(record.payload().as_bytes());
        subscription
            .records()
            .for_each(|record| visit(record.payload().as_bytes()));
    }
    Ok(())
}

/// Checks a file of records laid end to end.
pub fn check_file(path: &Path, records: usize) -> Result<()> {
    use std::io::Read;
    let (mut file, mut buffer, mut arrivals) =
        (std::fs::File::open(path)?, Vec::new(), Arrivals::default());
    while file
        .by_ref()
        .take(320 * record_bytes() as u64)
        .read_to_end(&mut buffer)?
        > 0
    {
        buffer
            .chunks(record_bytes())
            .for_each(|bytes| arrivals.check(bytes));
        buffer.clear();
    }
    arrivals.expect(records)
}

/// Drops a folder's files from the page cache. Only Linux has a call for that.
pub fn evict(folder: &Path) -> Result<()> {
    for entry in std::fs::read_dir(folder)? {
        let file = std::fs::File::open(entry?.path())?;
        file.sync_all()?;
        #[cfg(target_os = "linux")]
        rustix::fs::fadvise(&file, 0, None, rustix::fs::Advice::DontNeed)?;
    }
    Ok(())
}
