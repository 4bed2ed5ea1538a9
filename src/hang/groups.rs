//! Putting together the ranks that are in the same place.

use super::seen::{SeenJob, SeenRank};
use crate::model::{Hang, HangGroup};
use indexmap::IndexMap;

/// A group of no ranks, which describes where this rank is.
fn place_of(seen: &SeenRank) -> HangGroup {
    HangGroup {
        ranks: Vec::new(),
        waits_in: seen.waits_in().map(String::from),
        collective: seen.unfinished().cloned(),
        stack: seen.sample.stack.clone(),
        kernel: seen.kernel.clone(),
        holds_gil: seen.sample.holds_gil,
        faulted: seen.faulted,
        exit_code: seen.exit_code,
    }
}

pub fn of(job: &SeenJob) -> Vec<HangGroup> {
    let mut groups = IndexMap::new();
    for (rank, seen) in &job.ranks {
        let place = place_of(seen);
        let key = serde_json::to_string(&place).unwrap_or_default();
        groups.entry(key).or_insert(place).ranks.push(*rank);
    }
    groups.into_values().collect()
}

/// The suspects come first, then the odd ones out, then the largest groups.
pub fn sort(hang: &mut Hang) {
    let has_any = |group: &HangGroup, sorted: &[u32]| {
        let mut ranks = group.ranks.iter();
        ranks.any(|rank| sorted.binary_search(rank).is_ok())
    };
    hang.groups.sort_by_cached_key(|group| {
        std::cmp::Reverse((
            has_any(group, &hang.suspects),
            has_any(group, &hang.odd_ones_out),
            group.ranks.len(),
        ))
    });
}
