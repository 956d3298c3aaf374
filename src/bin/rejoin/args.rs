//! The command line.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::{ArgGroup, Args, FromArgMatches, Parser, Subcommand};
use rejoin::access::Scope;
use rejoin::{LaunchTag, Owner};

use crate::bench::plan::Bench;
use crate::library_args::{Export, Fork, Import, Prune, PruneRules, Redact, Search};
use crate::script_args::{Decide, Rename, Send, Target, Wait};
use crate::store::{Bucket, Replicating};
use crate::tenant_args::TenantLimits;
use crate::web_args::{Share, Tls, Web};

const STATUSES: &str = "Exit status: 0 done, 1 failed, 3 needs you, 4 cancelled";

/// Durable AI agent sessions: leave, come back, and find the turn still running.
#[derive(Parser)]
#[command(name = "rejoin", version)]
pub struct Cli {
    /// Where sessions are kept [default: `rejoin` in your data directory]
    #[arg(long, global = true, env = "REJOIN_DIR")]
    pub dir: Option<PathBuf>,
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Be an editor's agent: pipe stdio to a keeper process, where turns go on after the editor has
    /// gone
    Run(Serve),
    /// Start a new session in the terminal
    Chat(Serve),
    /// Join a session in the terminal
    Attach(Attach),
    /// Prompt a session or a named agent, and print the answer
    #[command(after_help = STATUSES)]
    Send(Send),
    /// Wait until a session is idle or needs you
    #[command(after_help = STATUSES)]
    Wait(Wait),
    /// Allow once what a session asks, and print it
    Approve(Decide),
    /// Refuse what a session asks, and print it
    Deny(Decide),
    /// Cancel a session's running turn and the prompts that wait
    Cancel(Target),
    /// Give a session a title
    Rename(Rename),
    /// Keep agents' commands and flags by name
    #[command(subcommand)]
    Agent(AgentCommand),
    /// Serve ACP in the foreground, on stdio unless --socket or --listen is given
    Serve {
        #[command(flatten)]
        serve: Serve,
        /// Serve /metrics for Prometheus and /ready over HTTP; a bare port means 127.0.0.1
        #[arg(long, value_name = "ADDR")]
        metrics: Option<String>,
        #[command(flatten)]
        tenants: TenantLimits,
    },
    /// Be this directory's keeper. Only `detach` calls it
    #[command(hide = true)]
    Keeper,
    /// Start a keeper as a grandchild. Only `run` and `chat` call it
    #[command(hide = true)]
    Detach {
        #[arg(last = true)]
        args: Vec<OsString>,
    },
    /// Stop this directory's keeper and its agents
    Stop {
        /// Print one JSON object per session whose work was cancelled
        #[arg(long)]
        json: bool,
    },
    /// List sessions, newest first
    Ls {
        #[command(flatten)]
        bucket: Bucket,
        /// Only the sessions of this folder's project, with its subfolders and worktrees
        #[arg(long, value_name = "DIR", num_args = 0..=1, default_missing_value = ".")]
        cwd: Option<PathBuf>,
        /// Also show the sessions that were never prompted, as --json does
        #[arg(long)]
        all: bool,
        /// Only this tenant's sessions
        #[arg(long, value_name = "NAME")]
        tenant: Option<Owner>,
        /// Print one JSON object per line
        #[arg(long)]
        json: bool,
    },
    /// Print a session's transcript
    Log(Log),
    /// Find text in the prompts, answers, thoughts and tool calls of all sessions
    Search(Search),
    /// Make a new session with another's history, and print its id
    Fork(Fork),
    /// Write a session as Markdown, JSON lines or an archive
    Export(Export),
    /// Store a session that was exported, and print its id
    Import(Import),
    /// Remove old sessions that are not in use
    Prune(Prune),
    /// Check every record of one session, or of all
    Verify {
        #[command(flatten)]
        bucket: Bucket,
        /// A session id, or a unique prefix of one
        session: Option<String>,
        /// Print one JSON object per sound session
        #[arg(long)]
        json: bool,
    },
    /// Rebuild a damaged session from every record that can be read, and keep the damaged files
    /// aside
    Repair {
        /// A session id, or a unique prefix of one
        session: String,
        /// Print a JSON object
        #[arg(long)]
        json: bool,
    },
    /// Compress the records of one session, or of all
    Pack {
        /// A session id, or a unique prefix of one
        session: Option<String>,
        /// Print one JSON object per session
        #[arg(long)]
        json: bool,
    },
    /// Take secrets out of a session. It reads them from stdin, one on each line
    Redact(Redact),
    /// Delete sessions, also if a keeper holds them
    Rm {
        #[command(flatten)]
        bucket: Bucket,
        /// Session ids, or unique prefixes of them
        #[arg(required = true, value_name = "SESSION")]
        sessions: Vec<String>,
    },
    /// Serve a page from which a phone or a browser watches, approves and prompts
    Web(Web),
    /// Print a link that lets a guest into one session
    Share(Share),
    /// List the paired devices and the shared sessions
    Devices {
        /// Print one JSON object per line
        #[arg(long)]
        json: bool,
    },
    /// End a device's or a guest's access at once
    Revoke {
        /// An id or a name, as `devices` shows them
        #[arg(value_name = "ID")]
        which: String,
    },
    /// Measure a workload on the data directory's disk, beside the machine's own floor
    Bench(Bench),
    /// Make a key for signing tokens, and add its public half to a keyring
    Keygen(Keygen),
    /// Print a token that admits its holder to one session, or to all of one tenant's
    Token(Token),
    /// Print a completion script for a shell
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
}

