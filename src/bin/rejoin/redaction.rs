//! `rejoin redact`, and the secrets of `export --redact`.

use std::fs::File;
use std::io::{self, BufRead, BufReader, ErrorKind, IsTerminal, Read, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use console::Term;
use rejoin::{Host, Redaction, Replication, ReplicationMode, Secrets, SessionId};
use serde_json::json;

use crate::keeper::{Keeper, Request};
use crate::library_args::Redact;
use crate::packing::ask_keeper;
use crate::report::note;
use crate::sessions::{progress, read_only, resolve};
use crate::store::{Mode, Source};

const MOST_INPUT: u64 = 1 << 20;

/// `dir` is asked for only if it is used.
pub fn redact(dir: impl FnOnce() -> Result<PathBuf>, args: &Redact) -> Result<()> {
    let backup = (args.bucket.url()).filter(|_| args.store_mode == Some(Mode::Backup));
    let source = match backup {
        Some(_) => Source::Directory(dir()?),
        None => args.bucket.or(dir)?,
    };
    let id = resolve(&source.open(true)?, &args.session)?;
    let secrets = read_secrets(Path::new("-"))?;
    let done = match source.dir() {
        Some(dir) => in_directory(dir, backup, &id, &secrets)?,
        None => source.open(false)?.redact(&id, &secrets, progress())?,
    };
    if args.json {
        let mut line = json!(done);
        line["sessionId"] = json!(id);
        writeln!(io::stdout(), "{line}")?;
    } else {
        writeln!(io::stdout(), "{id}: redacted {}", places(done.places))?;
    }
    if done.copies_removed > 0 {
        note(&format!(
            "Set-aside copies removed: {}.",
            done.copies_removed
        ));
    }
    if done.kept > 0 {
        note(&format!(
            "warning: a secret stays in {}, as part of a name that the session needs",
            places(done.kept)
        ));
    }
    if let Some(dir) = source.dir() {
        let info = read_only(dir)?.info(&id)?;
        let is_behind = |own: &rejoin::BackupInfo| Some(own.high_watermark) < info.high_watermark;
        if info.backup.as_ref().is_some_and(is_behind) {
            note(
                "warning: its backup keeps the old records until a host with --store runs on this directory. \
                 To replace them now, run this again with --store URL --store-mode backup.",
            );
        }
    }
    note(
        "This does not reach forks, exports, or the agent's own copy of the session. Revoke the secret too.",
    );
    Ok(())
}

pub fn places(count: u64) -> String {
    format!("{count} place{}", if count == 1 { "" } else { "s" })
}

/// The keeper goes first, since it may hold the session or know its bucket.
fn in_directory(
    dir: &Path,
    backup: Option<&str>,
    id: &SessionId,
    secrets: &Secrets,
) -> Result<Redaction> {
    let request = Request::Redact {
        session: id.to_string(),
        secrets: secrets.expose().to_vec(),
    };
    let in_keeper = ask_keeper(dir, &request)?.and_then(|reply| reply.redaction);
    let mut done = in_keeper.clone().unwrap_or_default();
    if in_keeper.is_none() || backup.is_some() {
        let mut builder = Host::builder();
        if let Some(url) = backup {
            builder = builder.replicate(Replication::new(url)?.mode(ReplicationMode::Backup));
        }
        let own = builder.open(dir)?.redact(id, secrets, progress())?;
        done = in_keeper.unwrap_or(own);
    }
    // Agents write their stderr there.
    for log in ["log", "old.log"].map(|name| Keeper::of(dir).path(name)) {
        blank_out(&log, secrets).with_context(|| format!("cannot redact {}", log.display()))?;
    }
    Ok(done)
}

/// It overwrites in place, since the keeper may be appending.
fn blank_out(path: &Path, secrets: &Secrets) -> io::Result<()> {
    let file = match File::options().read(true).write(true).open(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
        file => file?,
    };
    if !file.metadata()?.is_file() {
        return Ok(());
    }
    let mut start = 0;
    for line in BufReader::new(&file).split(b'\n') {
        let line = line?;
        for secret in secrets.expose() {
            for at in memchr::memmem::find_iter(&line, secret) {
                file.write_all_at(&vec![b'*'; secret.len()], start + at as u64)?;
            }
        }
        start += line.len() as u64 + 1;
    }
    file.sync_all()
}

/// From a file, or with `-` from stdin. A terminal does not show them.
pub fn read_secrets(path: &Path) -> Result<Secrets> {
    let (is_stdin, terminal) = (path == Path::new("-"), Term::stderr());
    let mut text = String::new();
    if is_stdin && io::stdin().is_terminal() && terminal.is_term() {
        note("Enter the secrets, one on each line, and then an empty line. They are not shown.");
        while let Some(line) = Some(terminal.read_secure_line()?).filter(|line| !line.is_empty()) {
            text.extend([line.as_str(), "\n"]);
        }
    } else {
        let input: io::Result<Box<dyn Read>> = match is_stdin {
            true => Ok(Box::new(io::stdin())),
            false => File::open(path).map(|file| Box::new(file) as _),
        };
        (input.and_then(|input| input.take(MOST_INPUT + 1).read_to_string(&mut text)))
            .with_context(|| format!("cannot read the secrets from {}", path.display()))?;
    }
    ensure!(
        text.len() as u64 <= MOST_INPUT,
        "the secrets take more than 1 MiB"
    );
    Ok(Secrets::from_lines(&text)?)
}
