//! Sanitizer flags in the user's command: taken over where they belong, pointed out where they do not.

use super::options::{LAUNCHERS, Syntax};
use super::{Span, Walk, Word};
use crate::model::{Note, NoteCode};
use crate::rundir::Flag;
use crate::toolkit::SANITIZER;
use anyhow::{Result, bail};
use std::ffi::OsString;

/// Reads sanitizer flags, in the spelling of any version, and returns them with the number of words that they took.
pub fn parse_flags(words: &[OsString], why: &str) -> Result<(Vec<Flag>, usize)> {
    let word = |at: usize| {
        words
            .get(at)
            .map(|word| word.to_string_lossy().into_owned())
    };
    let (mut flags, mut at) = (Vec::new(), 0);
    while let Some(typed) = word(at).filter(|word| word.starts_with('-')) {
        at += 1;
        if typed == "--" {
            break;
        }
        let (typed, inline) = typed
            .split_once('=')
            .map_or((typed.as_str(), None), |(name, value)| {
                (name, Some(value.to_owned()))
            });
        // A flag newer than our table takes a value, as nearly all of them do.
        let (name, values) = Syntax::of(SANITIZER).look_up(typed).unwrap_or((
            typed.into(),
            usize::from(word(at).is_some_and(|next| !next.starts_with('-'))),
        ));
        let next = word(at)
            .filter(|next| inline.is_none() && (values > 0 || next == "yes" || next == "no"));
        at += usize::from(next.is_some());
        let Some(value) = inline.or(next).or((values == 0).then(|| "yes".into())) else {
            bail!("the sanitizer flag {typed} needs a value. Write it as {typed}=VALUE");
        };
        let name = match name.trim_start_matches('-') {
            "c" => "launch-count",
            "s" => "launch-skip",
            "q" => "quiet",
            name => name,
        };
        flags.push(Flag {
            name: name.into(),
            value,
            why: why.into(),
            required: true,
        });
    }
    Ok((flags, at))
}

impl Walk<'_> {
    /// Sanitizers do not nest, so one that is already in the command gives us its flags and goes.
    pub(super) fn take_over(&mut self, span: Span) -> Result<Vec<Word>> {
        let (flags, taken) = parse_flags(
            &self.command[span.start + 1..span.end],
            "from your compute-sanitizer command",
        )?;
        self.found.sanitizer = Some(self.command[span.start].clone());
        self.found.sanitizer_flags.extend(flags);
        self.program(span.start + 1 + taken..span.end)
    }
}

pub(super) fn misplaced_flags(words: &[Word]) -> Option<Note> {
    let words: Vec<&str> = words
        .iter()
        .filter_map(|word| {
            if let Word::Plain(word) = word {
                word.to_str()
            } else {
                None
            }
        })
        .collect();
    let misplaced = words.iter().enumerate().filter_map(|(at, word)| {
        let (name, value) = word
            .split_once('=')
            .unwrap_or((word, words.get(at + 1).copied().unwrap_or_default()));
        (LAUNCHERS.telltale.iter().any(|known| known == name)
            || (name == "--tool" && value.ends_with("check")))
        .then(|| name.to_owned())
    });
    let names: Vec<String> = misplaced.collect();
    let message = format!(
        "{} looks like a sanitizer flag, but stands after the script, where only the script sees it",
        names.first()?
    );
    let fix = "cutriage sets the launch time-out and follows child processes by itself. Pass other flags before the command, as --sanitizer-arg=--FLAG=VALUE.";
    Some(Note::new(NoteCode::MisplacedFlag, message).with_fix(fix))
}
