//! How far a finding reached, which is what a baseline compares once it has found the same bug.

use super::json_strings::marks;
use super::record::Access;
use crate::base::text;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use std::path::Path;

/// The most sites, and the most calls, that an extent holds.
pub const LARGEST_EXTENT: usize = 1000;

/// Where all of a finding's records were, and not only the first.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Extent {
    /// Each access with its device stack, as `read at load.cuh:5 from kernels.cu:40`. A race has both of its sides.
    pub sites: BTreeSet<String>,
    pub accesses: BTreeSet<Access>,
    /// Empty for a fault in the user's own kernel, which is the same bug whoever calls it.
    pub calls: BTreeSet<HostCall>,
    /// The same as `explain` sees them, with their modules.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub operations: BTreeSet<HostCall>,
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub in_jobs: BTreeSet<JobExtent>,
}

/// How many sites and calls one job of a batch had. Another job's must not make room for more.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct JobExtent {
    pub job: String,
    pub size: usize,
}

/// A place in the host code that led to a finding.
#[derive(
    Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(default)]
pub struct HostCall {
    /// Such as `forward (model.py)`. It has no line, so an edit does not change it.
    pub caller: String,
    /// The caller's line, and for a leak those of its own callers. An offset stands in for a line that is not known.
    pub lines: Vec<u32>,
    /// The folder of each function in `caller`. One that starts with `/` is counted from the top of its git
    /// repository. Of any other only the end is known, which may be nothing.
    #[serde(skip_serializing_if = "are_unknown")]
    pub folders: Vec<String>,
}

fn are_unknown(folders: &[String]) -> bool {
    folders.iter().all(String::is_empty)
}

impl HostCall {
    pub fn has_the_caller_of(&self, other: &HostCall) -> bool {
        let may_be_one = |(ours, theirs): (&String, &String)| {
            Path::new(ours).ends_with(theirs) || Path::new(theirs).ends_with(ours)
        };
        self.caller == other.caller && self.folders.iter().zip(&other.folders).all(may_be_one)
    }

    /// Such as `forward (model.py) in vision`.
    pub fn caller_and_folder(&self) -> String {
        match self.folders.first().map(|it| it.trim_start_matches('/')) {
            None | Some("") => self.caller.clone(),
            Some(folder) => format!("{} in {folder}", self.caller),
        }
    }
}

impl Extent {
    pub fn add(&mut self, more: Extent) {
        self.accesses.extend(more.accesses);
        self.operations.extend(more.operations);
        self.in_jobs.extend(more.in_jobs);
        if !self.is_full() {
            self.sites.extend(more.sites);
            self.calls.extend(more.calls);
        }
    }

    /// Says that all of it so far is this job's.
    pub fn place_in_job(&mut self, job: &str) {
        let size = self.sites.len() + self.calls.len();
        self.in_jobs.insert(JobExtent {
            job: job.into(),
            size,
        });
    }

    /// Whether it may have had no room for more.
    pub fn is_full(&self) -> bool {
        self.sites.len().max(self.calls.len()) >= LARGEST_EXTENT
    }
}

/// One test, job or run whose CUDA context a finding ended.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Crash {
    /// The name of the batch's job.
    pub job: Option<String>,
    /// A hash of the command. Null for a log.
    #[serde(serialize_with = "marks::verbatim")]
    pub command: Option<String>,
    /// The command named its tests.
    pub among_tests: bool,
    pub test: Option<String>,
    /// The command's status. Null for a log, and if cutriage ended the command.
    pub exit_code: Option<i32>,
    /// What else ended the test or process: the class of an exception that was no error of the GPU's, or a few words.
    pub exception: Option<String>,
    /// In GoogleTest: on how many lines a check had failed when the context died.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failed_checks: Option<u32>,
    /// Null while the finding is new.
    pub standing: Option<CrashStanding>,
}

/// What the baseline or a suppression makes of a crash, from the best to the worst.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "kebab-case")]
pub enum CrashStanding {
    Expected,
    /// The evidence does not say which test it ended.
    Unclear,
    /// It is expected there, but the command ended in another way.
    OtherEnding,
    /// The baseline saw it only in other tests or jobs.
    Elsewhere,
}

impl Crash {
    /// Whether the two differ in nothing but their standing.
    pub fn is_the_same_as(&self, other: &Crash) -> bool {
        let standing = other.standing;
        Crash {
            standing,
            ..self.clone()
        } == *other
    }

    /// Why it is not excused.
    pub fn objection(&self) -> Option<String> {
        let place = match (&self.test, &self.job) {
            (Some(test), _) => test.clone(),
            (None, Some(job)) => format!("job {job}"),
            (None, None) => "this command".into(),
        };
        Some(match self.standing? {
            CrashStanding::Expected => return None,
            CrashStanding::Unclear => {
                format!("nothing shows that {place} failed only of it")
            }
            CrashStanding::OtherEnding => {
                let mut ending = format!("exit code {}", self.exit_code.unwrap_or_default());
                if let Some(class) = &self.exception {
                    ending = format!("{class} and {ending}");
                }
                if let Some(checks @ 1..) = self.failed_checks {
                    ending = format!("{} and {ending}", text::count(checks, "failed check"));
                }
                format!("it is expected in {place}, but not to end with {ending}")
            }
            CrashStanding::Elsewhere => format!("the baseline did not see it end {place}"),
        })
    }
}
