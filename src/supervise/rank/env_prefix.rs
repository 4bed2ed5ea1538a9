//! A rank's command that starts with `env NAME=VALUE`. What that sets comes after all that we set.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

pub struct EnvAssignment<'a> {
    pub name: &'a OsStr,
    pub value: &'a OsStr,
}

pub fn assignment(word: &OsStr) -> Option<EnvAssignment<'_>> {
    let bytes = word.as_bytes();
    let equals = bytes.iter().position(|byte| *byte == b'=')?;
    if equals == 0 || bytes.starts_with(b"-") {
        return None;
    }
    Some(EnvAssignment {
        name: OsStr::from_bytes(&bytes[..equals]),
        value: OsStr::from_bytes(&bytes[equals + 1..]),
    })
}

/// How many of the first words are `env` and its assignments. With options to `env`, none.
pub fn length(words: &[OsString]) -> usize {
    if Path::new(&words[0]).file_name() != Some("env".as_ref()) {
        return 0;
    }
    let mut length = 1;
    while length < words.len() && assignment(&words[length]).is_some() {
        length += 1;
    }
    match words.get(length) {
        Some(program) if !program.as_bytes().starts_with(b"-") => length,
        _ => 0,
    }
}

#[cfg(test)]
#[test]
fn a_prefix_is_env_and_its_assignments_before_a_program() {
    for (line, expected) in [
        ("python a.py A=1", 0),
        ("/usr/bin/env A=1 B= python a.py C=2", 3),
        ("env -u A python", 0),
        ("env A=1", 0),
    ] {
        let words: Vec<OsString> = line.split(' ').map(OsString::from).collect();
        assert_eq!(length(&words), expected, "{line}");
    }
}
