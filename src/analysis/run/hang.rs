//! What a job's report says about a hang: where the ranks were, and what to run next.

use super::folder::RunFolder;
use crate::hang::advice::{self, StepAfterHang};
use crate::hang::sample::SamplePurpose;
use crate::hang::{self, JobContext};
use crate::ingest::Facts;
use crate::model::{HangKind, NoteCode, Report, Run};
use crate::text::{self, shell_line};
use std::path::Path;

/// In seconds, for a job that had no time-out.
const SHORTEST_SUGGESTED: f64 = 60.0;

/// From the stacks that were taken before the job was ended, or else from its watchdog's lines.
/// `job` is its name in a batch.
pub fn find(
    folder: &RunFolder,
    paths: &[&Path],
    job: Option<&str>,
    facts: &Facts,
    report: &mut Report,
) {
    let context = JobContext::of(report);
    let mut found = None;
    if folder.stop().is_some() {
        found = hang::from_samples(paths, SamplePurpose::Ending, &context);
    }
    if found.is_none() {
        found = hang::from_watchdog(&facts.watchdog_lines, folder.world_size(), &context);
    }
    let Some(mut found) = found else {
        return;
    };
    found.job = job.map(String::from);
    if found.kind == HangKind::Progress {
        report.progress = Some(found);
    } else {
        report.hang = Some(found);
    }
}

/// What to say under a time-out.
pub fn advice_on_timeout(folder: &RunFolder, run: &Run, report: &Report) -> String {
    let mut words = advice::about_our_settings(run, report);
    let runs_python = folder.statuses().any(|status| status.python.is_some());
    if runs_python && report.hang.is_none() && report.progress.is_none() {
        words += " There are no Python stacks: they need cutriage's hook, which --python-hook off and Python's -I, -E and -S leave out.";
    }
    words
}

/// Replaces the next step of a job that hung or ran out of time, unless a fault has given a better one.
pub fn suggest_next_step(report: &mut Report) {
    let has_hung = report
        .hang
        .as_ref()
        .is_some_and(|hang| hang.shows_waiting());
    let Some(run) = &report.run else {
        return;
    };
    if !report.findings.is_empty() || !(has_hung || report.has_gap(NoteCode::TimedOut)) {
        return;
    }
    let mut words = vec!["cutriage".to_owned()];
    match advice::step_after_hang(run, report) {
        StepAfterHang::WithoutBlocking => {
            words.extend(without_option(&run.options, "--launch-blocking"));
            words.extend(["--launch-blocking".into(), "off".into()]);
        }
        StepAfterHang::WithCoreDumps => words.extend(["--profile".into(), "coredump".into()]),
        StepAfterHang::Repeat => words.extend(run.options.iter().cloned()),
    }
    let mut limits = run.time_options();
    if limits.is_empty() {
        // A rerun of a hung job must end by itself.
        let seconds = run.seconds.unwrap_or(0.0).max(SHORTEST_SUGGESTED);
        limits = vec!["--timeout".into(), text::exact_duration(seconds.ceil())];
    }
    words.extend(limits);
    words.extend(run.command.iter().cloned());
    report.next = Some(shell_line(words));
}

fn without_option(options: &[String], name: &str) -> Vec<String> {
    let mut rest = options.to_vec();
    if let Some(at) = rest.iter().position(|option| option == name) {
        rest.drain(at..rest.len().min(at + 2));
    }
    rest
}
