//! Asking a running job where its ranks are, through the run folder, and what each wrapper answers.

use super::collectives::CollectiveHistory;
use crate::model::Frame;
use crate::rundir;
use anyhow::Result;
use serde::{Deserialize, Serialize};
use std::path::Path;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum SamplePurpose {
    /// The job is about to be ended, and the answers are evidence for its report.
    Ending,
    /// The job goes on.
    Look,
}

impl SamplePurpose {
    /// The file in a rank's folder that holds the answer.
    pub fn answer_file(self) -> &'static str {
        match self {
            SamplePurpose::Ending => rundir::STACKS,
            SamplePurpose::Look => rundir::STACKS_NOW,
        }
    }
}

/// It lies at the top of the run folder, so that the ranks of every node's cutriage answer it together.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SampleRequest {
    pub purpose: SamplePurpose,
    /// Tells one request from the next.
    made: String,
}

impl SampleRequest {
    pub fn make(run_folder: &Path, purpose: SamplePurpose) -> Result<()> {
        let made = jiff::Timestamp::now().to_string();
        let path = run_folder.join(rundir::STACKS_REQUEST);
        rundir::write_json(&path, &SampleRequest { purpose, made })
    }

    pub fn latest(run_folder: &Path) -> Option<SampleRequest> {
        // Opening the folder makes an NFS client look again for a file that it had found missing.
        std::fs::read_dir(run_folder).ok()?;
        let bytes = std::fs::read(run_folder.join(rundir::STACKS_REQUEST)).ok()?;
        serde_json::from_slice(&bytes).ok()
    }
}

/// `stacks.json`: two looks at one wrapper's processes, a second apart.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct RankSample {
    /// One for a rank; in a process tree, one for each rank that could be told. Empty without the hook.
    pub processes: Vec<ProcessSample>,
    /// A process had a GPU open.
    pub uses_gpu: bool,
    /// There was output between the two looks.
    pub printed: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ProcessSample {
    /// Set where the process's rank is not simply its wrapper's.
    pub rank: Option<u32>,
    pub world_size: Option<u32>,
    /// The main thread at the second look, innermost first. Empty if it did not answer.
    pub stack: Vec<Frame>,
    /// The stack differed between the two looks.
    pub moved: bool,
    /// From the flight recorder, at the second look.
    pub history: Option<CollectiveHistory>,
    /// A collective was called or finished between the two looks.
    pub advanced: bool,
    /// Its signal handler ran, but the hook's thread could not.
    pub holds_gil: bool,
}
