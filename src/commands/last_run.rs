//! The last run, whose command `explain` and `isolate` repeat when they are given none.

use crate::base::{console, text};
use crate::diagnose::ReadOptions;
use crate::ingest::steps;
use crate::model::Run;
use crate::privacy::MASK;
use crate::report::Report;
use crate::{analysis, rundir};
use anyhow::{Context, Result, bail};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

fn give_the_command(subcommand: &str) -> String {
    format!("Give the command, as in `cutriage {subcommand} python train.py`")
}

/// With no `command` there must be a last run. With one, the last run counts only if it ran the same.
pub fn report(command: &[OsString], subcommand: &str) -> Result<Option<Report>> {
    let read = |folder| analysis::read(&[folder], &ReadOptions::default());
    let folder = rundir::last_run(None);
    if command.is_empty() {
        let folder = folder.with_context(|| {
            let fix = give_the_command(subcommand);
            format!("no run has been made from this folder, so there is none to repeat. {fix}")
        })?;
        return read(folder).map(Some);
    }
    let last = folder.and_then(|folder| read(folder).ok());
    let is_the_same = |run: &Run| run.command == text::lossy_words(command);
    Ok(last.filter(|last| last.run.as_ref().is_some_and(is_the_same)))
}

/// Moves to the last run's working folder, and returns that run. The user's `paths` keep their meaning.
pub fn repeat<'a, 'p>(
    last: &'a Report,
    subcommand: &str,
    paths: impl IntoIterator<Item = &'p mut PathBuf>,
) -> Result<&'a Run> {
    let fix = give_the_command(subcommand);
    let can_be_repeated = |run: &&Run| !run.command.is_empty() && last.jobs.is_none();
    let Some(run) = last.run.as_ref().filter(can_be_repeated) else {
        bail!("the last run was a batch, or has no command to repeat. {fix}");
    };
    let was_changed =
        |word: &String| word.contains(MASK) || word.contains(char::REPLACEMENT_CHARACTER);
    if run.command.iter().any(was_changed) {
        bail!(
            "the last run's command held a secret or bytes that are not text, which were not saved. {fix}"
        );
    }
    for path in paths {
        *path = std::path::absolute(&path)?;
    }
    std::env::set_current_dir(&run.cwd).with_context(|| {
        format!(
            "cannot enter {}, where the last run was made. {fix}",
            run.cwd
        )
    })?;
    let command = text::shell_line(&run.command);
    console::say(format!("repeating the last run: {command}"));
    Ok(run)
}

/// How many optimizer steps had finished when its failure ended it.
pub fn failed_at_step(last: &Report) -> Option<u64> {
    let run = last.run.as_ref()?;
    // A job goes on after a race, so the step at which it ended says nothing of when that was.
    let ended_with_its_fault = last.findings.first().is_none_or(|finding| {
        finding.record.kind.kills_context() || finding.explanation.bad_value.is_some()
    });
    if run.exit_code.is_none_or(|code| code == 0) || run.was_ended() || !ended_with_its_fault {
        return None;
    }
    let folder = Path::new(&run.folder);
    let last_attempt = rundir::list(&folder.join(rundir::ATTEMPTS)).pop();
    steps::finished_by_every_rank(last_attempt.as_deref().unwrap_or(folder))
}
