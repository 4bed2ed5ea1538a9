//! Ranks that a trainer starts by itself, inside one sanitizer's process tree.
//!
//! The sanitizer's records name no process. A finding gets its rank from the job's own output: the prefix of the
//! error that followed it, or the launcher's account of which rank failed first.

use super::ranks::RankAccount;
use crate::diagnose::triage::Evidence;
use crate::judge::Gaps;
use crate::model::{Finding, Note, NoteCode, Rank, RankState, RanksSeen};
use crate::python::notes;
use crate::python::notes::HookEvent;
use std::collections::{BTreeMap, HashSet};
use std::path::Path;

/// For each rank that the Python hook saw, whether every process of it had the sanitizer's library.
#[derive(Default)]
pub struct InnerRanks(BTreeMap<u32, bool>);

impl InnerRanks {
    /// Rank 0 alone is no job of ranks, so it counts as none. Any other may have failed before its peers began.
    pub fn read(rank_folder: &Path) -> InnerRanks {
        let mut last_of_each_process = BTreeMap::new();
        for note in notes::read(rank_folder) {
            if note.event == HookEvent::Rank {
                last_of_each_process.insert(note.pid, note.detail);
            }
        }
        let mut ranks = BTreeMap::new();
        for detail in last_of_each_process.values() {
            if let Some((rank, library)) = detail.split_once(' ')
                && let Ok(rank) = rank.parse()
            {
                *ranks.entry(rank).or_insert(true) &= library == "injected";
            }
        }
        if ranks.keys().all(|rank| *rank == 0) {
            ranks.clear();
        }
        InnerRanks(ranks)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Lists these ranks in place of the one process tree that held them.
    pub fn replace_the_tree(&self, account: &mut RankAccount, evidence: &mut Evidence) {
        let ([tree], false) = (account.ranks.as_slice(), self.is_empty()) else {
            return;
        };
        let tree = tree.clone();
        forget_guessed_ranks(evidence);
        let has_finding_of_no_rank = evidence
            .findings
            .iter()
            .any(|finding| finding.ranks.is_empty());
        account.ranks.clear();
        for (&number, &injected) in &self.0 {
            let mut rank = Rank {
                rank: number,
                injected,
                exit_code: None,
                last_output: None,
                ..tree.clone()
            };
            if !injected {
                let gap = not_injected();
                rank.checked = false;
                rank.state = RankState::Unchecked;
                rank.reason = Some(gap.message.clone());
                account
                    .gaps
                    .append_for_rank(Gaps::of(vec![gap]), Some(number));
            } else if has_finding_of_no_rank && rank.checked {
                rank.state = RankState::Unchecked;
                rank.reason = Some("the evidence does not say which rank had a finding".into());
            }
            account.ranks.push(rank);
        }
        account.coverage.ranks_seen = Some(RanksSeen {
            injected: self.0.values().filter(|injected| **injected).count() as u32,
            total: self.0.len() as u32,
        });
    }
}

/// Whether a rank inside this folder's process tree died of an error of its own, which another's fault cannot excuse.
pub fn one_failed_by_itself(rank_folder: &Path) -> bool {
    notes::read(rank_folder)
        .iter()
        .any(|note| note.event == HookEvent::Raised)
}

/// A context dies once, so two such records are from two processes, and nothing says which is from which.
fn forget_guessed_ranks(evidence: &mut Evidence) {
    let killed_a_process = |finding: &Finding| {
        let record = &finding.record;
        record.origin.is_sanitizer() && record.ended_context() && !record.is_second_hand()
    };
    let mut kernels = HashSet::new();
    for finding in &evidence.findings {
        if killed_a_process(finding) {
            kernels.insert(finding.record.kernel.clone());
        }
    }
    evidence.describe_findings(|finding| {
        if kernels.len() > 1 && finding.suppressed_by.is_none() && killed_a_process(finding) {
            finding.ranks.clear();
        }
    });
}

fn not_injected() -> Note {
    let fix = "Something between cutriage and that rank dropped the sanitizer. Put cutriage in front of the line that starts the ranks.";
    Note::new(
        NoteCode::NotInjected,
        "the sanitizer's library was not loaded in it",
    )
    .with_fix(fix)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rundir;

    fn from_notes(lines: &str) -> InnerRanks {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join(rundir::PYTHON_NOTES), lines).unwrap();
        InnerRanks::read(folder.path())
    }

    fn replaced(inner: &InnerRanks, findings: Vec<Finding>) -> RankAccount {
        let tree = Rank {
            checked: true,
            state: RankState::Clean,
            ..Rank::default()
        };
        let mut account = RankAccount {
            ranks: vec![tree],
            gaps: Gaps::default(),
            coverage: Default::default(),
        };
        let mut evidence = Evidence::default();
        evidence.add_findings(findings);
        inner.replace_the_tree(&mut account, &mut evidence);
        account
    }

    #[test]
    fn a_processs_last_word_on_its_rank_counts() {
        let inner = from_notes("7\trank\t0 injected\n8\trank\t1 injected\n8\trank\t5 injected\n");
        assert_eq!(Vec::from_iter(inner.0.into_keys()), [0, 5]);
    }

    #[test]
    fn a_rank_without_the_sanitizer_is_a_gap() {
        let report = replaced(
            &from_notes("7\trank\t0 injected\n8\trank\t1 bare\n"),
            Vec::new(),
        );
        assert_eq!(report.gaps.open()[0].code, NoteCode::NotInjected);
        assert_eq!(report.gaps.open()[0].ranks, [1]);
    }

    #[test]
    fn no_rank_is_clean_beside_a_finding_that_any_of_them_may_have_had() {
        let inner = from_notes("7\trank\t0 injected\n8\trank\t1 injected\n");
        let report = replaced(&inner, vec![Finding::default()]);
        assert!(
            report
                .ranks
                .iter()
                .all(|rank| rank.state != RankState::Clean)
        );
    }

    #[test]
    fn a_rank_that_failed_before_its_peers_began_keeps_its_number() {
        assert!(from_notes("7\trank\t1 injected\n").0.contains_key(&1));
        assert!(from_notes("7\trank\t0 injected\n").is_empty());
    }
}
