//! Reads a session from a file that anyone may have written.

use std::fmt::Display;
use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use serde_json::value::RawValue;
use serde_json::{Map, Value};
use sha2::{Digest, Sha256};

use super::line::{self, Header, Line};
use super::seal;
use crate::access::Keyring;
use crate::error::{Error, Result};
use crate::host::fork::{Arrival, PROGRESS_STEP};
use crate::host::sessions::Host;
use crate::id::{Owner, SessionId, TurnId};
use crate::journal::{Draft, Entry, Nesting};
use crate::json;
use crate::limits::Limits;
use crate::random::new_session_id;
use crate::session::{Created, copy, extension, kind};

const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();
/// What a line may have beside its payload and meta.
const ENVELOPE_BYTES: usize = 4096;
/// A checkpoint lists every kind and every open turn.
const MOST_KINDS: usize = 512;
const MOST_OPEN_TURNS: usize = 1 << 16;
/// It leaves ids for the turns to come.
const HIGHEST_TURN: u32 = u32::MAX / 2;
/// The end of the year 9999.
const LATEST_TS: u64 = 253_402_300_799_999;

/// What [`Host::import`] demands of a file.
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct Import {
    keyring: Option<Keyring>,
    owner: Option<Owner>,
    cwd: Option<PathBuf>,
}

impl Import {
    /// Takes JSON lines, and any archive that passes its checksum.
    pub fn new() -> Self {
        Self::default()
    }

    /// Takes only an archive that one of these keys has signed.
    pub fn signed_by(mut self, keyring: Keyring) -> Self {
        self.keyring = Some(keyring);
        self
    }

    /// Makes the session this owner's, whatever the file says. It gets a new id, so a file can
    /// neither take an id nor find out whether one is taken. It needs [`cwd`](Self::cwd) too, since
    /// a tenant's file must not choose a folder.
    pub fn owned_by(mut self, owner: Owner) -> Self {
        self.owner = Some(owner);
        self
    }

    /// The session goes on in this absolute directory, whichever the file names.
    pub fn cwd(mut self, cwd: impl Into<PathBuf>) -> Self {
        self.cwd = Some(cwd.into());
        self
    }
}

impl Host {
    /// Stores the session that [`export`](Self::export) wrote as JSON lines or as an archive, under
    /// the id and the owner that it had. `progress` is given the records done and their total.
    ///
    /// It never overwrites a session, and a failure leaves nothing behind. The session is history
    /// only: its open turns are closed, its waiting prompts are entered as not run, and neither its
    /// mode nor a wrapped agent's id for it is in force. Its retry keys hold. A flaw in the file is
    /// an [`Error::Invalid`] that names the line.
    ///
    /// A file that continues a stored session extends it, all at once. The stored session keeps its
    /// folder and settings. It is [`Error::Locked`] while that session is in use.
    pub fn import(
        &self,
        mut file: impl Read,
        demands: &Import,
        mut progress: impl FnMut(u64, u64),
    ) -> Result<SessionId> {
        self.import_from(&mut file, demands, &mut progress)
    }

    fn import_from(
        &self,
        file: &mut dyn Read,
        demands: &Import,
        progress: &mut dyn FnMut(u64, u64),
    ) -> Result<SessionId> {
        let (inner, keyring) = (self.writable()?, demands.keyring.as_ref());
        if demands.cwd.as_ref().is_some_and(|cwd| !cwd.is_absolute()) {
            return Err(Error::invalid("`cwd` must be an absolute path"));
        }
        if demands.owner.is_some() && demands.cwd.is_none() {
            return Err(Error::invalid(
                "an import for a tenant needs a `cwd`, or the file would choose its folder",
            ));
        }
        let mut lines = Lines::open(file, self.limits())?;
        if keyring.is_some() && lines.digest.is_none() {
            return Err(Error::invalid(
                "the file is no archive, so it is not signed",
            ));
        }
        let header = read_header(&lines.line).map_err(|flaw| lines.flawed(flaw))?;
        let (id, owner) = match &demands.owner {
            Some(owner) => (new_session_id()?, Some(owner.clone())),
            None => (header.session_id, owner_in(&lines.line)),
        };
        let arrival = self.expect(&id, owner)?;
        let mut importer = Importer {
            draft: Draft::beside(inner.store(), &id, &inner.local.options)?,
            new_owner: demands.owner.as_ref().zip(demands.cwd.as_deref()),
            limits: self.limits(),
            entered: 0,
        };
        for offset in 1..=header.records {
            if offset > 1 && !lines.advance()? {
                return Err(Error::Invalid(format!(
                    "the file is cut after line {}: it has {} of its {} records",
                    lines.number,
                    offset - 1,
                    header.records
                )));
            }
            match importer.add(&lines.line, offset) {
                Err(flaw @ (Error::Invalid(_) | Error::Limit { .. })) => Err(lines.flawed(flaw)),
                other => other,
            }?;
            arrival.check_size(&importer.draft)?;
            if offset.is_multiple_of(PROGRESS_STEP) {
                progress(offset, header.records);
            }
        }
        let signer = lines.finish(keyring)?;
        self.store_import(&id, importer.draft, arrival, signer.as_deref(), demands)?;
        progress(header.records, header.records);
        Ok(id)
    }

