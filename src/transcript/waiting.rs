//! The prompts that have been accepted and have not begun.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::content::Block;
use super::fields::Fields;
use super::item::Message;
use crate::id::TurnId;
use crate::journal::Record;
use crate::session::kind;

const MOST_PROMPTS: usize = 4096;
const MOST_BYTES: usize = 64 << 20;
const QUEUED_CHARS: usize = 1024;

/// A prompt that waits, as a list shows it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Queued {
    /// The id that it was accepted under, by which it can be
    /// [withdrawn](crate::Session::withdraw).
    #[serde(rename = "turnId")]
    pub turn: TurnId,
    /// The id of who sent it.
    pub actor: String,
    /// The first 1,024 characters of its [text](Message::text), and `…` if there are more.
    pub text: String,
    /// What it waits for.
    pub place: Place,
}

/// What a [`Queued`] prompt waits for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Place {
    /// The running turn may take it. If that ends first, it runs next.
    Steering,
    /// It was meant to steer, but the agent did not take it. It runs next.
    Next,
    /// It runs after those that came before it.
    InOrder,
}

/// By each one's first turn id. A restart accepts a prompt again, under a new id.
#[derive(Debug, Default)]
pub(super) struct Waiting(BTreeMap<u64, Entry>);

#[derive(Debug)]
struct Entry {
    turn: TurnId,
    place: Place,
    prompt: Message,
}

impl Waiting {
    pub(super) fn note(&mut self, record: &Record<'_>) {
        match (record.kind(), record.turn()) {
            (kind::TURN_ACCEPTED, Some(turn)) => self.accept(turn, &Fields::of(record.payload())),
            (kind::TURN_DEFERRED, Some(turn)) => (self.0.values_mut())
                .filter(|entry| entry.turn == turn)
                .for_each(|entry| entry.place = Place::Next),
            (kind::TURN_STARTED | kind::TURN_STEERED, Some(turn)) => {
                self.0.retain(|_, entry| entry.turn != turn);
            }
            (kind::TURN_QUEUE_CLEARED, _) => self.0.clear(),
            _ => {}
        }
    }

    fn accept(&mut self, turn: TurnId, accepted: &Fields<'_>) {
        let stored = accepted.raw("resumable").or(accepted.raw("queued"));
        let stored = Fields::of(stored.map_or("{}", |raw| raw.get()));
        let first = stored.number("firstTurnId").unwrap_or(turn.get());
        let place = match accepted.holds("steers") {
            true => Place::Steering,
            false => Place::InOrder,
        };
        if let Some(known) = self.0.get_mut(&first) {
            (known.turn, known.place) = (turn, place);
        } else if let Some(blocks) = stored.list("prompt").filter(|_| first == turn.get()) {
            let prompt = Message {
                author: stored.object("actor").string("id"),
                blocks: blocks.into_iter().map(Block::of).collect(),
                ..Message::default()
            };
            self.insert(turn, place, prompt);
        }
    }

    pub(super) fn recall(&mut self, queued: Queued) {
        let prompt = Message {
            author: Some(queued.actor),
            blocks: vec![Block::Text(queued.text)],
            ..Message::default()
        };
        self.insert(queued.turn, queued.place, prompt);
    }

    fn insert(&mut self, turn: TurnId, place: Place, prompt: Message) {
        let held = self.0.values().flat_map(|entry| &entry.prompt.blocks);
        if self.0.len() < MOST_PROMPTS && held.map(Block::bytes).sum::<usize>() < MOST_BYTES {
            self.0.entry(turn.get()).or_insert(Entry {
                turn,
                place,
                prompt,
            });
        }
    }

    fn in_running_order(&self) -> impl Iterator<Item = &Entry> {
        let is_in_order = |entry: &&Entry| entry.place == Place::InOrder;
        let ahead = self.0.values().filter(move |entry| !is_in_order(entry));
        ahead.chain(self.0.values().filter(is_in_order))
    }

    pub(super) fn prompts(&self) -> impl Iterator<Item = &Message> {
        self.in_running_order().map(|entry| &entry.prompt)
    }

    pub(super) fn queue(&self) -> impl Iterator<Item = Queued> {
        self.in_running_order().map(|entry| {
            let texts: Vec<_> = entry.prompt.blocks.iter().map(Block::text).collect();
            let mut characters = texts.iter().flat_map(|text| text.chars());
            let mut text: String = characters.by_ref().take(QUEUED_CHARS).collect();
            text.extend(characters.next().map(|_| '…'));
            Queued {
                turn: entry.turn,
                actor: entry.prompt.author.clone().unwrap_or_default(),
                text,
                place: entry.place,
            }
        })
    }
}
