//! A form that the agent asks for, filled in one field at a time.

use console::Style;
use serde_json::{Map, Number, Value, json};

use super::text::{Paragraph, revealed};
use crate::transcript::{one_line, text};

pub struct Form {
    request: Value,
    /// How many fields have been answered or left out.
    done: usize,
    content: Map<String, Value>,
}

struct Field<'a> {
    name: &'a str,
    schema: &'a Value,
    is_required: bool,
}

struct Choice<'a> {
    value: &'a Value,
    title: String,
    about: &'a str,
}

/// What comes of a typed line.
pub enum Step {
    NextField,
    Done(Value),
}

impl Form {
    pub fn new(request: Value) -> Self {
        Self {
            request,
            done: 0,
            content: Map::new(),
        }
    }

    pub fn declined() -> Value {
        json!({"action": "decline"})
    }

    fn field(&self) -> Option<Field<'_>> {
        let schema = &self.request["requestedSchema"];
        let (name, own) = schema["properties"].as_object()?.iter().nth(self.done)?;
        let mut required = schema["required"].as_array().into_iter().flatten();
        Some(Field {
            name,
            schema: own,
            is_required: required.any(|required| required == name),
        })
    }

    /// The present field, and ahead of the first one the form's message.
    pub fn rows(&self, width: usize) -> Vec<String> {
        let (plain, bold) = (Style::new().yellow(), Style::new().yellow().bold());
        let mut rows = Vec::new();
        let mut add = |style: &Style, lead: &str, words: &str| {
            let rest = " ".repeat(console::measure_text_width(lead));
            rows.extend(Paragraph::of(style.clone(), &revealed(words)).rows(width, lead, &rest));
        };
        if self.done == 0 {
            add(
                &bold,
                &bold.apply_to("? ").to_string(),
                text(&self.request["message"]),
            );
        }
        if let Some(field) = self.field() {
            add(&bold, "  ", field.title());
            if let Some(about) = field.schema["description"].as_str() {
                add(&Style::new(), "  ", about);
            }
            for (number, Choice { title, about, .. }) in (1..).zip(field.choices()) {
                let joint = if about.is_empty() { "" } else { ": " };
                add(
                    &plain,
                    &format!("  {number}. "),
                    &format!("{title}{joint}{about}"),
                );
            }
        }
        rows
    }

    /// What may be typed.
    pub fn hint(&self) -> String {
        let Some(field) = self.field() else {
            return "y or n, then Enter".to_owned();
        };
        let if_empty = match &field.schema["default"] {
            Value::Null if field.is_required => String::new(),
            Value::Null => " · Enter skips".to_owned(),
            default => format!(" · Enter gives {}", shown(default)),
        };
        format!(
            "{}{if_empty} · Esc declines · Ctrl-C cancels",
            field.wants()
        )
    }

    /// Also gives a line that says what was answered. The error says what to type instead.
    pub fn answer(&mut self, line: &str) -> Result<(String, Step), String> {
        let Some(field) = self.field() else {
            return match yes_or_no(line.trim()) {
                Some(true) => Ok(("accepted".to_owned(), self.accepted())),
                Some(false) => Ok(("declined".to_owned(), Step::Done(Self::declined()))),
                None => Err("Answer the form first: y or n.".to_owned()),
            };
        };
        let (name, value) = (field.name.to_owned(), field.read(line.trim())?);
        let said = value.as_ref().map_or("left out".to_owned(), shown);
        let said = format!("{}: {said}", one_line(field.title()));
        self.content.extend(value.map(|value| (name, value)));
        self.done += 1;
        let step = self
            .field()
            .map_or_else(|| self.accepted(), |_| Step::NextField);
        Ok((said, step))
    }

    fn accepted(&self) -> Step {
        Step::Done(json!({"action": "accept", "content": self.content}))
    }
}

