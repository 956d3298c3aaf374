//! Reads a journal's items, forwards or backwards from any offset.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use super::change::Change;
use super::fold::{Fold, OPEN_BYTES, is_fresh_start};
use super::item::{Body, Item};
use super::speech::MESSAGE_RECORDS;
use super::waiting::{Queued, Waiting};
use crate::error::Result;
use crate::id::Offset;
use crate::journal::{Cursor, Journal};
use crate::session::oldest_unfinished;

/// How far an item is followed in either direction, in a turn that is longer than this.
const REACH: u64 = 2 * MESSAGE_RECORDS;
/// How many records a step backwards takes.
const STRIDE: u64 = 2048;
/// A step is made longer until it has this many, since one message may fill it.
const FEWEST_ITEMS: usize = 100;
const TAIL_ITEMS: usize = 100;
const TAIL_BYTES: usize = 256 << 10;

/// The items of the records that a session had when
/// [`Host::transcript`](crate::Host::transcript) was called.
///
/// Both directions give the same items, in the order of their offsets. The exception is a tool call,
/// a plan or a question that stays open for 65,536 records, for 16 MiB of other items, or while
/// another turn begins to run. Its later updates may be given as a second item.
#[derive(Clone)]
pub struct Transcript {
    journal: Arc<Journal>,
    /// One past the last record.
    end: u64,
}

/// The items that begin from some offset up to another.
pub(crate) struct Page {
    pub(crate) from: u64,
    pub(crate) items: Vec<Item>,
    /// The first record that describes a question which is still open.
    asked_from: Option<Offset>,
}

impl Transcript {
    /// It leaves out the records from `end` on.
    pub(crate) fn new(journal: Arc<Journal>, end: u64) -> Self {
        let end = end.clamp(1, journal.high() + 1);
        Self { journal, end }
    }

    /// The offset after its last record.
    pub fn end(&self) -> Offset {
        Offset::new(self.end)
    }

    /// The items that begin at `from` or later, oldest first.
    pub fn forwards(&self, from: Offset) -> Result<Forwards> {
        let from = from.get().clamp(1, self.end);
        Ok(Forwards {
            cursor: self.journal.cursor(self.start_for(from, REACH)?)?,
            fold: Fold::default(),
            ready: Shelf::default(),
            from,
            end: self.end,
            is_done: false,
        })
    }

    /// The items that begin before `before`, latest first.
    pub fn backwards(&self, before: Offset) -> Backwards {
        Backwards {
            transcript: self.clone(),
            before: before.get(),
            ready: Vec::new(),
        }
    }

    /// Where to start reading for the last 100 items or 256 KiB, and all that an open question is
    /// about. It is more if only endings and notes would fit.
    pub fn tail(&self) -> Result<Offset> {
        let page = self.page(self.end, TAIL_ITEMS, TAIL_BYTES)?;
        let is_remark = |item: &Item| matches!(item.body, Body::Ending(_) | Body::Note(_));
        let from = Offset::new(match page.items.iter().all(is_remark) {
            true => self.page(page.from, 1, TAIL_BYTES)?.from,
            false => page.from,
        });
        Ok(page.asked_from.map_or(from, |asked| asked.min(from)))
    }

    /// The prompts that wait, in the order in which they will run. It reads from the oldest one on.
    pub fn queue(&self) -> Result<Vec<Queued>> {
        let mut waiting = Waiting::default();
        if let Some(oldest) = oldest_unfinished(&self.journal)?.filter(|own| *own < self.end) {
            let mut cursor = self.journal.cursor(oldest)?;
            while cursor.offset() < self.end && cursor.has_next() {
                waiting.note(&cursor.read()?);
            }
        }
        Ok(waiting.queue().collect())
    }

    /// All that is known of a call, however early in that turn it was announced.
    #[cfg(feature = "web")]
    pub(crate) fn call_in_last_turn(&self, id: &str) -> Result<super::tool_call::ToolCall> {
        let (_, fold) = self.fold_last(u64::MAX)?;
        Ok(fold.describe(&serde_json::json!({"toolCallId": id})))
    }

    /// A cursor at its end, and a fold that can go on from there.
    #[cfg(feature = "web")]
    pub(crate) fn follow(&self) -> Result<(Cursor, Fold)> {
        self.fold_last(REACH)
    }

    #[cfg(feature = "web")]
    fn fold_last(&self, reach: u64) -> Result<(Cursor, Fold)> {
        let start = self.start_for(self.end, reach)?;
        let (mut cursor, mut fold) = (self.journal.cursor(start)?, Fold::default());
        while cursor.offset() < self.end && cursor.has_next() {
            fold.push(&cursor.read()?, |_| {});
        }
        Ok((cursor, fold))
    }

    /// The last items that begin before `before`. It has at least one, however large, unless there
    /// are none.
    pub(crate) fn page(&self, before: u64, items: usize, bytes: usize) -> Result<Page> {
        let before = before.clamp(1, self.end);
        let mut stride = STRIDE;
        loop {
            let page = self.stretch(before.saturating_sub(stride).max(1), before, items, bytes)?;
            let is_full = page.from > before.saturating_sub(stride);
            let has_enough = page.items.len() >= items.min(FEWEST_ITEMS);
            if page.from == 1 || is_full || has_enough {
                return Ok(page);
            }
            stride = stride.saturating_mul(8);
        }
    }

