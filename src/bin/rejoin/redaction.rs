//! `rejoin redact`, and the secrets of `export --redact`.

use std::fs::File;
use std::io::{self, BufRead, BufReader, ErrorKind, IsTerminal, Read, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use rejoin::{Host, Redaction, Replication, ReplicationMode, Secrets, SessionId};
use serde_json::json;

use crate::keeper::{Keeper, Request};
use crate::library_args::Redact;
use crate::packing::ask_keeper;
use crate::report::note;
use crate::sessions::{progress, read_only, resolve};
use crate::store::{Mode, Source};
use crate::terminal::read_hidden;

const MOST_INPUT: usize = 1 << 20;
const PROMPT: &str =
    "Enter the secrets, one on each line, and then an empty line. They are not shown.";

/// With a shared bucket, `dir` may fail.
pub fn redact(dir: impl FnOnce() -> Result<PathBuf>, args: &Redact) -> Result<()> {
    let dir = dir();
    let own_dir = dir.as_ref().ok().filter(|dir| dir.is_dir()).cloned();
    let backup = args.bucket.url().filter(|url| match args.store_mode {
        Some(mode) => mode == Mode::Backup,
        // A backup that was redacted alone would no longer take the directory's records.
        None => (own_dir.as_ref()).is_some_and(|dir| is_backed_up_to(url, dir, &args.session)),
    });
    let backup = backup.map(|url| args.bucket.settings(url)).transpose()?;
    let source = match backup {
        Some(_) => Source::Directory(dir?),
        None => args.bucket.or(|| dir)?,
    };
    let id = resolve(&source.open(true)?, &args.session)?;
    let secrets = read_secrets(Path::new("-"))?;
    let (done, is_by_keeper) = match source.dir() {
        Some(dir) => in_directory(dir, backup, &id, &secrets)?,
        None => (
            source.open(false)?.redact(&id, &secrets, progress())?,
            false,
        ),
    };
    // They quote agents' errors.
    if let Some(dir) = &own_dir {
        for log in ["log", "old.log"].map(|name| Keeper::of(dir).path(name)) {
            blank_out(&log, &secrets)
                .with_context(|| format!("cannot redact {}", log.display()))?;
        }
    }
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
        } else if info.backup.is_none() && !is_by_keeper {
            // Nothing in a directory says that it is a cache.
            note("If the session is in a shared bucket too, run this again with --store URL.");
        }
    } else if let Some(dir) = &own_dir {
        let left = read_only(dir).map(|own| own.count_secrets(&id, &secrets, progress()));
        if let Ok(Ok(left @ 1..)) = left {
            note(&format!(
                "warning: the copy in {} still has a secret in {}. \
                 Start a host with this --store there, or run this again without --store.",
                dir.display(),
                places(left)
            ));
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

fn is_backed_up_to(url: &str, dir: &Path, session: &str) -> bool {
    let backup = read_only(dir).and_then(|host| Ok(host.info(&resolve(&host, session)?)?.backup));
    (backup.ok().flatten())
        .is_some_and(|own| own.store.trim_end_matches('/') == url.trim_end_matches('/'))
}

/// The keeper goes first, since it may hold the session or know its bucket. Returns whether it did.
fn in_directory(
    dir: &Path,
    backup: Option<Replication>,
    id: &SessionId,
    secrets: &Secrets,
) -> Result<(Redaction, bool)> {
    let request = Request::Redact {
        session: id.to_string(),
        secrets: secrets.expose().to_vec(),
    };
    let in_keeper = ask_keeper(dir, &request)?.and_then(|reply| reply.redaction);
    let is_by_keeper = in_keeper.is_some();
    let mut done = in_keeper.clone().unwrap_or_default();
    if !is_by_keeper || backup.is_some() {
        let mut builder = Host::builder();
        if let Some(settings) = backup {
            builder = builder.replicate(settings.mode(ReplicationMode::Backup));
        }
        let own = builder.open(dir)?.redact(id, secrets, progress())?;
        done = in_keeper.unwrap_or(own);
    }
    Ok((done, is_by_keeper))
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
    let is_stdin = path == Path::new("-");
    let is_typed = is_stdin && io::stdin().is_terminal();
    let all_of = |input: &mut dyn Read| {
        let mut bytes = Vec::new();
        (input.take(MOST_INPUT as u64 + 1).read_to_end(&mut bytes)).map(|_| bytes)
    };
    let bytes = match (is_typed, is_stdin) {
        (true, _) => read_hidden(PROMPT, MOST_INPUT),
        (_, true) => all_of(&mut io::stdin()),
        _ => File::open(path).and_then(|mut file| all_of(&mut file)),
    };
    let name = if is_stdin { Path::new("stdin") } else { path }.display();
    let bytes = bytes.with_context(|| format!("cannot read the secrets from {name}"))?;
    ensure!(
        bytes.len() <= MOST_INPUT,
        "the secrets take more than 1 MiB"
    );
    let text = str::from_utf8(&bytes).with_context(|| format!("{name} is not UTF-8"))?;
    let secrets = Secrets::from_lines(text)?;
    if is_typed {
        note(&format!("Secrets read: {}.", secrets.expose().len()));
    }
    Ok(secrets)
}
