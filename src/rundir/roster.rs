//! A batch's own files. Every field has a default, so that older folders keep opening.

use super::disk::read_json;
use super::names::{BATCH, ENVIRONMENT};
use crate::model::{BugKey, Culprits, Environment, JobRef, Shard, Suppression, marks};
use serde::{Deserialize, Serialize};
use std::path::{Path, PathBuf};

/// In a job's folder, for a moment: the error with which its `cutriage run` ended.
pub const JOB_ERROR: &str = "error.txt";
pub const JOB_RETRIES: &str = "retries.json";
/// In a job's folder: a run folder for each fresh process that went on with its tests.
pub const RESTARTS: &str = "restarts";
/// In a rank's folder: what the pytest plugin saw.
pub const TEST_JOURNAL: &str = "tests.jsonl";

/// Restarts count from 1.
pub fn restart_folder(job_folder: &Path, number: usize) -> PathBuf {
    job_folder.join(RESTARTS).join(number.to_string())
}

/// `batch.json`: the jobs that this folder is to hold.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Roster {
    pub file: String,
    #[serde(serialize_with = "marks::verbatim")]
    pub commit: Option<String>,
    /// A hash of the changes that were not committed. Null if there were none.
    #[serde(serialize_with = "marks::verbatim")]
    pub edits: Option<String>,
    pub shard: Option<Shard>,
    pub jobs: Vec<RosterEntry>,
    pub suppressions: Vec<Suppression>,
}

impl Roster {
    pub fn read(folder: &Path) -> anyhow::Result<Roster> {
        let mut roster: Roster = read_json(&folder.join(BATCH))?;
        // Release 0.1 had the commit only in the environment.
        if roster.commit.is_none()
            && let Ok(machine) = read_json::<Environment>(&folder.join(ENVIRONMENT))
        {
            roster.commit = machine.git_commit;
        }
        Ok(roster)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct RosterEntry {
    #[serde(flatten)]
    pub id: JobRef,
    /// Its folder under `jobs/`.
    pub folder: String,
    /// The folders of its earlier tries at the same commit.
    pub earlier_tries: Vec<String>,
    /// A hash of the command and settings, so that `--resume` reruns a job that was edited.
    #[serde(serialize_with = "marks::verbatim")]
    pub digest: String,
    /// It came from pytest or ctest, so it may be a test that uses no GPU.
    pub collected: bool,
    /// When the suite was listed, pytest skipped this file as it imported it.
    pub skipped_at_import: bool,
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
    #[serde(serialize_with = "marks::verbatim")]
    pub digest: String,
    /// Why it could not be run to its end.
    pub error: Option<String>,
    /// 126 or 127, if its command could not be started at all.
    pub exit_code: Option<i32>,
}

/// `retries.json`, in a job's folder: what the batch knows of the job beyond its runs' own evidence.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct JobRetries {
    /// The job's variables as `NAME=value`, less any with a secret.
    pub assignments: Vec<String>,
    /// The tests of a GoogleTest program that did not reach its end.
    pub listed_tests: Vec<String>,
    pub searches: Vec<SearchResult>,
}

/// What reruns showed about one finding of one process.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SearchResult {
    /// 0 for the job's first process, and otherwise the number of the restart.
    pub process: usize,
    pub finding: BugKey,
    pub culprits: Culprits,
}
