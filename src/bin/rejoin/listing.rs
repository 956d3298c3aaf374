//! `rejoin ls`, and sessions as rows of a table.

use std::io::{self, BufWriter, IsTerminal, Write};
use std::path::Path;
use std::time::UNIX_EPOCH;

use anyhow::Result;
use bytesize::ByteSize;
use console::{Alignment, Style, Term, measure_text_width, pad_str, style, truncate_str};
use rejoin::{Error, Host, Owner, SessionId, SessionInfo, SessionState};
use serde_json::{Value, json};

use crate::sessions::escape_controls;
use crate::store::Source;
use crate::transcript::one_line;

const HEADER: [&str; 7] = ["ID", "TITLE", "AGENT", "STATE", "AGE", "SIZE", "FOLDER"];
const TITLE: usize = 1;
const STATE: usize = 3;
const FOLDER: usize = 6;
const WIDEST_CELL: usize = 40;
const NARROWEST_CELL: usize = 12;
const SHORTEST_ID: usize = 8;

type Row = [String; HEADER.len()];

/// The shortest prefixes that tell a directory's sessions apart.
pub struct ShortIds(Option<Vec<SessionId>>);

impl ShortIds {
    /// A script gets whole ids, which stay valid whatever sessions are added.
    pub fn for_stdout(host: &Host) -> Result<Self> {
        if !io::stdout().is_terminal() {
            return Ok(Self(None));
        }
        let mut ids = host.ids()?;
        ids.sort_unstable();
        Ok(Self(Some(ids)))
    }

    pub fn of<'a>(&self, id: &'a SessionId) -> &'a str {
        let Some(ids) = &self.0 else {
            return id.as_str();
        };
        let shared = |other: &SessionId| {
            let pairs = other.as_str().bytes().zip(id.as_str().bytes());
            pairs.take_while(|(a, b)| a == b).count()
        };
        let place = ids.partition_point(|other| other < id);
        let near = ids.iter().skip(place.saturating_sub(1)).take(3);
        let longest = near.filter(|other| *other != id).map(shared).max();
        let length = SHORTEST_ID.max(longest.unwrap_or(0) + 1);
        id.as_str().get(..length).unwrap_or(id.as_str())
    }
}

pub fn list(
    source: &Source,
    cwd: Option<&Path>,
    tenant: Option<Owner>,
    as_json: bool,
) -> Result<()> {
    let host = source.open(true)?;
    let mut sessions = match tenant {
        Some(owner) => host.tenant(owner).list()?,
        None => host.list()?,
    };
    let cwd = cwd.map(std::path::absolute).transpose()?;
    sessions.retain(|info| cwd.as_ref().is_none_or(|cwd| info.is_in_folder(cwd)));
    let mut out = BufWriter::new(io::stdout().lock());
    if as_json {
        for info in &sessions {
            writeln!(out, "{}", escape_controls(&json_line(info).to_string()))?;
        }
    } else if sessions.is_empty() {
        let of = cwd.map(|cwd| format!(" of {}", cwd.display()));
        let of = of.unwrap_or_default();
        let place = source
            .dir()
            .map_or("the bucket".into(), Path::to_string_lossy);
        crate::report::note(&format!("no sessions{of} in {place}"));
    } else {
        if io::stdout().is_terminal() {
            sessions.sort_by_key(|info| info.state != SessionState::WaitingForApproval);
        }
        for line in with_backups(table(&host, &sessions, 0)?, &sessions) {
            writeln!(out, "{line}")?;
        }
    }
    Ok(out.flush()?)
}

/// Adds a column if some backup is behind. A cause is never cut, though a terminal may wrap it.
fn with_backups(lines: Vec<String>, sessions: &[SessionInfo]) -> Vec<String> {
    let cause = |info: &SessionInfo| info.backup.as_ref()?.behind_because.clone();
    if !sessions.iter().any(|info| cause(info).is_some()) {
        return lines;
    }
    let cells = sessions.iter().map(|info| match cause(info) {
        Some(cause) => style(format!("behind: {}", one_line(&cause))).yellow(),
        None => style(info.backup.as_ref().map_or("-", |_| "ok").to_owned()),
    });
    let cells = [style("BACKUP".to_owned()).bold()].into_iter().chain(cells);
    let width = lines.iter().map(|line| measure_text_width(line)).max();
    let padded = |line| pad_str(line, width.unwrap_or(0), Alignment::Left, None);
    (lines.iter().zip(cells))
        .map(|(line, cell)| format!("{}  {cell}", padded(line)))
        .collect()
}

