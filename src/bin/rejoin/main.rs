//! The `rejoin` command: a thin host over the library's public API.

mod args;
mod attach;
mod bench;
mod chat;
mod hosting;
mod keeper;
mod keys;
mod library;
mod library_args;
mod listing;
mod metrics;
mod named;
mod onward;
mod packing;
mod redaction;
mod removal;
mod report;
mod script_args;
mod scripts;
mod serve;
mod sessions;
mod store;
mod tenant_args;
mod terminal;
mod transcript;
mod web;
mod web_args;

use std::ffi::OsString;
use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::error::ErrorKind;
use clap::{CommandFactory, Parser};
use rejoin::{Decision, Error};
use tracing::level_filters::LevelFilter;

use crate::args::{Cli, Command};
use crate::report::{describe, note};

fn main() -> ExitCode {
    let (cli, for_agent) = parse();
    // Denials are logged as information, which a keeper's log file should not fill up with.
    let usual = if matches!(cli.command, Command::Serve { .. }) {
        LevelFilter::INFO
    } else {
        LevelFilter::WARN
    };
    let level = std::env::var("REJOIN_LOG")
        .ok()
        .and_then(|level| level.parse().ok())
        .unwrap_or(usual);
    tracing_subscriber::fmt()
        .with_writer(io::stderr)
        .with_max_level(level)
        .with_target(false)
        .log_internal_errors(false)
        .init();
    rejoin::silence_panics();
    match run(cli, for_agent) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) if is_closed_pipe(&error) => ExitCode::SUCCESS,
        Err(error) => {
            if let Some(scripts::Exit(status)) = error.downcast_ref() {
                return ExitCode::from(*status);
            }
            let remedy = error
                .downcast_ref()
                .and_then(remedy)
                .map(|remedy| format!("\n{remedy}"))
                .unwrap_or_default();
            note(&format!("rejoin: {}{remedy}", describe(&error)));
            ExitCode::from(if error.is::<chat::AtQuestion>() { 3 } else { 1 })
        }
    }
}

/// For a login, an editor runs its agent's command in a terminal with arguments added. After
/// `run --agent NAME` those are the agent's, and are returned apart.
fn parse() -> (Cli, Vec<OsString>) {
    let args = Vec::from_iter(std::env::args_os());
    let error = match Cli::try_parse_from(&args) {
        Ok(cli) => return (cli, Vec::new()),
        Err(error) => error,
    };
    if error.kind() == ErrorKind::UnknownArgument && io::stdin().is_terminal() {
        for (ours, theirs) in (1..args.len()).rev().map(|end| args.split_at(end)) {
            if let Ok(cli) = Cli::try_parse_from(ours)
                && matches!(&cli.command, Command::Run(serve) if serve.named.is_some())
            {
                return (cli, theirs.to_vec());
            }
        }
    }
    error.exit()
}

fn run(cli: Cli, for_agent: Vec<OsString>) -> Result<()> {
    let dir = || -> Result<PathBuf> {
        let dir = cli
            .dir
            .clone()
            .or_else(|| Some(dirs::data_dir()?.join("rejoin")));
        Ok(std::path::absolute(
            dir.context("there is no home directory; give --dir")?,
        )?)
    };
    match &cli.command {
        Command::Run(serve) => keeper::pipe(&dir()?, serve, for_agent),
        Command::Chat(serve) => attach::new_session(&dir()?, serve),
        Command::Attach(args) => attach::join(&dir()?, args),
        Command::Send(args) => scripts::send(&dir()?, args),
        Command::Wait(args) => scripts::wait(&dir()?, args),
        Command::Approve(args) => scripts::decide(&dir()?, args, &Decision::Allow),
        Command::Deny(args) => scripts::decide(&dir()?, args, &Decision::Deny),
        Command::Cancel(args) => scripts::cancel(&dir()?, args),
        Command::Rename(args) => scripts::rename(&dir()?, args),
        Command::Agent(command) => named::run(&dir()?, command),
        Command::Keeper => keeper::run(&dir()?),
        Command::Serve {
            serve,
            metrics,
            tenants,
        } => serve::run(&dir()?, serve, metrics.as_deref(), tenants.limits()),
        Command::Detach { args } => keeper::detach(args),
        Command::Stop { json } => keeper::stop(&dir()?, *json),
        Command::Ls {
            bucket,
            cwd,
            all,
            tenant,
            json,
        } => listing::list(
            &bucket.or(dir)?,
            cwd.as_deref(),
            tenant.clone(),
            *all,
            *json,
        ),
        Command::Log(args) => sessions::log(&args.bucket.or(dir)?, args),
        Command::Search(args) => library::search(&dir()?, args),
        Command::Fork(args) => library::fork(dir, args),
        Command::Export(args) => library::export(&args.bucket.or(dir)?, args),
        Command::Import(args) => library::import(&args.bucket.or(dir)?, args),
        Command::Prune(args) => library::prune(&args.bucket.or(dir)?, args),
        Command::Verify {
            bucket,
            session,
            json,
        } => sessions::verify(&bucket.or(dir)?, session.as_deref(), *json),
        Command::Repair { session, json } => sessions::repair(&dir()?, session, *json),
        Command::Pack { session, json } => packing::pack(&dir()?, session.as_deref(), *json),
        Command::Redact(args) => redaction::redact(dir, args),
        Command::Rm { bucket, sessions } => removal::remove(&bucket.or(dir)?, sessions),
        Command::Web(args) => web::run(&dir()?, args),
        Command::Share(args) => web::share(&dir()?, args),
        Command::Devices { json } => web::devices(&dir()?, *json),
        Command::Revoke { which } => web::revoke(&dir()?, which),
        Command::Bench(args) => bench::run(&dir()?, args),
        Command::Keygen(args) => keys::generate(args),
        Command::Token(args) => keys::issue(&dir()?, args),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(*shell, &mut Cli::command(), "rejoin", &mut script);
            Ok(io::stdout().write_all(&script)?)
        }
    }
}

/// As in `rejoin log | head`.
fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref().map(io::Error::kind) == Some(io::ErrorKind::BrokenPipe)
}

fn remedy(error: &Error) -> Option<String> {
    Some(match error {
        Error::UnknownSession => "`rejoin ls` lists the sessions.".into(),
        Error::Damaged { session, .. } => {
            format!("`rejoin repair {session}` keeps every record that can still be read.")
        }
        Error::Locked(_) => "Stop the process that has it open; `rejoin stop` stops the keeper.".into(),
        Error::NewerFormat { .. } => "Upgrade rejoin.".into(),
        Error::Denied => {
            "Ask the session's owner for a new token; with REJOIN_LOG=info, the server logs the reason.".into()
        }
        _ => return None,
    })
}
