//! Version 1 of ACP, which is also the journal's, so a record is sent as it was stored. A stock
//! client gets its `View` of them.

use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::{Value, json};

use super::fields::{parse, set};
use super::frames::{Frames, with_payload, write_unplaced};
use super::lookback::scan;
use super::merge::Merger;
use super::method::Method;
use super::outbox::{Attachment, Audience, Reply};
use super::projector::Projector;
use super::prompts::Prompts;
use super::request::{Dialect, Request};
use super::view::{Shown, View};
use super::{methods, stock};
use crate::error::Result;
use crate::id::{Offset, SessionId, TurnId};
use crate::journal::{Entry, Record, RecordBuf, Taint};
use crate::jsonrpc;
use crate::session::{Loaded, Session, is_withdrawn_start, kind, steering_prompt_of};

pub(super) struct Version1;

impl Dialect for Version1 {
    fn serve(&self, request: Request, reply: &mut Reply) -> Result<()> {
        methods::serve(request, reply)
    }

    fn projector(
        &self,
        method: Method,
        session: &Session,
        attachment: &mut Attachment,
    ) -> Box<dyn Projector> {
        let is_stock = attachment.audience == Audience::Stock;
        Box::new(Projection {
            id: session.id().clone(),
            session: Arc::clone(&session.loaded),
            is_stock,
            is_for_owner: attachment.is_for_owner,
            marks_catching_up: !is_stock && !attachment.is_new,
            watermark: attachment.subscription.high_watermark(),
            frames: Frames::new(session.id()),
            merger: attachment.merges.then(Merger::default),
            ends_in_prompt: false,
            view: View::new(session, attachment),
            prompt: None,
            is_in_prompt: false,
            withdrawn: None,
            // A load has them in its history.
            commands: (method == Method::Resume && is_stock)
                .then(|| session.loaded.commands())
                .flatten(),
        })
    }
}

struct Projection {
    id: SessionId,
    session: Arc<Loaded>,
    is_stock: bool,
    is_for_owner: bool,
    marks_catching_up: bool,
    watermark: Offset,
    frames: Frames,
    /// Only during a stock client's history.
    merger: Option<Merger>,
    /// The last update that a stock client was sent is a part of a prompt.
    ends_in_prompt: bool,
    view: View,
    /// The latest turn, and the offsets of its prompt.
    prompt: Option<(TurnId, Range<u64>)>,
    /// The agent has said nothing since that turn began. Later words of the user's only steer it.
    is_in_prompt: bool,
    /// The latest prompt that ended while it waited.
    withdrawn: Option<TurnId>,
    /// To follow the response.
    commands: Option<RecordBuf>,
}

impl Projector for Projection {
    fn write(&mut self, out: &mut Vec<u8>, record: &Record<'_>, prompts: &Mutex<Prompts>) {
        if !self.is_stock {
            if self.view.takes.sub_agents {
                // It gets every record as it is, and can cancel the sub-agents that it meets there.
                self.view.show(record);
                self.view.announcements.clear();
            }
            return self.frames.write(out, record);
        }
        match self.view.show(record) {
            Shown::AsStored => self.write_shown(out, record, prompts),
            Shown::As(payload) => self.write_shown(out, &with_payload(record, &payload), prompts),
            Shown::Not => {}
        }
    }

    fn request(&mut self, out: &mut Vec<u8>, _: &str, params: &mut Value) {
        if self.is_stock {
            self.view.request(params);
            self.announce(out);
        }
    }

    fn end_history(&mut self, out: &mut Vec<u8>) {
        self.flush(out);
        self.merger = None;
        if self.marks_catching_up {
            let params = json!({"sessionId": self.id, "offset": self.watermark.next()});
            out.extend(jsonrpc::call(None, "_raxol/session.caught_up", &params).bytes());
        }
    }

    fn begin_live(&mut self, out: &mut Vec<u8>) {
        if let Some(record) = self.commands.take() {
            self.frames.write(out, &record.as_record());
        }
    }
}

