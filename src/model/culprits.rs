//! The tests behind a finding, and the command that shows it again.

use super::json_strings::marks;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::collections::HashSet;

/// Why a finding is put down to its tests.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum TestEvidence {
    /// The test was run again without the others, and the finding came back.
    Rerun,
    /// The record's host backtrace goes through the test.
    Backtrace,
    /// The context worked before the test, and not after it.
    ContextDied,
    /// No other test ran.
    OnlyTest,
    /// No earlier test met the error, though one of them may have launched the kernel.
    FirstToHit,
}

impl TestEvidence {
    pub fn phrase(self) -> &'static str {
        match self {
            TestEvidence::Rerun => "confirmed by a rerun",
            TestEvidence::Backtrace => "in the backtrace",
            TestEvidence::ContextDied => "the context died in it",
            TestEvidence::OnlyTest => "the only test that ran",
            TestEvidence::FirstToHit => "the first to hit the error",
        }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Culprits {
    /// The tests that caused it.
    pub tests: Vec<String>,
    /// How the first of those is known.
    pub test_evidence: Option<TestEvidence>,
    /// The first of those shows it only after these have run in the same process.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub needs_earlier_tests: Vec<String>,
    /// Tests that may have caused it, where the evidence does not tell which.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub candidate_tests: Vec<String>,
}

impl Culprits {
    pub fn named(tests: Vec<String>, evidence: TestEvidence) -> Culprits {
        Culprits {
            tests,
            test_evidence: Some(evidence),
            ..Culprits::default()
        }
    }

    pub fn among(candidate_tests: Vec<String>) -> Culprits {
        Culprits {
            candidate_tests,
            ..Culprits::default()
        }
    }

    /// Adds those of a later sighting of the same bug.
    pub fn add(&mut self, later: Culprits) {
        let Culprits {
            tests,
            test_evidence,
            needs_earlier_tests,
            candidate_tests,
        } = later;
        if self.tests.is_empty() {
            self.test_evidence = test_evidence;
            self.needs_earlier_tests = needs_earlier_tests;
        }
        self.tests.extend(tests);
        self.candidate_tests.extend(candidate_tests);
        let mut seen = HashSet::new();
        self.tests.retain(|test| seen.insert(test.clone()));
        self.candidate_tests
            .retain(|test| seen.insert(test.clone()));
    }

    /// The tests to run, in order, to see the finding again.
    pub fn to_rerun(&self) -> Vec<String> {
        let mut tests = self.needs_earlier_tests.clone();
        tests.extend(self.tests.first().cloned());
        tests
    }
}

/// The check that shows a finding again: its first test alone, or else its whole job.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Rerun {
    pub cwd: String,
    /// The same folder, from the top of its git repository.
    pub cwd_in_repository: Option<String>,
    /// The job's own variables as `NAME=value`, less those that look secret.
    pub assignments: Vec<String>,
    /// cutriage's options.
    #[serde(serialize_with = "marks::command")]
    pub options: Vec<String>,
    #[serde(serialize_with = "marks::command")]
    pub command: Vec<String>,
    /// All of that, to be pasted into a shell.
    pub line: String,
}

/// Where the user's build command goes in a `git bisect` command. The shell does nothing for a colon.
pub const BUILD_STEP: &str = ": BUILD";
