//! The reference agent.

use std::collections::HashMap;
use std::time::Duration;

use crate::error::{BoxError, Error};
use crate::id::TurnId;
use crate::session::Interrupted;
use crate::session::{
    Agent, Answer, Context, Message, Outcome, Prompt, RunningTurn, ToolCall, Turn, Usage, Work,
};

const KIND: &str = "counter.count";
const HELP: &str = "commands: get, increment, reset, hold, release, stream N [MS]";

/// An agent that needs no model and shows each rule of a turn. It runs any number of turns at once.
///
/// | Prompt | Effect | Answer |
/// | --- | --- | --- |
/// | `get` | inline | `count: N` |
/// | `increment` | a tool call that adds one | `count: N` |
/// | `reset` | a sensitive tool call that sets zero | `count: 0` |
/// | `hold` | a tool call that blocks until released or cancelled | `released` |
/// | `release` | inline; frees all held turns | `released N` |
/// | `stream N [MS]` | N chunks, MS milliseconds apart | nothing further |
#[derive(Debug)]
pub struct Counter {
    context: Context,
    count: u64,
    running: HashMap<TurnId, Tracked>,
}

#[derive(Debug)]
struct Tracked {
    turn: RunningTurn,
    is_held: bool,
}

/// What a turn asks of the agent, which alone holds the count.
#[derive(Clone, Copy)]
enum Change {
    Increment,
    Reset,
    Hold,
}

/// The agent's reply to a `Change`.
type Applied = Result<String, Error>;

impl Counter {
    /// Starts a counter at the session's latest count. Give it to
    /// [`HostBuilder::agent`](crate::HostBuilder::agent).
    pub fn start(context: Context) -> Result<Self, BoxError> {
        let stored = context
            .latest(KIND)?
            .map(|record| serde_json::from_str(record.as_record().payload()));
        let stored: serde_json::Value = stored.transpose()?.unwrap_or_default();
        Ok(Self {
            context,
            count: stored["count"].as_u64().unwrap_or(0),
            running: HashMap::new(),
        })
    }

    fn change(&mut self, turn: Turn, call: ToolCall, change: Change) {
        let turn = turn.start(move |work| {
            let apply = || {
                work.send(change)?;
                Ok((*work
                    .recv()?
                    .downcast::<Applied>()
                    .map_err(|_| "an unexpected message")?)?)
            };
            match work.tool(&call, apply) {
                Err(Error::NotAllowed) => Ok(answer(format!("{} denied", call.title()))),
                output => Ok(answer(output?)),
            }
        });
        self.running.insert(
            turn.id(),
            Tracked {
                turn,
                is_held: false,
            },
        );
    }

    fn set(&mut self, count: u64) -> Applied {
        self.context
            .append(KIND, &format!(r#"{{"count":{count}}}"#))?;
        self.count = count;
        Ok(format!("count: {count}"))
    }

    fn release(&mut self) -> usize {
        let held = self
            .running
            .values_mut()
            .filter_map(|tracked| std::mem::take(&mut tracked.is_held).then_some(&tracked.turn));
        held.filter(|turn| turn.send(Applied::Ok("released".into())).is_ok())
            .count()
    }
}

impl Agent for Counter {
    fn concurrency(&self) -> usize {
        usize::MAX
    }

    fn prompt(&mut self, prompt: Prompt, turn: Turn) {
        let text = prompt.text().to_lowercase();
        match text.split_whitespace().collect::<Vec<_>>()[..] {
            ["get"] => turn.answer(answer(format!("count: {}", self.count))),
            ["increment"] => self.change(turn, ToolCall::new("increment"), Change::Increment),
            ["reset"] => self.change(turn, ToolCall::new("reset").sensitive(), Change::Reset),
            ["hold"] => self.change(turn, ToolCall::new("hold"), Change::Hold),
            ["release"] => turn.answer(answer(format!("released {}", self.release()))),
            ["stream", count] => stream(turn, count, "0"),
            ["stream", count, pause] => stream(turn, count, pause),
            _ => turn.answer(answer(HELP)),
        }
    }

    /// It cannot tell its own change from that of a turn beside it, so it makes none twice.
    fn resume(&mut self, prompt: Prompt, interrupted: Interrupted, turn: Turn) {
        if interrupted.has_run_tools() && !prompt.text().trim().eq_ignore_ascii_case("hold") {
            turn.answer(answer(format!("interrupted; count: {}", self.count)));
        } else {
            self.prompt(prompt, turn);
        }
    }

    fn message(&mut self, turn: TurnId, message: Message) {
        let (Some(tracked), Ok(change)) = (self.running.get_mut(&turn), message.downcast()) else {
            return;
        };
        let applied = match *change {
            Change::Hold => return tracked.is_held = true,
            Change::Increment => self.set(self.count.saturating_add(1)),
            Change::Reset => self.set(0),
        };
        // A turn that was cancelled meanwhile does not undo the change.
        if let Some(tracked) = self.running.get(&turn) {
            drop(tracked.turn.send(applied));
        }
    }

    fn turn_ended(&mut self, turn: TurnId, _outcome: Outcome) {
        self.running.remove(&turn);
    }

    fn suspend(&mut self) -> Option<Box<dyn Agent + Send>> {
        let running = std::mem::take(&mut self.running);
        Some(Box::new(Self {
            context: self.context.clone(),
            count: self.count,
            running,
        }))
    }
}

fn stream(turn: Turn, count: &str, pause: &str) {
    let (Ok(count), Ok(pause)) = (
        count.parse::<u64>(),
        pause.parse().map(Duration::from_millis),
    ) else {
        return turn.answer(answer(HELP));
    };
    turn.start(move |work: &Work| {
        let (mut digits, mut chunk) = (itoa::Buffer::new(), String::new());
        for number in 1..=count {
            if number > 1 && !pause.is_zero() {
                work.sleep(pause)?;
            }
            chunk.clear();
            chunk.extend([digits.format(number), " "]);
            work.say(&chunk)?;
        }
        Ok(answer(""))
    });
}

fn answer(text: impl Into<String>) -> Answer {
    Answer::new(text).with_usage(Usage::default())
}
