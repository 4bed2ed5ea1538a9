//! The three ways to put our wrapper between a launcher and its ranks.

use super::invocation::Invocation;
use super::line::{LOCAL_RANK_ARGUMENT, Stretch, Word, WordSpan};
use super::options::LauncherOptions;
use super::recognised::Recognised;
use super::{container, options};
use anyhow::{Result, bail};

/// Puts the wrapper in front of the program of each segment.
pub fn before_program(call: &Invocation, found: &mut Recognised) -> Result<Vec<Stretch>> {
    let command = call.command;
    let name = command.program_name(call.span.start);
    let mut stretches = vec![Stretch::Words(
        command.copy(call.span.start..call.first_option),
    )];
    let mut total = Some(0u32);
    for segment in segments(call) {
        let options = call.options_in(segment.clone())?;
        if let Some(option) = options.last(&call.launcher.meanings.program_file) {
            bail!(
                "with {}, {name} reads its programs from a file, where cutriage cannot get in front of them.\n\
                 Put `cutriage rank --out DIR --` in front of each program there, then run `cutriage report DIR`",
                command.text(option.at)
            );
        }
        total = match (total, options::read_size(call.launcher, &options, found)) {
            (Some(before), Some(more)) => Some(before.saturating_add(more)),
            _ => None,
        };
        let own_words = container::with_our_mounts(call, segment.start, &options, found);
        stretches.push(Stretch::Words(own_words));
        let is_last = segment.end == call.span.end;
        // srun lets the components of one job share the last one's program.
        if is_last || options.end < segment.end {
            stretches.push(Stretch::EachRank(options.end..segment.end));
        }
        if !is_last {
            stretches.push(Stretch::Words(vec![Word::plain(":")]));
        }
    }
    found.add_launcher(&name, &call.launcher.rank_variables, total);
    Ok(stretches)
}

/// The stretches between the `:` words.
fn segments(call: &Invocation) -> Vec<WordSpan> {
    let mut segments = Vec::new();
    let mut start = call.first_option;
    if call.launcher.has_segments {
        while let Some(colon) = call.command.find(":", start..call.span.end) {
            segments.push(start..colon);
            start = colon + 1;
        }
    }
    segments.push(start..call.span.end);
    segments
}

pub fn instead_of_script(call: &Invocation, found: &mut Recognised) -> Result<Vec<Stretch>> {
    let command = call.command;
    let launcher = call.launcher;
    let options = call.options()?;
    let script = call.script_after(&options)?;
    let ranks = options::read_size(launcher, &options, found);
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
            return Ok(words_before_program(call, script, words, local_rank));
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
fn words_before_program(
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

pub fn python_exec(call: &Invocation, found: &mut Recognised) -> Result<Vec<Stretch>> {
    let command = call.command;
    let launcher = call.launcher;
    let meanings = &launcher.meanings;
    let options = options_that_matter(call)?;
    let script = call.script_after(&options)?;
    let ranks = options::read_size(launcher, &options, found);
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