#[derive(Subcommand)]
pub enum AgentCommand {
    /// Store a command and its flags under a name, in place of any that has it
    #[command(override_usage = "rejoin agent add <NAME> [OPTIONS] -- <COMMAND>...")]
    #[command(mut_arg("named", |flag| flag.hide(true)))]
    #[command(mut_arg("agent", |command| command.help("The command of an ACP agent")))]
    Add {
        /// What --agent calls it
        name: String,
        #[command(flatten)]
        serve: Box<Serve>,
    },
    /// List the named agents
    Ls {
        /// Print one JSON object per line
        #[arg(long)]
        json: bool,
    },
    /// Forget a named agent; its sessions stay
    Rm {
        /// Its name
        name: String,
    },
}

#[derive(Args, Clone, Default)]
#[group(skip)]
pub struct Serve {
    #[command(flatten)]
    pub access: Access,
    /// Show nothing before it is synced to disk
    #[arg(long)]
    pub strict: bool,
    /// Store prompts as they are accepted, and go on with them after a crash or SIGTERM
    #[arg(long)]
    pub resume_turns: bool,
    /// Do not compress quiet sessions in the background
    #[arg(long)]
    pub no_pack: bool,
    /// Speak version 2 of ACP, a preview, to clients that ask for it
    #[arg(long)]
    pub acp_v2: bool,
    #[command(flatten)]
    pub prune: PruneRules,
    /// Join adjacent text chunks in the history sent to editors (always on in a keeper)
    #[arg(long)]
    pub merge_replay: bool,
    /// How long a cancelled turn may take to stop [default: 10 for an agent command, else 2]
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    pub cancel_grace: Option<Duration>,
    /// When listening, exit after this long with no client and no work [default: 1800 in a keeper,
    /// else never]
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    pub idle_exit: Option<Duration>,
    /// An agent that `rejoin agent add` has named, with its flags
    #[arg(long = "agent", value_name = "NAME", conflicts_with = "agent")]
    pub named: Option<String>,
    /// The command of an ACP agent [default: a built-in counter, which needs no model]
    #[arg(last = true, value_name = "AGENT")]
    pub agent: Vec<OsString>,
}

