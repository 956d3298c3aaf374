//! The commands that work on stored sessions: `ls`, `log`, `verify`, `repair` and `rm`.

use std::io::{self, BufWriter, Write};
use std::path::Path;
use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Context, Result, bail, ensure};
use bytesize::ByteSize;
use indicatif::{ProgressBar, ProgressFinish};
use rejoin::{
    Attach, CloseReason, Error, Event, Host, Offset, Record, SessionId, SessionInfo, SessionState,
};
use serde_json::json;

use crate::args::Log;
use crate::keeper::{Keeper, Request, Route};
use crate::transcript::{Transcript, one_line};

pub fn read_only(dir: &Path) -> Result<Host> {
    Ok(Host::builder().read_only(true).open(dir)?)
}

/// A whole id, or a prefix of only one.
pub fn resolve(host: &Host, prefix: &str) -> Result<SessionId> {
    let mut matches = host.ids()?;
    matches.retain(|id| !prefix.is_empty() && id.as_str().starts_with(prefix));
    if matches.iter().any(|id| id.as_str() == prefix) {
        matches.retain(|id| id.as_str() == prefix);
    }
    matches.retain(|id| host.info(id).is_ok());
    ensure!(
        matches.len() < 2,
        "{} sessions start with {prefix:?}; give more of the id",
        matches.len()
    );
    matches
        .pop()
        .ok_or(Error::UnknownSession)
        .with_context(|| format!("{prefix:?}"))
}

pub fn list(dir: &Path, as_json: bool) -> Result<()> {
    let sessions = read_only(dir)?.list()?;
    let mut out = BufWriter::new(io::stdout().lock());
    if as_json {
        sessions.iter().try_for_each(|info| {
            writeln!(out, "{}", escape_controls(&json_line(info).to_string()))
        })?;
    } else if sessions.is_empty() {
        crate::note(&format!("no sessions in {}", dir.display()));
    } else {
        let header = ["ID", "TITLE", "AGENT", "STATE", "AGE", "SIZE"].map(str::to_owned);
        let rows: Vec<[String; 6]> = [header]
            .into_iter()
            .chain(sessions.iter().map(row))
            .collect();
        let width = |column: usize| {
            rows.iter()
                .map(|row| console::measure_text_width(&row[column]))
                .max()
                .unwrap_or(0)
        };
        let widths: [usize; 6] = std::array::from_fn(width);
        for row in &rows {
            let cells = row
                .iter()
                .zip(widths)
                .map(|(cell, width)| console::pad_str(cell, width, console::Alignment::Left, None));
            writeln!(out, "{}", cells.collect::<Vec<_>>().join("  ").trim_end())?;
        }
    }
    Ok(out.flush()?)
}

fn json_line(info: &SessionInfo) -> serde_json::Value {
    json!({
        "sessionId": info.id,
        "title": info.title,
        "agent": info.agent,
        "state": info.state,
        "cwd": info.cwd,
        "ts": info.updated.and_then(|time| u64::try_from(time.duration_since(UNIX_EPOCH).ok()?.as_millis()).ok()),
        "highWatermark": info.high_watermark,
        "bytes": info.bytes,
        "error": info.error.as_ref().map(Error::to_string),
    })
}

fn row(info: &SessionInfo) -> [String; 6] {
    let cell = |text: &Option<String>| {
        console::truncate_str(&one_line(text.as_deref().unwrap_or("-")), 40, "…").into_owned()
    };
    let state = match info.state {
        SessionState::Running => "running",
        SessionState::WaitingForApproval => "waiting for approval",
        SessionState::Damaged => "damaged",
        _ => "idle",
    };
    let age = info.updated.map(|time| {
        format!(
            "{:#}",
            indicatif::HumanDuration(time.elapsed().unwrap_or_default())
        )
    });
    [
        info.id.to_string(),
        cell(&info.title),
        cell(&info.agent),
        state.to_owned(),
        cell(&age),
        ByteSize(info.bytes).to_string(),
    ]
}

pub fn log(dir: &Path, args: &Log) -> Result<()> {
    let host = read_only(dir)?;
    let mut subscription = host.attach(
        &resolve(&host, &args.session)?,
        Attach::from_offset(Offset::new(args.from)),
    )?;
    let (mut out, mut transcript) = (BufWriter::new(io::stdout().lock()), Transcript::whole());
    let mut timeout = Duration::ZERO;
    loop {
        let event = subscription.recv_timeout(std::mem::take(&mut timeout));
        match event.inspect_err(|_| drop(transcript.end_line(&mut out)))? {
            Some(Event::Record(record)) if args.json => write_json(&mut out, &record)?,
            Some(Event::Record(record)) => transcript.write(&mut out, &record)?,
            Some(Event::CaughtUp) if !args.follow => break,
            Some(Event::Closed(CloseReason::Failed)) => {
                bail!("the session can no longer be read; try `rejoin verify`")
            }
            Some(Event::Closed(_)) => break,
            Some(_) => {}
            None => timeout = out.flush().map(|()| Duration::MAX)?,
        }
    }
    transcript.end_line(&mut out)?;
    Ok(out.flush()?)
}

