//! Why an `explain` names no operation.

use super::probed_run::ProbedRun;
use crate::blame::ProbedRank;
use crate::model::{Note, NoteCode};
use crate::text;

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
    } else {
        note("the job never imported PyTorch")
            .with_fix("`explain` knows only PyTorch's operations. For other jobs, `cutriage` names the kernel.")
    })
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

pub fn ended_well(job_runs: usize) -> Note {
    let mut message =
        "the job ended well under the probe, so there is no operation to name".to_owned();
    if job_runs > 1 {
        message += &format!(" (in {})", text::count(job_runs, "run"));
    }
    Note::new(NoteCode::NotCaught, message).with_fix(
        "The probe's waits can hide a race, and an overrun inside a memory pool never crashes. \
         Check the job with the sanitizer and then explain that run, or hunt for a rare fault.",
    )
}

/// For a job that failed where the probe was loaded, but in no operation.
pub fn outside_operations(job: &ProbedRun) -> Note {
    let Some(last) = job
        .ranks
        .iter()
        .find_map(ProbedRank::last_call_before_unseen_fault)
    else {
        let message = match job.report.findings.first() {
            Some(_) => "no operation that the probe saw failed with this fault, so none is named",
            None => "the job failed, but not in an operation that the probe saw, so none is named",
        };
        return Note::new(NoteCode::NoOperation, message);
    };
    let mut after = last.operator.name.clone();
    if let Some(source) = last.entry.place.source() {
        after += &format!(" at {source}");
    }
    let message = format!(
        "the GPU failed between two operations, after {after} had finished, so none is named"
    );
    Note::new(NoteCode::NoOperation, message).with_fix(
        "The kernel was launched out of the probe's sight, as through ctypes, CuPy, a method of a compiled class \
         or a collective. The sanitizer names it.",
    )
}
