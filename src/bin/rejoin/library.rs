//! `rejoin search`, `fork`, `export`, `import` and `prune`.

use std::fs::{self, File};
use std::io::{self, BufWriter, IsTerminal, Read, Write};
use std::ops::ControlFlow;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use bytesize::ByteSize;
use console::style;
use indicatif::{ProgressBar, ProgressFinish};
use rejoin::access::{Keyring, PrivateKey};
use rejoin::client::Client;
use rejoin::{Error, Export, Fork, Host, Import, Match, Search, SessionId, SessionInfo};
use serde_json::{Value, json};

use crate::args::Serve;
use crate::keeper::{Keeper, Request};
use crate::library_args::{self as args, Format, PruneRules};
use crate::listing::{self, ShortIds};
use crate::redaction;
use crate::sessions::{self, advance, escape_controls, progress, progress_bar};
use crate::store::Source;
use crate::transcript::{one_line, printable};
use crate::{named, onward};

pub fn search(dir: &Path, args: &args::Search) -> Result<()> {
    let host = sessions::read_only(dir)?;
    let mut search = Search::new(args.words.join(" "));
    if let Some(folder) = &args.cwd {
        search = search.cwd(std::path::absolute(folder)?);
    }
    if let Some(owner) = &args.tenant {
        search = search.owned_by(owner.clone());
    }
    if let Some(time) = args.since {
        search = search.since(time);
    }
    let short_ids = ShortIds::for_stdout(&host)?;
    let (bar, is_terminal) = (progress_bar(), io::stdout().is_terminal());
    let (mut out, mut written) = (BufWriter::new(io::stdout().lock()), Ok(()));
    let print = |found: Match| {
        let line = match args.json {
            true => json_match(&found),
            false => shown_match(&found, short_ids.of(&found.session)),
        };
        written = match is_terminal {
            true => bar.suspend(|| writeln!(out, "{line}").and_then(|()| out.flush())),
            false => writeln!(out, "{line}"),
        };
        match written {
            Ok(()) => ControlFlow::Continue(()),
            Err(_) => ControlFlow::Break(()),
        }
    };
    let searched = host.search(&search, print, advance(bar.clone()))?;
    bar.finish_and_clear();
    written.and_then(|()| out.flush())?;
    for error in &searched.unreadable {
        crate::report::note(&format!("warning: not searched to its end: {error}"));
    }
    ensure!(searched.matches > 0, "nothing matches");
    Ok(())
}

fn json_match(found: &Match) -> String {
    let line = json!({
        "sessionId": found.session,
        "offset": found.offset,
        "ts": found.ts,
        "turnId": found.turn,
        "source": found.source,
        "line": found.line,
    });
    escape_controls(&line.to_string()).into_owned()
}

fn shown_match(found: &Match, id: &str) -> String {
    let (line, range) = (&found.line, &found.range);
    format!(
        "{}:{}: {}{}{}",
        style(id).magenta(),
        style(found.offset).green(),
        printable(&line[..range.start]),
        style(printable(&line[range.clone()])).red().bold(),
        printable(&line[range.end..]),
    )
}

pub fn fork(dir: impl Fn() -> Result<PathBuf>, args: &args::Fork) -> Result<()> {
    let source = args.bucket.or(&dir)?;
    let reader = source.open(true)?;
    let original = sessions::resolve(&reader, &args.session)?;
    if args.named.is_some() || !args.agent.is_empty() {
        return print_id(
            &hand_over(&dir()?, &reader.info(&original)?, args)?,
            args.json,
        );
    }
    let mut changes = Fork::new();
    if let Some(turn) = args.turn {
        changes = changes.turn(turn);
    }
    if let Some(cwd) = &args.cwd {
        changes = changes.cwd(cwd);
    }
    let host = source.open(false)?;
    let fork = host.fork_with(&original, &changes, progress())?;
    warn_if_homeless(&host, &fork);
    print_id(&fork, args.json)
}

