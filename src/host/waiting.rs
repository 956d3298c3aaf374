//! Tells where sessions stand, and waits until they are idle or need someone.

use std::time::{Duration, Instant};

use super::sessions::Host;
use crate::error::{Error, Result};
use crate::id::{SessionId, TurnId};
use crate::journal::Journal;
use crate::session::{kind, outlook};
use crate::transcript::{HOST_DIED, Report, Reporter, Standing};

/// Another process may be the writer, and that tells nobody of a record.
const LOOK_INTERVAL: Duration = Duration::from_millis(50);
/// How many records a step backwards takes.
const STRIDE: u64 = 2048;

impl Host {
    /// Where a session stands now, whichever process runs it. Of an idle one it has the last turn's
    /// answer. Nothing is written, and no agent is started.
    pub fn report(&self, id: &SessionId) -> Result<Report> {
        report(id, &*self.journal(id)?)
    }

    /// Waits until at least one of the sessions is idle, with no prompt queued, or needs someone.
    /// Returns the report of each that is so, and none after `timeout`.
    ///
    /// ```
    /// use std::time::Duration;
    /// use rejoin::transcript::Standing;
    /// use rejoin::{Approver, Deadline, Host, agents::Counter};
    ///
    /// let host = Host::builder().agent("counter", Counter::start).in_memory()?;
    /// let session = host.create("/")?;
    /// session.prompt("increment", Approver::allow_all(), Deadline::Never)?.wait()?;
    /// let reports = host.wait(&[session.id().clone()], Duration::MAX)?;
    /// assert_eq!((reports[0].standing, &*reports[0].answer), (Standing::Done, "count: 1"));
    /// # Ok::<(), rejoin::Error>(())
    /// ```
    pub fn wait(&self, ids: &[SessionId], timeout: Duration) -> Result<Vec<Report>> {
        let journals = ids.iter().map(|id| self.journal(id));
        let (journals, start) = (journals.collect::<Result<Vec<_>>>()?, Instant::now());
        loop {
            let reports = ids.iter().zip(&journals).map(|(id, own)| report(id, own));
            let mut reports = reports.collect::<Result<Vec<_>>>()?;
            reports.retain(|report| report.standing != Standing::Working);
            let left = timeout.saturating_sub(start.elapsed());
            if !reports.is_empty() || ids.is_empty() || left.is_zero() {
                return Ok(reports);
            }
            if self.inner.closed.wait_for(left.min(LOOK_INTERVAL)) {
                return Err(Error::Closed);
            }
        }
    }
}

fn report(id: &SessionId, journal: &Journal) -> Result<Report> {
    // A writer that comes or goes meanwhile must not make its turn seem orphaned.
    let had_writer = journal.has_writer()?;
    journal.refresh()?;
    let (end, open) = (journal.summary().appended, journal.open_turns());
    let has_writer = had_writer || journal.has_writer()?;
    let asking = open.iter().find(|(_, has_question)| *has_question);
    let turn = match (asking.or(open.last()), journal.latest(kind::TURN_COMPLETED)) {
        (Some((turn, _)), _) => Some(*turn),
        (None, Some(offset)) if offset <= journal.high() => {
            journal.with_record(offset, |record| record.turn())?
        }
        (None, _) => None,
    };
    let mut reporter = Reporter::of(turn);
    let is_busy = || !open.is_empty() || outlook::queued(journal, true) > 0;
    // A host of this process may have started the next prompt since its turns were read.
    let has_moved = || journal.summary().appended != end || journal.high() < end;
    if has_writer && asking.is_none() && (is_busy() || has_moved()) {
        return Ok(reporter.report(id, None));
    }
    let Some(turn) = turn else {
        let standing = Standing::Done;
        return Ok(Report {
            standing,
            ..reporter.report(id, None)
        });
    };
    let mut cursor = journal.cursor(start_of(journal, turn)?)?;
    while !reporter.has_ended() && cursor.has_next() {
        reporter.push(&cursor.read()?, &mut |_| {});
    }
    let is_asking = has_writer && asking.is_some();
    let mut report = reporter.report(id, reporter.asked().into_iter().find(|_| is_asking));
    if report.standing == Standing::Working && !has_writer {
        (report.standing, report.error) = (Standing::Failed, Some(HOST_DIED.to_owned()));
    } else if is_asking && report.asked.is_none() {
        report.standing = Standing::Working;
    }
    Ok(report)
}

fn start_of(journal: &Journal, turn: TurnId) -> Result<u64> {
    let latest = journal.latest(kind::TURN_STARTED).unwrap_or(0);
    let mut before = latest.min(journal.high()) + 1;
    while before > 1 {
        let from = before.saturating_sub(STRIDE).max(1);
        let mut cursor = journal.cursor(from)?;
        while cursor.offset() < before && cursor.has_next() {
            let record = cursor.read()?;
            if record.kind() == kind::TURN_STARTED && record.turn() == Some(turn) {
                return Ok(record.offset().get());
            }
        }
        before = from;
    }
    Ok(1)
}
