//! What a job's output says besides its faults: its symptoms, and the exception that it died of.

use crate::ingest::{Facts, SeenSymptom};
use crate::knowledge::Symptom;
use crate::model::{Kind, Note, NoteCode, ProgramException, Report, Run, Verdict};
use crate::text::regex;

/// Files each symptom as aftermath if a fault explains it, and otherwise as a warning that says if it was our doing.
pub fn explain_symptoms(report: &mut Report, facts: &Facts) {
    let is_explained = report.all_findings().any(|finding| {
        finding.record.may_have_ended_context() || finding.record.kind == Kind::LaunchFailure
    });
    let mut symptoms: Vec<&SeenSymptom> = facts.symptoms.iter().collect();
    symptoms.retain(|seen| !is_said_already(seen.symptom, report));
    // The launcher stops the job last of all.
    symptoms.sort_by_key(|seen| seen.symptom.code == NoteCode::Launcher);
    // A time-out comes with lines that also read as a failure of NCCL.
    if !is_explained
        && symptoms
            .iter()
            .any(|seen| seen.symptom.code == NoteCode::CollectiveTimeout)
    {
        symptoms.retain(|seen| seen.symptom.code != NoteCode::Nccl);
    }
    for seen in symptoms {
        if is_explained && !seen.symptom.never_follows {
            seen.lines.clone().add_to(&mut report.aftermath);
        } else if let Some(fix) = fix_for(seen.symptom, report.run.as_ref()) {
            let mut note = Note::new(seen.symptom.code.clone(), &seen.lines.summary).with_fix(fix);
            note.ranks.clone_from(&seen.lines.ranks);
            report.warnings.push(note);
        }
    }
    if !is_explained {
        quote_exception(report, facts);
    }
}

fn is_said_already(symptom: &Symptom, report: &Report) -> bool {
    let mut findings = report.all_findings();
    match symptom.code {
        NoteCode::CudaSetUp => report.has_gap(NoteCode::NoGpu),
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

fn quote_exception(report: &mut Report, facts: &Facts) {
    let has_failed = match &report.run {
        Some(run) => run.failed_unexplained(),
        // A log does not say how its job ended, but one that was checked to its end may have caught its exceptions.
        None => report.verdict == Verdict::Inconclusive,
    };
    if !has_failed {
        return;
    }
    report.exception = facts.exception.clone().or_else(|| lack_of_memory(facts));
    let Some(exception) = &report.exception else {
        return;
    };
    // The program would have failed so with a GPU too, unless it is the GPU that it misses.
    if regex!(r"(?i-u)cuda|gpu|nvidia|nccl|device").is_match(&exception.message)
        && !is_lack_of_memory(report)
    {
        return;
    }
    for gap in &mut report.gaps {
        if matches!(gap.code, NoteCode::NoGpu | NoteCode::NoCudaCall) {
            gap.code = NoteCode::NoCudaCall;
            gap.message = "the program failed before the sanitizer saw a CUDA call".into();
            gap.fix = None;
        }
    }
}

fn is_lack_of_memory(report: &Report) -> bool {
    report.has_warning(NoteCode::OutOfMemory) || report.has_warning(NoteCode::HostOutOfMemory)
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
        caller: None,
    })
}
