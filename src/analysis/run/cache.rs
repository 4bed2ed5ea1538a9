//! What turning PyTorch's cache off, or back on, did to a run.

use super::folder::RunFolder;
use crate::ingest::Facts;
use crate::model::{Finding, Kind, NO_CACHE, Note, NoteCode};
use crate::python::notes::{self, HookEvent};
use crate::triage::Evidence;

/// The CUDA errors of a stream capture that went wrong.
const CAPTURE_ERRORS: std::ops::RangeInclusive<u32> = 900..=908;

/// `evidence` must have its run and its exception.
pub fn add_notes(folder: &RunFolder, facts: &Facts, evidence: &mut Evidence) {
    let mut read_statistics = false;
    for start in &folder.starts {
        for note in notes::read(&start.folder) {
            read_statistics |= note.event == HookEvent::ReadMemoryStatistics;
            if note.event == HookEvent::Pooled {
                let because = format!("{}, and stayed on from there", note.detail);
                evidence.warn([Note::pooled(&because)]);
            }
        }
    }
    let divided_by_zero = evidence
        .exception
        .as_ref()
        .is_some_and(|exception| exception.message.starts_with("ZeroDivisionError"));
    let has_other_fault = !evidence.findings.iter().all(is_failed_capture);
    let has_finding = !evidence.findings.is_empty();
    let Some(run) = &evidence.run else { return };
    if !run.has_set(NO_CACHE) || has_other_fault || (run.exit_code == Some(0) && !has_finding) {
        return;
    }
    let mut effects: Vec<&str> = Vec::new();
    effects.extend(
        facts
            .symptoms
            .iter()
            .filter_map(|seen| seen.symptom.with_cache_off.as_deref()),
    );
    if read_statistics && divided_by_zero {
        effects.push("memory_allocated() and memory_reserved() are then 0, and the job read them");
    }
    if effects.is_empty() && has_finding {
        effects.push("a CUDA graph cannot be captured without it");
    }
    if let Some(effect) = effects.first() {
        evidence.describe_run(|run| run.needs_cache = true);
        let message = format!(
            "this is probably our doing: cutriage turned PyTorch's cache off, and {effect}"
        );
        let fix = "Leave the cache on. An overrun inside a cached block then goes unseen.";
        evidence.warn([Note::new(NoteCode::NeedsCache, message).with_fix(fix)]);
    }
}

fn is_failed_capture(finding: &Finding) -> bool {
    let code = finding.record.api.as_ref().and_then(|api| api.code);
    finding.record.kind == Kind::LaunchFailure
        && code.is_some_and(|code| CAPTURE_ERRORS.contains(&code))
}
