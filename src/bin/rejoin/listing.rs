//! `rejoin ls`, and sessions as rows of a table.

use std::io::{self, BufWriter, IsTerminal, Write};
use std::path::Path;
use std::time::UNIX_EPOCH;

use anyhow::Result;
use bytesize::ByteSize;
use console::{Alignment, Style, Term, measure_text_width, pad_str, style, truncate_str};
use rejoin::{Error, Host, Outcome, Owner, Project, SessionId, SessionInfo, SessionState};
use serde_json::{Value, json};

use crate::sessions::escape_controls;
use crate::store::Source;
use crate::transcript::one_line;

const WIDEST_CELL: usize = 40;
const SHORTEST_ID: usize = 8;
/// For a pipe, which has no width.
const USUAL_WIDTH: usize = 80;
const GAP: &str = "  ";

#[derive(Clone, Copy, PartialEq)]
enum Column {
    Id,
    Title,
    Agent,
    State,
    Queued,
    Parent,
    Age,
    Size,
    Folder,
}

const COLUMNS: [(Column, &str); 9] = [
    (Column::Id, "ID"),
    (Column::Title, "TITLE"),
    (Column::Agent, "AGENT"),
    (Column::State, "STATE"),
    (Column::Queued, "QUEUED"),
    (Column::Parent, "FORK OF"),
    (Column::Age, "AGE"),
    (Column::Size, "SIZE"),
    (Column::Folder, "FOLDER"),
];
/// In the order in which they make room.
const DISPENSABLE: [Column; 4] = [Column::Size, Column::Age, Column::Agent, Column::Folder];

/// One column's header and cells.
struct Cells {
    column: Column,
    texts: Vec<String>,
    width: usize,
}

impl Cells {
    /// How far it is cut before another column goes.
    fn least(&self) -> usize {
        self.width.min(match self.column {
            Column::Title => 16,
            Column::Folder => 12,
            Column::Agent => 8,
            _ => usize::MAX,
        })
    }
}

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
    shows_all: bool,
    as_json: bool,
) -> Result<()> {
    let host = source.open(true)?;
    let mut sessions = match tenant {
        Some(owner) => host.tenant(owner).list()?,
        None => host.list()?,
    };
    let cwd = cwd.map(std::path::absolute).transpose()?;
    let project = cwd.as_ref().map(Project::of);
    sessions.retain(|info| project.as_ref().is_none_or(|project| project.has(info)));
    let has_any = !sessions.is_empty();
    sessions.retain(|info| as_json || shows_all || info.was_prompted || info.error.is_some());
    let mut out = BufWriter::new(io::stdout().lock());
    if as_json {
        for info in &sessions {
            writeln!(out, "{}", escape_controls(&json_line(info).to_string()))?;
        }
    } else if sessions.is_empty() && has_any {
        crate::report::note("no session has been prompted; `rejoin ls --all` lists the others");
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
        "namedAgent": info.launch.name(),
        "state": info.state,
        "outcome": info.outcome,
        "queued": info.queued,
        "parent": info.parent,
        "cwd": info.cwd,
        "ts": age.and_then(|age| u64::try_from(age.as_millis()).ok()),
        "highWatermark": info.high_watermark,
        "bytes": info.bytes,
        "error": info.error.as_ref().map(Error::to_string),
        "backup": info.backup,
    })
}

/// A header, and a line for each session. They leave `margin` columns free.
pub fn table(host: &Host, sessions: &[SessionInfo], margin: usize) -> Result<Vec<String>> {
    let ids = ShortIds::for_stdout(host)?;
    let cells_of = |(column, header): (Column, &str)| {
        let cells = sessions.iter().map(|info| cell(info, column, &ids));
        let texts = Vec::from_iter([header.to_owned()].into_iter().chain(cells));
        let width = texts.iter().map(|text| measure_text_width(text)).max()?;
        let has_any = texts[1..].iter().any(|text| !text.is_empty());
        has_any.then_some(Cells {
            column,
            texts,
            width,
        })
    };
    let mut columns = Vec::from_iter(COLUMNS.into_iter().filter_map(cells_of));
    fit(&mut columns, width().saturating_sub(margin));
    let line = |row: usize| {
        let info = row.checked_sub(1).map(|place| &sessions[place]);
        let cells = columns.iter().map(|cells| draw(cells, row, info));
        Vec::from_iter(cells).join(GAP).trim_end().to_owned()
    };
    Ok((0..=sessions.len()).map(line).collect())
}

