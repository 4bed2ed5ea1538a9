//! Waiting for the workers of a running cluster, which are no processes of ours and end only after their driver.

use super::part::{PartFolder, StartedRank};
use crate::os::process::Process;
use crate::rundir::{RankRequest, Stop};
use std::time::{Duration, Instant};
use tracing::debug;

const PAUSE: Duration = Duration::from_millis(50);
/// A cluster ends a job's workers within this time. A detached actor would stay for good.
const END_BY_THEMSELVES: Duration = Duration::from_secs(5);
const WRITE_THEIR_LOGS: Duration = Duration::from_secs(30);
/// What is left of the time in which a stopped job must have been reported on.
const WHEN_STOPPED: Duration = Duration::from_millis(1200);

/// Returns once each worker's sanitizer has finished, or has had its time. `stop` is why we ended the job, if we did.
pub fn wait_for(part: &PartFolder, stop: Option<Stop>) {
    let (before_asking, after_asking) = match stop {
        Some(_) => (Duration::ZERO, WHEN_STOPPED),
        None => (END_BY_THEMSELVES, WRITE_THEIR_LOGS),
    };
    if have_finished_within(before_asking, part) {
        return;
    }
    part.ask_ranks(RankRequest::End(libc::SIGTERM));
    if !have_finished_within(after_asking, part) {
        debug!("giving up on the cluster's workers");
    }
}

fn have_finished_within(limit: Duration, part: &PartFolder) -> bool {
    let since = Instant::now();
    while part.ranks().iter().any(is_a_busy_worker) {
        if since.elapsed() >= limit {
            return false;
        }
        std::thread::sleep(PAUSE);
    }
    true
}

fn is_a_busy_worker(rank: &StartedRank) -> bool {
    let status = &rank.status;
    if !status.place.is_worker || status.finished {
        return false;
    }
    match &status.wrapper {
        // The cluster may kill the wrapper outright. The sanitizer then still writes its log.
        Some(wrapper) if wrapper.is_here() => {
            let tool = status.tool_group.and_then(Process::read);
            wrapper.is_alive() || tool.is_some_and(|tool| !tool.has_ended())
        }
        _ => true,
    }
}