/// The flags that decide who gets in.
#[derive(Args, Clone, Default, PartialEq)]
#[command(group(ArgGroup::new("callers").args(["keyring", "advertise"]).multiple(true)))]
pub struct Access {
    /// Listen on this Unix socket
    #[arg(long, value_name = "PATH")]
    pub socket: Option<PathBuf>,
    /// Listen for token holders at ws://ADDR/acp; a bare port means 127.0.0.1
    #[arg(long, value_name = "ADDR", requires = "callers")]
    pub listen: Option<String>,
    #[command(flatten)]
    pub tls: Tls,
    /// The public keys whose tokens are trusted; it is read again for each attach
    #[arg(long, value_name = "FILE")]
    pub keyring: Option<PathBuf>,
    /// Demand a token on stdio and the Unix socket too
    #[arg(long, requires = "keyring")]
    pub require_token: bool,
    /// Let web pages of this origin connect; may be repeated
    #[arg(long, value_name = "ORIGIN", requires = "listen")]
    pub allow_origin: Vec<String>,
    /// Serve history only, and write nothing
    #[arg(long)]
    pub read_only: bool,
    #[command(flatten)]
    pub replicating: Replicating,
}

#[derive(Args)]
pub struct Attach {
    /// A session id, or a unique prefix of one [default: the token's, else a live one of this
    /// project, else the latest]
    pub session: Option<String>,
    /// A server's ws:// or wss:// URL or Unix socket, in place of this directory's keeper
    #[arg(long, value_name = "URL")]
    pub connect: Option<String>,
    /// A token for the session [default for a URL: $REJOIN_TOKEN]
    #[arg(long, requires = "connect")]
    pub token: Option<String>,
    /// Show the whole history in a terminal, and not only its end
    #[arg(long)]
    pub all: bool,
    /// Move the session to this folder, from its next turn on
    #[arg(long, value_name = "DIR", value_parser = crate::library_args::folder, conflicts_with = "connect")]
    pub cwd: Option<PathBuf>,
    /// The named agent to go on with, if the session has none [default: the one that it ran under]
    #[arg(long = "agent", value_name = "NAME", conflicts_with_all = ["agent", "connect"])]
    pub named: Option<String>,
    /// The command to go on with, if the session has no agent; it is never stored
    #[arg(last = true, value_name = "AGENT", conflicts_with = "connect")]
    pub agent: Vec<OsString>,
}

#[derive(Args)]
pub struct Log {
    #[command(flatten)]
    pub bucket: Bucket,
    /// A session id, or a unique prefix of one
    pub session: String,
    /// Start at this offset
    #[arg(long, value_name = "N", default_value_t = 1)]
    pub from: u64,
    /// Keep printing as records are appended
    #[arg(long, short)]
    pub follow: bool,
    /// Print one JSON object per record
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub struct Keygen {
    /// The key's id in the keyring
    #[arg(long)]
    pub kid: String,
    /// Where to write the private key; an existing file is never replaced
    #[arg(long, value_name = "FILE")]
    pub key: PathBuf,
    /// The keyring to create or add to
    #[arg(long, value_name = "FILE")]
    pub keyring: PathBuf,
}

#[derive(Args)]
pub struct Token {
    /// A session id, or a unique prefix of one in this directory
    #[arg(required_unless_present = "tenant", conflicts_with = "tenant")]
    pub session: Option<String>,
    /// Admit to this tenant's sessions: to list and use them, and with control to create and fork
    /// them
    #[arg(long, value_name = "NAME")]
    pub tenant: Option<Owner>,
    /// The key's id in the server's keyring
    #[arg(long)]
    pub kid: String,
    /// The private key
    #[arg(long, value_name = "FILE")]
    pub key: PathBuf,
    /// Who the holder is; the journal names them
    #[arg(long, value_name = "ID")]
    pub actor: String,
    /// attach (read), approve (also answer permission requests) or control (also prompt, cancel and
    /// delete)
    #[arg(long, default_value = "attach")]
    pub scope: Scope,
    /// How long it lasts: at most 3600, or 30 days with --archival
    #[arg(long, value_name = "SECONDS", default_value_t = 900)]
    pub ttl: u64,
    /// Allow a lifetime of up to 30 days
    #[arg(long)]
    pub archival: bool,
    /// Print a JSON object
    #[arg(long)]
    pub json: bool,
}

fn seconds(text: &str) -> anyhow::Result<Duration> {
    Ok(Duration::try_from_secs_f64(text.parse()?)?)
}

impl Serve {
    /// `--agent NAME` alone.
    pub fn named(name: String) -> Self {
        Self {
            named: Some(name),
            ..Self::default()
        }
    }

