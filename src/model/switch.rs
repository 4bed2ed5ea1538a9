//! A switch: one change to a job that may make its fault go away.

use crate::base::text;
use serde::Deserialize;
use std::collections::BTreeMap;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Switch {
    /// Such as `cudnn-benchmark`.
    pub name: String,
    /// Completes "The fault goes away with ...".
    pub change: String,
    /// The line, variable or flag to paste.
    pub usage: String,
    /// A sentence.
    pub cost: Option<String>,
    /// Completes "This points to ...".
    pub component: Option<String>,
    /// The evidence of the failed run points to it.
    pub is_pointed_to: bool,
    /// A user's values may be secret, so a report has only a `SwitchDescription`.
    pub edits: JobEdits,
}

/// What a switch does to a job.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct JobEdits {
    /// An empty value unsets the variable.
    pub env: BTreeMap<String, String>,
    /// Words for the end of the program's arguments.
    pub args: Vec<String>,
    /// Flags to take out of them, each followed by a word for its value if it has one. A `*` stands for anything.
    pub remove: Vec<String>,
    /// The settings that the Python hook holds, by their names in `cutriage_switches/pins.py`.
    pub pins: Vec<String>,
}

impl Switch {
    /// Whether both set the same variable, flag or pin, so that one would hide the other.
    pub fn conflicts_with(&self, other: &Switch) -> bool {
        let (ours, theirs) = (&self.edits, &other.edits);
        let their_flags = theirs.flag_keys();
        let is_theirs = |key: &String| {
            let mut others = their_flags.iter();
            others.any(|other| text::fits(key, other) || text::fits(other, key))
        };
        ours.env.keys().any(|name| theirs.env.contains_key(name))
            || ours.pins.iter().any(|pin| theirs.pins.contains(pin))
            || ours.flag_keys().iter().any(is_theirs)
    }
}

impl JobEdits {
    pub fn changes_arguments(&self) -> bool {
        !self.args.is_empty() || !self.remove.is_empty()
    }

    /// The variables and arguments, as they are typed in a shell.
    pub fn as_typed(&self) -> String {
        let mut words = Vec::new();
        for (name, value) in &self.env {
            words.push(format!("{name}={}", text::quote(value)));
        }
        words.extend(self.args.iter().map(text::quote));
        words.join(" ")
    }

    fn flag_keys(&self) -> Vec<String> {
        let mut flags = ProgramFlag::all_in(&self.args);
        flags.extend(ProgramFlag::all_in(&self.remove));
        flags.iter().map(ProgramFlag::key).collect()
    }
}

/// One flag of a program's, with its values.
#[derive(Debug, PartialEq)]
pub struct ProgramFlag {
    pub name: String,
    pub values: Vec<String>,
}

impl ProgramFlag {
    /// Reads `--name value`, `--name=value` and `name=value`. Words before the first flag are left out.
    pub fn all_in(words: &[String]) -> Vec<ProgramFlag> {
        let mut flags: Vec<ProgramFlag> = Vec::new();
        let mut takes_values = false;
        for word in words {
            if ProgramFlag::is_dashed(word) || (!takes_values && word.contains('=')) {
                flags.push(ProgramFlag::of(word));
                takes_values = !word.contains('=');
            } else if takes_values && let Some(flag) = flags.last_mut() {
                flag.values.push(word.clone());
            }
        }
        flags
    }

    /// The flag that starts with `word`, with a value only if the word itself holds one.
    pub fn of(word: &str) -> ProgramFlag {
        let mut parts = word.splitn(2, '=').map(String::from);
        ProgramFlag {
            name: parts.next().unwrap_or_default(),
            values: parts.collect(),
        }
    }

    /// A negative number is a value.
    pub fn is_dashed(word: &str) -> bool {
        word.starts_with('-') && word.parse::<f64>().is_err()
    }

    /// The same for `--use_x`, `--use-x` and `--no-use-x`.
    pub fn key(&self) -> String {
        self.name.replace('_', "-").replacen("--no-", "--", 1)
    }

    /// As the hook's notes have it: `--flag value`.
    pub fn written(&self) -> String {
        let mut words = vec![self.name.as_str()];
        words.extend(self.values.iter().map(String::as_str));
        words.join(" ")
    }
}
