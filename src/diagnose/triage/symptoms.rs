//! What a job's output says besides its faults: its symptoms, and the exception that it died of.

use super::evidence::Evidence;
use crate::base::text::regex;
use crate::ingest::{Facts, SeenSymptom};
use crate::knowledge::Symptom;
use crate::model::{Kind, Note, NoteCode, Observed, ProgramException, Run};

/// Whether a fault accounts for whatever else went wrong.
fn is_explained(observed: &Observed) -> bool {
    observed.all_findings().any(|finding| {
        finding.record.may_have_ended_context() || finding.record.kind == Kind::LaunchFailure
    })
}

/// Files each symptom as aftermath if a fault explains it, and otherwise as a warning.
pub fn explain_symptoms(evidence: &mut Evidence, facts: &Facts) {
    let is_explained = is_explained(evidence);
    let mut symptoms: Vec<&SeenSymptom> = facts.symptoms.iter().collect();
    symptoms.retain(|seen| !is_said_already(seen.symptom, evidence));
    // The launcher stops the job last of all.
    symptoms.sort_by_key(|seen| seen.symptom.code == NoteCode::Launcher);
    // A time-out comes with lines that also read as a failure of NCCL, and may leave the watchdog stuck.
    if !is_explained
        && symptoms
            .iter()
            .any(|seen| seen.symptom.code == NoteCode::CollectiveTimeout)
    {
        symptoms
            .retain(|seen| !matches!(seen.symptom.code, NoteCode::Nccl | NoteCode::WatchdogStuck));
    }
    for seen in symptoms {
        if is_explained && !seen.symptom.never_follows {
            evidence.add_aftermath(seen.lines.clone());
        } else if let Some(fix) = fix_for(seen.symptom, evidence.run.as_ref()) {
            let mut note = Note::new(seen.symptom.code.clone(), &seen.lines.summary).with_fix(fix);
            note.ranks.clone_from(&seen.lines.ranks);
            // Nothing that a lost GPU was to run has been checked.
            let was_a_check = evidence.run.is_some() || evidence.has_any_check();
            if note.code == NoteCode::GpuLost && was_a_check {
                evidence.add_gap(note);
            } else {
                evidence.warn([note]);
            }
        }
    }
    for error in &facts.late_exceptions {
        evidence.add_aftermath(error.clone());
    }
}

fn is_said_already(symptom: &Symptom, evidence: &Evidence) -> bool {
    let mut findings = evidence.all_findings();
    match symptom.code {
        NoteCode::CudaSetUp => evidence.gaps().has(NoteCode::NoGpu),
        NoteCode::GpuLost => findings.any(|finding| finding.record.kind == Kind::GpuHardware),
        _ => false,
    }
}

fn fix_for(symptom: &Symptom, run: Option<&Run>) -> Option<String> {
    let Some(run) = run else {
        return symptom.alone.clone();
    };
    if run.sanitizer.is_some() && symptom.under_sanitizer.is_some() {
        return symptom.under_sanitizer.clone();
    }
    symptom.alone.clone()
}

/// What a program that failed died of, unless a fault accounts for its failure.
pub fn cause_of_death(observed: &Observed, facts: &Facts) -> Option<ProgramException> {
    if is_explained(observed) {
        return None;
    }
    facts.exception.clone().or_else(|| lack_of_memory(facts))
}

/// Whether the program would have died so with a GPU too, rather than for the lack of one.
pub fn died_of_its_own_error(observed: &Observed, facts: &Facts) -> bool {
    let Some(exception) = &observed.exception else {
        return false;
    };
    !mentions_the_gpu(&exception.message) || lack_of_memory(facts).is_some()
}

pub fn mentions_the_gpu(message: &str) -> bool {
    regex!(r"(?i-u)cuda|gpu|nvidia|nccl|device").is_match(message)
}

/// A program that is not Python, or one that was killed, gives a line and no exception.
fn lack_of_memory(facts: &Facts) -> Option<ProgramException> {
    let mut symptoms = facts.symptoms.iter();
    let seen = symptoms.find(|seen| {
        matches!(
            seen.symptom.code,
            NoteCode::OutOfMemory | NoteCode::HostOutOfMemory
        )
    })?;
    Some(ProgramException {
        message: seen.lines.example.clone(),
        rank: seen.lines.ranks.first().copied(),
        ..ProgramException::default()
    })
}
