//! Offers a steering prompt to the turn that runs, and lets it go next if that does not take it.

use std::sync::Arc;

use super::state::{EventLoop, Offer, Open};
use crate::id::TurnId;
use crate::session::agent::thread::Mail;
use crate::session::recorder::Job;
use crate::session::turn::steering::Steering;
use crate::session::turn::table::Input;

impl EventLoop {
    pub(super) fn on_steering_stored(&mut self, id: TurnId) {
        if let Some(offer @ Offer::Unstored) = self.offers.get_mut(&id) {
            *offer = Offer::Due;
        }
    }

    pub(super) fn offer_steering(&mut self) {
        for (id, offer) in self.offers.clone() {
            match offer {
                _ if self.waiting(id).is_none() => drop(self.offers.remove(&id)),
                Offer::Due => self.offer(id),
                Offer::MadeTo(turn) if !self.open.contains_key(&turn) => self.defer(id),
                Offer::Unstored | Offer::MadeTo(_) => {}
            }
        }
    }

    fn offer(&mut self, id: TurnId) {
        let running = (self.table.latest_running()).and_then(|turn| self.open.get(&turn));
        let Some(running) = running.filter(|running| !running.turn.is_fenced()) else {
            return self.defer(id);
        };
        // The agent must have that turn's own prompt first.
        if running.prompt.is_none()
            && let Some(own) = self.waiting(id)
            && let Some((prompt, _)) = &own.prompt
        {
            let steering = Steering::new(prompt, &own.turn, &running.turn, &self.parts.log);
            self.offers.insert(id, Offer::MadeTo(steering.turn()));
            self.tell_agent(Mail::Steer(steering));
        }
    }

    pub(super) fn defer(&mut self, id: TurnId) {
        if self.offers.remove(&id).is_some()
            && let Some(own) = self.waiting(id)
        {
            self.recorder.send(Job::Defer(Arc::clone(&own.turn)));
            self.feed(Input::Defer { turn: id });
        }
    }

    fn waiting(&self, id: TurnId) -> Option<&Open> {
        (self.open.get(&id)).filter(|open| open.records.is_some() && !open.turn.is_fenced())
    }
}
