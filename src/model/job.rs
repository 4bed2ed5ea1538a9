//! The jobs and shards of a batch.

use super::bug_key::BugKey;
use super::json_strings::marks;
use super::outcome::Verdict;
use super::run::Run;
use super::test_result::{TestEnding, TestResult};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct JobRef {
    pub name: String,
    pub profile: String,
}

impl std::fmt::Display for JobRef {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "{} ({})", self.name, self.profile)
    }
}

/// How a job bears on the night's result. Those that need attention come first.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "kebab-case")]
pub enum JobState {
    NewFault,
    Failed,
    TimedOut,
    #[default]
    Unchecked,
    KnownFault,
    Skipped,
    Passed,
}

impl JobState {
    pub fn word(self) -> &'static str {
        match self {
            JobState::NewFault => "new fault",
            JobState::Failed => "failed",
            JobState::TimedOut => "timed out",
            JobState::Unchecked => "unchecked",
            JobState::KnownFault => "known fault",
            JobState::Skipped => "skipped",
            JobState::Passed => "passed",
        }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Job {
    #[serde(flatten)]
    pub id: JobRef,
    pub verdict: Verdict,
    /// The command's own status.
    pub exit_code: Option<i32>,
    pub state: JobState,
    /// A sanitizer attached to it and finished its report.
    pub checked: bool,
    /// It is a collected test that made no CUDA call.
    pub no_gpu_work: bool,
    /// Why pytest or ctest calls it skipped, if it does.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub skip_reason: Option<String>,
    /// Another job of its shard or batch was checked, or no test of its shard skipped, so the lack of a CUDA call
    /// here is not the machine's fault.
    pub gpu_was_reachable: bool,
    /// It made no CUDA call or skipped everything, but used the GPU in the baseline.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub used_gpu_before: bool,
    /// It ended with a status that is not the expected one.
    pub failed: bool,
    /// A fault ended a rank's CUDA context, and every failure in the job follows from that.
    pub failed_after_fault: bool,
    /// A known or suppressed fault ended its CUDA context, and it is not checked past that point.
    pub cut_short: bool,
    /// The findings that it hit, suppressed ones included.
    pub findings: Vec<BugKey>,
    /// Every rank was checked, to the program's successful end.
    pub complete: bool,
    /// If it is not complete: the last commit at which it was, by the baseline.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_checked_commit: Option<String>,
    /// Why it was not fully checked.
    pub reason: Option<String>,
    pub run: Option<Run>,
}

impl Job {
    pub fn tests(&self) -> &[TestResult] {
        self.run.as_ref().map_or(&[], |run| &run.tests)
    }

    /// Whether it skipped all that it has, as tests do that look for a GPU and find none.
    pub fn skipped_everything(&self) -> bool {
        let is_skipped = |test: &TestResult| test.ending == TestEnding::Skipped;
        self.skip_reason.is_some()
            || (!self.tests().is_empty() && self.tests().iter().all(is_skipped))
    }

    pub fn is_fully_checked(&self) -> bool {
        self.checked && self.reason.is_none() && !self.cut_short
    }

    /// For a job that is skipped.
    pub fn why_skipped(&self) -> &str {
        self.skip_reason
            .as_deref()
            .unwrap_or("it made no CUDA call")
    }

    /// Its result in a table of jobs.
    pub fn result_words(&self) -> &'static str {
        if self.state == JobState::KnownFault && self.cut_short {
            "known fault, cut short"
        } else {
            self.state.word()
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Shard {
    /// Counts from 1.
    pub index: u32,
    pub count: u32,
    /// The name of the batch file.
    #[serde(default)]
    pub file: Option<String>,
    /// Tells the batch from others whose file has the same name. All of its shards have the same one.
    #[serde(default)]
    pub batch: Option<String>,
    #[serde(default, serialize_with = "marks::verbatim")]
    pub commit: Option<String>,
}

impl Shard {
    /// Whether the two are parts of one batch, split the same way, at one commit.
    pub fn is_of_same_split(&self, other: &Shard) -> bool {
        self.count == other.count
            && self.file == other.file
            && self.batch == other.batch
            && self.commit == other.commit
    }
}
