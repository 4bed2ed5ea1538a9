//! The launch command that a log echoes, for a next step that can be pasted.

use crate::knowledge::{LAUNCHERS, read_sanitizer_flags};
use crate::model::CheckOptions;
use std::ffi::OsString;

/// The sanitizer's tools that have a profile of the same name, besides the default.
const OTHER_TOOLS: &[&str] = &["racecheck", "initcheck", "synccheck"];

pub struct UsersCommand {
    /// cutriage's options for the same check.
    pub check: CheckOptions,
    pub command: Vec<String>,
}

/// The fullest of `echoed` that is a command.
pub fn typed_command(echoed: &[Vec<String>]) -> Option<UsersCommand> {
    let commands = echoed.iter().rev().filter_map(|words| read_command(words));
    commands.max_by_key(|typed| typed.command.len())
}

fn read_command(words: &[String]) -> Option<UsersCommand> {
    let typed: Vec<OsString> = words.iter().map(OsString::from).collect();
    let flags = read_sanitizer_flags(&typed).ok()?;
    let command = &words[flags.words_taken..];
    let program = command.first()?;
    if !program.contains('/') && !LAUNCHERS.is_launch_command(program) {
        return None;
    }
    let mut check = CheckOptions::default();
    for flag in flags.flags {
        if flag.name == "tool" && OTHER_TOOLS.contains(&flag.value.as_str()) {
            check.profile = Some(flag.value);
        } else if flag.name == "leak-check" && flag.value == "full" {
            check.profile = Some("leaks".into());
        }
    }
    Some(UsersCommand {
        check,
        command: command.to_vec(),
    })
}

/// A sanitizer flag after the script reaches only the script, which usually refuses it.
pub fn without_misplaced_flags(command: &[String]) -> Vec<String> {
    // The flags of a sanitizer in the command are where they belong.
    if command
        .iter()
        .any(|word| word.ends_with("compute-sanitizer"))
    {
        return command.to_vec();
    }
    let mut kept = Vec::new();
    let mut words = command.iter().peekable();
    while let Some(word) = words.next() {
        let name = word.split('=').next().unwrap_or_default();
        if !LAUNCHERS.telltale.iter().any(|flag| flag == name) {
            kept.push(word.clone());
        } else if name == word {
            words.next_if(|next| !next.starts_with('-'));
        }
    }
    kept
}