impl Projection {
    #[inline]
    fn write_shown(&mut self, out: &mut Vec<u8>, record: &Record<'_>, prompts: &Mutex<Prompts>) {
        if record.kind() != kind::SESSION_UPDATE {
            return self.write_event(out, record, prompts);
        }
        if record.taint() == Taint::User {
            return self.write_users(out, record, prompts);
        }
        // Settings and the like are not shown between two prompts.
        if record.taint() != Taint::System {
            (self.ends_in_prompt, self.is_in_prompt) = (false, false);
        }
        if !self.view.announcements.is_empty() {
            self.announce(out);
        }
        if let Some(id) = stock::sub_session(record) {
            self.flush(out);
            return Frames::under(id).write(out, record);
        }
        match &mut self.merger {
            Some(merger) => merger.write(&self.frames, out, record),
            None => self.frames.write(out, record),
        }
    }

    fn write_event(&mut self, out: &mut Vec<u8>, record: &Record<'_>, prompts: &Mutex<Prompts>) {
        match record.kind() {
            kind::TURN_STARTED if is_withdrawn_start(record) => self.withdrawn = record.turn(),
            kind::TURN_STARTED => {
                let next = record.offset().next().get();
                self.prompt = record.turn().map(|turn| (turn, next..next));
                self.is_in_prompt = true;
            }
            // A client whose own prompt failed is told by the error.
            kind::TURN_COMPLETED if !self.is_own_turn(prompts, record) => {
                self.tell_of_failure(out, record);
            }
            // The agent's cursors may be anchored to it, so the client must learn its id.
            kind::PROMPT_ECHO if self.view.takes.cursors && self.is_own_turn(prompts, record) => {
                if let Some((_, blocks)) = self
                    .prompt
                    .take_if(|(turn, _)| record.turn() == Some(*turn))
                {
                    // The records were read a moment ago.
                    drop(scan(self.session.journal(), blocks, |block| {
                        if (block.kind(), block.taint()) == (kind::SESSION_UPDATE, Taint::User) {
                            self.write_with_id(out, block);
                        }
                    }));
                }
            }
            _ => {}
        }
    }

    fn write_users(&mut self, out: &mut Vec<u8>, record: &Record<'_>, prompts: &Mutex<Prompts>) {
        let is_in_prompt = match &mut self.prompt {
            // It has an id of its own.
            _ if steering_prompt_of(record).is_some() => false,
            Some((turn, blocks)) if self.is_in_prompt && record.turn() == Some(*turn) => {
                blocks.end = record.offset().next().get();
                true
            }
            _ => self.withdrawn.is_some() && record.turn() == self.withdrawn,
        };
        // An editor shows its own prompt as it sends it.
        if self.is_own_turn(prompts, record) {
            return;
        }
        self.ends_in_prompt = true;
        self.flush(out);
        match is_in_prompt && self.view.takes.cursors {
            true => self.write_with_id(out, record),
            false => self.frames.write(out, record),
        }
    }

    fn write_with_id(&self, out: &mut Vec<u8>, block: &Record<'_>) {
        let mut update = parse(block.payload());
        set(&mut update, "messageId", block.turn().map(stock::prompt_id));
        (self.frames).write(out, &with_payload(block, &update.to_string()));
    }

    #[cold]
    fn announce(&mut self, out: &mut Vec<u8>) {
        self.flush(out);
        for one in self.view.announcements.drain(..) {
            write_unplaced(out, &self.id, one.under.as_deref(), &one.update);
        }
    }

    #[cold]
    fn tell_of_failure(&mut self, out: &mut Vec<u8>, ending: &Record<'_>) {
        let last_words = |turn| self.session.last_words(turn).filter(|_| self.is_for_owner);
        let is_unanswered = std::mem::take(&mut self.ends_in_prompt);
        if let Some(notice) = stock::failure_notice(ending, is_unanswered, last_words) {
            self.flush(out);
            let entry = Entry {
                turn: ending.turn(),
                ..Entry::new(kind::SESSION_UPDATE, Taint::System, &notice)
            };
            self.frames.write(out, &Record { entry, ..*ending });
        }
    }

    fn flush(&mut self, out: &mut Vec<u8>) {
        if let Some(merger) = &mut self.merger {
            merger.flush(&self.frames, out);
        }
    }

    /// Whether the record is live, and of a turn or a steering prompt that this connection began.
    fn is_own_turn(&self, prompts: &Mutex<Prompts>, record: &Record<'_>) -> bool {
        record.offset() > self.watermark
            && (steering_prompt_of(record).or(record.turn()))
                .is_some_and(|turn| prompts.lock().has_begun(&self.id, turn))
    }
}
