//! The launch command that a log echoes, for a next step that can be pasted.

use crate::{launcher, toolkit};
use std::ffi::OsString;

/// Programs that show a line to be a command, and not a sentence about the sanitizer.
const PROGRAMS: &[&str] = &[
    "accelerate",
    "torchrun",
    "deepspeed",
    "horovodrun",
    "mpirun",
    "mpiexec",
    "srun",
    "pytest",
    "vllm",
    "bash",
    "uv",
];

/// The fullest of `echoed` that is a command, without the sanitizer's flags.
pub fn typed_command(echoed: &[Vec<String>]) -> Option<&[String]> {
    let mut fullest: Option<&[String]> = None;
    for words in echoed {
        let Some(command) = after_flags(words) else {
            continue;
        };
        if fullest.is_none_or(|best| command.len() > best.len()) {
            fullest = Some(command);
        }
    }
    fullest
}

fn after_flags(words: &[String]) -> Option<&[String]> {
    let typed: Vec<OsString> = words.iter().map(OsString::from).collect();
    let (_, flag_words) = launcher::parse_flags(&typed, "").ok()?;
    let command = &words[flag_words..];
    let program = command.first()?;
    if program.contains('/')
        || PROGRAMS.contains(&program.as_str())
        || toolkit::python::is_python(program)
    {
        return Some(command);
    }
    None
}
