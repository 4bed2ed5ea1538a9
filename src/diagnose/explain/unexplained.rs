//! Why an `explain` names no operation, or says less about one than it could.

use super::probed_run::ProbedRun;
use crate::base::text;
use crate::diagnose::blame::{OperationEnd, ProbedRank, SuspectCall};
use crate::ingest::probe::{LostPart, RecordedCall};
use crate::knowledge::PYTHON_PARTS;
use crate::model::{ExplainSummary, Note, NoteCode};

const LONGEST_ERROR: usize = 200;

/// Notes on the ranks in which the probe did not attach.
pub fn missing_probes(job: &ProbedRun) -> Vec<Note> {
    let mut notes = Vec::new();
    for rank in &job.ranks {
        if rank.status.not_started.is_none()
            && let Some(note) = why_no_probe(rank)
        {
            note.add_to(&mut notes, rank.status.place.rank);
        }
    }
    notes
}

fn why_no_probe(rank: &ProbedRank) -> Option<Note> {
    let notes = &rank.notes;
    let note = |why: &str| {
        Note::new(
            NoteCode::ProbeNotLoaded,
            format!("the probe did not load, since {why}"),
        )
    };
    if notes.torch.is_some() {
        return None;
    }
    Some(if let Some(version) = &notes.old_torch {
        note(&format!("PyTorch {version} is too old for it"))
            .with_fix("It needs PyTorch 2.4 or later.")
    } else if let Some(failure) = notes.failures.first() {
        note(&format!("it failed to start: {failure}"))
    } else if notes.loaded.is_empty() {
        note("no Python process ran cutriage's hook").with_fix(
            "It needs a Python job that keeps PYTHONPATH, and that does not start Python with -I, -E or -S.",
        )
    } else if !notes.has_waited {
        note("cutriage's hook did not start it")
            .with_fix("It needs a job that keeps the variable CUTRIAGE_PROBE.")
    } else {
        note("the job never imported PyTorch")
            .with_fix("`explain` knows only PyTorch's operations. For other jobs, `cutriage` names the kernel.")
    })
}

/// A note for each part of the probe or the hook that failed, with what that costs.
pub fn lost_parts(job: &ProbedRun) -> Vec<Note> {
    let mut notes = Vec::new();
    for rank in &job.ranks {
        for part in &rank.notes.lost_parts {
            Note::new(NoteCode::ProbePartLost, lost_part_words(part))
                .add_to(&mut notes, rank.status.place.rank);
        }
    }
    notes
}

fn lost_part_words(LostPart { name, error }: &LostPart) -> String {
    let error = text::clip(error, LONGEST_ERROR);
    if let Some(cost) = PYTHON_PARTS.probe.get(name) {
        format!("the probe's part `{name}` failed, so {cost} ({error})")
    } else if let Some(cost) = PYTHON_PARTS.hook.get(name) {
        format!("the hook's part `{name}` failed, so {cost} ({error})")
    } else {
        format!("the hook's part `{name}` failed ({error})")
    }
}

/// Operations that the probe had to let through unrecorded or unchecked.
pub fn skipped_operations(job: &ProbedRun) -> Option<Note> {
    let example = job
        .ranks
        .iter()
        .find_map(|rank| rank.notes.skipped.first())?;
    let message = format!("the probe could not record or check some operations, such as {example}");
    Some(Note::new(NoteCode::ProbeSkipped, message))
}

pub fn ended_well(summary: &ExplainSummary) -> Note {
    let mut message =
        "the job ended well under the probe, so there is no operation to name".to_owned();
    if summary.job_runs > 1 {
        message += &format!(" (in {})", text::count(summary.job_runs, "run"));
    }
    if summary.from_step > 0 {
        message += &format!(
            ". The probe slept until step {}, and --from-step 0 watches every step",
            summary.from_step
        );
    }
    Note::new(NoteCode::NotCaught, message).with_fix(
        "The probe's waits can hide a race, and an overrun inside a memory pool never crashes. \
         Check the job with the sanitizer and then explain that run, or hunt for a rare fault.",
    )
}

/// For a job that ended in an operation with no sign of a fault. `script_fault` is one that only a script had.
pub fn no_fault_in(suspect: &SuspectCall, job: &ProbedRun, script_fault: Option<String>) -> Note {
    let mut message = match suspect.end {
        OperationEnd::Unfinished => "an operation had not finished when the job was ended",
        _ => "the job ended in an operation, but nothing shows a fault there",
    }
    .to_owned();
    if let Some(words) = script_fault {
        message += &format!(". A script that repeats it did not fail as the job did: {words}");
    }
    let mut note = Note::new(NoteCode::NoOperation, message);
    if job.ranks.len() > 1 {
        note.ranks.push(suspect.rank);
    }
    note
}

/// A write through a pointer that the call saved earlier leaves the same bytes as an overrun.
pub fn unproven_overrun(writer: &SuspectCall) -> Note {
    let message = format!(
        "{} changed the tensor beside one of its arguments. That may be meant, since no script repeated it and no bad value came of it",
        writer.call.operator.name
    );
    Note::new(NoteCode::NoOperation, message)
        .with_fix("Check the job with the sanitizer, which tells an overrun from a write through another pointer.")
}

/// For a job that failed where the probe was loaded, but in no operation.
pub fn outside_operations(job: &ProbedRun) -> Note {
    let note = |message: &str| Note::new(NoteCode::NoOperation, message);
    if job.ranks.iter().all(|rank| rank.processes.is_empty()) {
        return note(
            "the probe's record is not in this folder, so no operation is named. A ticket leaves it out, and has the operation in its own report.json",
        );
    }
    let finding = job.evidence.findings.first();
    let first_rank = finding.and_then(|finding| finding.ranks.first());
    let mut ranks = job
        .ranks
        .iter()
        .filter(|rank| first_rank.is_none_or(|first| *first == rank.rank));
    if let Some(last) = ranks
        .clone()
        .find_map(ProbedRank::last_call_before_unseen_fault)
    {
        return unseen_fault(&last);
    }
    match (ranks.find_map(ProbedRank::last_call_before_abort), finding) {
        (Some(last), Some(finding)) if finding.record.kind.kills_context() => unseen_fault(&last),
        (Some(last), None) => note(&format!(
            "the job was aborted {}",
            between_operations(&last)
        )),
        (_, Some(_)) => {
            note("no operation that the probe saw failed with this fault, so none is named")
        }
        (None, None) => {
            note("the job failed, but not in an operation that the probe saw, so none is named")
        }
    }
}

fn unseen_fault(last: &RecordedCall) -> Note {
    let message = format!("the GPU failed {}", between_operations(last));
    Note::new(NoteCode::NoOperation, message).with_fix(
        "The kernel was launched out of the probe's sight, as through ctypes, CuPy, a method of a compiled class \
         or a collective. The sanitizer names it.",
    )
}

fn between_operations(last: &RecordedCall) -> String {
    let mut after = last.operator.name.clone();
    if let Some(source) = last.entry.place.source() {
        after += &format!(" at {source}");
    }
    format!("between two operations, after {after} had finished, so none is named")
}