fn write_json(out: &mut impl Write, record: &Record<'_>) -> io::Result<()> {
    let (offset, ts, kind, taint) = (
        record.offset(),
        record.ts(),
        json!(record.kind()),
        record.taint().as_str(),
    );
    write!(
        out,
        r#"{{"offset":{offset},"ts":{ts},"kind":{kind},"taint":"{taint}","payload":{}"#,
        escape_controls(record.payload())
    )?;
    record
        .turn()
        .map_or(Ok(()), |turn| write!(out, r#","turnId":{turn}"#))?;
    record.meta().map_or(Ok(()), |meta| {
        write!(out, r#","meta":{}"#, escape_controls(meta))
    })?;
    writeln!(out, "}}")
}

/// JSON lets DEL and the C1 controls stand raw in a string, and a terminal would act on them.
fn escape_controls(json: &str) -> std::borrow::Cow<'_, str> {
    let is_unsafe = |c: char| c.is_control() && c != '\t';
    if !json.contains(is_unsafe) {
        return json.into();
    }
    json.chars()
        .map(|c| {
            if is_unsafe(c) {
                format!("\\u{:04x}", u32::from(c))
            } else {
                c.into()
            }
        })
        .collect::<String>()
        .into()
}

/// It is drawn only if stderr is a terminal.
fn progress() -> impl FnMut(u64, u64) {
    let bar = ProgressBar::new(0).with_finish(ProgressFinish::AndClear);
    move |done, total| {
        bar.set_length(total);
        bar.set_position(done);
    }
}

pub fn verify(dir: &Path, session: Option<&str>) -> Result<()> {
    // A mistyped path must not pass for a sound backup.
    ensure!(dir.is_dir(), "there is no directory {}", dir.display());
    let host = read_only(dir)?;
    if let Some(prefix) = session {
        let id = resolve(&host, prefix)?;
        let records = host.verify(&id, progress())?;
        return Ok(writeln!(io::stdout(), "{id}: ok, {records} records")?);
    }
    let (mut ids, mut bad) = (host.ids()?, 0);
    ids.sort_unstable();
    for id in ids {
        match host.verify(&id, progress()) {
            Ok(records) => writeln!(io::stdout(), "{id}: ok, {records} records")?,
            Err(Error::UnknownSession) => {}
            Err(error) => {
                crate::note(&error.to_string());
                bad += 1;
            }
        }
    }
    ensure!(
        bad == 0,
        "{bad} of the sessions failed; `rejoin repair SESSION` keeps every record that can still be read"
    );
    Ok(())
}

pub fn repair(dir: &Path, prefix: &str) -> Result<()> {
    let id = resolve(&read_only(dir)?, prefix)?;
    let mut out = io::stdout();
    let Some(repair) = Host::builder().open(dir)?.repair(&id, progress())? else {
        return Ok(writeln!(out, "{id}: not damaged; nothing was changed")?);
    };
    writeln!(out, "{id}: kept {} records", repair.kept)?;
    for lost in &repair.lost {
        writeln!(
            out,
            "could not keep offsets {} to {}",
            lost.start(),
            lost.end()
        )?;
    }
    Ok(writeln!(
        out,
        "the damaged files are in {}",
        repair.set_aside.display()
    )?)
}

pub fn remove(dir: &Path, prefix: &str) -> Result<()> {
    let id = resolve(&read_only(dir)?, prefix)?;
    let mut removed = Host::builder()
        .open(dir)?
        .delete(&id)
        .map_err(anyhow::Error::from);
    if removed
        .as_ref()
        .is_err_and(|error| matches!(error.downcast_ref(), Some(Error::Locked(_))))
    {
        for keeper in Keeper::running(dir)?
            .into_iter()
            .filter(|keeper| !keeper.is_of_first_release())
        {
            let request = Request::Remove {
                session: id.to_string(),
            };
            if matches!(Route { keeper, request }.open(), Ok(Some(_))) {
                removed = Ok(());
                break;
            }
        }
    }
    removed
}
