//! Changing the arguments of a job's program, and leaving those of its launchers alone.

use crate::base::text;
use crate::knowledge::{LAUNCHERS, SWITCHES};
use crate::launch::launcher::Recognised;
use crate::model::{JobEdits, ProgramFlag};
use std::ffi::OsString;

/// `command` with a switch's arguments in place of the user's own for the same flags.
pub fn edited(command: &[OsString], found: &Recognised, edits: &JobEdits) -> Vec<OsString> {
    let mut launchers = found
        .launchers
        .iter()
        .filter_map(|name| LAUNCHERS.named(name));
    let has_segments = launchers.any(|launcher| launcher.has_segments);
    let mut segments = Vec::new();
    for segment in command.split(|word| has_segments && word == ":") {
        segments.push(match arguments_start(segment, found) {
            Some(start) => [&segment[..start], &with_edits(&segment[start..], edits)].concat(),
            // srun lets the components of one job share the last one's program.
            None => segment.to_vec(),
        });
    }
    segments.join(&OsString::from(":"))
}

/// The position after the innermost program, script or module.
fn arguments_start(segment: &[OsString], found: &Recognised) -> Option<usize> {
    let position = |program| segment.iter().position(|word| word == program);
    Some(found.programs.iter().filter_map(position).max()? + 1)
}

fn with_edits(arguments: &[OsString], edits: &JobEdits) -> Vec<OsString> {
    let mut arguments = arguments.to_vec();
    for flag in ProgramFlag::all_in(&edits.remove) {
        remove(&mut arguments, &flag, |_| true);
    }
    for flag in ProgramFlag::all_in(&edits.args) {
        // More words after it may be more values, or the program's operands. It then stays, and the later flag wins.
        remove(&mut arguments, &flag, |values| values <= flag.values.len());
    }
    for word in &edits.args {
        add(&mut arguments, word);
    }
    arguments
}

/// `may_go` is told how many words follow the user's flag before the next one.
fn remove(arguments: &mut Vec<OsString>, flag: &ProgramFlag, may_go: impl Fn(usize) -> bool) {
    let mut at = 0;
    while at < arguments.len() {
        let typed = ProgramFlag::of(&arguments[at].to_string_lossy());
        let is_a_value = |word: &&OsString| !ProgramFlag::is_dashed(&word.to_string_lossy());
        let following = if typed.values.is_empty() {
            arguments[at + 1..].iter().take_while(is_a_value).count()
        } else {
            0
        };
        if text::fits(&flag.key(), &typed.key()) && may_go(following) {
            arguments.drain(at..=at + following.min(flag.values.len()));
        } else {
            at += 1;
        }
    }
}

/// vLLM would drop the user's whole `--compilation-config` for a `-cc.field=value`, so that joins the user's instead.
fn add(arguments: &mut Vec<OsString>, word: &str) {
    let Some((names, field, value)) = json_field(word) else {
        return arguments.push(word.into());
    };
    let mut name = names[0].clone();
    for at in 0..arguments.len() {
        let typed = ProgramFlag::of(&arguments[at].to_string_lossy());
        let key = typed.key();
        let (typed_name, typed_field) = key.split_once('.').unwrap_or((&key, ""));
        if !names.iter().any(|known| known == typed_name) {
            continue;
        }
        name = typed_name.to_owned();
        let (place, start) = if typed.values.is_empty() {
            (at + 1, String::new())
        } else {
            (at, format!("{}=", typed.name))
        };
        if typed_field.is_empty()
            && let Some(json) = arguments.get(place).and_then(|word| word.to_str())
            && let Ok(serde_json::Value::Object(mut fields)) = json[start.len()..].parse()
        {
            fields.insert(field.into(), value.into());
            arguments[place] = format!("{start}{}", serde_json::Value::Object(fields)).into();
            return;
        }
    }
    arguments.push(format!("{name}.{field}={value}").into());
}

/// For `-cc.field=value`: every name of that flag, the field and the value.
pub fn json_field(word: &str) -> Option<(&'static [String], &str, &str)> {
    let (name, rest) = word.split_once('.')?;
    let (field, value) = rest.split_once('=')?;
    let mut flags = SWITCHES.json_flags.iter();
    let names = flags.find(|names| names.iter().any(|known| known == name))?;
    Some((names, field, value))
}
