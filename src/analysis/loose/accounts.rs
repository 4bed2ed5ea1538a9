//! One log may hold several ranks and several runs. Each must account for itself: a fault in one excuses nothing in another.

use crate::ingest::Facts;
use crate::judge::Gaps;
use crate::model::{Note, NoteCode};
use crate::triage::UnitResult;

/// Whether the launcher blames a rank that had no fault.
pub fn another_rank_failed_first(facts: &Facts, result: &UnitResult) -> bool {
    let Some(blamed) = facts.blamed else {
        return false;
    };
    let mut dead = result.dead_contexts.iter();
    !dead.any(|dead| dead.ranks.is_empty() || dead.ranks.contains(&blamed.rank))
}

/// What the log's totals hide. A gap of a kind that `said` has is not said again.
pub fn own_gaps(
    facts: &Facts,
    result: &UnitResult,
    rank_of_file: Option<u32>,
    said: &Gaps,
) -> Gaps {
    let mut own_gaps = Vec::new();
    for account in &facts.accounts {
        // The caller gives every gap the rank of a file that has one.
        let rank = if rank_of_file.is_some() {
            None
        } else {
            account.rank
        };
        if account.unfinished > 0 && facts.problems.is_empty() {
            let message = "a sanitizer started and gave no summary, so the rest of its run is not accounted for";
            Note::new(NoteCode::NoSummary, message).add_to(&mut own_gaps, rank);
        }
        let is_dead = result.dead_contexts.iter().any(|dead| {
            let may_be_its_rank =
                rank.is_none_or(|rank| dead.ranks.is_empty() || dead.ranks.contains(&rank));
            dead.sanitizer_run == account.run && may_be_its_rank && !dead.only_in_xml
        });
        if is_dead {
            continue;
        }
        if account.program_failed {
            let message = "the program failed, and is not checked past that point";
            Note::new(NoteCode::Crashed, message).add_to(&mut own_gaps, rank);
        }
        // Without a dead context, the log's totals have shown this already.
        if result.ended_context && account.counted > account.shown {
            let message = "the sanitizer counted errors that the log does not show";
            Note::new(NoteCode::PrintLimit, message).add_to(&mut own_gaps, rank);
        }
    }
    Gaps::of(
        own_gaps
            .into_iter()
            .filter(|own| !said.has(own.code.clone()))
            .collect(),
    )
}
