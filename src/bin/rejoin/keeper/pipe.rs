//! `rejoin run`.

use std::io::{self, IsTerminal, Read, Write};
use std::os::unix::process::CommandExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use rejoin::crossbeam_channel;

use super::connect::find_or_start;
use super::launch::Launch;
use crate::args::Serve;

pub fn pipe(dir: &Path, args: &Serve) -> Result<()> {
    let cwd = std::env::current_dir().context("cannot use the working directory")?;
    let launch = Launch::new(args, &cwd)?;
    // For a login, an editor runs the agent's command in a terminal, with arguments added.
    if io::stdin().is_terminal()
        && let Some(mut command) = launch.to_command()
    {
        return Err(command.exec())
            .with_context(|| format!("cannot run {:?}", command.get_program()));
    }
    let (route, from_keeper) = find_or_start(dir, args, launch, true)?;
    let to_keeper = from_keeper.try_clone()?;
    let (editor_gone, first) = crossbeam_channel::bounded::<bool>(2);
    let also = editor_gone.clone();
    std::thread::Builder::new()
        .spawn(move || editor_gone.send(relay(io::stdin(), to_keeper) == Side::Reader))?;
    std::thread::Builder::new()
        .spawn(move || also.send(relay(from_keeper, io::stdout()) == Side::Writer))?;
    ensure!(
        first.recv()?,
        "the keeper has ended; start the agent again to go on. Its log is {}",
        route.keeper.path("log").display()
    );
    Ok(())
}

#[derive(PartialEq)]
enum Side {
    Reader,
    Writer,
}

/// Copies until one side ends, and says which, as `io::copy` does not.
fn relay(mut reader: impl Read, mut writer: impl Write) -> Side {
    let mut buffer = vec![0; 64 << 10];
    while let Ok(read @ 1..) = reader.read(&mut buffer) {
        if writer
            .write_all(&buffer[..read])
            .and_then(|()| writer.flush())
            .is_err()
        {
            return Side::Writer;
        }
    }
    Side::Reader
}