    fn stretch(&self, from: u64, before: u64, items: usize, bytes: usize) -> Result<Page> {
        let start = self.start_for(from, REACH)?;
        // From a turn's start, all is known.
        let mut from = if start == 1 || start + REACH > from {
            start
        } else {
            from
        };
        let (mut cursor, mut fold) = (self.journal.cursor(start)?, Fold::default());
        let mut shelf = Shelf::default();
        let mut keep = |item: Item, from: &mut u64| {
            if (*from..before).contains(&item.offset.get()) {
                shelf.put(item);
            }
            while shelf.items.len() > items.max(1) || shelf.items.len() > 1 && shelf.bytes > bytes {
                *from = shelf
                    .take_first()
                    .map_or(*from, |item| item.offset.get() + 1);
            }
        };
        while cursor.offset() < self.end.min(before + REACH) && cursor.has_next() {
            let is_wanted = |item: &Item| (from..before).contains(&item.offset.get());
            if cursor.offset() >= before && !fold.open().any(is_wanted) {
                break;
            }
            fold.push(&cursor.read()?, |change| {
                if let Change::Whole(item) = change {
                    keep(item, &mut from);
                }
            });
        }
        let asked_from = asked_from(&fold);
        fold.finish(|change| {
            if let Change::Whole(item) = change {
                keep(still_open(item), &mut from);
            }
        });
        Ok(Page {
            from,
            items: shelf.items.into_values().collect(),
            asked_from,
        })
    }

    /// Where to start folding, so as to know what the record at `offset` belongs to.
    fn start_for(&self, offset: u64, reach: u64) -> Result<u64> {
        let farthest = offset.saturating_sub(reach).max(1);
        let mut before = (offset + 1).min(self.end);
        while before > farthest {
            let from = before.saturating_sub(STRIDE).max(farthest);
            let (mut cursor, mut start) = (self.journal.cursor(from)?, None);
            while cursor.offset() < before && cursor.has_next() {
                let record = cursor.read()?;
                if is_fresh_start(&record) {
                    start = Some(record.offset().get());
                }
            }
            if let Some(start) = start {
                return Ok(start);
            }
            before = from;
        }
        Ok(farthest)
    }
}

fn asked_from(fold: &Fold) -> Option<Offset> {
    let is_asked_about = |id: &str| {
        fold.open()
            .any(|item| matches!(&item.body, Body::Question(asked) if asked.call.id == id))
    };
    let first = fold.open().find(|item| match &item.body {
        Body::ToolCall(call) => is_asked_about(&call.id),
        body => matches!(body, Body::Question(_)),
    });
    first.map(|item| item.offset)
}

fn still_open(mut item: Item) -> Item {
    item.is_open = true;
    item
}

/// Items end in another order than they began in.
#[derive(Default)]
struct Shelf {
    items: BTreeMap<Offset, Item>,
    bytes: usize,
}

impl Shelf {
    fn put(&mut self, item: Item) {
        self.bytes += item.bytes();
        self.items.insert(item.offset, item);
    }

    fn take_first(&mut self) -> Option<Item> {
        let (_, item) = self.items.pop_first()?;
        self.bytes -= item.bytes();
        Some(item)
    }
}

/// The iterator of [`Transcript::forwards`]. A damaged record is an error, and ends it.
pub struct Forwards {
    cursor: Cursor,
    fold: Fold,
    ready: Shelf,
    from: u64,
    end: u64,
    is_done: bool,
}

impl Iterator for Forwards {
    type Item = Result<Item>;

    fn next(&mut self) -> Option<Result<Item>> {
        while !self.is_done {
            let first = self.ready.items.keys().next();
            let oldest_open = self.fold.open().map(|item| item.offset).min();
            if first.is_some_and(|first| oldest_open.is_none_or(|open| *first < open)) {
                break;
            }
            let is_full = self.ready.bytes > OPEN_BYTES;
            let is_last = self.cursor.offset() >= self.end || !self.cursor.has_next();
            let keep = |change: Change<'_>| match change {
                Change::Whole(item) if item.offset.get() < self.from => {}
                Change::Whole(item) if is_last => self.ready.put(still_open(item)),
                Change::Whole(item) => self.ready.put(item),
                _ => {}
            };
            if is_last {
                self.fold.finish(keep);
                self.is_done = true;
            } else if is_full {
                self.fold.give_up_oldest(keep);
            } else {
                match self.cursor.read() {
                    Ok(record) => self.fold.push(&record, keep),
                    Err(error) => {
                        (self.is_done, self.ready) = (true, Shelf::default());
                        return Some(Err(error));
                    }
                }
            }
        }
        self.ready.take_first().map(Ok)
    }
}

/// The iterator of [`Transcript::backwards`]. A damaged record is an error, and ends it.
pub struct Backwards {
    transcript: Transcript,
    before: u64,
    ready: Vec<Item>,
}

impl Iterator for Backwards {
    type Item = Result<Item>;

    fn next(&mut self) -> Option<Result<Item>> {
        if self.ready.is_empty() && self.before > 1 {
            let before = std::mem::replace(&mut self.before, 1);
            match self.transcript.page(before, usize::MAX, OPEN_BYTES) {
                Ok(page) => (self.before, self.ready) = (page.from, page.items),
                Err(error) => return Some(Err(error)),
            }
        }
        self.ready.pop().map(Ok)
    }
}

impl fmt::Debug for Transcript {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Transcript")
            .field("end", &self.end)
            .finish()
    }
}

impl fmt::Debug for Forwards {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Forwards")
            .field("next", &self.cursor.offset())
            .finish()
    }
}

impl fmt::Debug for Backwards {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Backwards")
            .field("before", &self.before)
            .finish()
    }
}
