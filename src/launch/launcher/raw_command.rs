//! The same check with NVIDIA's tools alone, for someone who does not have cutriage.

use super::line::{LOCAL_RANK_ARGUMENT, MARK, Word};
use super::recognised::Recognised;
use super::walk;
use super::walk::recognise;
use crate::launch::notebook;
use std::ffi::OsString;
use std::path::Path;

/// `command` with `prefix` wherever a sanitizer must stand to reach its ranks without our wrapper.
pub fn with_prefix(command: &[String], prefix: &[String]) -> Vec<OsString> {
    let mut typed = interpreter_of(command);
    typed.extend(command.iter().map(OsString::from));
    let prefix: Vec<OsString> = prefix.iter().map(OsString::from).collect();
    let Ok(found) = recognise(&typed, &["cutriage".into()]) else {
        return [prefix, typed].concat();
    };
    if found.words.contains(&Word::PythonWrapper) || found.words.contains(&Word::WrapperScript) {
        return before_python_launcher(&typed, &prefix, &found);
    }
    let mut words = Vec::new();
    for word in &found.words {
        match word {
            Word::Plain(plain) if plain == LOCAL_RANK_ARGUMENT => {}
            Word::Plain(plain) => words.push(plain.clone()),
            // Only the user's own mounts, if there were any.
            Word::Mounts(start) => words.extend(start.strip_suffix(',').map(OsString::from)),
            _ => words.extend_from_slice(&prefix),
        }
    }
    words
}

/// What runs a command that is only a script or a notebook, when cutriage does not.
fn interpreter_of(command: &[String]) -> Vec<OsString> {
    match command.first().map(Path::new) {
        Some(file) if notebook::is_notebook(file) => vec!["jupyter".into(), "execute".into()],
        Some(file) if walk::needs_python(file) => vec!["python".into()],
        _ => Vec::new(),
    }
}

/// One sanitizer in front of a Python launcher follows all of its ranks on that node.
fn before_python_launcher(
    typed: &[OsString],
    prefix: &[OsString],
    found: &Recognised,
) -> Vec<OsString> {
    let position_of = |wanted: &Option<OsString>| {
        let wanted = wanted.as_ref()?;
        typed.iter().position(|word| word == wanted)
    };
    let launcher = position_of(&found.python_of).unwrap_or(0);
    // A sanitizer that the user typed gives way to this one.
    let front = position_of(&found.sanitizer).map_or(launcher, |at| at.min(launcher));
    let mut words = [&typed[..front], prefix, &typed[launcher..]].concat();
    words.retain(|word| word != MARK);
    words
}
