//! A host whose agent hands everything that it is given to the test, which so decides every order
//! itself.

use std::time::{Duration, Instant};

use rejoin::crossbeam_channel::{Receiver, Sender, bounded, unbounded};
use rejoin::*;
use serde_json::Value;

/// Only a failing test waits this long.
pub const PATIENCE: Duration = Duration::from_secs(60);

pub enum Heard {
    Started(Context),
    Prompt(Prompt, Turn),
    Steer(Steering),
    Message(TurnId, Message),
    Ended(TurnId, Outcome),
}

pub struct Puppet {
    heard: Sender<Heard>,
    concurrency: usize,
    /// The agent blocks on this when it is prompted with `block`.
    block: Receiver<()>,
}

impl Agent for Puppet {
    fn concurrency(&self) -> usize {
        self.concurrency
    }

    fn prompt(&mut self, prompt: Prompt, turn: Turn) {
        let text = prompt.text();
        assert!(text != "panic", "the agent was told to panic");
        drop(self.heard.send(Heard::Prompt(prompt, turn)));
        if text == "block" {
            let _released = self.block.recv();
        }
    }

    fn steer(&mut self, steering: Steering) {
        drop(self.heard.send(Heard::Steer(steering)));
    }

    fn message(&mut self, turn: TurnId, message: Message) {
        drop(self.heard.send(Heard::Message(turn, message)));
    }

    fn turn_ended(&mut self, turn: TurnId, outcome: Outcome) {
        drop(self.heard.send(Heard::Ended(turn, outcome)));
    }
}

pub struct Stage {
    pub unblock: Sender<()>,
    pub heard: Receiver<Heard>,
    pub context: Context,
    pub session: Session,
    pub host: Host,
}

impl Stage {
    pub fn new() -> Self {
        Self::with(usize::MAX, |_| {})
    }

    /// Abandons a thread at once, where the default here never does.
    pub fn impatient() -> Self {
        Self::with(usize::MAX, |limits| {
            limits.cancel_grace = Some(Duration::ZERO)
        })
    }

    pub fn with(concurrency: usize, adjust: impl FnOnce(&mut Limits)) -> Self {
        Self::build(concurrency, adjust, HostBuilder::in_memory)
    }

    pub fn build(
        concurrency: usize,
        adjust: impl FnOnce(&mut Limits),
        open: impl FnOnce(HostBuilder) -> Result<Host>,
    ) -> Self {
        let mut limits = Limits::default();
        limits.cancel_grace = Some(PATIENCE);
        adjust(&mut limits);
        let ((tell, heard), (unblock, block)) = (unbounded(), bounded(0));
        let start = move |context| {
            drop(tell.send(Heard::Started(context)));
            Ok(Puppet {
                heard: tell.clone(),
                concurrency,
                block: block.clone(),
            })
        };
        let host = open(Host::builder().limits(limits).agent("puppet", start)).unwrap();
        let session = host.create("/").unwrap();
        let Ok(Heard::Started(context)) = heard.recv_timeout(PATIENCE) else {
            panic!("no agent started")
        };
        Self {
            unblock,
            heard,
            context,
            session,
            host,
        }
    }

    pub fn ask(&self, text: &str) -> PromptHandle {
        self.session
            .prompt(text, Approver::allow_all(), Deadline::Never)
            .unwrap()
    }

    pub fn next(&self) -> Heard {
        self.heard.recv_timeout(PATIENCE).unwrap()
    }

    pub fn turn(&self) -> Turn {
        let Heard::Prompt(_, turn) = self.next() else {
            panic!("the agent got something else first")
        };
        turn
    }

    pub fn told(&self) -> (TurnId, Outcome) {
        let Heard::Ended(turn, outcome) = self.next() else {
            panic!("the agent got something else first")
        };
        (turn, outcome)
    }

    /// Starts a turn, and returns once its work is running.
    pub fn run(
        &self,
        approver: Approver,
        work: impl FnOnce(&Work) -> Result<Answer, BoxError> + Send + 'static,
    ) -> (PromptHandle, RunningTurn) {
        let handle = self
            .session
            .prompt("go", approver, Deadline::Never)
            .unwrap();
        let (started, running) = bounded(1);
        let turn = self.turn().start(move |own| {
            started.send(())?;
            work(own)
        });
        running.recv_timeout(PATIENCE).unwrap();
        (handle, turn)
    }

    /// Starts a turn whose work ignores its fence until the returned sender is dropped.
    pub fn run_deaf(&self) -> (PromptHandle, Work, Sender<()>) {
        let ((release, released), (lend, lent)) = (bounded::<()>(0), bounded(1));
        let (handle, _) = self.run(Approver::allow_all(), move |work| {
            lend.send(work.clone())?;
            let _released = released.recv();
            Ok("late".into())
        });
        (handle, lent.recv_timeout(PATIENCE).unwrap(), release)
    }

    pub fn payloads(&self, kind: &str) -> Vec<Value> {
        payloads(&self.host, self.session.id(), kind)
    }

    pub fn outcomes(&self) -> Vec<Value> {
        self.payloads(kind::TURN_COMPLETED)
            .into_iter()
            .map(|ending| ending["outcome"].clone())
            .collect()
    }
}

pub fn history(host: &Host, session: &SessionId) -> Vec<RecordBuf> {
    let mut subscription = host.attach(session, Attach::from_start()).unwrap();
    std::iter::from_fn(|| {
        let Event::Record(record) = subscription.recv().unwrap() else {
            return None;
        };
        Some(record.to_buf()).inspect(|copy| assert_eq!(copy.as_record(), record))
    })
    .collect()
}

pub fn payloads(host: &Host, session: &SessionId, kind: &str) -> Vec<Value> {
    let records = history(host, session);
    let of_kind = records
        .iter()
        .map(RecordBuf::as_record)
        .filter(|record| record.kind() == kind);
    of_kind
        .map(|record| serde_json::from_str(record.payload()).unwrap())
        .collect()
}

/// Reads up to the first event that `pick` takes.
pub fn read_until<T>(
    subscription: &mut Subscription,
    mut pick: impl FnMut(Event<'_>) -> Option<T>,
) -> T {
    loop {
        if let Some(picked) = pick(
            subscription
                .recv_timeout(PATIENCE)
                .unwrap()
                .expect("it never came"),
        ) {
            return picked;
        }
    }
}

pub fn question(subscription: &mut Subscription) -> Question {
    read_until(subscription, |event| {
        if let Event::Question(question) = event {
            Some(question)
        } else {
            None
        }
    })
}

/// For the few states that announce themselves on no channel.
pub fn eventually(mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < PATIENCE, "it never came true");
        std::thread::sleep(Duration::from_millis(1));
    }
}
