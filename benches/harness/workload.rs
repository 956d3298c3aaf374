//! The records that every contender is given, the check that they arrived, and sessions that hold
//! them.

use std::path::Path;
use std::sync::LazyLock;

use rejoin::{
    Agent, Answer, Approver, Attach, Deadline, Event, Host, HostBuilder, Prompt, Session,
    SessionId, Turn,
};
use tempfile::TempDir;

use super::{Result, scratch};

pub const RECORD_BYTES: usize = 200;
pub const KIND: &str = "bench";
/// A prime, so that no loss of a batch or a page brings the cycle back into step.
const DISTINCT: usize = 251;
const HEAD: &str = r#"{"sessionUpdate":"agent_message_chunk","content":{"type":"text","text":""#;
const TAIL: &str = r#""}}"#;

static RECORDS: LazyLock<Vec<String>> = LazyLock::new(|| {
    let words = "the journal keeps what an agent said so that a client can leave and come back "
        .chars()
        .cycle();
    let record = |number| {
        let text: String = words
            .clone()
            .skip(number)
            .take(RECORD_BYTES - HEAD.len() - TAIL.len() - 4)
            .collect();
        format!("{HEAD}{number:03} {text}{TAIL}")
    };
    (0..DISTINCT).map(record).collect()
});

/// An ACP message chunk of exactly `RECORD_BYTES`.
#[inline]
pub fn record(number: usize) -> &'static str {
    &RECORDS[number % DISTINCT]
}

/// The text inside `record(number)`.
#[inline]
pub fn text(number: usize) -> &'static str {
    &record(number)[HEAD.len()..RECORD_BYTES - TAIL.len()]
}

/// Compares each record, whole, with the one that was sent in its place.
#[derive(Default)]
pub struct Arrivals {
    pub count: usize,
    wrong: usize,
}

impl Arrivals {
    #[inline]
    pub fn check(&mut self, bytes: &[u8]) {
        self.wrong += usize::from(bytes != record(self.count).as_bytes());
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
    pub fn replay(&self, host: &Host, mut visit: impl FnMut(&[u8])) -> Result<()> {
        let mut subscription =
            host.attach(&self.id, Attach::from_offset(rejoin::Offset::FIRST.next()))?;
        while let Event::Record(record) = subscription.recv()? {
            visit(record.payload().as_bytes());
            subscription
                .records()
                .for_each(|record| visit(record.payload().as_bytes()));
        }
        Ok(())
    }

    pub fn check(&self) -> Result<()> {
        let mut arrivals = Arrivals::default();
        self.replay(&self.reader()?, |bytes| arrivals.check(bytes))?;
        arrivals.expect(self.records)
    }
}

/// Checks a file of records laid end to end.
pub fn check_file(path: &Path, records: usize) -> Result<()> {
    use std::io::Read;
    let (mut file, mut buffer, mut arrivals) =
        (std::fs::File::open(path)?, Vec::new(), Arrivals::default());
    while file
        .by_ref()
        .take(320 * RECORD_BYTES as u64)
        .read_to_end(&mut buffer)?
        > 0
    {
        buffer
            .chunks(RECORD_BYTES)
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
