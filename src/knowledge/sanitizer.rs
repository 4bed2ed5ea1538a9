//! The sanitizer's own language: its flags, in the spelling of any version, and what it says about itself.

use super::launchers::{Arity, KnownOption, LAUNCHERS};
use super::table::{mentions, table};
use crate::model::{Note, NoteCode};
use anyhow::{Result, bail};
use serde::Deserialize;
use std::ffi::OsString;

#[derive(Debug, PartialEq)]
pub struct TypedFlag {
    /// Its long name, with no dashes in front.
    pub name: String,
    /// `yes` or `no` for a switch.
    pub value: String,
}

pub struct TypedFlags {
    pub flags: Vec<TypedFlag>,
    /// The sanitizer's program starts after this many words.
    pub words_taken: usize,
}

/// Reads the flags at the start of `words`.
pub fn read_sanitizer_flags(words: &[OsString]) -> Result<TypedFlags> {
    let mut flags = Vec::new();
    let mut at = 0;
    while let Some(word) = words.get(at) {
        let word = word.to_string_lossy();
        if !word.starts_with('-') {
            break;
        }
        at += 1;
        if word == "--" {
            break;
        }
        if let Some((name, value)) = word.split_once('=') {
            flags.push(typed_flag(name, value));
            continue;
        }
        let next = words.get(at).map(|next| next.to_string_lossy());
        match next {
            Some(next) if is_value_of(&word, &next) => {
                flags.push(typed_flag(&word, &next));
                at += 1;
            }
            _ if arity_of(&word) == Some(Arity::Valued) => {
                bail!("the sanitizer flag {word} needs a value. Write it as {word}=VALUE")
            }
            _ => flags.push(typed_flag(&word, "yes")),
        }
    }
    Ok(TypedFlags {
        flags,
        words_taken: at,
    })
}

/// Whether a flag leaves some kernel launches unchecked.
pub fn filters_launches(name: &str, value: &str) -> bool {
    const FILTERS: [&str; 4] = ["kernel-", "launch-count", "launch-skip", "nvtx-"];
    value != "0" && FILTERS.iter().any(|start| name.starts_with(start))
}

fn known_flag(typed: &str) -> Option<KnownOption> {
    LAUNCHERS.named("compute-sanitizer")?.options.look_up(typed)
}

fn arity_of(flag: &str) -> Option<Arity> {
    Some(known_flag(flag)?.arity)
}

fn is_value_of(flag: &str, next: &str) -> bool {
    match arity_of(flag) {
        Some(Arity::Switch) => next == "yes" || next == "no",
        Some(_) => true,
        // A flag newer than our table takes a value, as nearly all of them do.
        None => !next.starts_with('-'),
    }
}

fn typed_flag(typed: &str, value: &str) -> TypedFlag {
    let full = known_flag(typed).map_or(typed.to_owned(), |known| known.name);
    let name = match full.trim_start_matches('-') {
        "c" => "launch-count",
        "s" => "launch-skip",
        "q" => "quiet",
        name => name,
    };
    TypedFlag {
        name: name.into(),
        value: value.into(),
    }
}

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

#[cfg(test)]
mod tests {
    use super::*;

    fn read(line: &str) -> Result<TypedFlags> {
        let words: Vec<OsString> = line.split(' ').map(OsString::from).collect();
        read_sanitizer_flags(&words)
    }

    #[test]
    fn old_and_new_spellings_read_the_same() {
        let old = read("--xml yes --launch-count 3 --tool racecheck ./a").unwrap();
        let new = read("--xml -c 3 --too=racecheck ./a").unwrap();
        assert_eq!(old.flags, new.flags);
        assert_eq!([old.words_taken, new.words_taken], [6, 4]);
    }

    #[test]
    fn a_missing_value_is_an_error() {
        assert!(read("--padding").is_err());
    }
}
