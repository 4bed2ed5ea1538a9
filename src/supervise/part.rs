//! The folder of one cutriage process's share of a job: its plan, what it asks of its ranks, and its cluster workers.

use crate::base::os::process::Process;
use crate::base::{os, text};
use crate::rundir;
use crate::rundir::{Plan, RankRequest, Status, Stop};
use anyhow::Result;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use tracing::debug;

const WORKER_LOOKS: Duration = Duration::from_millis(50);
/// A cluster ends a job's workers within this time. A detached actor would stay for good.
const END_BY_THEMSELVES: Duration = Duration::from_secs(5);
const WRITE_THEIR_LOGS: Duration = Duration::from_secs(30);
/// What is left of the time in which a stopped job must have been reported on.
const WHEN_STOPPED: Duration = Duration::from_millis(1200);

#[derive(Clone)]
pub struct PartFolder {
    pub folder: PathBuf,
}

/// A rank whose wrapper has started.
pub struct StartedRank {
    pub folder: PathBuf,
    pub status: Status,
}

/// The ranks that have started so far, whichever node's cutriage started them.
pub fn ranks_in(run_folder: &Path) -> Vec<StartedRank> {
    let folders = rundir::list(&run_folder.join(rundir::RANKS));
    folders
        .iter()
        .filter_map(|folder| StartedRank::read(folder))
        .collect()
}

impl StartedRank {
    pub fn read(folder: &Path) -> Option<StartedRank> {
        Some(StartedRank {
            folder: folder.to_owned(),
            status: rundir::read_json(&folder.join(rundir::STATUS)).ok()?,
        })
    }

    /// Of a rank on another machine, we know only what it has saved.
    pub fn may_be_running(&self) -> bool {
        let wrapper_has_died = match &self.status.wrapper {
            Some(wrapper) => wrapper.is_here() && !wrapper.is_alive(),
            None => false,
        };
        self.status.exit_code.is_none() && !self.status.finished && !wrapper_has_died
    }
}

impl PartFolder {
    pub fn create(run_folder: &Path, plan: &Plan) -> Result<PartFolder> {
        let mut name = text::digest([
            os::host_name(),
            std::process::id().to_string(),
            jiff::Timestamp::now().to_string(),
        ]);
        if plan.is_watch {
            name.insert_str(0, rundir::WATCH_PART);
        }
        let folder = rundir::make_fresh(&run_folder.join(rundir::PARTS), &name)?;
        rundir::write_json(&folder.join(rundir::PLAN), plan)?;
        Ok(PartFolder { folder })
    }

    pub fn name(&self) -> String {
        rundir::name_of(&self.folder)
    }

    pub fn run_folder(&self) -> &Path {
        self.folder.ancestors().nth(2).unwrap_or(&self.folder)
    }

    /// The ranks that this part has started so far.
    pub(super) fn ranks(&self) -> Vec<StartedRank> {
        let name = self.name();
        let mut ranks = ranks_in(self.run_folder());
        ranks.retain(|rank| rank.status.part == name);
        ranks
    }

    /// Returns whether the request could be written. On a full disk, signals must do instead.
    pub(super) fn ask_ranks(&self, request: RankRequest) -> bool {
        debug!(?request, "asking the ranks");
        rundir::write_json(&self.folder.join(rundir::REQUEST), &request).is_ok()
    }

    /// What the supervisor has asked of its ranks.
    pub(super) fn request(&self) -> Option<RankRequest> {
        // Opening the folder makes an NFS client look again for a file that it had found missing.
        std::fs::read_dir(&self.folder).ok()?;
        rundir::read_json(&self.folder.join(rundir::REQUEST)).ok()
    }

    /// Tells the supervisor that a rank may have a new fault.
    pub(super) fn raise_alert(&self) {
        if let Ok(mut alerts) = rundir::append(&self.folder.join(rundir::ALERTS)) {
            let _ = alerts.write_all(b"!");
        }
    }

    pub(super) fn alerts_raised(&self) -> u64 {
        // Opening the file makes an NFS client ask for its size again.
        let alerts = std::fs::File::open(self.folder.join(rundir::ALERTS));
        match alerts.and_then(|alerts| alerts.metadata()) {
            Ok(about) => about.len(),
            Err(_) => 0,
        }
    }

    /// Removes the files that mean something only while the job runs.
    pub(super) fn remove_messages(&self) {
        for name in [rundir::ALERTS, rundir::REQUEST] {
            let _ = std::fs::remove_file(self.folder.join(name));
        }
    }
}

/// Returns once each worker's sanitizer has finished, or has had its time. `stop` is why we ended the job, if we did.
pub fn wait_for_workers(part: &PartFolder, stop: Option<Stop>) {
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
        std::thread::sleep(WORKER_LOOKS);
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
