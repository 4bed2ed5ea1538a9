//! Comparing a report with an earlier one: each finding is new, known or gone.

use crate::model::{Finding, NoteCode, Report};

/// Marks the known findings, puts the new ones first, and sorts the baseline's others into gone and not rechecked.
pub fn compare(report: &mut Report, baseline: &Report) {
    // What an earlier night could not recheck is still known.
    let earlier = || baseline.findings.iter().chain(&baseline.not_rechecked);
    for finding in &mut report.findings {
        finding.known = earlier().any(|old| old.is_same_bug(finding));
    }
    report.findings.sort_by_key(|finding| finding.known);
    let is_still_there = |old: &&Finding| {
        report
            .findings
            .iter()
            .chain(&report.suppressed)
            .any(|finding| finding.is_same_bug(old))
    };
    let missing = earlier()
        .filter(|old| !is_still_there(old))
        .map(|old| Finding {
            known: true,
            ..old.clone()
        });
    (report.gone, report.not_rechecked) =
        missing.partition(|old| was_rechecked(old, report, baseline));
}

/// Whether everything that showed `old` was checked again, to its end and by the same tool.
fn was_rechecked(old: &Finding, report: &Report, baseline: &Report) -> bool {
    if !old.jobs.is_empty() {
        return old.jobs.iter().all(|id| {
            report
                .jobs()
                .iter()
                .any(|job| job.id == *id && job.complete)
        });
    }
    let profiles = report.run.as_ref().zip(baseline.run.as_ref());
    report.jobs.is_none()
        && is_complete(report)
        && profiles.is_none_or(|(now, then)| now.profile == then.profile)
}

/// Whether a fault would have been seen, wherever in the job it was.
pub fn is_complete(report: &Report) -> bool {
    report.gaps.is_empty()
        && report.unprinted_errors == 0
        && !report
            .warnings
            .iter()
            .any(|note| note.code == NoteCode::Narrowed)
        && !report
            .findings
            .iter()
            .chain(&report.suppressed)
            .any(|finding| finding.record.kind.kills_context())
        && report
            .run
            .as_ref()
            .is_none_or(|run| run.exit_code == Some(0))
}