/// The keeper makes this fork, and so has its agent when somebody goes on with it.
fn hand_over(dir: &Path, original: &SessionInfo, args: &args::Fork) -> Result<SessionId> {
    if let Some(damage) = &original.error {
        return Err(damage.clone().into());
    }
    let cwd = args
        .cwd
        .clone()
        .or(original.cwd.clone())
        .unwrap_or_default();
    ensure!(
        cwd.is_dir(),
        "the session's folder {} does not exist; give another with --cwd",
        listing::folder(&cwd)
    );
    let mut given = Serve {
        named: args.named.clone(),
        agent: args.agent.clone(),
        ..Serve::default()
    };
    given.access.replicating.store = args.bucket.store.clone();
    let reached = onward::launch(dir, &named::resolve(dir, &given)?, &cwd.canonicalize()?)?;
    Ok(Client::fork(
        &reached.endpoint,
        &original.id,
        args.turn,
        args.cwd.as_deref(),
    )?)
}

fn warn_if_homeless(host: &Host, id: &SessionId) {
    let cwd = host.info(id).ok().and_then(|info| info.cwd);
    if let Some(cwd) = cwd.filter(|cwd| !cwd.is_dir()) {
        crate::report::note(&format!(
            "warning: the session's folder {} does not exist; go on in another with `rejoin attach {id} --cwd DIR`",
            listing::folder(&cwd)
        ));
    }
}

fn print_id(id: &SessionId, as_json: bool) -> Result<()> {
    let line = match as_json {
        true => json!({"sessionId": id}).to_string(),
        false => id.to_string(),
    };
    Ok(writeln!(io::stdout(), "{line}")?)
}

pub fn export(source: &Source, args: &args::Export) -> Result<()> {
    let host = source.open(true)?;
    let id = sessions::resolve(&host, &args.session)?;
    let output = args.output.as_deref().filter(|path| *path != "-");
    let extension = output.map(|path| path.extension().unwrap_or_default().to_ascii_lowercase());
    let format = match extension.as_ref().and_then(|extension| extension.to_str()) {
        _ if args.json => Format::Jsonl,
        _ if args.key.is_some() => Format::Archive,
        None | Some("md" | "markdown" | "txt") => Format::Markdown,
        Some("jsonl" | "ndjson" | "json") => Format::Jsonl,
        Some(_) => Format::Archive,
    };
    let mut export = match (
        args.format.unwrap_or(format),
        args.kid.as_ref().zip(args.key.as_ref()),
    ) {
        (Format::Markdown, None) => Export::markdown(),
        (Format::Jsonl, None) => Export::json_lines(),
        (Format::Archive, None) => Export::archive(),
        (format, Some((kid, key))) => {
            ensure!(format == Format::Archive, "only an archive can be signed");
            Export::signed_archive(kid, &PrivateKey::load(key)?)
        }
    };
    if let Some(path) = &args.redact {
        let secrets = redaction::read_secrets(path)?;
        let places = redaction::places(host.count_secrets(&id, &secrets, progress())?);
        crate::report::note(&format!("redacting {places} in the export"));
        export = export.redacting(secrets);
    }
    match output {
        Some(path) => replace_file(path, |file| {
            Ok(host.export(&id, &export, file, progress())?)
        })
        .with_context(|| format!("cannot write {}", path.display())),
        None if io::stdout().is_terminal() => {
            Ok(host.export(&id, &export, Harmless(io::stdout()), |_, _| {})?)
        }
        None => match host.export(&id, &export, io::stdout().lock(), progress()) {
            Err(Error::Io { cause, .. }) if cause.kind() == io::ErrorKind::BrokenPipe => Ok(()),
            exported => Ok(exported?),
        },
    }
}

/// An export is written in whole lines, so no character is split between two writes.
struct Harmless<W>(W);

impl<W: Write> Write for Harmless<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let text = String::from_utf8_lossy(bytes);
        self.0.write_all(printable(&text).as_bytes())?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

/// A failure leaves an earlier file as it was. Like the session, the new one is for its owner only.
fn replace_file(path: &Path, write: impl FnOnce(&File) -> Result<()>) -> Result<()> {
    if fs::metadata(path).is_ok_and(|known| !known.is_file()) {
        return write(&File::options().write(true).open(path)?);
    }
    let path = path.canonicalize().unwrap_or_else(|_| path.to_owned());
    let partial = path.with_file_name(format!(".rejoin-{}.partial", std::process::id()));
    let mut options = File::options();
    let file = options.write(true).create_new(true).mode(0o600);
    let file = file.open(&partial)?;
    let written = write(&file).and_then(|()| {
        file.sync_all()?;
        Ok(fs::rename(&partial, &path)?)
    });
    if written.is_err() {
        drop(fs::remove_file(&partial));
    }
    written
}