fn width() -> usize {
    let own = Term::stdout().size_checked();
    let own = own.map(|(_, columns)| usize::from(columns));
    let given = || std::env::var("COLUMNS").ok()?.parse().ok();
    own.or_else(given).unwrap_or(USUAL_WIDTH)
}

fn fit(columns: &mut Vec<Cells>, room: usize) {
    let total = |columns: &[Cells], width: fn(&Cells) -> usize| {
        let widths = columns.iter().map(|cells| width(cells) + GAP.len());
        widths.sum::<usize>().saturating_sub(GAP.len())
    };
    for column in DISPENSABLE {
        if total(columns, Cells::least) > room {
            columns.retain(|cells| cells.column != column);
        }
    }
    for _ in room..total(columns, |cells| cells.width) {
        let spare = |cells: &Cells| (cells.width - cells.least(), cells.column == Column::Title);
        if let Some(cells) = columns.iter_mut().max_by_key(|cells| spare(cells)) {
            cells.width -= usize::from(cells.width > "TITLE".len());
        }
    }
}

/// The header has no session.
fn draw(cells: &Cells, row: usize, info: Option<&SessionInfo>) -> String {
    let (text, width) = (&cells.texts[row], cells.width);
    let text = match cells.column {
        Column::Folder => end_of(text, width).into(),
        _ => pad_str(text, width, Alignment::Left, Some("…")),
    };
    let style = match info {
        None => Style::new().bold(),
        Some(info) if cells.column == Column::State => state(info).1,
        Some(_) => Style::new(),
    };
    style.apply_to(text).to_string()
}

/// An idle session shows how its last turn ended, unless that was in the usual way.
fn state(info: &SessionInfo) -> (&'static str, Style) {
    let style = Style::new();
    match (info.state, info.outcome) {
        (SessionState::Running, _) => ("running", style.green()),
        (SessionState::WaitingForApproval, _) => ("waiting for approval", style.yellow().bold()),
        (SessionState::Damaged, _) => ("damaged", style.red()),
        (_, Some(Outcome::Failed | Outcome::AgentDown)) => ("idle, failed", style.red()),
        (_, Some(Outcome::Cancelled)) => ("idle, cancelled", style),
        (_, Some(Outcome::Orphaned)) => ("idle, cut short", style.red()),
        _ => ("idle", style),
    }
}

/// The end of a path says most.
fn end_of(path: &str, width: usize) -> String {
    if measure_text_width(path) <= width {
        return path.to_owned();
    }
    let reversed: String = path.chars().rev().collect();
    truncate_str(&reversed, width, "…").chars().rev().collect()
}

/// A column whose cells are all empty is left out.
fn cell(info: &SessionInfo, column: Column, ids: &ShortIds) -> String {
    let cut = |text: Option<&str>| {
        truncate_str(&one_line(text.unwrap_or("-")), WIDEST_CELL, "…").into_owned()
    };
    match column {
        Column::Id => ids.of(&info.id).to_owned(),
        Column::Title => cut(info.title.as_deref()),
        Column::Agent => cut(info.launch.name().or(info.agent.as_deref())),
        Column::State => state(info).0.to_owned(),
        Column::Queued if info.queued == 0 => String::new(),
        Column::Queued => info.queued.to_string(),
        Column::Parent => {
            let parent = info.parent.as_ref().map_or("", SessionId::as_str);
            parent.chars().take(SHORTEST_ID).collect()
        }
        Column::Age => {
            let age = info.updated.map(|time| time.elapsed().unwrap_or_default());
            let age = age.map(|age| format!("{:#}", indicatif::HumanDuration(age)));
            cut(age.as_deref())
        }
        Column::Size => ByteSize(info.bytes).to_string(),
        Column::Folder => info.cwd.as_deref().map_or_else(|| "-".to_owned(), folder),
    }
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
