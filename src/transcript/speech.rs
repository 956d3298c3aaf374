//! Joins the chunks of the prompts, messages and thoughts that are arriving.

use super::change::{Change, Sink, hand_over};
use super::content::{Block, append};
use super::item::{Body, Item, Message};
use super::text::ColourFilter;
use crate::id::TurnId;
use crate::journal::Record;

/// A longer message goes on in another item.
const MESSAGE_BYTES: usize = 1 << 20;
/// So does one of more records, at each multiple of this offset. A reader that starts twice as far
/// back therefore cuts it in the same places as one that has read it all.
pub(super) const MESSAGE_RECORDS: u64 = 1 << 15;
const MOST_SPEAKERS: usize = 16;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Voice {
    Prompt,
    Message,
    Thought,
}

/// All that tells a chunk's message from another, but for its turn.
#[derive(Clone, Copy)]
pub(super) struct Source<'a> {
    pub(super) voice: Voice,
    pub(super) id: Option<&'a str>,
    pub(super) sub_agent: Option<&'a str>,
    pub(super) actor: Option<&'a str>,
}

/// One for each turn and sub-agent that is speaking, oldest first.
#[derive(Debug, Default)]
pub(super) struct Speeches {
    open: Vec<Speech>,
    is_forgetful: bool,
}

#[derive(Debug)]
struct Speech {
    item: Item,
    voice: Voice,
    id: Option<String>,
    sub_agent: Option<String>,
    bytes: usize,
    /// The offset of its first piece.
    began: u64,
    colours: ColourFilter,
    is_forgetful: bool,
}

impl Speeches {
    pub(super) fn forgetful() -> Self {
        Self {
            open: Vec::new(),
            is_forgetful: true,
        }
    }

    pub(super) fn items(&self) -> impl Iterator<Item = &Item> {
        self.open.iter().map(|speech| &speech.item)
    }

    #[inline]
    pub(super) fn say<F>(
        &mut self,
        record: &Record<'_>,
        source: Source<'_>,
        text: &str,
        sink: &mut F,
    ) where
        F: FnMut(Change<'_>) + ?Sized,
    {
        if !text.is_empty() {
            let speech = self.of(record, source, sink);
            let text = speech.colours.pass(text);
            speech.add(&text, sink);
        }
    }

    pub(super) fn add(
        &mut self,
        record: &Record<'_>,
        source: Source<'_>,
        block: Block,
        sink: Sink<'_>,
    ) {
        let speech = self.of(record, source, sink);
        speech.bytes += block.bytes();
        sink(Change::Block(&speech.item, &block));
        if let Some(blocks) = speech.blocks() {
            blocks.push(block);
        }
    }

    /// Ends those for which `is_over` holds, given the item and its sub-agent.
    pub(super) fn end(&mut self, is_over: impl Fn(&Item, Option<&str>) -> bool, sink: Sink<'_>) {
        let is_over = |speech: &mut Speech| is_over(&speech.item, speech.sub_agent.as_deref());
        for speech in self.open.extract_if(.., is_over) {
            speech.end(sink);
        }
    }

    #[inline]
    fn of<F>(&mut self, record: &Record<'_>, source: Source<'_>, sink: &mut F) -> &mut Speech
    where
        F: FnMut(Change<'_>) + ?Sized,
    {
        let same_speaker = |speech: &Speech| speech.is_by(record.turn(), source.sub_agent);
        let place = match self.open.iter().position(same_speaker) {
            Some(at) if self.open[at].is_of(source) && !self.open[at].is_full(record) => at,
            earlier => self.begin(record, source, earlier, &mut |change| sink(change)),
        };
        &mut self.open[place]
    }

    /// Returns the new one's place. `earlier` is that of the speaker's last.
    #[cold]
    fn begin(
        &mut self,
        record: &Record<'_>,
        source: Source<'_>,
        earlier: Option<usize>,
        sink: Sink<'_>,
    ) -> usize {
        let mut carried = None;
        if let Some(place) = earlier.or((self.open.len() >= MOST_SPEAKERS).then_some(0)) {
            let mut ended = self.open.remove(place);
            if earlier.is_some() && ended.is_of(source) {
                carried = Some((ended.began, std::mem::take(&mut ended.colours)));
            }
            ended.end(sink);
        }
        let message = Message {
            id: source.id.map(str::to_owned),
            author: source.sub_agent.or(source.actor).map(str::to_owned),
            blocks: Vec::new(),
            continues: carried.is_some(),
        };
        let body = match source.voice {
            Voice::Prompt => Body::Prompt(message),
            Voice::Message => Body::Message(message),
            Voice::Thought => Body::Thought(message),
        };
        let item = Item::new(record, body);
        sink(Change::Began(&item));
        let (began, colours) = carried.unwrap_or((record.offset().get(), ColourFilter::default()));
        self.open.push(Speech {
            item,
            voice: source.voice,
            id: source.id.map(str::to_owned),
            sub_agent: source.sub_agent.map(str::to_owned),
            bytes: 0,
            began,
            colours,
            is_forgetful: self.is_forgetful,
        });
        self.open.len() - 1
    }
}

impl Speech {
    #[inline]
    fn is_by(&self, turn: Option<TurnId>, sub_agent: Option<&str>) -> bool {
        self.item.turn == turn && self.sub_agent.as_deref() == sub_agent
    }

    #[inline]
    fn is_of(&self, source: Source<'_>) -> bool {
        self.voice == source.voice && self.id.as_deref() == source.id
    }

    #[inline]
    fn is_full(&self, next: &Record<'_>) -> bool {
        let multiple = next.offset().get() / MESSAGE_RECORDS * MESSAGE_RECORDS;
        self.bytes > MESSAGE_BYTES
            || self.item.offset.get() < multiple && self.began + MESSAGE_RECORDS <= multiple
    }

    #[inline]
    fn blocks(&mut self) -> Option<&mut Vec<Block>> {
        match &mut self.item.body {
            Body::Prompt(own) | Body::Message(own) | Body::Thought(own) => Some(&mut own.blocks),
            _ => None,
        }
    }

    #[inline]
    fn add<F: FnMut(Change<'_>) + ?Sized>(&mut self, text: &str, sink: &mut F) {
        if text.is_empty() {
            return;
        }
        if !self.is_forgetful
            && let Some(blocks) = self.blocks()
        {
            append(blocks, text);
        }
        self.bytes += text.len();
        sink(Change::Text(&self.item, text));
    }

    fn end(mut self, sink: Sink<'_>) {
        let rest = self.colours.rest();
        self.add(&rest, sink);
        hand_over(self.item, sink);
    }
}
