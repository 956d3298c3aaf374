//! The text that is being typed, over several lines if need be, and the prompts before it.

use std::collections::VecDeque;

use termina::event::{KeyCode, KeyEvent, Modifiers};
use tui_input::{Input, InputRequest};
use unicode_width::UnicodeWidthChar;

use super::text::harmless;

const MOST_REMEMBERED: usize = 200;
const LONGEST_REMEMBERED: usize = 64 << 10;

#[derive(Default)]
pub struct Editor {
    input: Input,
    /// The latest first.
    history: VecDeque<String>,
    /// The entry that is shown, and the draft that it has displaced.
    recalled: Option<(usize, String)>,
}

impl Editor {
    pub fn text(&self) -> &str {
        self.input.value()
    }

    pub fn set(&mut self, text: String) {
        self.input = Input::new(text);
    }

    pub fn take(&mut self) -> String {
        self.recalled = None;
        self.input.value_and_reset()
    }

    pub fn remember(&mut self, prompt: &str) {
        let is_new = self.history.front().is_none_or(|latest| latest != prompt);
        if is_new && (1..=LONGEST_REMEMBERED).contains(&prompt.len()) {
            self.history.push_front(prompt.to_owned());
            self.history.truncate(MOST_REMEMBERED);
            if let Some((entry, _)) = &mut self.recalled {
                *entry += 1;
            }
        }
    }

    pub fn paste(&mut self, pasted: &str) {
        // Terminals send a pasted line's end as a carriage return.
        let pasted = pasted.replace("\r\n", "\n").replace('\r', "\n");
        let (before, after) = self.around_cursor();
        let cursor = self.input.cursor() + pasted.chars().count();
        self.input = Input::new([before, &pasted, after].concat()).with_cursor(cursor);
    }

    /// Returns the text if the key sends it.
    pub fn key(&mut self, key: KeyEvent) -> Option<String> {
        let is_control = key.modifiers.contains(Modifiers::CONTROL);
        let is_alt = key.modifiers.contains(Modifiers::ALT);
        let request = match (key.code, is_control, is_alt) {
            (KeyCode::Enter, ..) if !key.modifiers.is_empty() => InputRequest::InsertChar('\n'),
            (KeyCode::Enter, ..) | (KeyCode::Char('j'), true, _) => return self.enter(),
            (KeyCode::Up, ..) | (KeyCode::Char('p'), true, _) => self.up()?,
            (KeyCode::Down, ..) | (KeyCode::Char('n'), true, _) => self.down()?,
            (KeyCode::Left, false, false) | (KeyCode::Char('b'), true, _) => {
                InputRequest::GoToPrevChar
            }
            (KeyCode::Right, false, false) | (KeyCode::Char('f'), true, _) => {
                InputRequest::GoToNextChar
            }
            (KeyCode::Left, ..) | (KeyCode::Char('b'), _, true) => InputRequest::GoToPrevWord,
            (KeyCode::Right, ..) | (KeyCode::Char('f'), _, true) => InputRequest::GoToNextWord,
            (KeyCode::Home, ..) | (KeyCode::Char('a'), true, _) => InputRequest::GoToStart,
            (KeyCode::End, ..) | (KeyCode::Char('e'), true, _) => InputRequest::GoToEnd,
            (KeyCode::Backspace, _, true) | (KeyCode::Char('w'), true, _) => {
                InputRequest::DeletePrevWord
            }
            (KeyCode::Backspace, ..) | (KeyCode::Char('h'), true, _) => {
                InputRequest::DeletePrevChar
            }
            (KeyCode::Delete, ..) | (KeyCode::Char('d'), true, _) => InputRequest::DeleteNextChar,
            (KeyCode::Char('d'), _, true) => InputRequest::DeleteNextWord,
            (KeyCode::Char('u'), true, _) => InputRequest::DeleteFromStart,
            (KeyCode::Char('k'), true, _) => InputRequest::DeleteTillEnd,
            (KeyCode::Char('y'), true, _) => InputRequest::Yank,
            (KeyCode::Char(c), false, false) => InputRequest::InsertChar(c),
            _ => return None,
        };
        self.input.handle(request);
        None
    }

    /// Its rows, and the cursor's row and column.
    pub fn layout(&self, room: usize) -> (Vec<String>, (usize, usize)) {
        let (mut rows, mut row, mut used) = (Vec::new(), String::new(), 0);
        let mut cursor = (0, 0);
        let (before, after) = self.around_cursor();
        for (text, ends_at_cursor) in [(before, true), (after, false)] {
            for c in harmless(text).chars() {
                if c != '\n' {
                    row.push(c);
                    used += c.width().unwrap_or(0);
                }
                // There is always room for a wide character.
                if c == '\n' || used + 2 > room {
                    rows.push(std::mem::take(&mut row));
                    used = 0;
                }
            }
            if ends_at_cursor {
                cursor = (rows.len(), used);
            }
        }
        rows.push(row);
        (rows, cursor)
    }

    fn around_cursor(&self) -> (&str, &str) {
        let text = self.text();
        let next = text.char_indices().nth(self.input.cursor());
        text.split_at(next.map_or(text.len(), |(at, _)| at))
    }

    fn enter(&mut self) -> Option<String> {
        if !self.around_cursor().0.ends_with('\\') {
            return Some(self.take());
        }
        self.input.handle(InputRequest::DeletePrevChar);
        self.input.handle(InputRequest::InsertChar('\n'));
        None
    }

    fn column(&self) -> usize {
        let before = self.around_cursor().0.chars().rev();
        before.take_while(|c| *c != '\n').count()
    }

    fn up(&mut self) -> Option<InputRequest> {
        let Some(above) = self.around_cursor().0.rsplit('\n').nth(1) else {
            let entry = self.recalled.as_ref().map_or(0, |(entry, _)| entry + 1);
            let older = self.history.get(entry)?.clone();
            let draft = self.recalled.take().map(|(_, draft)| draft);
            self.recalled = Some((entry, draft.unwrap_or_else(|| self.text().to_owned())));
            self.set(older);
            return None;
        };
        let back = 1 + above.chars().count().max(self.column());
        Some(InputRequest::SetCursor(self.input.cursor() - back))
    }

    fn down(&mut self) -> Option<InputRequest> {
        let lines = self.around_cursor().1.split('\n');
        let lengths: Vec<usize> = lines.take(2).map(|line| line.chars().count()).collect();
        if let [rest, below] = lengths[..] {
            let ahead = rest + 1 + below.min(self.column());
            return Some(InputRequest::SetCursor(self.input.cursor() + ahead));
        }
        let (entry, draft) = self.recalled.take()?;
        match entry
            .checked_sub(1)
            .and_then(|entry| self.history.get(entry))
        {
            Some(newer) => {
                self.recalled = Some((entry - 1, draft));
                self.set(newer.clone());
            }
            None => self.set(draft),
        }
        None
    }
}
