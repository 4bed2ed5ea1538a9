//! Getting variables with an empty value past the sanitizer.
//!
//! The sanitizer's library rewrites the environment at every `exec` below it, and drops those
//! variables: `CUDA_VISIBLE_DEVICES=`, which hides every GPU, would arrive unset and show them all.
//! So the program is started through one more cutriage. That one has the environment that the
//! sanitizer prepared for this process. It adds the empty variables, and becomes the program with a
//! system call that the library does not see. The Python hook does the same for Pythons further down.

use super::events;
use crate::base::exit::NotStarted;
use crate::base::os::raw;
use anyhow::{Context, Result};
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::process::CommandExt;
use std::path::Path;

/// The hidden command: `cutriage __start PROGRAM...`.
pub const COMMAND: &str = "__start";
/// The names of the empty variables, with `=` between them, which no name can hold.
pub const NAMES_VARIABLE: &str = "CUTRIAGE_EMPTY";
const PRELOAD: &[u8] = b"LD_PRELOAD=";

pub fn run(program: &[OsString]) -> Result<i32> {
    let name = program.first().context("there is no program to run")?;
    exec_unseen(program);
    Err(NotStarted::new(name, &exec_as_usual(program)).into())
}

fn empty_names() -> Vec<OsString> {
    let list = std::env::var_os(NAMES_VARIABLE).unwrap_or_default();
    let mut names = Vec::new();
    for name in list.as_bytes().split(|byte| *byte == b'=') {
        if !name.is_empty() {
            names.push(OsStr::from_bytes(name).to_owned());
        }
    }
    names
}

/// Returns only if that cannot be done, as for a script with no `#!` line.
fn exec_unseen(program: &[OsString]) {
    let Ok(path) = which::which(&program[0]) else {
        return;
    };
    let Ok(at_start) = std::fs::read("/proc/self/environ") else {
        return;
    };
    let Some(mut entries) = as_prepared(&at_start) else {
        return;
    };
    for name in empty_names() {
        let start = [name.as_bytes(), b"="].concat();
        let is_set = |entry: &OsString| entry.as_bytes().starts_with(&start);
        if !entries.iter().any(is_set) {
            entries.push(OsString::from_vec(start));
        }
    }
    raw::exec_directly(&path, program, &entries);
}

fn exec_as_usual(program: &[OsString]) -> std::io::Error {
    let mut command = events::std_command(program);
    for name in empty_names() {
        if std::env::var_os(&name).is_none() {
            command.env(name, "");
        }
    }
    raw::Setup::default().apply_to(&mut command);
    command.exec()
}

/// The environment that the sanitizer gave this process, from the bytes of `/proc/self/environ`.
///
/// Once loaded, its library hides itself: it ends LD_PRELOAD after the user's own part, by zeroing a byte.
/// Anything of another shape gives nothing, so that the program never starts without the library.
fn as_prepared(at_start: &[u8]) -> Option<Vec<OsString>> {
    let mut pieces = at_start.split(|byte| *byte == 0);
    let mut entries = Vec::new();
    let mut has_preload = false;
    while let Some(piece) = pieces.next() {
        if let Some(users) = piece.strip_prefix(PRELOAD) {
            entries.push(preload_entry(users, pieces.next()?)?);
            has_preload = true;
        } else if !piece.is_empty() {
            entries.push(OsStr::from_bytes(piece).to_owned());
        }
    }
    if has_preload { Some(entries) } else { None }
}

/// The zeroed byte was the colon after the user's part, or else the slash that starts the first path.
fn preload_entry(users: &[u8], hidden: &[u8]) -> Option<OsString> {
    let mut front = users.to_vec();
    let mut libraries = hidden.to_vec();
    if users.is_empty() {
        libraries.insert(0, b'/');
    } else {
        front.push(b':');
    }
    for library in libraries.split(|byte| *byte == b':') {
        if !Path::new(OsStr::from_bytes(library)).is_file() {
            return None;
        }
    }
    Some(OsString::from_vec([PRELOAD, &front, &libraries].concat()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_hidden_preload_list_is_mended() {
        assert_eq!(
            as_prepared(b"A=1\0LD_PRELOAD=\0bin/sh:/bin/ls\0").unwrap(),
            ["A=1", "LD_PRELOAD=/bin/sh:/bin/ls"]
        );
    }

    #[test]
    fn the_users_own_preload_stays_in_front() {
        assert_eq!(
            as_prepared(b"LD_PRELOAD=mine.so\0/bin/sh\0").unwrap(),
            ["LD_PRELOAD=mine.so:/bin/sh"]
        );
    }

    #[test]
    fn an_environment_of_another_shape_is_not_used() {
        for at_start in ["A=1\0", "LD_PRELOAD=\0B=2\0", "LD_PRELOAD=x\0"] {
            assert_eq!(as_prepared(at_start.as_bytes()), None, "{at_start:?}");
        }
    }
}
