//! What messages and tool calls are made of.

use std::borrow::Cow;

use serde::Serialize;
use serde_json::value::RawValue;

use super::fields::Fields;

/// One of ACP's content blocks.
#[derive(Debug, Clone, Serialize)]
#[serde(tag = "type", content = "data", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Block {
    /// Text.
    Text(String),
    /// An image, a resource or anything else, as it was stored.
    Other(Box<RawValue>),
}

impl Block {
    pub(super) fn of(raw: &RawValue) -> Self {
        let block = Fields::of(raw.get());
        match (block.text("type").as_deref(), block.string("text")) {
            (Some("text"), Some(text)) => Self::Text(text),
            _ => Self::Other(raw.to_owned()),
        }
    }

    /// Its text, or else its address or its type in brackets.
    pub fn text(&self) -> Cow<'_, str> {
        match self {
            Self::Text(text) => text.into(),
            Self::Other(raw) => {
                let block = Fields::of(raw.get());
                let kind = block.text("type").unwrap_or_default();
                let name = match &*kind {
                    "resource_link" => block.text("uri"),
                    "resource" => block.object("resource").text("uri"),
                    _ => None,
                };
                format!("[{}]", name.unwrap_or(kind)).into()
            }
        }
    }

    pub(super) fn bytes(&self) -> usize {
        size_of::<Self>()
            + match self {
                Self::Text(text) => text.len(),
                Self::Other(raw) => raw.get().len(),
            }
    }
}

/// Adds streamed text to the text before it.
#[inline]
pub(super) fn append(blocks: &mut Vec<Block>, more: &str) {
    match blocks.last_mut() {
        Some(Block::Text(text)) => text.push_str(more),
        _ => blocks.push(Block::Text(more.to_owned())),
    }
}

/// A part of a tool call's content.
#[derive(Debug, Clone, Serialize)]
#[serde(tag = "type", content = "data", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Part {
    /// Output.
    Block(Block),
    /// A change to a file.
    Diff(Diff),
    /// A terminal of the editor's, or anything else, as it was stored.
    Other(Box<RawValue>),
}

/// A file before and after a change.
#[derive(Debug, Clone, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Diff {
    /// The file.
    pub path: String,
    /// `None` for a new file.
    pub old: Option<String>,
    /// What it holds afterwards.
    pub new: String,
}

impl Part {
    pub(super) fn of(raw: &RawValue) -> Self {
        let part = Fields::of(raw.get());
        match (part.text("type").as_deref(), part.raw("content")) {
            (Some("content"), Some(block)) => Self::Block(Block::of(block)),
            (Some("diff"), _) => Self::Diff(Diff {
                path: part.string("path").unwrap_or_default(),
                old: part.string("oldText"),
                new: part.string("newText").unwrap_or_default(),
            }),
            _ => Self::Other(raw.to_owned()),
        }
    }

    pub(super) fn bytes(&self) -> usize {
        size_of::<Self>()
            + match self {
                Self::Block(block) => block.bytes(),
                Self::Diff(Diff { path, old, new }) => {
                    path.len() + old.as_ref().map_or(0, String::len) + new.len()
                }
                Self::Other(raw) => raw.get().len(),
            }
    }
}
