//! `rejoin agent`, and what `--agent NAME` stands for.

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use rejoin::LaunchTag;
use rejoin::agents::{NamedAgent, NamedAgents};
use serde_json::json;

use crate::args::{AgentCommand, Serve};
use crate::report::note;
use crate::sessions::escape_controls;
use crate::transcript::printable;

pub fn run(dir: &Path, command: &AgentCommand) -> Result<()> {
    let agents = NamedAgents::of(dir);
    match command {
        AgentCommand::Add { name, serve } => add(&agents, name, serve),
        AgentCommand::Ls { json } => list(dir, *json),
        AgentCommand::Rm { name } => Ok(agents.remove(name)?),
    }
}

fn add(agents: &NamedAgents, name: &str, serve: &Serve) -> Result<()> {
    ensure!(
        !serve.agent.is_empty(),
        "give the agent's command: rejoin agent add {name} -- COMMAND…"
    );
    let mut command = serve.agent.clone();
    // The agent runs in each session's folder.
    if command[0].as_encoded_bytes().contains(&b'/') {
        command[0] = std::path::absolute(&command[0])?.into();
    }
    let text = |words: Vec<OsString>| -> Result<Vec<String>> {
        let refused = |word| anyhow!("{word:?} is not UTF-8, so TOML cannot hold it");
        let words = words.into_iter().map(OsString::into_string);
        words.map(|word| word.map_err(refused)).collect()
    };
    let agent = NamedAgent::new(name, text(command)?, text(serve.to_args()?)?)?;
    let verb = match agents.add(&agent)? {
        true => "replaced",
        false => "added",
    };
    note(&format!("{verb} {name} in {}", agents.path().display()));
    Ok(())
}

fn list(dir: &Path, as_json: bool) -> Result<()> {
    let (mut agents, mut flaws) = (Vec::new(), Vec::new());
    for entry in NamedAgents::of(dir).list()? {
        let checked = |agent| with_flags(dir, &agent, Vec::new()).map(|_| agent);
        match entry.map_err(anyhow::Error::from).and_then(checked) {
            Ok(agent) => agents.push(agent),
            Err(flaw) => flaws.push(crate::report::describe(&flaw)),
        }
    }
    let names = agents.iter().map(|agent| agent.name.chars().count());
    let (width, mut out) = (names.max().unwrap_or(0), io::stdout().lock());
    for agent in &agents {
        if as_json {
            writeln!(out, "{}", escape_controls(&json!(agent).to_string()))?;
        } else {
            writeln!(
                out,
                "{:width$}  {}",
                agent.name,
                printable(&as_typed(agent))
            )?;
        }
    }
    if !flaws.is_empty() {
        bail!(flaws.join("\n"));
    }
    if agents.is_empty() && !as_json {
        note("no agents are named; `rejoin agent add NAME -- COMMAND…` names one");
    }
    Ok(())
}

/// What follows the name in `agent add`.
fn as_typed(agent: &NamedAgent) -> String {
    let quoted = |word: &String| match word.contains(|c: char| !is_plain(c)) || word.is_empty() {
        true => format!("'{}'", word.replace('\'', r"'\''")),
        false => word.clone(),
    };
    let flags = agent.flags.iter().map(quoted).chain(["--".to_owned()]);
    Vec::from_iter(flags.chain(agent.command.iter().map(quoted))).join(" ")
}

fn is_plain(c: char) -> bool {
    c.is_alphanumeric() || "_-./=:@,+~".contains(c)
}

/// With the command and flags that `--agent` names, if that was given. Flags beside it win.
pub fn resolve(dir: &Path, given: &Serve) -> Result<Serve> {
    let Some(name) = &given.named else {
        return Ok(given.clone());
    };
    with_flags(dir, &NamedAgents::of(dir).get(name)?, given.to_args()?)
}

fn with_flags(dir: &Path, agent: &NamedAgent, further: Vec<OsString>) -> Result<Serve> {
    let (name, file) = (&agent.name, NamedAgents::of(dir).path());
    let wrong = || format!("the flags of `{name}` in {}", file.display());
    let mut stored = Serve::from_flags(agent.flags.iter().map(Into::into)).with_context(wrong)?;
    ensure!(
        stored.named.is_none() && stored.agent.is_empty(),
        "{} name another agent",
        wrong()
    );
    let access = &mut stored.access;
    let (socket, keyring) = (&mut access.socket, &mut access.keyring);
    let paths = [
        socket,
        keyring,
        &mut access.tls.tls_cert,
        &mut access.tls.tls_key,
    ];
    for path in paths.into_iter().flatten() {
        *path = dir.join(at_home(path));
    }
    let command = agent.command.iter();
    Ok(Serve {
        named: Some(name.clone()),
        agent: Vec::from_iter(command.map(|word| at_home(word.as_ref()).into())),
        ..Serve::from_flags(stored.to_args()?.into_iter().chain(further))?
    })
}

/// No shell reads the file, and people write `~/` all the same.
fn at_home(word: &Path) -> PathBuf {
    let rest = word.to_str().and_then(|word| word.strip_prefix("~/"));
    let expanded = rest.and_then(|rest| Some(dirs::home_dir()?.join(rest)));
    expanded.unwrap_or_else(|| word.to_owned())
}

/// The named agents that are in order, as each would be launched in `cwd`.
pub fn usable(dir: &Path, cwd: &Path) -> Result<Vec<(Serve, LaunchTag)>> {
    let tagged = |agent: NamedAgent| {
        let serve = with_flags(dir, &agent, Vec::new()).ok()?;
        let tag = serve.tag(cwd).ok()?;
        (!serve.access.read_only).then_some((serve, tag))
    };
    let agents = NamedAgents::of(dir).list()?.into_iter().flatten();
    Ok(agents.filter_map(tagged).collect())
}
