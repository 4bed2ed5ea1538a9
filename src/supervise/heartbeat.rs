//! A job that has stopped, though a background thread still prints. Its silence never comes, so its ranks are asked.

use super::part;
use super::silence::StackWait;
use crate::diagnose::hang::collectives::GroupHistory;
use crate::diagnose::hang::sample::SamplePurpose;
use crate::diagnose::hang::{RankSample, collectives, loaders};
use crate::ingest::steps::ProcessSteps;
use crate::model::Frame;
use crate::rundir;
use std::path::Path;
use std::time::{Duration, Instant};

/// How often the job is looked at within its time limit.
const LOOKS: u32 = 4;
const LEAST_BETWEEN_LOOKS: Duration = Duration::from_secs(1);
const LOOK_PATIENCE: Duration = Duration::from_secs(10);

/// All about a rank that changes while it gets anywhere.
#[derive(PartialEq)]
struct RankStandstill {
    main_thread_bytes: u64,
    stacks: Vec<Vec<Frame>>,
    collectives: Vec<GroupHistory>,
}

pub struct StallClock {
    last_check: Instant,
    steps: Vec<ProcessSteps>,
    look: Option<StackWait>,
    /// What every look since that time has shown.
    standstill: Option<(Vec<RankStandstill>, Instant)>,
}

impl StallClock {
    pub fn start() -> StallClock {
        StallClock {
            last_check: Instant::now(),
            steps: Vec::new(),
            look: None,
            standstill: None,
        }
    }

    /// It never waits, and asks nothing of a job whose steps go on.
    pub fn has_reached(&mut self, limit: Duration, run_folder: &Path) -> bool {
        if let Some(look) = &mut self.look {
            if !look.is_over(LOOK_PATIENCE) {
                return false;
            }
            self.look = None;
            self.last_check = Instant::now();
            return self.note_answers(run_folder) >= limit;
        }
        if self.last_check.elapsed() >= (limit / LOOKS).max(LEAST_BETWEEN_LOOKS) {
            self.last_check = Instant::now();
            if !self.note_steps(run_folder) {
                // On a full disk only the job's silence counts.
                self.look = StackWait::ask_anew(run_folder).unwrap_or_default();
            }
        }
        false
    }

    /// Returns whether a step has finished, or a batch was drawn, since the last call.
    fn note_steps(&mut self, run_folder: &Path) -> bool {
        let ranks = rundir::list(&run_folder.join(rundir::RANKS));
        let steps: Vec<_> = ranks
            .iter()
            .flat_map(|it| ProcessSteps::all_in(it))
            .collect();
        let has_advanced = steps != self.steps;
        if has_advanced {
            self.steps = steps;
            self.standstill = None;
        }
        has_advanced
    }

    /// Returns for how long the job has stood still.
    fn note_answers(&mut self, run_folder: &Path) -> Duration {
        self.note_steps(run_folder);
        let Some(now) = standstill(&answers(run_folder), !self.steps.is_empty()) else {
            self.standstill = None;
            return Duration::ZERO;
        };
        match &self.standstill {
            Some((before, since)) if *before == now => since.elapsed(),
            _ => {
                self.standstill = Some((now, Instant::now()));
                Duration::ZERO
            }
        }
    }
}

/// A rank that runs and has not answered has an empty one.
fn answers(run_folder: &Path) -> Vec<RankSample> {
    let mut ranks = part::ranks_in(run_folder);
    ranks.retain(part::StartedRank::may_be_running);
    let file = SamplePurpose::Look.answer_file();
    let read = |rank: &part::StartedRank| rundir::read_json(&rank.folder.join(file));
    ranks
        .iter()
        .map(|rank| read(rank).unwrap_or_default())
        .collect()
}

/// Nothing if the job's output may be its work. That goes for any job that has never trained or met in a collective,
/// such as a server.
fn standstill(samples: &[RankSample], has_steps: bool) -> Option<Vec<RankStandstill>> {
    let mut is_measured_by_steps = has_steps;
    let mut ranks = Vec::new();
    for sample in samples {
        let mut rank = RankStandstill {
            main_thread_bytes: sample.main_thread_bytes?,
            stacks: Vec::new(),
            collectives: Vec::new(),
        };
        for process in &sample.processes {
            let stack = &process.stack;
            if stack.is_empty() || process.moved || collectives::waits_for_thread(stack) {
                return None;
            }
            is_measured_by_steps |= process.history.is_some()
                || collectives::collective_in(stack).is_some()
                || loaders::is_in_loader(stack);
            rank.stacks
                .extend([stack.clone(), process.worker_stack.clone()]);
            let histories = process.history.iter();
            rank.collectives
                .extend(histories.flat_map(|it| it.groups.clone()));
        }
        if rank.stacks.is_empty() {
            return None;
        }
        ranks.push(rank);
    }
    (is_measured_by_steps && !ranks.is_empty()).then_some(ranks)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::diagnose::hang::sample::ProcessSample;
    use crate::model::Source;

    fn stands_still(function: &str, file: &str, has_steps: bool) -> bool {
        let process = ProcessSample {
            stack: vec![Frame::new(function, Source::parse(&format!("{file}:1")))],
            ..ProcessSample::default()
        };
        let sample = RankSample {
            processes: vec![process],
            main_thread_bytes: Some(0),
            ..RankSample::default()
        };
        standstill(&[sample], has_steps).is_some()
    }

    #[test]
    fn only_a_job_that_trains_or_meets_in_collectives_can_stall_while_it_prints() {
        assert!(stands_still("step", "train.py", true));
        assert!(stands_still(
            "barrier",
            "/torch/distributed/distributed_c10d.py",
            false
        ));
        assert!(!stands_still("serve", "server.py", false));
    }

    #[test]
    fn a_thread_that_the_main_one_waits_for_is_no_heartbeat() {
        assert!(!stands_still("join", "/lib/threading.py", true));
        assert!(stands_still("wait", "/lib/threading.py", true));
    }

    #[test]
    fn a_rank_that_did_not_answer_may_be_at_work() {
        assert!(standstill(&[RankSample::default()], true).is_none());
    }
}
