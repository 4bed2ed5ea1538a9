//! A batch's own files. Every field has a default, so that older folders keep opening.

use crate::model::{JobRef, Shard, Suppression};
use serde::{Deserialize, Serialize};

/// In a job's folder, for a moment: the error with which its `cutriage run` ended.
pub const JOB_ERROR: &str = "error.txt";

/// `batch.json`: the jobs that this folder is to hold.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Roster {
    pub file: String,
    pub shard: Option<Shard>,
    pub jobs: Vec<RosterEntry>,
    pub suppressions: Vec<Suppression>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct RosterEntry {
    #[serde(flatten)]
    pub id: JobRef,
    /// Its folder under `jobs/`.
    pub folder: String,
    /// A hash of the command and settings, so that `--resume` reruns a job that was edited.
    pub digest: String,
    /// It came from pytest or ctest, so it may be a test that uses no GPU.
    pub collected: bool,
    #[serde(flatten)]
    pub expected: Expected,
}

/// How ctest would judge a test: WILL_FAIL, SKIP_RETURN_CODE, and the patterns for its output.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Expected {
    pub will_fail: bool,
    pub skip_code: Option<i32>,
    pub pass_patterns: Vec<String>,
    pub fail_patterns: Vec<String>,
    pub skip_patterns: Vec<String>,
}

/// `result.json`, in a job's folder: the job is over.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct JobResult {
    pub digest: String,
    /// Why it could not be run to its end.
    pub error: Option<String>,
    /// 126 or 127, if its command could not be started at all.
    pub exit_code: Option<i32>,
}
