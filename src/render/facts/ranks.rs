//! A report's ranks, with those that fared alike together.

use crate::model::Rank;
use crate::report::Report;
use crate::text::rank_list;

pub struct RankGroup<'a> {
    /// The first of them, which stands for all.
    first: &'a Rank,
    numbers: Vec<u32>,
}

impl RankGroup<'_> {
    fn fits(&self, rank: &Rank) -> bool {
        let first = self.first;
        first.state == rank.state
            && first.exit_code == rank.exit_code
            && first.reason == rank.reason
    }

    /// A table's row: which ranks, their state, their exit code, and why they were not checked.
    pub fn cells(&self) -> [String; 4] {
        let exit_code = self
            .first
            .exit_code
            .map_or("unknown".into(), |code| code.to_string());
        let reason = self.first.reason.clone().unwrap_or_default();
        [
            rank_list(&self.numbers),
            self.first.state.word().into(),
            exit_code,
            reason,
        ]
    }
}

pub fn rank_groups(report: &Report) -> Vec<RankGroup<'_>> {
    let mut groups: Vec<RankGroup> = Vec::new();
    for rank in &report.ranks {
        match groups.iter_mut().find(|group| group.fits(rank)) {
            Some(group) => group.numbers.push(rank.rank),
            None => groups.push(RankGroup {
                first: rank,
                numbers: vec![rank.rank],
            }),
        }
    }
    groups
}
