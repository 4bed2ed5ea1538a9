//! All that is known about each rank of a job that may be hung, wherever that came from.

use super::names;
use super::sample::ProcessSample;
use crate::model::Collective;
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
        names::collective_in(&self.sample.stack)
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
