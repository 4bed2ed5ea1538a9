//! Notes about a job as a whole: how it ended, where it hung, and what its plan left out.

use super::failure;
use super::folder::RunFolder;
use crate::base::{os, text};
use crate::diagnose::hang;
use crate::diagnose::hang::sample::SamplePurpose;
use crate::diagnose::hang::{JobContext, diagnose};
use crate::diagnose::triage::Evidence;
use crate::ingest::Facts;
use crate::model::{Hang, Note, NoteCode, Observed, PlannedStop, Run, extend_unique};
use crate::rundir;
use crate::rundir::{Engine, Stop};
use std::path::Path;

const MOST_PROCESSES_NAMED: usize = 12;
/// The banner is the last thing that torchrun prints, though it may hold a traceback for each rank.
const BANNER_TAIL_BYTES: u64 = 1 << 20;

pub fn add_notes(folder: &RunFolder, run: &Run, evidence: &mut Evidence) {
    note_stop(folder, run, evidence);
    let lacks_an_end = folder.parts.iter().any(|part| {
        part.plan.supervisor.is_some() && part.end.as_ref().is_none_or(|end| end.unfinished)
    });
    // Our own error says why the end could not be recorded.
    if run.error.is_none() && (folder.parts.is_empty() || lacks_an_end) {
        let message = "the run has no recorded end: it is still going, or cutriage was killed";
        evidence.add_gap(Note::new(NoteCode::Interrupted, message));
    }
    if let Some(error) = &run.error {
        evidence.add_gap(Note::new(NoteCode::WrapperError, error));
    }
    note_no_memory_check(folder, evidence);
    note_leftovers(folder, evidence);
    note_narrowing(folder, evidence);
    evidence.warn(restarts(folder));
}

fn note_stop(folder: &RunFolder, run: &Run, evidence: &mut Evidence) {
    let fix = advice_on_timeout(folder, run, evidence.stacks());
    // A batch's report has room for one hang, so each job's own goes with its reason.
    let mut cause = String::new();
    if let Some(hang) = &evidence.hang
        && hang.job.is_some()
        && hang.shows_waiting()
    {
        cause = format!(". {}", hang.summary);
    }
    let timed_out = |after: String| {
        let message = format!("the job timed out after {after}, and was ended{cause}");
        Note::new(NoteCode::TimedOut, message).with_fix(&fix)
    };
    match folder.stop() {
        Some(Stop::Timeout(limit)) => evidence.add_gap(timed_out(text::duration(limit))),
        Some(Stop::Silence(limit)) => {
            evidence.add_gap(timed_out(format!("{} of silence", text::duration(limit))))
        }
        Some(Stop::Stall(limit)) => evidence.add_gap(timed_out(format!(
            "{} in which no step or collective finished and only background threads printed",
            text::duration(limit)
        ))),
        Some(Stop::Signal(signal)) => {
            let message = format!(
                "the job was stopped by {} before its end",
                os::signal_name(signal)
            );
            evidence.add_gap(Note::new(NoteCode::Interrupted, message));
        }
        Some(Stop::FailFast) => {
            let message = "--fail-fast ended the job at its first fault";
            evidence.warn([Note::new(NoteCode::FailFast, message)]);
        }
        Some(Stop::WorkerFault) => {
            let message = "cutriage stopped the job at its first fault";
            evidence.warn([Note::new(NoteCode::FailFast, message)]);
        }
        Some(Stop::Planned(_)) | None => {}
    }
}

/// Takes out what launchers and ranks print when they are stopped.
pub fn forget_symptoms_of_stop(facts: &mut Facts) {
    facts.symptoms.retain(|seen| {
        !matches!(
            seen.symptom.code,
            NoteCode::Launcher | NoteCode::PeerLost | NoteCode::Nccl | NoteCode::CleanUp
        )
    });
}

fn note_no_memory_check(folder: &RunFolder, evidence: &mut Evidence) {
    if evidence
        .findings
        .iter()
        .any(|finding| finding.record.kind.kills_context())
    {
        return;
    }
    if let Some(part) = folder
        .parts
        .iter()
        .find(|part| part.plan.engine != Engine::Sanitizer)
    {
        let message = format!(
            "no GPU fault was caught, but the {} profile checks no memory",
            part.plan.profile
        );
        evidence.add_gap(Note::new(NoteCode::NoMemoryCheck, message));
    }
}

