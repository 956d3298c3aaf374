//! `rejoin pack`.

use std::io::{self, Write};
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, ensure};
use bytesize::ByteSize;
use indicatif::{ProgressBar, ProgressFinish};
use rejoin::{Error, Host, SessionId};
use serde_json::json;

use crate::keeper::{Keeper, Reply, Request};
use crate::report::{describe, note};
use crate::sessions::{progress, read_only, resolve};

pub fn pack(dir: &Path, session: Option<&str>, as_json: bool) -> Result<()> {
    ensure!(dir.is_dir(), "there is no directory {}", dir.display());
    let (reader, mut failures) = (read_only(dir)?, 0);
    let mut ids = match session {
        Some(prefix) => vec![resolve(&reader, prefix)?],
        None => reader.ids()?,
    };
    ids.sort_unstable();
    let host = Host::builder().open(dir)?;
    for id in ids {
        match pack_one(dir, &host, &id) {
            Ok([before, after]) if as_json => {
                let line = json!({"sessionId": id, "bytesBefore": before, "bytes": after});
                writeln!(io::stdout(), "{line}")?;
            }
            Ok(sizes) => {
                let [before, after] = sizes.map(ByteSize);
                writeln!(io::stdout(), "{id}: {before} -> {after}")?;
            }
            Err(error) if session.is_some() => return Err(error),
            Err(error) if matches!(error.downcast_ref(), Some(Error::UnknownSession)) => {}
            Err(error) => {
                note(&format!("rejoin: {}", describe(&error)));
                failures += 1;
            }
        }
    }
    ensure!(failures == 0, "{failures} of the sessions are not packed");
    Ok(())
}

/// Returns its size before and after.
fn pack_one(dir: &Path, host: &Host, id: &SessionId) -> Result<[u64; 2]> {
    let before = host.info(id)?.bytes;
    let packed = host.pack(id, progress());
    let session = id.to_string();
    if !matches!(packed, Err(Error::Locked(_)))
        || ask_keeper(dir, &Request::Pack { session })?.is_none()
    {
        packed?;
    }
    Ok([before, host.info(id)?.bytes])
}

/// `None` unless a keeper runs, and has done it.
pub fn ask_keeper(dir: &Path, request: &Request) -> Result<Option<Reply>> {
    let spinner = ProgressBar::new_spinner().with_finish(ProgressFinish::AndClear);
    spinner.enable_steady_tick(Duration::from_millis(100));
    let reply = Keeper::of(dir).open(request)?.map(|(_, reply)| reply);
    Ok(reply.filter(|reply| reply.has_session))
}
