//! Where a suspect's bad value came from, and the bad values that the job caught.

use crate::base::text;
use crate::diagnose::blame;
use crate::diagnose::blame::{OperationEnd, ProbedRank, SuspectCall};
use crate::ingest::probe::{CallEntry, ProbeFailureKind, PythonProcess, RecordedCall};
use crate::model::{Note, NoteCode, OriginCause, ValueOrigin};
use std::path::Path;

/// A NaN that one rank gave birth to reaches the others by all-reduce, so any of them may be the one that knows.
pub fn of(suspect: &SuspectCall, ranks: &[ProbedRank]) -> Option<ValueOrigin> {
    let own = recorded_in(&suspect.call, &suspect.process)?;
    if own.first_seen_in.is_none() {
        return Some(own);
    }
    for rank in ranks {
        for process in &rank.processes {
            // The launcher may have ended that rank before it had shown its error, so it need not be a suspect.
            for call in process.calls() {
                if suspect.has_operator(&call.operator.name)
                    && let Some(origin) = recorded_in(&call, process)
                    && origin.failed_at_step == own.failed_at_step
                    && origin.born_as.is_some()
                    && origin.names_a_cause()
                {
                    let rank = Some(rank.rank).filter(|rank| *rank != suspect.rank);
                    return Some(ValueOrigin { rank, ..origin });
                }
            }
        }
    }
    Some(own)
}

fn recorded_in(call: &RecordedCall, process: &PythonProcess) -> Option<ValueOrigin> {
    let recorded = call.entry.origin.as_deref()?;
    let operation =
        |entry: &Option<CallEntry>| Some(blame::operation_of(&process.call_of(entry.clone()?)?));
    let mut origin = recorded.known.clone();
    origin.became_nan_in = operation(&recorded.became_nan_in);
    if origin.cause == Some(OriginCause::Unseen) {
        origin.first_seen_in = operation(&recorded.made_by);
    } else {
        origin.made_by = operation(&recorded.made_by);
    }
    origin.sample_file = origin
        .sample_file
        .map(|name| process.folder.join(name))
        .filter(|file| file.is_file())
        .map(|file| file.to_string_lossy().into_owned());
    Some(origin)
}

/// Whether the victim's bad value lies in the bytes that an overrun wrote.
pub fn was_spoilt_by(victim: &SuspectCall, writer: &SuspectCall) -> bool {
    let OperationEnd::Overran(overrun) = &writer.end else {
        return false;
    };
    let written = overrun.nearest.min(overrun.furthest)..=overrun.nearest.max(overrun.furthest);
    victim.process.folder == writer.process.folder
        && address_of_bad_value(&victim.call).is_some_and(|address| written.contains(&address))
}

/// Makes an overrun the maker of a bad value that it wrote.
pub fn add_overrun(origin: &mut ValueOrigin, victim: &SuspectCall, writer: &SuspectCall) {
    if let OperationEnd::Overran(overrun) = &writer.end
        && !origin.names_a_cause()
        && was_spoilt_by(victim, writer)
    {
        origin.made_by = Some(blame::operation_of(&writer.call));
        origin.step = overrun.step;
    }
}

fn address_of_bad_value(call: &RecordedCall) -> Option<u64> {
    let bad = call.entry.bad_value.as_ref()?;
    let tensors = call.tensors();
    let layout = tensors.iter().find(|it| it.name == bad.argument)?.layout;
    let mut element = layout.offset;
    for (index, stride) in bad.index.iter().zip(&layout.strides) {
        element = element.checked_add(index.checked_mul(*stride)?)?;
    }
    layout
        .address
        .checked_add(element.checked_mul(layout.element_bytes)?)
}

/// Names the sample's file from the report's folder, which may later move.
pub fn make_relative(origin: &mut ValueOrigin, folder: &Path) {
    if let Some(file) = &mut origin.sample_file
        && let Ok(inside) = Path::new(file).strip_prefix(folder)
    {
        *file = inside.to_string_lossy().into_owned();
    }
}

/// On the CPU a bad value is only an exception, which a job may catch. On a GPU the same one ends the context.
pub fn caught_bad_values(ranks: &[ProbedRank]) -> Vec<Note> {
    let mut notes = Vec::new();
    for rank in ranks {
        if let Some(message) = first_caught(rank) {
            Note::new(NoteCode::CaughtBadValue, message).add_to(&mut notes, rank.status.place.rank);
        }
    }
    notes
}

fn first_caught(rank: &ProbedRank) -> Option<String> {
    let suspects = rank.suspects();
    for process in &rank.processes {
        for failure in process.failures() {
            let is_a_suspect = suspects.iter().any(|suspect| {
                suspect.process.pid == process.pid && suspect.call.entry.number == failure.number
            });
            // A rank that was ended just after the error may have been about to die of it.
            let is_the_failed_call = |call: &RecordedCall| call.entry.number == failure.number;
            let was_cut_short =
                rank.status.told_to_end && process.calls().last().is_some_and(is_the_failed_call);
            let mut calls = failure.calls.iter();
            if failure.kind == ProbeFailureKind::Raised
                && !is_a_suspect
                && !was_cut_short
                && let Some(call) = calls.find(|call| is_the_failed_call(call))
                && let Some(bad_value) = &call.entry.bad_value
            {
                let mut words = format!("the job caught the error of {}", call.operator.name);
                if let Some(source) = call.entry.place.source() {
                    words += &format!(" at {}", text::base_name(&source.to_string()));
                }
                words += &format!(", which had a bad value: {}", bad_value.text);
                if let Some(origin) = &call.entry.origin
                    && let Some(data) = origin.known.data_words()
                {
                    words += &format!(". It came from {data}");
                }
                return Some(words);
            }
        }
    }
    None
}
