//! All that is known about each rank of a job that may be hung, wherever that came from.

use super::sample::ProcessSample;
use super::{collectives, loaders};
use crate::model::{Collective, Hang, HangGroup, LoaderWait};
use indexmap::IndexMap;
use std::collections::BTreeMap;

/// A wait must be this many times the rank's usual pause between collectives. A slow step is no hang.
const PAUSES_OF_PATIENCE: f64 = 2.0;

#[derive(Clone, Debug, Default)]
pub struct SeenRank {
    pub sample: ProcessSample,
    pub printed: bool,
    /// It has had a fault that kills its CUDA context.
    pub faulted: bool,
    /// Set if it has exited of its own accord.
    pub exit_code: Option<i32>,
    pub kernel: Option<String>,
}

#[derive(Default)]
pub struct SeenJob {
    /// A rank that gave no sign is not here.
    pub ranks: BTreeMap<u32, SeenRank>,
    pub world_size: u32,
    /// Its size is only that of the highest rank seen.
    pub may_have_more_ranks: bool,
}

impl SeenRank {
    pub fn has_ended(&self) -> bool {
        self.faulted || self.exit_code.is_some()
    }

    /// The collective that its recorder has as unfinished.
    pub fn unfinished(&self) -> Option<&Collective> {
        self.sample.history.as_ref()?.unfinished().next()
    }

    /// The name of what it waits in, by its recorder or else by its stack.
    pub fn waits_in(&self) -> Option<&str> {
        if let Some(call) = self.unfinished() {
            return Some(call.name.as_deref().unwrap_or("collective"));
        }
        if let Some(history) = &self.sample.history
            && let Some(name) = &history.point_to_point
        {
            return Some(name);
        }
        collectives::collective_in(&self.sample.stack)
    }

    /// Whether it is getting through collectives, or has waited no longer than it often does.
    pub fn is_making_progress(&self) -> bool {
        let Some(history) = &self.sample.history else {
            return false;
        };
        let usual = PAUSES_OF_PATIENCE * history.usual_pause_seconds;
        self.sample.advanced || history.waited_seconds.is_some_and(|waited| waited < usual)
    }
}

impl SeenJob {
    pub fn unknown_ranks(&self) -> Vec<u32> {
        let mut ranks: Vec<u32> = (0..self.world_size).collect();
        ranks.retain(|rank| !self.ranks.contains_key(rank));
        ranks
    }
}

/// A group of no ranks, which describes where this rank is.
fn place_of(seen: &SeenRank) -> HangGroup {
    HangGroup {
        ranks: Vec::new(),
        waits_in: seen.waits_in().map(String::from),
        collective: seen.unfinished().cloned(),
        stack: seen.sample.stack.clone(),
        loader: loaders::is_in_loader(&seen.sample.stack).then(|| LoaderWait {
            worker_stack: seen.sample.worker_stack.clone(),
        }),
        kernel: seen.kernel.clone(),
        holds_gil: seen.sample.holds_gil,
        faulted: seen.faulted,
        exit_code: seen.exit_code,
    }
}

pub fn groups_of(job: &SeenJob) -> Vec<HangGroup> {
    let mut groups = IndexMap::new();
    for (rank, seen) in &job.ranks {
        let place = place_of(seen);
        let key = serde_json::to_string(&place).unwrap_or_default();
        groups.entry(key).or_insert(place).ranks.push(*rank);
    }
    groups.into_values().collect()
}

/// The suspects come first, then the odd ones out, then the largest groups.
pub fn sort_groups(hang: &mut Hang) {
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
