//! Folds records into items. No other code decides which records belong together.

use std::collections::VecDeque;

use serde_json::Value;

use super::change::{Change, Sink, hand_over};
use super::content::Block;
use super::fields::{Fields, UsualChunk};
use super::item::{Body, Compaction, Ending, Item, Message, Note, Plan, Question};
use super::speech::{Source, Speeches, Voice};
use super::text::{ColourFilter, without_colours};
use super::tool_call::{Status, ToolCall};
use super::waiting::{Queued, Waiting};
use crate::id::{Offset, TurnId};
use crate::journal::Record;
use crate::session::{SUB_SESSION, kind};

/// Of the open items that are no messages. Past either, the oldest is given up as it stands.
const MOST_OPEN: usize = 1024;
pub(super) const OPEN_BYTES: usize = 16 << 20;
/// Of the calls that are not open, and may still be spoken of.
const MOST_TITLES: usize = 64;
const LONGEST_TITLE: usize = 4096;

/// Takes a session's records in order, from any offset, and keeps only the items that are open.
///
/// A message ends where its speaker begins another item or changes the `messageId`, and where a
/// turn begins or its own ends. It holds about 1 MiB of each speaker's message and 16 MiB of other
/// items, besides the latest record's, the open questions and the prompts that wait.
#[derive(Debug, Default)]
pub struct Fold {
    speeches: Speeches,
    /// The latest chunk that had escapes, for its room.
    unescaped: String,
    /// Oldest first.
    open: Vec<Open>,
    /// The id, title and status of recent calls that are not open.
    titles: VecDeque<(String, Option<String>, Status)>,
    /// Who last prompted or steered a turn.
    actor: Option<(Option<TurnId>, String)>,
    waiting: Waiting,
}

#[derive(Debug)]
struct Open {
    item: Item,
    bytes: usize,
    colours: ColourFilter,
}

impl Fold {
    /// One whose messages keep no streamed text, for a reader that takes each [`Change::Text`].
    #[cfg_attr(not(feature = "search"), allow(dead_code))]
    pub(crate) fn forgetful() -> Self {
        Self {
            speeches: Speeches::forgetful(),
            ..Self::default()
        }
    }

