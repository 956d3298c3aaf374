//! `rejoin send`, `wait`, `approve`, `deny`, `cancel` and `rename`.

use std::io::{self, Read, Write};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use rejoin::client::{Delivery, Script, Setting};
use rejoin::transcript::{Asked, Report, Standing};
use rejoin::{Decision, Error, Host, Limits, Offset, Outcome, Prompt, SessionInfo};
use serde_json::{Value, json};

use crate::args::Serve;
use crate::chat::RUNS_NEXT;
use crate::report::note;
use crate::script_args::{Decide, Rename, Send, Target, Wait};
use crate::sessions::{self, escape_controls};
use crate::transcript::{printable, write_call};
use crate::{named, onward};

/// The command has said all that there is to say, and ends with this status.
#[derive(Debug, thiserror::Error)]
#[error("exit status {0}")]
pub struct Exit(pub u8);

fn exit(standing: Standing) -> Result<()> {
    match standing {
        Standing::Done | Standing::Working => Ok(()),
        Standing::NeedsYou => Err(Exit(3).into()),
        Standing::Cancelled => Err(Exit(4).into()),
        _ => Err(Exit(1).into()),
    }
}

/// A reader that has left does not change what the status says of the session.
fn unless_closed(written: io::Result<()>) -> io::Result<()> {
    match written {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        other => other,
    }
}

fn print(line: &str) -> io::Result<()> {
    unless_closed(writeln!(io::stdout(), "{line}"))
}

fn print_json(line: &Value) -> io::Result<()> {
    print(&escape_controls(&line.to_string()))
}

fn find(dir: &Path, prefix: &str) -> Result<SessionInfo> {
    let host = sessions::read_only(dir)?;
    let mut info = host.info(&sessions::resolve(&host, prefix)?)?;
    info.error
        .take()
        .map_or(Ok(info), |damage| Err(damage.into()))
}

pub fn send(dir: &Path, args: &Send) -> Result<()> {
    let prompt = Prompt::new(&prompt_text(&args.words)?);
    let prompt = if args.steer {
        prompt.steering()
    } else {
        prompt
    };
    let given = args.agent.clone().map(Serve::named).unwrap_or_default();
    let mut script = match &args.session {
        Some(prefix) => {
            let info = find(dir, prefix)?;
            let reached = onward::reach(dir, &info, &given)?;
            let reached = reached.with_context(|| onward::remedy(&info))?;
            Script::attach(reached.endpoint.clone(), &info.id)?
        }
        None => {
            let cwd = std::env::current_dir().context("cannot use the working directory")?;
            let reached = onward::launch(dir, &named::resolve(dir, &given)?, &cwd)?;
            Script::create(reached.endpoint.clone(), cwd)?
        }
    };
    let report = converse(&mut script, prompt, args).unwrap_or_else(|error| {
        let mut report = script.report();
        report.standing = Standing::Failed;
        report.error = Some(match error.downcast_ref() {
            Some(Error::Disconnected) => "the process that had the session has ended".to_owned(),
            _ => crate::report::describe(&error),
        });
        report
    });
    if args.json {
        print_json(&as_json(&report))?;
    } else if report.standing == Standing::Working {
        print(report.session.as_str())?;
    } else {
        explain(&report)?;
    }
    exit(report.standing)
}

fn prompt_text(words: &[String]) -> Result<String> {
    let mut text = words.join(" ");
    if text == "-" {
        let (most, mut bytes) = (Limits::default().message_bytes, Vec::new());
        io::stdin().take(most as u64 + 1).read_to_end(&mut bytes)?;
        ensure!(bytes.len() <= most, "a prompt has at most {most} bytes");
        let read = String::from_utf8(bytes).context("standard input is not UTF-8")?;
        let read = read.trim_start_matches('\u{feff}');
        read.trim_end_matches(['\r', '\n']).clone_into(&mut text);
    }
    ensure!(!text.trim().is_empty(), "the prompt is empty");
    Ok(text)
}

fn converse(script: &mut Script, prompt: Prompt, args: &Send) -> Result<Report> {
    // A change of model may reset the mode.
    for (setting, wanted) in [(Setting::Model, &args.model), (Setting::Mode, &args.mode)] {
        if let Some(wanted) = wanted {
            script.set(setting, wanted)?;
        }
    }
    let delivery = script.send(prompt)?;
    if delivery == Delivery::Deferred {
        note(RUNS_NEXT);
    }
    if args.no_wait {
        let mut report = script.report();
        report.standing = Standing::Working;
        return Ok(report);
    }
    if args.session.is_none() && !args.json {
        note(&format!("session {}", script.session()));
    }
    let (mut out, mut written, mut is_mid_line) = (io::stdout(), Ok(()), false);
    let report = script.answer(|text| {
        if !args.json && written.is_ok() {
            is_mid_line = !text.ends_with('\n');
            written = write!(out, "{}", printable(text)).and_then(|()| out.flush());
        }
    });
    if is_mid_line {
        written = written.and_then(|()| writeln!(out));
    }
    unless_closed(written).context("cannot print the answer")?;
    Ok(report?)
}

