//! Forces the recorder's report of a steering prompt to come after its offer.

use std::time::Duration;

use crossbeam_channel::Sender;

use crate::session::event_loop::Command;
use crate::session::recorder::Recorded;
use crate::{Agent, Approver, Deadline, Host, Prompt, Steering, Turn};

/// It keeps its turns open.
struct Listener(Vec<Turn>, Sender<Steering>);

impl Agent for Listener {
    fn prompt(&mut self, _prompt: Prompt, turn: Turn) {
        self.0.push(turn);
    }

    fn steer(&mut self, steering: Steering) {
        drop(self.1.send(steering));
    }
}

#[test]
fn a_steering_prompt_is_offered_once_however_late_it_is_reported_stored() {
    let (tell, offers) = crossbeam_channel::unbounded();
    let start = move |_| Ok(Listener(Vec::new(), tell.clone()));
    let host = Host::builder()
        .agent("listener", start)
        .in_memory()
        .unwrap();
    let session = host.create("/").unwrap();
    let send = |prompt| (session.prompt(prompt, Approver::deny_all(), Deadline::Never)).unwrap();
    let next = || offers.recv_timeout(Duration::from_secs(60)).unwrap();

    let _running = send(Prompt::new("format the file"));
    let first = send(Prompt::new("use tabs").steering());
    let offer = next();
    let late = Recorded::Steers(first.id());
    session.loaded.commands.send(Command::Recorded(late));
    let _second = send(Prompt::new("keep the header").steering());
    assert_eq!(next().prompt().text(), "keep the header");
    assert_eq!(offer.take().unwrap().text(), "use tabs");
}
