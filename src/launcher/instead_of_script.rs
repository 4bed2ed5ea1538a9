//! Launchers that run a Python script and have no PYTHON_EXEC, such as deepspeed. The wrapper stands in for the script.

use super::invocation::Invocation;
use super::line::{LOCAL_RANK_ARGUMENT, Stretch, Word};
use super::options::LauncherOptions;
use super::recognised::Recognised;
use super::size;
use anyhow::{Result, bail};

pub fn hook(call: &Invocation, found: &mut Recognised) -> Result<Vec<Stretch>> {
    let command = call.command;
    let launcher = call.launcher;
    let options = call.options()?;
    let script = call.script_after(&options)?;
    let ranks = size::read(launcher, &options, found);
    found.add_launcher(&launcher.name, &launcher.rank_variables, ranks);
    found.python_of = Some(command.words[call.span.start].clone());

    let mut words = own_words(call, &options);
    let mut modes = launcher.needs_script_with.iter();
    let mut local_rank = Vec::new();
    if let Some(mode) = modes.find(|mode| options.matches(mode)) {
        refuse_a_program(call, &options, mode)?;
        words.push(Word::WrapperScript);
    } else {
        for switch in &launcher.hook_switches {
            if !options.matches(switch) {
                words.push(Word::plain(switch));
            }
        }
        if passes_local_rank(call, &options) {
            local_rank.push(Word::plain(LOCAL_RANK_ARGUMENT));
        }
        if options.has(&launcher.meanings.no_python) {
            return Ok(before_program(call, script, words, local_rank));
        }
        words.extend([Word::PythonWrapper, Word::plain("-u")]);
    }
    if options.has(&launcher.meanings.module) {
        words.push(Word::plain("-m"));
    }
    words.extend(command.copy(script..script + 1));
    words.extend(local_rank);
    words.extend(command.copy(script + 1..call.span.end));
    found.programs.push(command.words[script].clone());
    Ok(vec![Stretch::Words(words)])
}

/// The launcher and its options, less those that describe the script, since it will be given ours.
fn own_words(call: &Invocation, options: &LauncherOptions) -> Vec<Word> {
    let dropped = [&call.launcher.meanings.module];
    let mut words = options.copy_without(&dropped, call.command, call.span.start..options.end);
    words.pop_if(|last| *last == Word::plain("--"));
    words
}

fn passes_local_rank(call: &Invocation, options: &LauncherOptions) -> bool {
    match &call.launcher.local_rank_unless {
        Some(patterns) => !patterns.iter().any(|pattern| options.matches(pattern)),
        None => false,
    }
}

/// For a user who has already told the launcher that the script at `program` is a program.
fn before_program(
    call: &Invocation,
    program: usize,
    mut words: Vec<Word>,
    local_rank: Vec<Word>,
) -> Vec<Stretch> {
    if local_rank.is_empty() {
        return vec![
            Stretch::Words(words),
            Stretch::EachRank(program..call.span.end),
        ];
    }
    // The launcher puts --local_rank straight after the program, which is therefore no launcher or prefix.
    words.push(Word::Wrapper);
    words.extend(call.command.copy(program..program + 1));
    words.extend(local_rank);
    words.extend(call.command.copy(program + 1..call.span.end));
    vec![Stretch::Words(words)]
}

/// In `mode` the launcher runs only Python scripts, so a program of the user's has no place for the wrapper.
fn refuse_a_program(call: &Invocation, options: &LauncherOptions, mode: &str) -> Result<()> {
    let Some(no_python) = options.last(&call.launcher.meanings.no_python) else {
        return Ok(());
    };
    let mut corrected = call.command.words.to_vec();
    corrected.remove(no_python.at);
    bail!(
        "with {mode}, cutriage can reach the ranks of {} only through a Python script. Drop {}, and name the script:\n    {}",
        call.launcher.name,
        call.command.text(no_python.at),
        call.command.behind_ours(&corrected)
    )
}
