//! Putting together the ranks that are in the same place.

use super::seen::{SeenJob, SeenRank};
use crate::model::{Hang, HangGroup};
use std::collections::HashMap;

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
    let mut groups: Vec<HangGroup> = Vec::new();
    let mut group_at_place: HashMap<String, usize> = HashMap::new();
    for (rank, seen) in &job.ranks {
        let place = place_of(seen);
        let key = serde_json::to_string(&place).unwrap_or_default();
        let number = *group_at_place.entry(key).or_insert(groups.len());
        if number == groups.len() {
            groups.push(place);
        }
        groups[number].ranks.push(*rank);
    }
    groups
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