    fn store_import(
        &self,
        id: &SessionId,
        mut draft: Draft,
        arrival: Arrival,
        signer: Option<&str>,
        demands: &Import,
    ) -> Result<()> {
        let inner = &*self.inner;
        let (mut _claim, mut extended) = (None, None);
        if !matches!(self.info(id), Err(Error::UnknownSession)) {
            // Nobody is disturbed for a file that will be refused.
            extension::check(id, &*self.journal(id)?, draft.journal())?;
            if inner.catalog.is_remote() {
                return Err(Error::Invalid(format!(
                    "session {id} exists already, and cannot be extended in a shared bucket; remove it and import again"
                )));
            }
            inner.before_load.get().map_or(Ok(()), |check| check(id))?;
            let claim = inner.registry.claim_if_idle(id)?;
            _claim = Some(claim.ok_or_else(|| Error::Locked(id.clone()))?);
            let stored = draft.succeed(inner.store(), &inner.local.options)?;
            extended = Some((extension::check(id, &stored, draft.journal())?, stored));
        }
        copy::finish_import(&draft, signer, self.limits())?;
        if let Some((shared, stored)) = extended {
            extension::carry_over(&stored, draft.journal(), shared)?;
        }
        if let Some(cwd) = &demands.cwd {
            copy::move_copy(&draft, cwd)?;
        }
        self.publish(id, draft, arrival)
    }
}

/// The owner that a file's first record names. Its flaws are found when it is added.
fn owner_in(line: &[u8]) -> Option<Owner> {
    let first: Line<'_> = parse(line).ok()?;
    parse::<Created>(first.payload.get().as_bytes()).ok()?.owner
}

fn read_header(line: &[u8]) -> Result<Header> {
    #[derive(serde::Deserialize)]
    struct First<'a> {
        #[serde(borrow)]
        export: Option<&'a RawValue>,
    }
    #[derive(serde::Deserialize)]
    struct Versioned {
        version: u64,
    }
    let no_export = || Error::invalid("this is no session exported as JSON lines or an archive");
    if !line.trim_ascii_start().starts_with(b"{") {
        return Err(no_export());
    }
    let first: First<'_> = parse(line)?;
    let header = first.export.ok_or_else(no_export)?.get().as_bytes();
    let Versioned { version } = parse(header)?;
    if version != u64::from(line::VERSION) {
        return Err(newer(version));
    }
    Some(parse::<Header>(header)?)
        .filter(|header| header.records > 0)
        .ok_or_else(|| Error::invalid("a session has at least one record"))
}

fn newer(version: impl Display) -> Error {
    Error::Invalid(format!(
        "the file has format version {version}, which this release does not read"
    ))
}

fn parse<'a, T: serde::Deserialize<'a>>(line: &'a [u8]) -> Result<T> {
    serde_json::from_slice(line).map_err(|error| {
        if error.is_eof() {
            return Error::invalid("it is cut short");
        }
        // The parser's own count of lines is always 1.
        let text = error.to_string();
        let cause = text
            .rsplit_once(" at line ")
            .map_or(&*text, |parts| parts.0);
        Error::Invalid(format!("{cause:.200}, at column {}", error.column()))
    })
}

struct Lines<'a> {
    file: BufReader<&'a mut dyn Read>,
    /// The present one, with its line break.
    line: Vec<u8>,
    number: u64,
    longest: usize,
    /// Of an archive, through the present line.
    digest: Option<Sha256>,
}

impl<'a> Lines<'a> {
    /// Goes to the first record.
    fn open(file: &'a mut dyn Read, limits: &Limits) -> Result<Self> {
        let mut lines = Self {
            file: BufReader::with_capacity(64 << 10, file),
            line: Vec::new(),
            number: 0,
            longest: limits.message_bytes.saturating_add(ENVELOPE_BYTES),
            // It runs from the first byte, before it is known what the file is.
            digest: Some(Sha256::new()),
        };
        if !lines.advance()? {
            return Err(Error::invalid("the file is empty"));
        }
        if let Some(version) = lines.line.strip_prefix(seal::MAGIC.as_bytes()) {
            let version = String::from_utf8_lossy(version.trim_ascii());
            if version != "1" {
                return Err(newer(format!("{version:.20}").escape_debug()));
            }
            if !lines.advance()? {
                return Err(Error::invalid("the archive is cut after line 1"));
            }
        } else {
            lines.digest = None;
        }
        Ok(lines)
    }

