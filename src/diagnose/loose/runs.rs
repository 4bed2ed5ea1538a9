//! The sanitizer runs that loose files show. Each must account for itself: a fault in one excuses nothing in another.

use crate::base::text;
use crate::diagnose::triage::{Evidence, UnitResult};
use crate::ingest::Facts;
use crate::judge::{Gaps, leaves_it_checked};
use crate::model::{Coverage, CoverageUnit, Note, NoteCode, Rank, RankState};
use std::collections::BTreeSet;

/// A higher number in a file's name or a line's prefix is more likely a process id.
const HIGHEST_RANK: u32 = 1 << 16;

#[derive(Default)]
pub struct SanitizerRuns {
    started: u32,
    checked: u32,
    ranks: Vec<Rank>,
    pub dumps: u32,
}

impl SanitizerRuns {
    pub fn is_empty(&self) -> bool {
        self.started == 0
    }

    /// Counts the runs in one unit. `gaps` are the reasons why its account is no proof.
    pub fn add(&mut self, facts: &Facts, gaps: &[Note], rank_of_file: Option<u32>) {
        let started = facts.banners.max(facts.summaries).max(1);
        self.started += started;
        self.checked += if gaps.iter().all(leaves_it_checked) {
            started
        } else {
            facts.summaries.min(started - 1)
        };
        let has_no_gap = |rank: u32| {
            gaps.iter()
                .filter(|gap| gap.ranks.is_empty() || gap.ranks.contains(&rank))
                .all(leaves_it_checked)
        };
        let numbers = match rank_of_file {
            Some(rank) => vec![rank],
            None => facts.started_ranks.clone(),
        };
        for rank in numbers {
            let has_finished = rank_of_file.is_some() || facts.finished_ranks.contains(&rank);
            let checked = has_finished && has_no_gap(rank);
            let state = if checked {
                RankState::Clean
            } else {
                RankState::Unchecked
            };
            self.ranks.push(Rank {
                rank,
                injected: checked,
                checked,
                state,
                ..Rank::default()
            });
        }
    }

    /// The ranks below the highest one seen that no file is from.
    fn silent_ranks(&self) -> Vec<u32> {
        let seen: BTreeSet<u32> = self.ranks.iter().map(|rank| rank.rank).collect();
        match seen.last() {
            Some(&last) if self.ranks.len() > 1 && last < HIGHEST_RANK => {
                (0..last).filter(|rank| !seen.contains(rank)).collect()
            }
            _ => Vec::new(),
        }
    }

    pub fn add_to(mut self, evidence: &mut Evidence) {
        let silent = self.silent_ranks();
        self.started += silent.len() as u32;
        for rank in &silent {
            self.ranks.push(Rank {
                rank: *rank,
                ..Rank::default()
            });
        }
        if !silent.is_empty() {
            evidence.add_gap(Note {
                ranks: silent,
                ..Note::new(NoteCode::NeverReported, "never reported")
            });
        }
        // Of a rank that is in several files, the unchecked one counts.
        self.ranks.sort_by_key(|rank| (rank.rank, rank.checked));
        self.ranks.dedup_by_key(|rank| rank.rank);
        let remark = match (self.started, self.dumps) {
            (0, 0) => Some("this is only the job's own output".into()),
            (0, dumps) => Some(text::count(dumps, "core dump")),
            _ => None,
        };
        let ranks_are_known = self.ranks.len() == self.started as usize;
        let coverage = Coverage {
            unit: if ranks_are_known {
                CoverageUnit::Ranks
            } else {
                CoverageUnit::SanitizerRuns
            },
            checked: self.checked,
            total: self.started,
            remark,
            wording: None,
            ranks_seen: None,
        };
        evidence.add_ranks(self.ranks, coverage);
    }
}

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
