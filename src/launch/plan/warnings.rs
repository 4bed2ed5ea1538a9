//! Warnings about jobs that the sanitizer is known to misjudge.

use super::flags;
use crate::knowledge::{Circumstances, RunCondition, SANITIZER_BUGS, filters_launches};
use crate::model::{Note, NoteCode};
use crate::rundir::Plan;

/// Warnings about the false reports that `plan` may get from a sanitizer of this version, or of any if it is unknown.
pub fn false_reports(plan: &Plan, sanitizer: Option<&str>) -> Vec<Note> {
    let mut run = Circumstances {
        sanitizer: sanitizer.map(String::from),
        ..Circumstances::default()
    };
    if !plan.rank_sources.is_empty() && (plan.ranks_asked != Some(1) || plan.spans_nodes) {
        run.conditions.push(RunCondition::SeveralRanks);
    }
    if plan
        .flags
        .iter()
        .any(|flag| filters_launches(&flag.name, &flag.value))
    {
        run.conditions.push(RunCondition::KernelFilter);
    }
    let tool = flags::tool_in(&plan.flags).unwrap_or_default();
    let mut notes = Vec::new();
    for bug in SANITIZER_BUGS.to_warn_of(tool, &run) {
        notes.push(Note {
            fix: bug.fix.clone(),
            ..Note::new(NoteCode::FalseReports, bug.statement())
        });
    }
    notes
}
