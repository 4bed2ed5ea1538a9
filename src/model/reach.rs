//! How far a finding reached, which is what a baseline compares once it has found the same bug.

use super::json_strings::marks;
use super::record::Access;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;

/// The most lines, and the most calls, that an extent holds.
pub const LARGEST_EXTENT: usize = 10_000;

/// Where all of a finding's records were, and not only the first.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Extent {
    /// The device lines, as `kernels.cu:40`. Every side of a race counts.
    pub lines: BTreeSet<String>,
    pub accesses: BTreeSet<Access>,
    /// Empty for a fault in the user's own kernel, which is the same bug whoever calls it.
    pub calls: BTreeSet<HostCall>,
    /// The same as `explain` sees them, with their modules.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub operations: BTreeSet<HostCall>,
}

/// A place in the host code that led to a finding.
#[derive(
    Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(default)]
pub struct HostCall {
    /// Such as `forward (model.py)`. It has no line, so an edit does not change it.
    pub caller: String,
    /// The caller's line, and for a leak those of its own callers.
    pub lines: Vec<u32>,
}

impl Extent {
    pub fn add(&mut self, more: Extent) {
        self.accesses.extend(more.accesses);
        self.operations.extend(more.operations);
        if !self.is_full() {
            self.lines.extend(more.lines);
            self.calls.extend(more.calls);
        }
    }

    /// Whether it may have had no room for more.
    pub fn is_full(&self) -> bool {
        self.lines.len().max(self.calls.len()) >= LARGEST_EXTENT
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
    /// The class of an exception that then ended the process, if that was no error of the GPU's.
    pub exception: Option<String>,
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
                format!(
                    "it is expected in certain tests, and {place} may have failed in another way"
                )
            }
            CrashStanding::OtherEnding => {
                let mut ending = format!("exit code {}", self.exit_code.unwrap_or_default());
                if let Some(class) = &self.exception {
                    ending = format!("{class} and {ending}");
                }
                format!("it is expected in {place}, but not to end with {ending}")
            }
            CrashStanding::Elsewhere => format!("the baseline did not see it end {place}"),
        })
    }
}