pub fn import(source: &Source, args: &args::Import) -> Result<()> {
    let mut demands = match &args.keyring {
        Some(path) => Import::new().signed_by(Keyring::load(path)?),
        None => Import::new(),
    };
    if let Some(cwd) = &args.cwd {
        demands = demands.cwd(cwd);
    }
    let demands = args.tenant.iter().cloned().fold(demands, Import::owned_by);
    let failed = || format!("cannot import {}", args.file.display());
    let file: Box<dyn Read> = match args.file == Path::new("-") {
        true => Box::new(io::stdin().lock()),
        false => Box::new(File::open(&args.file).with_context(failed)?),
    };
    let host = source.open(false)?;
    if let Some(dir) = source.dir().map(Path::to_owned) {
        host.before_load(move |session| {
            let session = session.to_string();
            // If the keeper keeps it, its lock says so.
            drop(Keeper::of(&dir).open(&Request::Release { session }));
            Ok(())
        });
    }
    let imported = match host.import(file, &demands, progress()) {
        Err(Error::Locked(id)) => Err(anyhow!(
            "it continues the session {id}, which is in use; close that in its editor, and try again"
        )),
        imported => imported.map_err(Into::into),
    };
    let id = imported.with_context(failed)?;
    warn_if_homeless(&host, &id);
    print_id(&id, args.json)
}

pub fn prune(source: &Source, args: &args::Prune) -> Result<()> {
    // One rule at a time, so that what the age removes is printed though the size fails.
    let rules = [(args.older_than, None), (None, args.max_size)];
    let mut pruned = Vec::new();
    let outcome = rules.into_iter().try_for_each(|(older_than, max_size)| {
        let rule = PruneRules {
            older_than,
            max_size,
        };
        prune_by(source, &rule, args.dry_run, &mut pruned)
    });
    if pruned.is_empty() && outcome.is_err() {
        return outcome;
    }
    let mut seen = std::collections::HashSet::new();
    pruned.retain(|session| seen.insert(session["sessionId"].to_string()));
    let mut out = BufWriter::new(io::stdout().lock());
    for session in &pruned {
        let text = |key: &str| one_line(session[key].as_str().unwrap_or("-"));
        match args.json {
            true => writeln!(out, "{}", escape_controls(&session.to_string()))?,
            false => writeln!(out, "{}  {}", text("sessionId"), text("title"))?,
        }
    }
    out.flush()?;
    let sizes = pruned
        .iter()
        .filter_map(|session| session["bytes"].as_u64());
    crate::report::note(&format!(
        "{} {} session{}, {}",
        if args.dry_run {
            "would remove"
        } else {
            "removed"
        },
        pruned.len(),
        if pruned.len() == 1 { "" } else { "s" },
        ByteSize(sizes.sum()),
    ));
    outcome
}

fn prune_by(
    source: &Source,
    rule: &PruneRules,
    is_dry_run: bool,
    pruned: &mut Vec<Value>,
) -> Result<()> {
    let Some(retention) = rule.retention() else {
        return Ok(());
    };
    let before = pruned.len();
    let in_keeper = |dir| prune_in_keeper(dir, rule.clone(), is_dry_run);
    let refusal = source
        .dir()
        .map(in_keeper)
        .and_then(|sessions| sessions.map(|sessions| pruned.extend(sessions)).err());
    // A dry run here would take newer sessions in place of those that a keeper has named.
    if !is_dry_run || pruned.len() == before {
        let own = (source.open(is_dry_run)?).prune(&retention.dry_run(is_dry_run), progress())?;
        pruned.extend(own.iter().map(listing::json_line));
    }
    if let Some(refusal) = refusal {
        crate::report::note(&format!("warning: the keeper did not prune: {refusal}"));
    }
    Ok(())
}

/// Only the keeper knows which of the sessions that it holds are in use. It prunes the others too,
/// so that the oldest go first whoever holds them.
fn prune_in_keeper(dir: &Path, rules: PruneRules, is_dry_run: bool) -> Result<Vec<Value>> {
    let spinner = ProgressBar::new_spinner().with_finish(ProgressFinish::AndClear);
    spinner.enable_steady_tick(Duration::from_millis(100));
    let opened = Keeper::of(dir).open(&Request::Prune { rules, is_dry_run })?;
    Ok(opened.map(|(_, reply)| reply.sessions).unwrap_or_default())
}
