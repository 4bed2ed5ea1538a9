//! Telling when a running job has finished enough steps.

use super::part::PartFolder;
use crate::ingest::printed_steps;
use crate::ingest::steps::ProcessSteps;
use std::time::{Duration, Instant};

/// A job may have a thousand ranks, on a shared file system.
const LOOK_PAUSE: Duration = Duration::from_millis(250);

pub struct StepLimit {
    steps: u64,
    counts_printed: bool,
    looked_at: Instant,
}

impl StepLimit {
    pub fn new(steps: u64, counts_printed: bool) -> StepLimit {
        StepLimit {
            steps,
            counts_printed,
            looked_at: Instant::now(),
        }
    }

    pub fn is_reached(&mut self, part: &PartFolder) -> bool {
        if self.looked_at.elapsed() < LOOK_PAUSE {
            return false;
        }
        self.looked_at = Instant::now();
        least_steps(part).is_some_and(|least| least >= self.steps)
            || (self.counts_printed && printed_steps::latest(part.run_folder()) >= self.steps)
    }
}

/// The steps of the running rank that has got least far.
fn least_steps(part: &PartFolder) -> Option<u64> {
    let mut finished = Vec::new();
    for rank in part.ranks() {
        let processes = ProcessSteps::all_in(&rank.folder);
        let steps = processes.iter().map(|process| process.finished).max();
        // A rank with no step yet may still be starting, but a cluster's driver never takes one.
        let counts = steps.is_some() || rank.status.place.rank.is_some();
        if counts && rank.may_be_running() {
            finished.push(steps.unwrap_or(0));
        }
    }
    finished.into_iter().min()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rundir;
    use crate::rundir::{Plan, Status};

    #[test]
    fn only_running_ranks_count_and_one_with_no_step_holds_the_stop_back() {
        let folder = tempfile::tempdir().unwrap();
        let part = PartFolder::create(folder.path(), &Plan::default()).unwrap();
        let add = |name: &str, rank, exit_code, steps: Option<u64>| {
            let folder = rundir::make_fresh(&folder.path().join(rundir::RANKS), name).unwrap();
            let mut status = Status {
                part: part.name(),
                exit_code,
                ..Status::default()
            };
            status.place.rank = rank;
            rundir::write_json(&folder.join(rundir::STATUS), &status).unwrap();
            if let Some(steps) = steps {
                std::fs::write(folder.join("steps-1"), steps.to_le_bytes()).unwrap();
            }
            least_steps(&part)
        };
        assert_eq!(add("driver", None, None, None), None);
        assert_eq!(add("0", Some(0), None, Some(9)), Some(9));
        assert_eq!(add("1", Some(1), Some(1), Some(2)), Some(9));
        assert_eq!(add("1", Some(1), None, Some(7)), Some(7));
        assert_eq!(add("2", Some(2), None, None), Some(0));
    }
}
