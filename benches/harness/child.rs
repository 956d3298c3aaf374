//! The processes that cases start, and what this program does when it is one of them.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, ChildStdin, ChildStdout, Command, Stdio};
use std::time::Duration;

use rejoin::agents::ChildAgent;
use rejoin::serde_json::{self, Value, json};
use rejoin::{Host, Server};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::cases::streams;
use super::client::Client;
use super::settings::BYTES_VARIABLE;
use super::stamps::Stamper;
use super::workload::Streamer;
use super::{Result, pace, record_bytes};

pub const FLAG: &str = "--child";
pub const SOCKET: &str = ".socket";

pub fn role() -> Option<(String, Vec<String>)> {
    let mut arguments = std::env::args().skip(1);
    arguments.next().filter(|first| first == FLAG)?;
    Some((arguments.next()?, arguments.collect()))
}

pub fn play(role: &str, arguments: &[String]) -> Result<()> {
    match (role, arguments) {
        ("streamer", [dir]) => serve(Streamer::host().open(dir)?, dir),
        ("sessions", [dir, count]) => super::cases::sessions::host_them(dir, count.parse()?),
        ("ticker", [dir]) => ticker(dir.as_ref()),
        ("wrapped-ticker", [dir]) => {
            let agent = ChildAgent::new(command("ticker", dir)?);
            serve(Host::builder().factory(agent).open(dir)?, dir)
        }
        ("relayed-ticker", [dir]) => {
            let mut ticker = command("ticker", dir)?.stdout(Stdio::piped()).spawn()?;
            let updates = ticker.stdout.take().ok_or("no pipe")?;
            Err(Command::new("cat").stdin(updates).exec().into())
        }
        ("streams", [dir, load]) => {
            streams::host_them(dir.as_ref(), load.parse()?, streams::Start::Fresh)
        }
        ("aged-streams", [dir, load]) => {
            streams::host_them(dir.as_ref(), load.parse()?, streams::Start::Aged)
        }
        ("packing-streams", [dir, load]) => {
            streams::host_them(dir.as_ref(), load.parse()?, streams::Start::Packing)
        }
        ("bare-streams", [dir, load]) => streams::sync_files(dir.as_ref(), load.parse()?),
        _ => Err(format!("no such role: {role}").into()),
    }
}

fn serve(host: Host, dir: &str) -> Result<()> {
    let server = Server::new(host);
    #[cfg(feature = "acp-v2")]
    let server = server.acp_v2(true);
    let _listener = server.listen_unix(Path::new(dir).join(SOCKET))?;
    Ok(server.serve_stdio()?)
}

/// A bare ACP agent. It sends as many updates as the prompt says, 1,000 a second, each with a stamp.
fn ticker(dir: &Path) -> Result<()> {
    let mut output = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    for line in io::stdin().lines() {
        let request: Value = serde_json::from_str(&line?)?;
        let result = match request["method"].as_str() {
            Some("initialize") => json!({"protocolVersion": 1}),
            Some("session/new") => json!({"sessionId": "s"}),
            Some("session/prompt") => {
                let count = request["params"]["prompt"][0]["text"]
                    .as_str()
                    .ok_or("no count")?
                    .parse()?;
                let (mut stamper, mut frame) = (Stamper::new(count)?, String::new());
                pace::run(1000, count, |number, due| {
                    let head = r#"{"jsonrpc":"2.0","method":"session/update","params":{"sessionId":"s","update":"#;
                    frame.clear();
                    frame.extend([head, stamper.stamp(number, due), "}}\n"]);
                    Ok(output.write_all(frame.as_bytes())?)
                })?;
                stamper.save(dir)?;
                json!({"stopReason": "end_turn"})
            }
            _ => continue,
        };
        output.write_all(
            format!(
                "{}\n",
                json!({"jsonrpc": "2.0", "id": request["id"], "result": result})
            )
            .as_bytes(),
        )?;
    }
    Ok(())
}

pub fn raise_descriptor_limit() -> Result<()> {
    let files = getrlimit(Resource::Nofile);
    Ok(setrlimit(
        Resource::Nofile,
        Rlimit {
            current: files.maximum,
            ..files
        },
    )?)
}

fn command(role: &str, dir: impl AsRef<OsStr>) -> Result<Command> {
    let mut command = Command::new(std::env::current_exe()?);
    command.args([FLAG, role]).arg(dir);
    command.env(BYTES_VARIABLE, record_bytes().to_string());
    Ok(command)
}

/// A process that is killed when this is dropped. Its figures come from `/proc`, so they need
/// Linux.
pub struct Process(pub Child);

impl Process {
    /// This program in `role`, with an ACP client on its standard streams.
    pub fn agent(role: &str, dir: &Path) -> Result<(Self, Client<ChildStdout, ChildStdin>)> {
        let (process, input, output) = Self::start(&mut command(role, dir)?)?;
        Ok((process, Client::connect(input, output)?))
    }

    /// This program in a `role` that speaks plain lines.
    pub fn speaker(
        role: &str,
        dir: &Path,
        argument: &str,
    ) -> Result<(Self, Client<ChildStdout, ChildStdin>)> {
        let (process, input, output) = Self::start(command(role, dir)?.arg(argument))?;
        Ok((process, Client::new(input, output)))
    }

    fn start(command: &mut Command) -> Result<(Self, ChildStdout, ChildStdin)> {
        let mut process = Self(
            command
                .stdin(Stdio::piped())
                .stdout(Stdio::piped())
                .spawn()?,
        );
        let (input, output) = process
            .0
            .stdout
            .take()
            .zip(process.0.stdin.take())
            .ok_or("no pipes")?;
        Ok((process, input, output))
    }

    pub fn status(&self, field: &str) -> Result<f64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.0.id()))?;
        let value = status
            .lines()
            .find_map(|line| line.strip_prefix(field)?.split_whitespace().nth(1));
        Ok(value.ok_or("no such field")?.parse()?)
    }

    pub fn anonymous_mib(&self) -> Result<f64> {
        Ok(self.status("RssAnon")? / 1024.0)
    }

    /// Those that have ended count too, so it is only as fine as the clock's ticks.
    pub fn cpu_of_all_threads(&self) -> Result<Duration> {
        let stat = fs::read_to_string(format!("/proc/{}/stat", self.0.id()))?;
        let fields = stat.rsplit(") ").next().unwrap_or_default().split(' ');
        let ticks = fields.skip(11).take(2).map(str::parse::<u32>);
        let ticks = ticks.sum::<std::result::Result<u32, _>>()?;
        Ok(Duration::from_secs(1) * ticks / rustix::param::clock_ticks_per_second() as u32)
    }

    /// The nanoseconds that its threads have run, and how often one was put on a CPU.
    pub fn cpu(&self) -> Result<(f64, f64)> {
        let mut total = (0.0, 0.0);
        for thread in fs::read_dir(format!("/proc/{}/task", self.0.id()))? {
            let line = fs::read_to_string(thread?.path().join("schedstat"))?;
            let [ran, _, runs] = line.split_whitespace().collect::<Vec<_>>()[..] else {
                Err("bad schedstat")?
            };
            total = (
                total.0 + ran.parse::<f64>()?,
                total.1 + runs.parse::<f64>()?,
            );
        }
        Ok(total)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        drop(self.0.kill().and_then(|()| self.0.wait()));
    }
}
