//! Sanitizer flags in the user's command: taken over where they belong, pointed out where they do not.

use super::invocation::Invocation;
use super::line::{Stretch, Word};
use super::recognised::Recognised;
use crate::knowledge::{LAUNCHERS, read_sanitizer_flags};
use crate::model::{Note, NoteCode};
use crate::rundir::{Flag, FlagOrigin};
use anyhow::Result;

/// Sanitizers do not nest, so one that is already in the command gives us its flags and goes.
pub fn take_over(call: &Invocation, found: &mut Recognised) -> Result<Vec<Stretch>> {
    let words = call.command.words;
    let typed = read_sanitizer_flags(&words[call.first_option..call.span.end])?;
    found.sanitizer = Some(words[call.span.start].clone());
    for flag in typed.flags {
        found.sanitizer_flags.push(Flag {
            name: flag.name,
            value: flag.value,
            why: "from your compute-sanitizer command".into(),
            origin: FlagOrigin::Command,
        });
    }
    let program = call.first_option + typed.words_taken;
    Ok(vec![Stretch::Inner(program..call.span.end)])
}

/// A warning about the first sanitizer flag that stands among the script's arguments.
pub fn misplaced_flag(words: &[Word]) -> Option<Note> {
    let plain = words.iter().filter_map(Word::as_plain);
    let words: Vec<&str> = plain.filter_map(|word| word.to_str()).collect();
    for (at, word) in words.iter().enumerate() {
        let next = words.get(at + 1).copied().unwrap_or_default();
        let (name, value) = word.split_once('=').unwrap_or((word, next));
        let is_telltale = LAUNCHERS.telltale.iter().any(|known| known == name);
        if is_telltale || (name == "--tool" && value.ends_with("check")) {
            let message = format!(
                "{name} looks like a sanitizer flag, but stands after the script, where only the script sees it"
            );
            let fix = "cutriage sets the launch time-out and follows child processes by itself. \
                       Pass other flags before the command, as --sanitizer-arg=--FLAG=VALUE.";
            return Some(Note::new(NoteCode::MisplacedFlag, message).with_fix(fix));
        }
    }
    None
}
