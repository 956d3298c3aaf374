//! The flags of `send`, `wait`, `approve`, `deny`, `cancel` and `rename`.

use clap::{ArgGroup, Args};

#[derive(Args)]
#[command(group(ArgGroup::new("to").args(["session", "agent"]).required(true).multiple(true)))]
pub struct Send {
    /// Go on with this session: an id, or a unique prefix of one
    #[arg(long, value_name = "ID")]
    pub session: Option<String>,
    /// Start a session in this folder with this named agent; with --session, the agent to go on
    /// with if that has none
    #[arg(long, value_name = "NAME")]
    pub agent: Option<String>,
    /// Print the session's id as soon as the prompt is stored
    #[arg(long)]
    pub no_wait: bool,
    /// Give it to the running turn; if the agent cannot take it, it runs next
    #[arg(long, requires = "session")]
    pub steer: bool,
    /// Change the session's mode first
    #[arg(long, value_name = "M")]
    pub mode: Option<String>,
    /// Change the session's model first
    #[arg(long, value_name = "M")]
    pub model: Option<String>,
    /// Print a JSON object
    #[arg(long)]
    pub json: bool,
    /// The prompt, or - for all of stdin
    #[arg(required = true, value_name = "TEXT")]
    pub words: Vec<String>,
}

#[derive(Args)]
pub struct Wait {
    /// Session ids, or unique prefixes of them
    #[arg(required = true, value_name = "SESSION")]
    pub sessions: Vec<String>,
    /// Wait until all are idle, unless one needs you
    #[arg(long)]
    pub all: bool,
    /// Print one JSON object per session, with its answer
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub struct Decide {
    #[command(flatten)]
    pub target: Target,
    /// Only the question with this id, as `send` or `wait` gave it [default: the oldest]
    #[arg(long, value_name = "ID")]
    pub question: Option<u64>,
}

#[derive(Args)]
pub struct Rename {
    #[command(flatten)]
    pub target: Target,
    /// Its new title
    #[arg(required = true, value_name = "TITLE")]
    pub words: Vec<String>,
}

#[derive(Args)]
pub struct Target {
    /// A session id, or a unique prefix of one
    pub session: String,
    /// Print a JSON object
    #[arg(long)]
    pub json: bool,
}
