//! How long a job has printed nothing.

use super::part::PartFolder;
use super::relay::Relay;
use crate::rundir;
use std::time::{Duration, Instant};

pub struct SilenceClock {
    /// No silence counts from before this.
    since: Instant,
}

impl SilenceClock {
    pub fn start() -> Self {
        SilenceClock {
            since: Instant::now(),
        }
    }

    pub fn has_reached(&mut self, limit: Duration, relay: &Relay, part: &PartFolder) -> bool {
        if relay.silence() < limit || self.since.elapsed() < limit {
            return false;
        }
        // A launcher may send its ranks' output to files, which we never see.
        match time_since_a_rank_printed(part) {
            Some(ago) if ago < limit => {
                self.since = Instant::now().checked_sub(ago).unwrap_or(self.since);
                false
            }
            _ => true,
        }
    }
}

fn time_since_a_rank_printed(part: &PartFolder) -> Option<Duration> {
    let mut ages = Vec::new();
    for rank in part.ranks() {
        for name in rundir::OUTPUT {
            if let Ok(about) = rank.folder.join(name).metadata()
                && about.len() > 0
                && let Ok(written) = about.modified()
            {
                ages.push(written.elapsed().unwrap_or_default());
            }
        }
    }
    ages.into_iter().min()
}
