//! Whether a sanitizer's own account of a run proves that it checked it.

use crate::base::text;
use crate::ingest::Facts;
use crate::judge::leaves_it_checked;
use crate::model::{Note, NoteCode};

/// The sanitizer's print limit unless it is told otherwise.
const DEFAULT_PRINT_LIMIT: u64 = 100;

/// Why this output does not prove a full check. `print_limit` is the one it ran with, if that is known.
pub fn gaps(facts: &Facts, print_limit: Option<u64>) -> Vec<Note> {
    let is_finished = facts.summaries > 0 && facts.summaries >= facts.banners;
    // A summary comes only after an attach.
    let is_true = |problem: &&Note| !(is_finished && problem.code == NoteCode::NoCudaCall);
    let mut gaps: Vec<Note> = facts.problems.iter().filter(is_true).cloned().collect();
    let is_xml_alone =
        facts.xml_whole == Some(true) && facts.banners == 0 && facts.text_records == 0;
    if !is_finished && !is_xml_alone && gaps.iter().all(leaves_it_checked) {
        gaps.push(no_summary(facts));
    }
    if gaps.iter().all(leaves_it_checked) {
        gaps.extend(past_the_print_limit(
            facts,
            print_limit.unwrap_or(DEFAULT_PRINT_LIMIT),
        ));
    }
    gaps
}

fn no_summary(facts: &Facts) -> Note {
    let message =
        "the sanitizer's log ends without its summary, so the rest of the run is not accounted for";
    let fix = "The sanitizer was killed, the disk was full, or this is only part of the log.";
    let mut note = Note::new(NoteCode::NoSummary, message).with_fix(fix);
    note.ranks.clone_from(&facts.started_ranks);
    note.ranks
        .retain(|rank| !facts.finished_ranks.contains(rank));
    note
}

fn past_the_print_limit(facts: &Facts, limit: u64) -> Option<Note> {
    let shown = facts.text_records.max(facts.xml_records);
    let unseen = facts
        .unprinted
        .max(facts.total.unwrap_or(0).saturating_sub(shown));
    // A total below the XML's count is another run's, and says nothing about this one.
    let has_own_total = facts.total.is_some_and(|total| total >= facts.xml_records);
    let message = if unseen > 0 {
        format!(
            "the sanitizer counted {} that the log does not show",
            text::count(unseen, "more error")
        )
    } else if !has_own_total && shown > 0 && shown == limit {
        let file = if facts.xml_records == shown {
            "XML"
        } else {
            "log"
        };
        format!("the {file} stops at {shown} records, the print limit, so there may have been more")
    } else {
        return None;
    };
    let fix = "They were past the print limit, or this is only part of the log. --sanitizer-arg=--print-limit=0 lifts the limit.";
    Some(Note::new(NoteCode::PrintLimit, message).with_fix(fix))
}

/// Errors past the print limit are no gap after a dead context, but the reader should know of those that no total shows.
pub fn uncounted_errors(gaps: &[Note], facts: &Facts) -> Option<Note> {
    let past_limit = gaps.iter().find(|gap| gap.code == NoteCode::PrintLimit);
    past_limit.filter(|_| facts.total.is_none()).cloned()
}