    /// Of a flag that is given twice, the later counts.
    pub fn from_flags(flags: impl IntoIterator<Item = OsString>) -> anyhow::Result<Self> {
        let command = clap::Command::new("rejoin").no_binary_name(true);
        let command = command.args_override_self(true).disable_help_flag(true);
        let parsed = Self::augment_args(command).try_get_matches_from(flags);
        let matches = parsed.map_err(|error| {
            let report = error.to_string();
            let cause = report.split("\n\n").next().unwrap_or_default();
            let words = cause.trim_start_matches("error: ").split_whitespace();
            anyhow::anyhow!(Vec::from_iter(words).join(" "))
        })?;
        Ok(Self::from_arg_matches(&matches)?)
    }

    /// Those that decide who gets in and how sessions are stored, in one order.
    pub fn hosting_args(&self) -> std::io::Result<Vec<OsString>> {
        let mut args = self.access.to_args()?;
        args.extend(self.strict.then(|| "--strict".into()));
        args.extend(self.resume_turns.then(|| "--resume-turns".into()));
        args.extend(self.no_pack.then(|| "--no-pack".into()));
        args.extend(self.prune.to_args().map(Into::into));
        Ok(args)
    }

    /// All of the flags again, without the agent.
    pub fn to_args(&self) -> std::io::Result<Vec<OsString>> {
        let mut args = self.hosting_args()?;
        args.extend(self.acp_v2.then(|| "--acp-v2".into()));
        args.extend(self.merge_replay.then(|| "--merge-replay".into()));
        for (flag, time) in [
            ("cancel-grace", self.cancel_grace),
            ("idle-exit", self.idle_exit),
        ] {
            args.extend(time.map(|time| format!("--{flag}={}", time.as_secs_f64()).into()));
        }
        Ok(args)
    }

    /// What a session stores of this agent, if it is launched in `cwd`.
    pub fn tag(&self, cwd: &Path) -> std::io::Result<LaunchTag> {
        let tag = LaunchTag::new(&self.agent, cwd, &self.hosting_args()?);
        Ok((tag.with_name(self.named.clone())).with_listener(self.access.listens()))
    }
}

impl Access {
    pub fn listens(&self) -> bool {
        self.listen.is_some() || self.socket.is_some()
    }

    /// These flags again, with absolute paths and in one order, for the keeper.
    pub fn to_args(&self) -> std::io::Result<Vec<OsString>> {
        let mut args: Vec<OsString> = self.replicating.to_args().collect();
        for (flag, path) in [
            ("--socket", &self.socket),
            ("--keyring", &self.keyring),
            ("--tls-cert", &self.tls.tls_cert),
            ("--tls-key", &self.tls.tls_key),
        ] {
            if let Some(path) = path {
                args.extend([flag.into(), std::path::absolute(path)?.into()]);
            }
        }
        args.extend(
            self.listen
                .iter()
                .map(|address| format!("--listen={address}").into()),
        );
        let origins: std::collections::BTreeSet<&String> = self.allow_origin.iter().collect();
        args.extend(
            origins
                .into_iter()
                .map(|origin| format!("--allow-origin={origin}").into()),
        );
        args.extend(self.require_token.then(|| "--require-token".into()));
        args.extend(self.read_only.then(|| "--read-only".into()));
        Ok(args)
    }
}
