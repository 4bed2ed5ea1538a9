//! Asking every rank of a running job where it is, and waiting for the answers.

use super::part::{self, StartedRank};
use crate::hang::sample::{SamplePurpose, SampleRequest};
use crate::hang::{self, JobContext};
use crate::model::Hang;
use anyhow::Result;
use std::path::Path;
use std::time::{Duration, Instant};

/// Nothing waits on a look, so a slow file system gets its time.
const LOOK_PATIENCE: Duration = Duration::from_secs(10);

/// A request whose answers are still coming.
pub struct StackWait {
    purpose: SamplePurpose,
    asked_at: Instant,
    unanswered: Vec<StartedRank>,
}

impl StackWait {
    /// Nothing if no rank is running.
    pub fn ask(run_folder: &Path, purpose: SamplePurpose) -> Result<Option<StackWait>> {
        let asked_at = Instant::now();
        // First, since a Ctrl-C is already on its way to the ranks.
        SampleRequest::make(run_folder, purpose)?;
        let mut unanswered = part::ranks_in(run_folder);
        unanswered.retain(StartedRank::may_be_running);
        tracing::debug!(?purpose, ranks = unanswered.len(), "asked for stacks");
        if unanswered.is_empty() {
            return Ok(None);
        }
        Ok(Some(StackWait {
            purpose,
            asked_at,
            unanswered,
        }))
    }

    /// Whether every rank has answered or ended, or `patience` has run out.
    pub fn is_over(&mut self, patience: Duration) -> bool {
        let answer = self.purpose.answer_file();
        self.unanswered.retain(|rank| {
            // Opening the folder makes an NFS client look again for a file that it had found missing.
            let _ = std::fs::read_dir(&rank.folder);
            let is_running =
                StartedRank::read(&rank.folder).is_some_and(|now| now.may_be_running());
            is_running && !rank.folder.join(answer).exists()
        });
        self.unanswered.is_empty() || self.asked_at.elapsed() > patience
    }
}

pub enum LookResult {
    NotRunning,
    /// No rank has a Python with the hook in it.
    NoStacks,
    Seen(Box<Hang>),
}

/// Takes about a second, and leaves the job running.
pub fn look(run_folder: &Path, context: &JobContext) -> Result<LookResult> {
    let purpose = SamplePurpose::Look;
    for rank in part::ranks_in(run_folder) {
        let _ = std::fs::remove_file(rank.folder.join(purpose.answer_file()));
    }
    let Some(mut wait) = StackWait::ask(run_folder, purpose)? else {
        return Ok(LookResult::NotRunning);
    };
    while !wait.is_over(LOOK_PATIENCE) {
        std::thread::sleep(Duration::from_millis(100));
    }
    Ok(match hang::from_samples(&[run_folder], purpose, context) {
        Some(hang) => LookResult::Seen(Box::new(hang)),
        None => LookResult::NoStacks,
    })
}
