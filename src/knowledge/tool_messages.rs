//! What the sanitizer says about itself.

use super::table::{mentions, table};
use crate::model::{Note, NoteCode};
use serde::Deserialize;

table!(TOOL_MESSAGES: ToolMessages = "tool-messages.toml");

#[derive(Deserialize)]
struct ToolMessages {
    message: Vec<ToolMessage>,
}

#[derive(Deserialize)]
struct ToolMessage {
    code: NoteCode,
    phrases: Vec<String>,
    message: String,
    fix: String,
}

/// What it means when the sanitizer says `line` about itself.
pub fn tool_message(line: &str) -> Option<Note> {
    let known = TOOL_MESSAGES
        .message
        .iter()
        .find(|known| mentions(line, &known.phrases))?;
    Some(Note::new(known.code.clone(), &known.message).with_fix(&known.fix))
}
