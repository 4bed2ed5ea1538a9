//! Commands whose work starts out of our reach, and where cutriage belongs in them.

use super::container::{ContainerCommand, RoleInContainer};
use super::invocation::Invocation;
use super::line::{MARK, WordSpan};
use crate::base::text;
use crate::knowledge::{HookStyle, LAUNCHERS};
use anyhow::{Error, anyhow};
use std::path::Path;

/// How often a command is started.
#[derive(Clone, Copy, PartialEq)]
pub enum Started {
    Once,
    ForEachRank,
}

/// The error for a command such as `ssh`, with the same command that has cutriage inside.
pub fn out_of_reach(call: &Invocation, started: Started) -> Error {
    let command = call.command;
    let program = program_position(call);
    if let Some(container) = new_container(call, program, started) {
        return container.into();
    }
    let ours = text::shell_line(our_words(command.ours, started));
    let is_script = program + 1 == call.span.end && command.text(program).contains(' ');
    let inside = if program == call.span.end {
        format!("{ours} COMMAND")
    } else if call.launcher.runs_a_shell && is_script {
        text::quote(inside_script(command.text(program), &ours))
    } else {
        format!("{ours} {}", text::shell_line(&command.words[program..]))
    };
    anyhow!(
        "{} runs the job {}, out of cutriage's reach. {}:\n    {} {inside}",
        command.program_name(call.span.start),
        call.launcher.runs_the_job,
        call.launcher.fix,
        text::shell_line(&command.words[..program])
    )
}

/// `call` taken apart around its `program`, if it starts a container that cutriage can be mounted into.
fn new_container(call: &Invocation, program: usize, started: Started) -> Option<ContainerCommand> {
    let command = call.command;
    let subcommand = command.text(call.first_option - 1).to_owned();
    if !call.launcher.mounts_with.contains(&subcommand) {
        return None;
    }
    let has_launcher = (program..call.span.end).any(|at| {
        let inner = Invocation::find(command, at..call.span.end);
        inner.is_some_and(|inner| inner.launcher.starts_ranks())
    });
    let role = match started {
        Started::Once => RoleInContainer::WholeJob,
        Started::ForEachRank if has_launcher => RoleInContainer::Node,
        Started::ForEachRank => RoleInContainer::Rank,
    };
    let words_in = |span: WordSpan| {
        let mut words = command.words[span].to_vec();
        words.retain(|word| word != MARK);
        words
    };
    Some(ContainerCommand {
        runtime: command.program_name(call.span.start),
        mount_option: call.launcher.meanings.mounts.iter().next()?.to_owned(),
        runtime_words: words_in(0..call.first_option),
        container_words: words_in(call.first_option..program),
        job: words_in(program..command.words.len()),
        role,
    })
}

/// Where the command that `call` runs starts, or the end of its words if it names none.
fn program_position(call: &Invocation) -> usize {
    let end = call.span.end;
    if call.launcher.program_follows_dashes {
        let dashes = call.command.find("--", call.span.clone());
        return dashes.map_or(end, |at| at + 1);
    }
    let program = end.min(call.options_as_far_as_known().end + call.launcher.operands);
    if call.launcher.takes_assignments {
        call.command.past_assignments(program..end)
    } else {
        program
    }
}

/// Behind a launcher, cutriage is one rank's wrapper, and the ranks need a folder in common.
fn our_words(ours: &[String], started: Started) -> Vec<String> {
    let mut words = ours.to_vec();
    if started == Started::ForEachRank {
        words.insert(1, "rank".into());
        words.extend(["--out".into(), "cutriage-runs/job".into()]);
    }
    words
}

/// The error for `sbatch`, with the line of the job that cutriage belongs in front of.
pub fn queued(call: &Invocation) -> Error {
    let fix = inside_wrap_option(call).unwrap_or_else(|| inside_job_script(call));
    anyhow!(
        "{} only queues the job, so its ranks are out of cutriage's reach. {fix}",
        call.launcher.name
    )
}

fn inside_wrap_option(call: &Invocation) -> Option<String> {
    let command = call.command;
    let ours = text::shell_line(command.ours);
    let mut words = command.words.to_vec();
    for at in call.span.clone() {
        if let Some(script) = command.text(at).strip_prefix("--wrap=") {
            words[at] = format!("--wrap={}", inside_script(script, &ours)).into();
        } else if command.text(at) == "--wrap" && at + 1 < call.span.end {
            words[at + 1] = inside_script(command.text(at + 1), &ours).into();
        } else {
            continue;
        }
        let corrected = text::shell_line(words);
        return Some(format!("Put cutriage inside the job:\n    {corrected}"));
    }
    None
}

fn inside_job_script(call: &Invocation) -> String {
    let command = call.command;
    let mut arguments = (call.first_option..call.span.end).map(|at| command.text(at));
    let script = arguments.find(|word| Path::new(word).is_file());
    let source = script.and_then(|script| std::fs::read_to_string(script).ok());
    let source = source.unwrap_or_default();
    let line = source.lines().map(str::trim).rfind(|line| launches(line));
    format!(
        "In {}, put cutriage in front of the launch line:\n    {} {}\nthen submit it as before:\n    {}",
        script.unwrap_or("the job's script"),
        text::shell_line(command.ours),
        line.unwrap_or("srun COMMAND"),
        text::shell_line(command.words)
    )
}

/// Whether a line of shell starts with a launcher or with Python.
fn launches(line: &str) -> bool {
    let program = line.split_whitespace().next().unwrap_or_default();
    LAUNCHERS
        .named(text::base_name(program))
        .is_some_and(|launcher| launcher.starts_ranks() || launcher.hook == HookStyle::Python)
}

/// A line of shell with `ours` in front of its launch command, or else of its last command.
fn inside_script(script: &str, ours: &str) -> String {
    // Either a quoted string, which is passed over, or the start of a command with the assignments in front of it.
    let pattern = text::regex!(
        r#"'[^']*'|"[^"]*"|(?<start>^|&&|;|\n)\s*(?:[A-Za-z_][A-Za-z0-9_]*=(?:'[^']*'|"[^"]*"|[^\s;&'"])* +)*"#
    );
    let mut last_command = 0;
    let mut last_launch = None;
    for found in pattern.captures_iter(script) {
        let at = found.get_match().end();
        if found.name("start").is_some() && at < script.len() {
            last_command = at;
            if launches(&script[at..]) {
                last_launch = Some(at);
            }
        }
    }
    let at = last_launch.unwrap_or(last_command);
    format!("{}{ours} {}", &script[..at], &script[at..])
}
