//! Commands that only run the command after them, such as `env` and `uv run`.

use super::invocation::Invocation;
use super::line::Stretch;
use super::recognised::{Assignment, Recognised};
use crate::knowledge::{LAUNCHERS, Launcher};
use anyhow::Result;

/// With another value of one of these, the ranks may find another sanitizer or driver than we do.
const TOOL_VARIABLES: [&str; 4] = ["PATH", "LD_LIBRARY_PATH", "CUDA_HOME", "CUDA_PATH"];

/// Returns nothing if no command can be made out behind the prefix.
pub fn look_behind(call: &Invocation, found: &mut Recognised) -> Result<Option<Vec<Stretch>>> {
    let command = call.command;
    let options = match call.options() {
        Ok(options) => options,
        Err(ambiguity) if launcher_follows(call) => return Err(ambiguity),
        // One sanitizer covers it all, so the options need no reading.
        Err(_) => return Ok(None),
    };
    let mut inner = options.end + call.launcher.operands;
    if call.launcher.takes_assignments {
        let end = command.past_assignments(inner..call.span.end);
        for at in inner..end {
            note_assignment(command.text(at), found);
        }
        inner = end;
    }
    if inner >= call.span.end || options.has(&call.launcher.meanings.module) {
        return Ok(None);
    }
    found.other_environment |= call.launcher.changes_environment;
    Ok(Some(vec![
        Stretch::Words(command.copy(call.span.start..inner)),
        Stretch::Inner(inner..call.span.end),
    ]))
}

fn launcher_follows(call: &Invocation) -> bool {
    (call.first_option..call.span.end).any(|at| {
        let launcher = LAUNCHERS.named(&call.command.program_name(at));
        launcher.is_some_and(Launcher::starts_ranks)
    })
}

fn note_assignment(word: &str, found: &mut Recognised) {
    if let Some((name, value)) = word.split_once('=') {
        found.other_environment |= TOOL_VARIABLES.contains(&name);
        found.assignments.push(Assignment {
            name: name.into(),
            value: value.into(),
        });
    }
}
