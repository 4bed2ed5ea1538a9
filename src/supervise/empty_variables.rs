//! Getting variables with an empty value past the sanitizer.
//!
//! The sanitizer's library rewrites the environment at every `exec` below it, and drops those
//! variables: `CUDA_VISIBLE_DEVICES=`, which hides every GPU, would arrive unset and show them all.
//! So the program is started through one more cutriage. That one has the environment that the
//! sanitizer prepared for this process. It adds the empty variables, and becomes the program with a
//! system call that the library does not see. The Python hook does the same for Pythons further down.

use super::events;
use crate::exit::NotStarted;
use crate::os::{self, raw};
use anyhow::{Context, Result};
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::process::CommandExt;
use std::path::Path;

/// The hidden command: `cutriage __start PROGRAM...`.
pub const COMMAND: &str = "__start";
/// The names of the empty variables, with `=` between them, which no name can hold.
pub const NAMES_VARIABLE: &str = "CUTRIAGE_EMPTY";
const PRELOAD: &str = "LD_PRELOAD";
/// The user's LD_PRELOAD, while it is set aside.
const USERS_PRELOAD: &str = "CUTRIAGE_PRELOAD";

pub fn run(program: &[OsString]) -> Result<i32> {
    let name = program.first().context("there is no program to run")?;
    let error = if let Some(users) = std::env::var_os(PRELOAD)
        && !users.is_empty()
        && std::env::var_os(USERS_PRELOAD).is_none()
    {
        restart_without_preload(program, &users)?
    } else {
        exec_unseen(program);
        exec_as_usual(program)
    };
    Err(NotStarted::new(name, &error).into())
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

/// The library writes the user's list over the start of its own, which we need whole.
fn restart_without_preload(program: &[OsString], users: &OsStr) -> Result<std::io::Error> {
    let mut command = std::process::Command::new(os::own_path()?);
    command.arg(COMMAND).args(program);
    command.env_remove(PRELOAD).env(USERS_PRELOAD, users);
    raw::Setup::default().apply_to(&mut command);
    Ok(command.exec())
}

/// Returns only if that cannot be done, as for a script with no `#!` line.
fn exec_unseen(program: &[OsString]) {
    let Ok(path) = which::which(&program[0]) else {
        return;
    };
    let Ok(at_start) = std::fs::read("/proc/self/environ") else {
        return;
    };
    let users_preload = std::env::var_os(USERS_PRELOAD);
    let Some(mut entries) = as_prepared(&at_start, users_preload.as_deref()) else {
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
    if let Some(users) = std::env::var_os(USERS_PRELOAD) {
        command.env(PRELOAD, users).env_remove(USERS_PRELOAD);
    }
    raw::Setup::default().apply_to(&mut command);
    command.exec()
}

/// The environment that the sanitizer gave this process, from the bytes of `/proc/self/environ`.
///
/// Once loaded, its library hides itself by zeroing the first byte of LD_PRELOAD's value, a slash.
/// Anything of another shape gives nothing, so that the program never starts without the library.
fn as_prepared(at_start: &[u8], users_preload: Option<&OsStr>) -> Option<Vec<OsString>> {
    let mut pieces = at_start.split(|byte| *byte == 0);
    let mut entries = Vec::new();
    let mut has_preload = false;
    while let Some(piece) = pieces.next() {
        if piece == format!("{PRELOAD}=").as_bytes() {
            entries.push(preload_entry(pieces.next()?, users_preload)?);
            has_preload = true;
        } else if !piece.is_empty() && !piece.starts_with(USERS_PRELOAD.as_bytes()) {
            entries.push(OsStr::from_bytes(piece).to_owned());
        }
    }
    if has_preload { Some(entries) } else { None }
}

fn preload_entry(after_slash: &[u8], users_preload: Option<&OsStr>) -> Option<OsString> {
    let libraries = [b"/", after_slash].concat();
    for library in libraries.split(|byte| *byte == b':') {
        if !Path::new(OsStr::from_bytes(library)).is_file() {
            return None;
        }
    }
    let mut entry = OsString::from(format!("{PRELOAD}="));
    entry.push(OsStr::from_bytes(&libraries));
    if let Some(users) = users_preload {
        entry.push(":");
        entry.push(users);
    }
    Some(entry)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_hidden_preload_list_is_mended_and_the_users_follows_it() {
        let at_start = b"A=1\0LD_PRELOAD=\0bin/sh:/bin/ls\0CUTRIAGE_PRELOAD=mine.so\0";
        assert_eq!(
            as_prepared(at_start, Some("mine.so".as_ref())).unwrap(),
            ["A=1", "LD_PRELOAD=/bin/sh:/bin/ls:mine.so"]
        );
    }

    #[test]
    fn an_environment_of_another_shape_is_not_used() {
        for at_start in [
            "A=1\0",
            "LD_PRELOAD=\0B=2\0",
            "LD_PRELOAD=\0",
            "LD_PRELOAD=x\0",
        ] {
            assert_eq!(as_prepared(at_start.as_bytes(), None), None, "{at_start:?}");
        }
    }
}
