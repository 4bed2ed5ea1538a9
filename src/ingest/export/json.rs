//! JSON exports: an entry on each line, or a document with a list of them.

use super::entry::LogEntry;
use crate::ingest::log;
use serde_json::{Deserializer, Map, Value};

/// The entries of a JSON text, and what else it held.
#[derive(Default)]
pub struct JsonEntries {
    /// Text that is not an entry is among them, in its place.
    pub entries: Vec<LogEntry>,
    messages: usize,
    other_lines: usize,
    /// The text ends in the middle of a value.
    pub is_cut: bool,
}

impl JsonEntries {
    /// Whether the text is an export, and not a log that has some JSON in it.
    pub fn are_mostly_messages(&self) -> bool {
        self.messages > 0 && self.messages >= self.other_lines
    }

    pub fn of_lines(text: &str) -> JsonEntries {
        let mut read = JsonEntries::default();
        for line in text.lines() {
            match log::json_entry(line) {
                Some(entry) => read.add_message(entry),
                None => read.add_other(line),
            }
        }
        read
    }

    /// Takes a list an item at a time, so that a long one needs little memory, and a damaged one loses only one item.
    pub fn of_document(text: &str) -> JsonEntries {
        let mut read = JsonEntries::default();
        let mut rest = text;
        loop {
            let item = rest.trim_start_matches([' ', '\t', '\r', '\n', '[', ']', ',']);
            if item.is_empty() {
                return read;
            }
            rest = if item.starts_with(['{', '"']) {
                read.add_item(item)
            } else {
                // A line of a log keeps its indentation and its brackets.
                let skipped = &rest[..rest.len() - item.len()];
                let text = &rest[skipped.rfind('\n').map_or(0, |at| at + 1)..];
                let (line, after) = text.split_once('\n').unwrap_or((text, ""));
                read.add_other(line);
                after
            };
        }
    }

    /// Reads the value that `text` starts with, and returns what follows it.
    fn add_item<'a>(&mut self, text: &'a str) -> &'a str {
        let mut values = Deserializer::from_str(text).into_iter::<Value>();
        let parsed = values.next();
        if let Some(Ok(value)) = parsed {
            let (written, rest) = text.split_at(values.byte_offset());
            let messages_before = self.messages;
            match value {
                // As from `aws logs filter-log-events --query 'events[].message'`.
                Value::String(line) if !rest.trim_start().starts_with(':') => {
                    self.add_message(LogEntry::of_text(&line))
                }
                _ => self.add_messages_in(&value),
            }
            if self.messages == messages_before && log::is_error_line(written.as_bytes()) {
                self.add_other(written);
            }
            return rest;
        }
        self.is_cut |= parsed.is_some_and(|parsed| parsed.is_err_and(|error| error.is_eof()));
        // The objects inside it may be whole.
        let length = text[1..].find(['{', '\n']).map_or(text.len(), |at| at + 1);
        self.add_other(&text[..length]);
        &text[length..]
    }

    fn add_messages_in(&mut self, value: &Value) {
        match value {
            Value::Object(fields) => match LogEntry::of(fields) {
                Some(entry) => self.add_message(entry),
                // A page of entries, such as CloudWatch's `events`.
                None => {
                    for list in fields.values().filter(|field| field.is_array()) {
                        self.add_messages_in(list);
                    }
                }
            },
            Value::Array(items) => match query_row(items) {
                Some(entry) => self.add_message(entry),
                None => items.iter().for_each(|item| self.add_messages_in(item)),
            },
            _ => {}
        }
    }

    fn add_message(&mut self, entry: LogEntry) {
        self.messages += 1;
        self.entries.push(entry);
    }

    fn add_other(&mut self, line: &str) {
        if !line.trim().is_empty() {
            // What follows a cut is the inside of a value, and no sign of a log.
            self.other_lines += usize::from(!self.is_cut);
            self.entries.push(LogEntry::of_text(line));
        }
    }
}

/// CloudWatch Logs Insights gives an entry as a list: `[{"field": "@message", "value": "..."}, ...]`.
fn query_row(cells: &[Value]) -> Option<LogEntry> {
    let mut fields = Map::new();
    for cell in cells {
        let name = cell.get("field")?.as_str()?;
        fields.insert(name.to_owned(), cell.get("value")?.clone());
    }
    LogEntry::of(&fields)
}
