//! Whether a sanitizer's own account of a run proves that it checked it.

use crate::ingest::Facts;
use crate::model::{Note, NoteCode};
use crate::text;

/// The sanitizer's print limit unless it is told otherwise.
const DEFAULT_PRINT_LIMIT: u64 = 100;

/// Whether it attached and finished its report, with nothing left out that could be a fault of its own.
pub fn is_checked(gaps: &[Note]) -> bool {
    gaps.iter()
        .all(|gap| matches!(gap.code, NoteCode::Crashed | NoteCode::PrintLimit))
}

/// Why this output does not prove a full check. `print_limit` is the one it ran with, if that is known.
pub fn gaps(facts: &Facts, print_limit: Option<u64>) -> Vec<Note> {
    let mut gaps = facts.problems.clone();
    let finished = facts.summaries > 0 && facts.summaries >= facts.banners;
    // A summary comes only after an attach.
    gaps.retain(|gap| !(finished && gap.code == NoteCode::NoCudaCall));
    let xml_alone = facts.xml_whole == Some(true) && facts.banners == 0 && facts.text_records == 0;
    if !finished && !xml_alone && is_checked(&gaps) {
        let unfinished = facts
            .started_ranks
            .iter()
            .filter(|rank| !facts.finished_ranks.contains(rank));
        let note = Note::new(
            NoteCode::NoSummary,
            "the sanitizer's log ends without its summary, so the rest of the run is not accounted for",
        );
        gaps.push(Note {
            ranks: unfinished.copied().collect(),
            ..note.with_fix(
                "The sanitizer was killed, the disk was full, or this is only part of the log.",
            )
        });
    }
    let shown = facts.text_records.max(facts.xml_records);
    let unseen = facts
        .unprinted
        .max(facts.total.unwrap_or(0).saturating_sub(shown));
    let fix = "They were past the print limit, or this is only part of the log. --sanitizer-arg=--print-limit=0 lifts the limit.";
    if unseen > 0 && is_checked(&gaps) {
        gaps.push(
            Note::new(
                NoteCode::PrintLimit,
                format!(
                    "the sanitizer counted {} that the log does not show",
                    text::count(unseen, "more error")
                ),
            )
            .with_fix(fix),
        );
    } else if facts.total.is_none()
        && shown > 0
        && shown == print_limit.unwrap_or(DEFAULT_PRINT_LIMIT)
    {
        gaps.push(
            Note::new(
                NoteCode::PrintLimit,
                format!(
                    "the XML stops at {shown} records, the print limit, so there may have been more"
                ),
            )
            .with_fix(fix),
        );
    }
    gaps
}

/// A fault explains a crash, and one that ends the context accounts for errors past the print limit; the totals still
/// show those. After a race or a leak the program goes on, so another bug may lie past the limit.
pub fn drop_explained(report: &mut crate::model::Report) {
    let has_any = !report.findings.is_empty() || !report.suppressed.is_empty();
    let covers_rest = report
        .findings
        .iter()
        .any(|finding| finding.record.kind.kills_context());
    let explained = report.gaps.extract_if(.., |gap| {
        (has_any && gap.code == NoteCode::Crashed)
            || (covers_rest && gap.code == NoteCode::PrintLimit)
    });
    let capped: Vec<Note> = explained
        .filter(|gap| gap.code == NoteCode::PrintLimit && report.total_errors.is_none())
        .collect();
    report.warnings.extend(capped);
}
