//! At which optimizer step the probe wakes. Until then the job runs at its own speed.

use crate::commands::last_run;
use crate::diagnose::ProbedRun;
use crate::report::Report;

/// How many steps before the failure it wakes at first. That covers prefetching, and a NaN's way through the weights.
const SHORT_LEAD: u64 = 10;
/// The next time, it watches this share of the job, or else this many steps.
const LONG_LEAD_SHARE: u64 = 10;
const LEAST_LONG_LEAD: u64 = 100;
/// After this many runs it watches from the start.
const MOST_SLEEPING_RUNS: u32 = 3;

/// Shortly before the step at which the last run failed, or 0.
pub fn first_step(last: &Report) -> u64 {
    let failed_at = last_run::failed_at_step(last);
    failed_at.unwrap_or(0).saturating_sub(SHORT_LEAD)
}

/// Where to wake next, if the probe may have slept through the cause. `job_runs` have been made so far.
pub fn earlier_step(run: &ProbedRun, job_runs: u32) -> Option<u64> {
    if !run.may_have_slept_through_the_cause() {
        return None;
    }
    if job_runs >= MOST_SLEEPING_RUNS {
        return Some(0);
    }
    Some(step_before(
        run.waking_step(),
        run.finished_steps,
        run.suspect.is_some(),
    ))
}

fn step_before(from_step: u64, failed_at: u64, has_suspect: bool) -> u64 {
    let short = failed_at.saturating_sub(SHORT_LEAD);
    let long = failed_at.saturating_sub(LEAST_LONG_LEAD.max(failed_at / LONG_LEAD_SHARE));
    if short < from_step {
        // The job failed sooner than before, as when it has resumed from a checkpoint.
        short
    } else if has_suspect && long < from_step {
        long
    } else {
        // With no suspect, the fault may be in a worker or a thread, which does not wake with the others.
        0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_goes_back_a_tenth_of_the_job_and_then_to_the_start() {
        assert_eq!(step_before(29_990, 30_000, true), 27_000);
        assert_eq!(step_before(27_000, 30_000, true), 0);
        assert_eq!(step_before(50, 60, true), 0);
    }

    #[test]
    fn a_job_that_failed_before_the_probe_woke_is_watched_from_just_before_that() {
        assert_eq!(step_before(29_990, 1_000, false), 990);
    }

    #[test]
    fn a_failure_that_the_woken_probe_did_not_see_is_watched_from_the_start() {
        assert_eq!(step_before(29_990, 30_000, false), 0);
    }
}