/// Tells a person, on stderr, why there is no whole answer.
fn explain(report: &Report) -> Result<()> {
    let session = &report.session;
    if let Some(error) = &report.error {
        note(&format!("rejoin: {error}"));
    } else if report.standing == Standing::Cancelled {
        note("The turn was cancelled.");
    }
    match &report.asked {
        Some(Asked {
            id,
            call: Some(call),
            ..
        }) => {
            drop(write_call(&mut io::stderr(), "Asked", call));
            note(&format!(
                "To allow it: rejoin approve {session} --question {id}\nTo refuse it: rejoin deny {session} --question {id}"
            ));
        }
        Some(_) => note(&format!(
            "A form is open. To fill it in: rejoin attach {session}"
        )),
        None => {}
    }
    Ok(())
}

fn as_json(report: &Report) -> Value {
    json!({
        "sessionId": report.session,
        "status": report.standing,
        "turnId": report.turn,
        "answer": report.answer,
        "error": report.error,
        "question": report.asked.as_ref().map(question_as_json),
    })
}

fn question_as_json(asked: &Asked) -> Value {
    let Some(call) = &asked.call else {
        return json!({"id": asked.id, "kind": "form"});
    };
    let diff = |own: &rejoin::transcript::Diff| json!({"path": own.path, "oldText": own.old, "newText": own.new});
    json!({
        "id": asked.id,
        "kind": "permission",
        "title": call.title,
        "input": call.input,
        "texts": call.texts(),
        "diffs": Value::from_iter(call.diffs().map(diff)),
    })
}

pub fn wait(dir: &Path, args: &Wait) -> Result<()> {
    let host = sessions::read_only(dir)?;
    let mut left = Vec::new();
    for prefix in &args.sessions {
        let id = sessions::resolve(&host, prefix)?;
        if !left.contains(&id) {
            left.push(id);
        }
    }
    let mut worst = Standing::Done;
    loop {
        for report in host.wait(&left, Duration::MAX)? {
            left.retain(|id| *id != report.session);
            worst = worst.max(report.standing);
            if args.json {
                print_json(&as_json(&report))?;
            } else {
                let status = json!(report.standing);
                let status = status.as_str().unwrap_or_default();
                print(&format!("{} {status}", report.session))?;
                explain(&report)?;
            }
        }
        if !args.all || left.is_empty() || worst == Standing::NeedsYou {
            return exit(worst);
        }
    }
}

/// `None` if no process has the session open.
fn join(dir: &Path, info: &SessionInfo) -> Result<Option<Script>> {
    let attach = |reached: onward::Reached| Script::attach(reached.endpoint.clone(), &info.id);
    Ok(onward::holder(dir, info)?.map(attach).transpose()?)
}

pub fn decide(dir: &Path, args: &Decide, decision: &Decision) -> Result<()> {
    let info = find(dir, &args.target.session)?;
    let mut script = join(dir, &info)?.ok_or_else(|| anyhow!("nothing is asked"))?;
    let asked = script.decide(args.question.map(Offset::new), decision)?;
    let is_allowed = *decision == Decision::Allow;
    if args.target.json {
        let question = question_as_json(&asked);
        let line = json!({"sessionId": info.id, "allowed": is_allowed, "question": question});
        return Ok(print_json(&line)?);
    }
    let verb = if is_allowed { "Allowed once" } else { "Denied" };
    let write = |call| write_call(&mut io::stdout(), verb, call);
    Ok(asked.call.iter().try_for_each(write)?)
}

pub fn cancel(dir: &Path, args: &Target) -> Result<()> {
    let info = find(dir, &args.session)?;
    let cancelled = match join(dir, &info)? {
        Some(mut script) => script.cancel()?,
        None if info.queued == 0 && info.outcome != Some(Outcome::Orphaned) => 0,
        // A host that resumes no turns ends those that were left to be resumed.
        None => {
            let host = Host::builder().open(dir)?;
            host.open(&info.id)?;
            host.shutdown()?;
            info.queued as u64
        }
    };
    let line = match cancelled {
        _ if args.json => json!({"sessionId": info.id, "cancelled": cancelled}).to_string(),
        0 => "nothing is running".to_owned(),
        1 => "cancelled 1 turn".to_owned(),
        _ => format!("cancelled {cancelled} turns"),
    };
    Ok(print(&line)?)
}

pub fn rename(dir: &Path, args: &Rename) -> Result<()> {
    let (info, title) = (find(dir, &args.target.session)?, args.words.join(" "));
    let title = match join(dir, &info)? {
        Some(mut script) => script.rename(&title)?,
        None => {
            // With no agent it resumes nothing, and so leaves such prompts as they are.
            let host = Host::builder().resume_turns(true).open(dir)?;
            host.open(&info.id)?.set_title(&title)?
        }
    };
    if args.target.json {
        print_json(&json!({"sessionId": info.id, "title": title}))?;
    }
    Ok(())
}
