//! A session's stored items, a page at a time. Each answer is as the records before the client's
//! `end` leave it, since the client is sent what the later ones change.

use std::sync::Arc;

use serde_json::{Value, json};

use super::items::{self, Size};
use crate::error::{Error, Result};
use crate::id::Offset;
use crate::journal::Journal;
use crate::transcript::{Body, Change, Item, Message, Transcript};

const MOST_ITEMS: usize = 200;
/// Of a page's JSON. It has at least one item, however large.
const MOST_BYTES: usize = 96 << 10;
/// Of what is read for a page, and of a message whose pieces are kept on one.
const MOST_READ_BYTES: usize = 8 << 20;

/// The items that begin at `from` or later, and before `to`.
struct Page {
    from: u64,
    to: u64,
    items: Vec<Value>,
}

/// The page that ends `before` an offset, begins `after` one, or lies `around` a record's item.
pub(super) fn page(journal: &Arc<Journal>, params: &Value) -> Result<Value> {
    let transcript = transcript(journal, params);
    let mut result = json!({"lastTurn": journal.summary().last_turn});
    let page = if let Some(record) = params["around"].as_u64() {
        let (offset, position) = locate(journal, record.clamp(1, transcript.end().get()))?;
        result["found"] = json!({"offset": offset, "position": position});
        let mut page = backwards(&transcript, offset + 1)?;
        let later = forwards(&transcript, page.to)?;
        page.items.extend(later.items);
        Page {
            to: later.to,
            ..page
        }
    } else if let Some(from) = params["after"].as_u64() {
        forwards(&transcript, from)?
    } else {
        backwards(&transcript, params["before"].as_u64().unwrap_or(u64::MAX))?
    };
    result["from"] = page.from.into();
    result["to"] = page.to.into();
    result["items"] = page.items.into();
    Ok(result)
}

/// The item that begins at `offset`, with nothing left out.
pub(super) fn whole_item(journal: &Arc<Journal>, params: &Value) -> Result<Value> {
    let offset = Offset::new(params["offset"].as_u64().unwrap_or(0));
    let found = transcript(journal, params).forwards(offset)?.next();
    let found = found.transpose()?.filter(|item| item.offset == offset);
    Ok(json!({"item": found.and_then(|item| items::item(&item, Size::Whole))}))
}

fn transcript(journal: &Arc<Journal>, params: &Value) -> Transcript {
    Transcript::new(
        Arc::clone(journal),
        params["end"].as_u64().unwrap_or(u64::MAX),
    )
}

/// It begins with a message's first piece, without which the others' Markdown cannot be read.
fn backwards(transcript: &Transcript, before: u64) -> Result<Page> {
    let to = before.clamp(1, transcript.end().get());
    let (mut from, mut items, mut bytes) = (to, Vec::new(), 0);
    // The speakers whose earliest item so far goes on from another.
    let mut cut = Vec::new();
    while from > 1 {
        let stored = transcript.page(from, MOST_ITEMS, MOST_READ_BYTES)?;
        for item in stored.items.iter().rev() {
            let (drawn, size) = draw(item);
            bytes += size;
            if is_full(&items, bytes) && (cut.is_empty() || bytes > MOST_READ_BYTES) {
                items.reverse();
                let from = item.offset.get() + 1;
                return Ok(Page { from, to, items });
            }
            items.extend(drawn);
            if let Some(message) = message_of(item) {
                let speaker = (item.turn, message.author.clone());
                cut.retain(|other| *other != speaker);
                cut.extend(message.continues.then_some(speaker));
            }
        }
        from = stored.from;
        if cut.is_empty() && !items.is_empty() {
            break;
        }
    }
    items.reverse();
    Ok(Page { from, to, items })
}

fn forwards(transcript: &Transcript, from: u64) -> Result<Page> {
    let (mut to, mut items, mut bytes) = (transcript.end().get(), Vec::new(), 0);
    for item in transcript.forwards(Offset::new(from))? {
        let item = item?;
        let (drawn, size) = draw(&item);
        bytes += size;
        if is_full(&items, bytes) {
            to = item.offset.get();
            break;
        }
        items.extend(drawn);
    }
    Ok(Page { from, to, items })
}

/// With its size in bytes.
fn draw(item: &Item) -> (Option<Value>, usize) {
    let drawn = items::item(item, Size::Brief);
    let bytes = drawn.as_ref().map_or(0, |drawn| drawn.to_string().len());
    (drawn, bytes)
}

/// `bytes` counts the next item too, so that the others never wait for a huge one's download.
fn is_full(page: &[Value], bytes: usize) -> bool {
    page.len() >= MOST_ITEMS || !page.is_empty() && bytes > MOST_BYTES
}

fn message_of(item: &Item) -> Option<&Message> {
    match &item.body {
        Body::Prompt(own) | Body::Message(own) | Body::Thought(own) => Some(own),
        _ => None,
    }
}

/// The offset of the item that a record is part of, and how many UTF-16 units of its streamed text
/// came before that record.
fn locate(journal: &Arc<Journal>, record: u64) -> Result<(u64, usize)> {
    let (mut cursor, mut fold) = Transcript::new(Arc::clone(journal), record).follow()?;
    if !cursor.has_next() {
        return Err(Error::invalid("`around` is past the session's end"));
    }
    let mut found = None;
    fold.push(&cursor.read()?, |change| match change {
        Change::Text(item, added) => {
            let units = |text: &str| text.encode_utf16().count();
            let all = match &item.body {
                Body::ToolCall(call) => units(&call.streamed),
                _ => message_of(item).map_or(0, |own| units(&own.text())),
            };
            found = Some((item.offset.get(), all.saturating_sub(units(added))));
        }
        Change::Began(item) | Change::Block(item, _) | Change::Revised(item) => {
            found = Some((item.offset.get(), 0));
        }
        Change::Whole(_) => {}
    });
    Ok(found.unwrap_or((record, 0)))
}