fn note_leftovers(folder: &RunFolder, evidence: &mut Evidence) {
    let mut leftovers = Vec::new();
    let mut cut_off = Vec::new();
    for status in folder.statuses() {
        leftovers.extend(status.leftovers.iter().cloned());
        cut_off.extend(status.cut_off.iter().cloned());
    }
    for end in folder.ends() {
        leftovers.extend(end.leftovers.iter().cloned());
        cut_off.extend(end.cut_off.iter().cloned());
    }
    leftovers.retain(|process| !cut_off.contains(process));
    if !leftovers.is_empty() {
        let message = format!(
            "the job left {} running, which cutriage ended",
            text::some_of(&leftovers, MOST_PROCESSES_NAMED)
        );
        evidence.warn([Note::new(NoteCode::Leftovers, message)]);
    }
    if !cut_off.is_empty() {
        let message = format!(
            "the job left {} running, which cutriage ended, so any GPU work that was still to come there is not checked",
            text::some_of(&cut_off, MOST_PROCESSES_NAMED)
        );
        let fix = "Have the job wait for the processes that it starts, or end them itself.";
        evidence.add_gap(Note::new(NoteCode::CutOff, message).with_fix(fix));
    }
}

/// The try that ran to the end is the check, but a crash before it is worth knowing of.
fn restarts(folder: &RunFolder) -> Vec<Note> {
    let mut notes = Vec::new();
    let last = folder
        .statuses()
        .map(|status| status.place.restart)
        .max()
        .unwrap_or(0);
    for start in &folder.starts {
        let status = &start.status;
        if status.place.restart == last
            || status.exit_code == Some(0)
            || failure::was_stopped(start)
        {
            continue;
        }
        let how = match status.signal {
            Some(signal) => format!("was killed by {}", os::signal_name(signal)),
            None => format!(
                "failed with exit code {}",
                status.exit_code.unwrap_or_default()
            ),
        };
        let message = format!("an earlier try {how}, and the launcher restarted the job");
        Note::new(NoteCode::Restarted, message).add_to(&mut notes, Some(start.rank));
    }
    notes
}

fn note_narrowing(folder: &RunFolder, evidence: &mut Evidence) {
    let mut only = Vec::new();
    for part in &folder.parts {
        extend_unique(
            &mut only,
            part.plan.only_ranks.as_deref().map(text::rank_list),
        );
        extend_unique(&mut only, part.plan.narrowed_to.iter().cloned());
    }
    if folder.planned_stop() == Some(PlannedStop::StartUp) {
        only.push("the server's start-up, since there was no --client".into());
    }
    if !only.is_empty() {
        let message = format!("the check covered only {}", text::and_list(&only));
        evidence.warn([Note::new(NoteCode::Narrowed, message)]);
    }
}

/// From the stacks that were taken before the job was ended, or else from its watchdog's lines.
/// `job` is its name in a batch.
pub fn find_hang(
    folder: &RunFolder,
    paths: &[&Path],
    job: Option<&str>,
    facts: &Facts,
    observed: &Observed,
) -> Option<Hang> {
    let context = JobContext::of(observed);
    let mut found = None;
    if folder.stop().is_some() {
        found = hang::from_samples(paths, SamplePurpose::Ending, &context);
    }
    let mut found = found
        .or_else(|| hang::from_watchdog(&facts.watchdog_lines, folder.world_size(), &context))?;
    found.job = job.map(String::from);
    Some(found)
}

/// What to say under a time-out.
fn advice_on_timeout(folder: &RunFolder, run: &Run, stacks: Option<&Hang>) -> String {
    let mut words = diagnose::about_our_settings(run, stacks);
    let runs_python = folder.statuses().any(|status| status.python.is_some());
    if runs_python && stacks.is_none() {
        words += " There are no Python stacks: they need cutriage's hook, which --python-hook off and Python's -I, -E and -S leave out.";
    }
    words
}

/// What torchrun's banner of failure means, if it printed one.
pub fn explain_banner(run: &RunFolder) -> Option<Note> {
    for part in &run.parts {
        let Some(program) = &part.plan.program else {
            continue;
        };
        let banner = format!("{} FAILED", rundir::name_of(program));
        let has_failed = part
            .end
            .as_ref()
            .is_some_and(|end| end.exit_code != Some(0));
        let shows_it = |name: &&str| {
            rundir::read_tail(&part.folder.join(name), BANNER_TAIL_BYTES)
                .is_some_and(|tail| tail.contains(&banner))
        };
        if has_failed && rundir::OUTPUT.iter().any(shows_it) {
            let message = format!(
                "torchrun's \"{banner}\" means that your program failed; cutriage only started its ranks"
            );
            return Some(Note::new(NoteCode::Launcher, message));
        }
    }
    None
}
