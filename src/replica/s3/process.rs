//! Credentials that a program prints.

use std::io::{self, Read};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process_group};

use super::credentials::BucketCredentials;
use super::variables::Variables;
use crate::error::{Error, Result};
use crate::threads::{self, secrets};

/// Time for somebody to touch a security key.
const PATIENCE: Duration = Duration::from_secs(60);
const MOST_BYTES: u64 = 64 << 10;

pub(super) fn run(mut command: Command, variables: &Variables) -> Result<BucketCredentials> {
    let program = command.get_program().display().to_string();
    let failed = |error| Error::io(format!("run `{program}`"), error);
    // They may be a launch's, and not this process's.
    for name in Variables::names() {
        match variables.get(name) {
            Some(value) => command.env(name, value),
            None => command.env_remove(name),
        };
    }
    command.env("AWS_EC2_METADATA_DISABLED", "true");
    secrets::without_secrets(&mut command).process_group(0);
    let mut child = threads::without_terminal(threads::with_clean_signal_mask(&mut command))
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .map_err(failed)?;
    let (group, (done, ended)) = (Pid::from_child(&child), crossbeam_channel::bounded(1));
    let waiting = threads::spawn("credentials", move || {
        let (printed, complaint) = (read(child.stdout.take()), read(child.stderr.take()));
        drop(done.send((printed, complaint, child.wait())));
    });
    let Some((printed, complaint, status)) =
        waiting.ok().and_then(|_| ended.recv_timeout(PATIENCE).ok())
    else {
        kill_process_group(group, Signal::KILL).map_err(|error| failed(error.into()))?;
        return Err(Error::invalid("it has not ended within a minute"));
    };
    let status = status.map_err(failed)?;
    if !status.success() {
        // Only the log gets it, since an error may reach a guest.
        let complaint = String::from_utf8_lossy(complaint.as_deref().unwrap_or_default());
        tracing::warn!(says = ?complaint.trim(), "the program that gives credentials has failed");
        return Err(Error::Invalid(format!("it failed with {status}")));
    }
    BucketCredentials::from_json(&printed.map_err(failed)?)
}

fn read(pipe: Option<impl Read>) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    pipe.map_or(Ok(0), |pipe| pipe.take(MOST_BYTES).read_to_end(&mut bytes))?;
    Ok(bytes)
}
