//! A command line from C, and starting it as a turn's process.

use std::collections::BTreeMap;
use std::ffi::c_int;
use std::process::{Command, Stdio};

use serde::Deserialize;

use super::boundary::{CBytes, parse_options, status};
use super::descriptors::borrow;
use super::status::{Failure, Result, rejoin_status};
use super::work::rejoin_work;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct CommandLine {
    #[serde(default)]
    argv: Vec<String>,
    cwd: Option<String>,
    /// Changes to our own environment. Null removes a variable.
    #[serde(default)]
    env: BTreeMap<String, Option<String>>,
}

impl CommandLine {
    pub(super) fn parse(json: &str) -> Result<Self> {
        let line: Self = parse_options(json)?;
        if line.argv.is_empty() {
            return Err(Failure::invalid("`argv` must name a program"));
        }
        Ok(line)
    }

    pub(super) fn command(&self) -> Command {
        let mut argv = self.argv.iter();
        let mut command = Command::new(argv.next().map_or("", String::as_str));
        command.args(argv);
        if let Some(cwd) = &self.cwd {
            command.current_dir(cwd);
        }
        for (name, value) in &self.env {
            match value {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
        command
    }
}

/// Starts a process in the turn's process group, all of which is killed if the turn is cancelled or
/// fails, or if this process dies meanwhile. `command` is as for rejoin_config_set_command. The
/// three descriptors become its standard streams, and -1 stands for /dev/null. It is your child:
/// reap it with waitpid.
/// Threads: any. Ownership: borrows; the descriptors stay open.
#[unsafe(no_mangle)]
pub extern "C" fn rejoin_work_spawn(
    work: Option<&rejoin_work>,
    command: CBytes,
    input: c_int,
    output: c_int,
    errors: c_int,
    pid: Option<&mut c_int>,
) -> rejoin_status {
    status(|| {
        check!(work, command, pid);
        let mut command = CommandLine::parse(command)?.command();
        let failed = |error| Failure::io("use a standard stream's descriptor", error);
        // All are checked before a copy of ours can take the number of one that is closed.
        let [input, output, errors] =
            [input, output, errors].map(|number| (number != -1).then(|| borrow(number)));
        let [input, output, errors] = [input, output, errors].map(|stream| match stream {
            Some(stream) => stream?.try_clone_to_owned().map(Stdio::from),
            None => Ok(Stdio::null()),
        });
        command
            .stdin(input.map_err(failed)?)
            .stdout(output.map_err(failed)?)
            .stderr(errors.map_err(failed)?);
        *pid = work.work.spawn(&mut command)?.id().cast_signed();
        Ok(())
    })
}
