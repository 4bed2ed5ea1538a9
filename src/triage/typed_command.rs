//! The launch command that a log echoes, for a next step that can be pasted.

use crate::knowledge::{LAUNCHERS, read_sanitizer_flags};
use std::ffi::OsString;

/// The fullest of `echoed` that is a command, without the sanitizer's flags.
pub fn typed_command(echoed: &[Vec<String>]) -> Option<&[String]> {
    let mut fullest: Option<&[String]> = None;
    for words in echoed {
        let Some(command) = after_flags(words) else {
            continue;
        };
        if fullest.is_none_or(|best| command.len() > best.len()) {
            fullest = Some(command);
        }
    }
    fullest
}

fn after_flags(words: &[String]) -> Option<&[String]> {
    let typed: Vec<OsString> = words.iter().map(OsString::from).collect();
    let command = &words[read_sanitizer_flags(&typed).ok()?.words_taken..];
    let program = command.first()?;
    if program.contains('/') || LAUNCHERS.is_launch_command(program) {
        return Some(command);
    }
    None
}