pub fn json_line(info: &SessionInfo) -> Value {
    let age = info
        .updated
        .and_then(|time| time.duration_since(UNIX_EPOCH).ok());
    json!({
        "sessionId": info.id,
        "title": info.title,
        "agent": info.agent,
        "owner": info.owner,
        "state": info.state,
        "cwd": info.cwd,
        "ts": age.and_then(|age| u64::try_from(age.as_millis()).ok()),
        "highWatermark": info.high_watermark,
        "bytes": info.bytes,
        "error": info.error.as_ref().map(Error::to_string),
        "backup": info.backup,
    })
}

/// A header, and a line for each session. In a terminal they leave `margin` columns free.
pub fn table(host: &Host, sessions: &[SessionInfo], margin: usize) -> Result<Vec<String>> {
    let ids = ShortIds::for_stdout(host)?;
    let mut rows = vec![HEADER.map(str::to_owned)];
    rows.extend(sessions.iter().map(|info| row(info, &ids)));
    let mut widths: [usize; HEADER.len()] = std::array::from_fn(|column| {
        let cells = rows.iter().map(|row| measure_text_width(&row[column]));
        cells.max().unwrap_or(0)
    });
    if let Some((_, columns)) = Term::stdout().size_checked() {
        let gaps = 2 * (widths.len() - 1) + margin;
        let wanted = widths.iter().sum::<usize>() + gaps;
        for _ in usize::from(columns)..wanted {
            let is_folder_wider = widths[FOLDER] > NARROWEST_CELL.max(widths[TITLE] * 2 / 3);
            let wider = if is_folder_wider { FOLDER } else { TITLE };
            widths[wider] -= usize::from(widths[wider] > NARROWEST_CELL);
        }
    }
    let states = [None]
        .into_iter()
        .chain(sessions.iter().map(|info| Some(info.state)));
    let lines = rows.iter().zip(states);
    Ok(lines
        .map(|(row, state)| line(row, &widths, state))
        .collect())
}

/// The header has no state.
fn line(row: &Row, widths: &[usize], state: Option<SessionState>) -> String {
    let cell = |column: usize| {
        let (text, width) = (&row[column], widths[column]);
        let text = match column {
            FOLDER => end_of(text, width).into(),
            _ => pad_str(text, width, Alignment::Left, Some("…")),
        };
        let style = match (state, column) {
            (None, _) => Style::new().bold(),
            (Some(SessionState::WaitingForApproval), STATE) => Style::new().yellow().bold(),
            (Some(SessionState::Running), STATE) => Style::new().green(),
            (Some(SessionState::Damaged), STATE) => Style::new().red(),
            _ => Style::new(),
        };
        style.apply_to(text).to_string()
    };
    (0..row.len()).map(cell).collect::<Vec<_>>().join("  ")
}

/// The end of a path says most.
fn end_of(path: &str, width: usize) -> String {
    if measure_text_width(path) <= width {
        return path.to_owned();
    }
    let reversed: String = path.chars().rev().collect();
    truncate_str(&reversed, width, "…").chars().rev().collect()
}

fn row(info: &SessionInfo, ids: &ShortIds) -> Row {
    let cell = |text: Option<&str>| {
        truncate_str(&one_line(text.unwrap_or("-")), WIDEST_CELL, "…").into_owned()
    };
    let state = match info.state {
        SessionState::Running => "running",
        SessionState::WaitingForApproval => "waiting for approval",
        SessionState::Damaged => "damaged",
        _ => "idle",
    };
    let age = info.updated.map(|time| time.elapsed().unwrap_or_default());
    let age = age.map(|age| format!("{:#}", indicatif::HumanDuration(age)));
    [
        ids.of(&info.id).to_owned(),
        cell(info.title.as_deref()),
        cell(info.agent.as_deref()),
        state.to_owned(),
        cell(age.as_deref()),
        ByteSize(info.bytes).to_string(),
        info.cwd.as_deref().map_or_else(|| "-".to_owned(), folder),
    ]
}

/// As a person writes it.
pub fn folder(path: &Path) -> String {
    let home = dirs::home_dir().filter(|home| home.parent().is_some());
    let shown = match home.and_then(|home| path.strip_prefix(home).ok()) {
        Some(rest) => Path::new("~").join(rest).components().collect(),
        None => path.to_owned(),
    };
    one_line(&shown.to_string_lossy())
}