    /// Goes to the next line that is not blank, and returns false at the end.
    fn advance(&mut self) -> Result<bool> {
        while self.read_line()? {
            if self.number == 1 && self.line.starts_with(BYTE_ORDER_MARK) {
                self.line.drain(..BYTE_ORDER_MARK.len());
            }
            if !self.line.trim_ascii().is_empty() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn read_line(&mut self) -> Result<bool> {
        self.line.clear();
        let read = (&mut self.file)
            .take((self.longest as u64).saturating_add(1))
            .read_until(b'\n', &mut self.line)
            .map_err(|error| Error::io("read the file", error))?;
        self.number += u64::from(read > 0);
        if read > self.longest {
            return Err(self.flawed("it is over the limit `message_bytes`"));
        }
        if let Some(digest) = &mut self.digest {
            digest.update(&self.line);
        }
        Ok(read > 0)
    }

    /// Checks what follows the last record, and returns who has signed the file.
    fn finish(&mut self, keyring: Option<&Keyring>) -> Result<Option<String>> {
        let (signer, has_more) = match self.digest.take() {
            Some(digest) => {
                self.read_line()?;
                let signer = seal::check(&self.line, &digest.finalize(), keyring)?;
                (signer, self.read_line()?)
            }
            None => (None, self.advance()?),
        };
        if has_more {
            return Err(self.flawed("it follows the end of the session"));
        }
        Ok(signer)
    }

    fn flawed(&self, flaw: impl Display) -> Error {
        Error::Invalid(format!("line {}: {flaw}", self.number))
    }
}

struct Importer<'a> {
    draft: Draft,
    /// With the folder that the host has chosen for it.
    new_owner: Option<(&'a Owner, &'a Path)>,
    limits: &'a Limits,
    /// How many records have opened something. Open turns are counted only now and then.
    entered: usize,
}

impl Importer<'_> {
    fn add(&mut self, line: &[u8], offset: u64) -> Result<()> {
        let line: Line<'_> = parse(line)?;
        let flawed = |flaw: &str| Err(Error::invalid(flaw));
        if line.offset != offset {
            return flawed(&format!("it has offset {}, not {offset}", line.offset));
        }
        kind::check_spelling(&line.kind)?;
        if line.ts > LATEST_TS {
            return flawed("`ts` is no time in milliseconds");
        }
        if line
            .turn_id
            .is_some_and(|turn| !(1..=HIGHEST_TURN).contains(&turn))
        {
            return flawed("`turnId` is out of range");
        }
        let mut payload = json::clean(line.payload.get(), self.limits.json_depth)?;
        if let Some((owner, cwd)) = self.new_owner.filter(|_| offset == 1) {
            let mut created: Map<String, Value> = parse(payload.as_bytes())?;
            created.insert("owner".to_owned(), owner.as_str().into());
            created.insert("cwd".to_owned(), cwd.to_string_lossy().into());
            payload = Value::Object(created).to_string().into();
        }
        let meta = line
            .meta
            .map(|meta| json::clean(meta.get(), self.limits.json_depth));
        let meta = meta.transpose()?.unwrap_or_default();
        if !meta.is_empty() && !meta.starts_with('{') {
            return flawed("`meta` must be an object");
        }
        if line.kind == kind::SESSION_UPDATE && !payload.starts_with('{') {
            return flawed("an update must be an object");
        }
        if offset == 1 && (line.kind != kind::RECORD_LOST || self.new_owner.is_some()) {
            let created = serde_json::from_str::<Created>(&payload).ok();
            if line.kind != kind::SESSION_CREATED
                || !created.is_some_and(|created| created.cwd.is_absolute())
            {
                return flawed("record 1 must be `session_created`, with an absolute `cwd`");
            }
        }
        let entry = Entry {
            turn: line.turn_id.map(TurnId),
            meta: &meta,
            ..Entry::new(&line.kind, line.taint, &payload)
        };
        let summary = self.draft.journal().summary();
        let entry = copy::with_flags(entry, summary.headline.is_some());
        if summary.kinds > MOST_KINDS {
            return flawed("the session has too many kinds of record");
        }
        if entry.nesting == Nesting::Enter {
            self.entered += 1;
            if self.entered.is_multiple_of(1024)
                && self.draft.journal().open_turns().len() > MOST_OPEN_TURNS
            {
                return flawed("the session has too many open turns");
            }
        }
        self.draft.append(&entry, line.ts)
    }
}