    /// Takes the next record, and tells `changed` what that does.
    #[inline]
    pub fn push(&mut self, record: &Record<'_>, mut changed: impl FnMut(Change<'_>)) {
        if record.kind() == kind::SESSION_UPDATE
            && record.meta().is_none()
            && let Some(UsualChunk {
                is_thought,
                id,
                text,
            }) = UsualChunk::of(record.payload(), &mut self.unescaped)
        {
            let source = Source {
                voice: if is_thought {
                    Voice::Thought
                } else {
                    Voice::Message
                },
                id,
                sub_agent: None,
                actor: None,
            };
            return self.speeches.say(record, source, text, &mut changed);
        }
        self.read(record, &mut changed);
    }

    /// Gives up every open item as it stands.
    pub fn finish(&mut self, mut changed: impl FnMut(Change<'_>)) {
        self.speeches.end(|_, _| true, &mut changed);
        while !self.open.is_empty() {
            self.close(0, &mut changed);
        }
    }

    /// The items that may still change, messages last.
    pub fn open(&self) -> impl Iterator<Item = &Item> {
        let others = self.open.iter().map(|open| &open.item);
        others.chain(self.speeches.items())
    }

    /// The prompts that have been accepted and have not begun.
    pub fn waiting(&self) -> impl Iterator<Item = &Message> {
        self.waiting.prompts()
    }

    /// The same, with their ids, in the order in which they will run.
    pub fn queue(&self) -> impl Iterator<Item = Queued> {
        self.waiting.queue()
    }

    /// For a reader that starts late: takes the prompts that wait, from
    /// [`Transcript::queue`](super::Transcript::queue) or a client's tail.
    pub fn recall_queue(&mut self, queue: impl IntoIterator<Item = Queued>) {
        (queue.into_iter()).for_each(|queued| self.waiting.recall(queued));
    }

    /// All that is known of a call, given the `toolCall` of a question about it.
    pub fn describe(&self, call: &Value) -> ToolCall {
        self.described(&Fields::of(&call.to_string()))
    }

    /// Gives up the oldest open item as it stands.
    pub(super) fn give_up_oldest(&mut self, mut changed: impl FnMut(Change<'_>)) {
        let oldest = self.open().map(|item| item.offset).min();
        match self
            .open
            .first()
            .is_some_and(|open| Some(open.item.offset) == oldest)
        {
            true => self.close(0, &mut changed),
            false => self
                .speeches
                .end(|item, _| Some(item.offset) == oldest, &mut changed),
        }
    }

    fn read(&mut self, record: &Record<'_>, sink: Sink<'_>) {
        let payload = || Fields::of(record.payload());
        self.waiting.note(record);
        match record.kind() {
            kind::SESSION_UPDATE => self.update(record, &payload(), sink),
            kind::TURN_QUEUE_CLEARED => tell(record, Body::Note(Note::QueueCleared), sink),
            kind::TURN_STEERED => {
                let into = payload().number("into").and_then(|id| id.try_into().ok());
                let actor = payload().object("actor").string("id");
                self.actor = actor.map(|actor| (into.map(TurnId), actor));
            }
            kind::TURN_STARTED => {
                self.speeches.end(|_, _| true, sink);
                if is_fresh_start(record) {
                    self.abandon(|item| item.turn.is_none(), sink);
                    self.titles.clear();
                }
                let actor = payload().object("actor").string("id");
                self.actor = actor.map(|actor| (record.turn(), actor));
            }
            kind::TURN_COMPLETED => {
                let is_over = |item: &Item| item.turn == record.turn();
                self.speeches.end(|item, _| is_over(item), sink);
                self.abandon(is_over, sink);
                tell(record, Body::Ending(Ending::of(&payload())), sink);
            }
            kind::PERMISSION_REQUESTED => self.ask(record, &payload(), sink),
            kind::PERMISSION_RESOLVED => self.resolve(&payload(), sink),
            kind::SESSION_FORKED => {
                let origin = payload().string("sessionId").unwrap_or_default();
                self.note(record, Note::Forked(origin), sink);
            }
            kind::SESSION_IMPORTED => self.note(record, Note::Imported, sink),
            kind::SESSION_REDACTED => self.note(record, Note::Redacted, sink),
            kind::RECORD_LOST => self.note(record, Note::Lost, sink),
            _ => {}
        }
    }

    fn update(&mut self, record: &Record<'_>, update: &Fields<'_>, sink: Sink<'_>) {
        match &*update.text("sessionUpdate").unwrap_or_default() {
            "user_message_chunk" => self.chunk(record, Voice::Prompt, update, sink),
            "agent_message_chunk" => self.chunk(record, Voice::Message, update, sink),
            "agent_thought_chunk" => self.chunk(record, Voice::Thought, update, sink),
            "tool_call" => self.tool_call(record, update, true, sink),
            "tool_call_update" => self.tool_call(record, update, false, sink),
            "plan" => self.plan(record, Plan::of(update), sink),
            "plan_update" => self.plan(record, Plan::of(&update.object("plan")), sink),
            "plan_removed" => self.remove_plan(update.string("planId"), sink),
            "compaction_update" | "compaction_summary_chunk" => self.compact(record, update, sink),
            "notice" => {
                let parts = ["title", "description"].map(|name| update.text(name));
                let parts: Vec<_> = parts.into_iter().flatten().collect();
                self.note(record, Note::Notice(parts.join(": ")), sink);
            }
            // These two come at any time, and do not end a message.
            "current_mode_update" => {
                let mode = update.string("currentModeId").unwrap_or_default();
                tell(record, Body::Note(Note::Mode(mode)), sink);
            }
            "session_info_update" => {
                if let Some(title) = update.string("title") {
                    tell(record, Body::Note(Note::Title(title)), sink);
                }
            }
            _ => {}
        }
    }

    fn note(&mut self, record: &Record<'_>, note: Note, sink: Sink<'_>) {
        self.end_speech(record, sink);
        tell(record, Body::Note(note), sink);
    }

    fn chunk(&mut self, record: &Record<'_>, voice: Voice, update: &Fields<'_>, sink: Sink<'_>) {
        let Some(block) = update.raw("content").map(Block::of) else {
            return;
        };
        let actor = self
            .actor
            .as_ref()
            .filter(|(turn, _)| *turn == record.turn());
        let (id, sub_agent) = (update.text("messageId"), sub_agent(record));
        let source = Source {
            voice,
            id: id.as_deref(),
            sub_agent: sub_agent.as_deref(),
            actor: actor
                .filter(|_| voice == Voice::Prompt)
                .map(|(_, id)| id.as_str()),
        };
        match block {
            Block::Text(text) if voice != Voice::Prompt => {
                self.speeches.say(record, source, &text, sink)
            }
            block => self.speeches.add(record, source, block, sink),
        }
    }

    /// Ends the message of whoever made the record.
    fn end_speech(&mut self, record: &Record<'_>, sink: Sink<'_>) {
        let speaker = sub_agent(record);
        let is_over = |item: &Item, own: Option<&str>| {
            item.turn == record.turn() && own == speaker.as_deref()
        };
        self.speeches.end(is_over, sink);
    }

    fn place_of_call(&self, id: &str) -> Option<usize> {
        self.place(|body| matches!(body, Body::ToolCall(call) if call.id == id))
    }

    fn place(&self, is_it: impl Fn(&Body) -> bool) -> Option<usize> {
        self.open.iter().position(|open| is_it(&open.item.body))
    }

    fn described(&self, said: &Fields<'_>) -> ToolCall {
        let id = said.string("toolCallId").unwrap_or_default();
        let mut call = match self.place_of_call(&id).map(|at| &self.open[at].item.body) {
            Some(Body::ToolCall(call)) => call.clone(),
            _ => self.recall(id),
        };
        call.merge(said);
        call
    }

    /// What is left of a call that is not open.
    fn recall(&self, id: String) -> ToolCall {
        let known = self.titles.iter().rfind(|(own, ..)| *own == id);
        ToolCall {
            title: known.and_then(|(_, title, _)| title.clone()),
            status: known.map(|(.., status)| *status).unwrap_or_default(),
            id,
            ..ToolCall::default()
        }
    }

    fn remember(titles: &mut VecDeque<(String, Option<String>, Status)>, call: &ToolCall) {
        if call.id.len() + call.name().len() <= LONGEST_TITLE {
            titles.drain(..titles.len().saturating_sub(MOST_TITLES - 1));
            titles.push_back((call.id.clone(), call.title.clone(), call.status));
        }
    }

    fn tool_call(
        &mut self,
        record: &Record<'_>,
        update: &Fields<'_>,
        is_new: bool,
        sink: Sink<'_>,
    ) {
        let id = update.string("toolCallId").unwrap_or_default();
        // Some agents stream a command's output in `_meta`.
        let meta = update.object("_meta");
        let streamed = ["terminal_output", "terminal_output_delta"]
            .map(|name| meta.object(name).text("data").unwrap_or_default())
            .concat();
        let apply = |call: &mut ToolCall| {
            let status = Status::of(update).unwrap_or(call.status);
            call.merge(update) | (std::mem::replace(&mut call.status, status) != status)
        };
        let place = match self.place_of_call(&id) {
            Some(place) => {
                let item = &mut self.open[place].item;
                if let Body::ToolCall(call) = &mut item.body
                    && apply(call)
                {
                    sink(Change::Revised(item));
                }
                place
            }
            None => {
                let mut call = match is_new {
                    true => ToolCall {
                        id,
                        ..ToolCall::default()
                    },
                    false => self.recall(id),
                };
                if call.status == Status::Unfinished {
                    call.status = Status::InProgress;
                }
                call.is_amendment = call.status.has_ended();
                if !(apply(&mut call) || is_new || !streamed.is_empty()) {
                    return;
                }
                if call.is_amendment && call.status.has_ended() {
                    call.streamed = without_colours(&streamed).into_owned();
                    return tell(record, Body::ToolCall(call), sink);
                }
                call.is_amendment = false;
                self.begin(record, Body::ToolCall(call), sink)
            }
        };
        let Open { item, colours, .. } = &mut self.open[place];
        let Body::ToolCall(call) = &mut item.body else {
            return;
        };
        let text = colours.pass(&streamed);
        call.streamed.push_str(&text);
        let is_over = call.status.has_ended() || call.streamed.len() > OPEN_BYTES;
        if !text.is_empty() {
            sink(Change::Text(item, &text));
        }
        self.settle(place, is_over, sink);
    }

    fn plan(&mut self, record: &Record<'_>, plan: Plan, sink: Sink<'_>) {
        let is_it = |Open { item, .. }: &Open| {
            item.turn == record.turn() && matches!(&item.body, Body::Plan(own) if own.id == plan.id)
        };
        let place = match self.open.iter().position(is_it) {
            Some(at) if matches!(&self.open[at].item.body, Body::Plan(own) if *own == plan) => at,
            Some(place) => {
                self.end_speech(record, sink);
                self.open[place].item.body = Body::Plan(plan);
                sink(Change::Revised(&self.open[place].item));
                place
            }
            None => self.begin(record, Body::Plan(plan), sink),
        };
        self.settle(place, false, sink);
    }

    fn remove_plan(&mut self, id: Option<String>, sink: Sink<'_>) {
        if let Some(place) = self.place(|body| matches!(body, Body::Plan(own) if own.id == id)) {
            if let Body::Plan(plan) = &mut self.open[place].item.body {
                plan.is_removed = true;
            }
            self.close(place, sink);
        }
    }

    fn compact(&mut self, record: &Record<'_>, update: &Fields<'_>, sink: Sink<'_>) {
        let id = update.string("compactionId").unwrap_or_default();
        let known = self.place(|body| matches!(body, Body::Compaction(own) if own.id == id));
        let place = known.unwrap_or_else(|| {
            let compaction = Compaction {
                id,
                ..Compaction::default()
            };
            self.begin(record, Body::Compaction(compaction), sink)
        });
        let Open { item, bytes, .. } = &mut self.open[place];
        let Body::Compaction(compaction) = &mut item.body else {
            return;
        };
        compaction.merge(update);
        let is_over = compaction.status.has_ended() || *bytes > OPEN_BYTES;
        sink(Change::Revised(item));
        self.settle(place, is_over, sink);
    }

    fn ask(&mut self, record: &Record<'_>, request: &Fields<'_>, sink: Sink<'_>) {
        let call = self.described(&request.object("toolCall"));
        match self.place_of_call(&call.id) {
            Some(place) => {
                let open = &mut self.open[place];
                open.item.body = Body::ToolCall(call.clone());
                open.bytes = open.item.bytes();
            }
            None => Self::remember(&mut self.titles, &call),
        }
        let place = self.begin(record, Body::Question(Question::of(call, request)), sink);
        // It is a copy, and must not push out the call that is about to be approved.
        self.open[place].bytes = self.open[place].item.bytes();
        if self.open.len() > MOST_OPEN || self.held() > 4 * OPEN_BYTES {
            self.settle(place, false, sink);
        }
    }

    fn resolve(&mut self, resolved: &Fields<'_>, sink: Sink<'_>) {
        let request = resolved.number("request").map(Offset::new);
        let mut open = self.open.iter_mut().enumerate();
        if let Some((place, open)) = open.find(|(_, open)| Some(open.item.offset) == request)
            && let Body::Question(question) = &mut open.item.body
        {
            question.resolve(resolved);
            self.close(place, sink);
        }
    }

    /// Returns the new item's place.
    fn begin(&mut self, record: &Record<'_>, body: Body, sink: Sink<'_>) -> usize {
        self.end_speech(record, sink);
        let item = Item::new(record, body);
        sink(Change::Began(&item));
        self.open.push(Open {
            item,
            bytes: 0,
            colours: ColourFilter::default(),
        });
        self.open.len() - 1
    }

    fn held(&self) -> usize {
        self.open.iter().map(|open| open.bytes).sum()
    }

    /// Closes an item that has changed if it is over, and otherwise makes room for it.
    fn settle(&mut self, place: usize, is_over: bool, sink: Sink<'_>) {
        if is_over {
            return self.close(place, sink);
        }
        let open = &mut self.open[place];
        open.bytes = open.item.bytes();
        let (offset, bytes) = (open.item.offset, open.bytes);
        while self.open.len() > MOST_OPEN || self.held() - bytes > OPEN_BYTES {
            self.close(usize::from(self.open[0].item.offset == offset), sink);
        }
    }

    /// Closes the items whose turn is over.
    fn abandon(&mut self, is_over: impl Fn(&Item) -> bool, sink: Sink<'_>) {
        while let Some(place) = self.open.iter().position(|open| is_over(&open.item)) {
            match &mut self.open[place].item.body {
                Body::ToolCall(ToolCall { status, .. })
                | Body::Compaction(Compaction { status, .. }) => *status = Status::Unfinished,
                Body::Plan(plan) => (plan.steps.iter_mut())
                    .filter(|step| step.status == Status::InProgress)
                    .for_each(|step| step.status = Status::Unfinished),
                _ => {}
            }
            self.close(place, sink);
        }
    }

    fn close(&mut self, place: usize, sink: Sink<'_>) {
        let mut open = self.open.remove(place);
        if let Body::ToolCall(call) = &mut open.item.body {
            call.streamed.push_str(&open.colours.rest());
            Self::remember(&mut self.titles, call);
        }
        hand_over(open.item, sink);
    }
}

fn sub_agent(record: &Record<'_>) -> Option<String> {
    Fields::of(record.meta()?).string(SUB_SESSION)
}

/// Whether a turn begins that is to run. A prompt that is withdrawn has its turn in the middle of
/// another's.
pub(crate) fn is_fresh_start(record: &Record<'_>) -> bool {
    record.kind() == kind::TURN_STARTED && !Fields::of(record.payload()).holds("withdrawn")
}

/// An item of one record.
fn tell(record: &Record<'_>, body: Body, sink: Sink<'_>) {
    let item = Item::new(record, body);
    sink(Change::Began(&item));
    hand_over(item, sink);
}
