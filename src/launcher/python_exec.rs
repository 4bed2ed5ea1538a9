//! Launchers that start `$PYTHON_EXEC` in place of Python, as torchrun does.

use super::invocation::Invocation;
use super::line::{Stretch, Word};
use super::options::LauncherOptions;
use super::recognised::Recognised;
use super::size;
use anyhow::Result;

pub fn hook(call: &Invocation, found: &mut Recognised) -> Result<Vec<Stretch>> {
    let command = call.command;
    let launcher = call.launcher;
    let meanings = &launcher.meanings;
    let options = options_that_matter(call)?;
    let script = call.script_after(&options)?;
    let ranks = size::read(launcher, &options, found);
    found.add_launcher(&launcher.name, &launcher.rank_variables, ranks);
    found.python_of = Some(command.words[call.span.start].clone());

    let mut words = vec![Word::PythonExec];
    if options.has(&meanings.in_process) {
        // In its own process it ignores PYTHON_EXEC, and the other two options as well.
        let dropped = [&meanings.in_process, &meanings.no_python, &meanings.module];
        words.extend(options.copy_without(&dropped, command, call.span.clone()));
    } else if options.has(&meanings.no_python) {
        return Ok(vec![
            Stretch::Words(command.copy(call.span.start..script)),
            Stretch::EachRank(script..call.span.end),
        ]);
    } else {
        words.extend(command.copy(call.span.clone()));
    }
    found.programs.push(command.words[script].clone());
    Ok(vec![Stretch::Words(words)])
}

/// PYTHON_EXEC needs no word inserted, so an unknown option matters only if one that turns PYTHON_EXEC off may follow.
fn options_that_matter(call: &Invocation) -> Result<LauncherOptions> {
    let meanings = &call.launcher.meanings;
    for at in call.first_option..call.span.end {
        let word = call.command.text(at).replace('_', "-");
        if meanings.no_python.contains(&word) || meanings.in_process.contains(&word) {
            return call.options();
        }
    }
    Ok(call.options_as_far_as_known())
}