impl<'a> Field<'a> {
    fn title(&self) -> &'a str {
        self.schema["title"].as_str().unwrap_or(self.name)
    }

    fn kind(&self) -> &'a str {
        text(&self.schema["type"])
    }

    fn choices(&self) -> Vec<Choice<'a>> {
        let schema = self.schema.get("items").unwrap_or(self.schema);
        let list = ["oneOf", "anyOf", "enum"].map(|name| schema[name].as_array());
        let choice = |entry: &'a Value| {
            let value = entry.get("const").unwrap_or(entry);
            Choice {
                value,
                title: shown(entry.get("title").unwrap_or(value)),
                about: text(&entry["description"]),
            }
        };
        let entries = list.into_iter().flatten().next();
        entries.into_iter().flatten().map(choice).collect()
    }

    /// The names of the least and the most that it allows, and their unit.
    fn limits(&self) -> ([&'static str; 2], &'static str) {
        match self.kind() {
            "array" => (["minItems", "maxItems"], " of them"),
            "number" | "integer" => (["minimum", "maximum"], ""),
            _ => (["minLength", "maxLength"], " characters"),
        }
    }

    fn wants(&self) -> String {
        let what = match (self.kind(), self.choices().len()) {
            ("array", 0) => "a list, with commas".to_owned(),
            ("array", count) => format!("numbers from 1 to {count}, with commas"),
            (_, count @ 1..) => format!("1 to {count}"),
            ("boolean", _) => "y or n".to_owned(),
            ("integer", _) => "a whole number".to_owned(),
            ("number", _) => "a number".to_owned(),
            _ => one_line(self.schema["format"].as_str().unwrap_or("text")),
        };
        let (names, unit) = self.limits();
        match names.map(|name| self.schema[name].as_number()) {
            [Some(least), Some(most)] => format!("{what}, {least} to {most}{unit}"),
            [Some(least), None] => format!("{what}, at least {least}{unit}"),
            [None, Some(most)] => format!("{what}, at most {most}{unit}"),
            [None, None] => what,
        }
    }

    /// `None` leaves the field out.
    fn read(&self, line: &str) -> Result<Option<Value>, String> {
        let value = match (line, &self.schema["default"]) {
            ("", Value::Null) if !self.is_required => return Ok(None),
            ("", Value::Null) => None,
            ("", default) => Some(default.clone()),
            _ => self.parse(line).filter(|value| self.allows(value)),
        };
        let advice = || format!("{} takes {}.", one_line(self.title()), self.wants());
        value.map(Some).ok_or_else(advice)
    }

    fn parse(&self, line: &str) -> Option<Value> {
        let choices = self.choices();
        let pick = |word: &str| {
            let numbered = word.parse::<usize>().ok();
            let numbered = numbered.and_then(|number| choices.get(number.checked_sub(1)?));
            let named = || {
                choices
                    .iter()
                    .find(|own| own.title.eq_ignore_ascii_case(word))
            };
            numbered.or_else(named).map(|choice| choice.value.clone())
        };
        match self.kind() {
            "array" => {
                let mut picked = Vec::new();
                for word in line.split(',').map(str::trim) {
                    let value = if choices.is_empty() {
                        word.into()
                    } else {
                        pick(word)?
                    };
                    if !picked.contains(&value) {
                        picked.push(value);
                    }
                }
                Some(picked.into())
            }
            _ if !choices.is_empty() => pick(line),
            "boolean" => yes_or_no(line).map(Value::from),
            "integer" => line.parse::<i64>().ok().map(Value::from),
            "number" => line.parse::<Number>().ok().map(Value::from),
            _ => Some(line.into()),
        }
    }

    fn allows(&self, value: &Value) -> bool {
        let size = match value {
            Value::Array(items) => Some(items.len() as f64),
            Value::String(text) => Some(text.chars().count() as f64),
            other => other.as_f64(),
        };
        let [least, most] = self.limits().0.map(|name| self.schema[name].as_f64());
        size.is_none_or(|size| {
            least.is_none_or(|least| size >= least) && most.is_none_or(|most| size <= most)
        })
    }
}

fn yes_or_no(line: &str) -> Option<bool> {
    match line.to_lowercase().as_str() {
        "y" | "yes" => Some(true),
        "n" | "no" => Some(false),
        _ => None,
    }
}

fn shown(value: &Value) -> String {
    match value {
        Value::String(text) => one_line(text),
        Value::Bool(holds) => if *holds { "yes" } else { "no" }.to_owned(),
        Value::Array(items) => items.iter().map(shown).collect::<Vec<_>>().join(", "),
        other => one_line(&other.to_string()),
    }
}
