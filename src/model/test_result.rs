//! The tests that a run held, and those behind a finding.

use super::bug_key::BugKey;
use super::json_strings::marks;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::collections::HashSet;

/// What happened to a test, whatever a baseline makes of it.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "kebab-case")]
pub enum TestEnding {
    /// It met a CUDA error that means a dead context.
    CudaError,
    /// Its process died while it ran.
    Crashed,
    /// It was running when the job timed out.
    Hung,
    Failed,
    /// It ran only after an earlier test had killed the context, so its result means nothing.
    AfterDeadContext,
    #[default]
    NotRun,
    Passed,
    Skipped,
}

impl TestEnding {
    pub fn is_failure(self) -> bool {
        matches!(
            self,
            TestEnding::CudaError | TestEnding::Crashed | TestEnding::Failed
        )
    }

    /// Whether the test has yet to run with a healthy context.
    pub fn needs_another_try(self) -> bool {
        matches!(self, TestEnding::AfterDeadContext | TestEnding::NotRun)
    }

    pub fn phrase(self) -> &'static str {
        match self {
            TestEnding::CudaError => "met a CUDA error",
            TestEnding::Crashed => "crashed",
            TestEnding::Hung => "was running when the job timed out",
            TestEnding::Failed => "failed",
            TestEnding::AfterDeadContext => "ran only after the CUDA context had died",
            TestEnding::NotRun => "was not run",
            TestEnding::Passed => "passed",
            TestEnding::Skipped => "was skipped",
        }
    }
}

/// How a test bears on the result.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum TestState {
    NewFault,
    Failed,
    TimedOut,
    #[default]
    Unchecked,
    /// A known or suppressed fault ended the CUDA context, and it is not checked past that point.
    CutShort,
    KnownFault,
    Skipped,
    Passed,
}

/// What is known of the CUDA context of a test's own process, once the test was over.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ContextAfterTest {
    /// Nothing could ask the GPU.
    #[default]
    Unknown,
    /// Or it was the test's alone, and the test passed.
    Alive,
    Dead,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct TestResult {
    /// As its runner takes it, with any parameters.
    pub name: String,
    pub ending: TestEnding,
    pub state: TestState,
    /// A sanitizer attached to its process and reported all that it saw.
    pub checked: bool,
    pub seconds: Option<f64>,
    /// The first line of its failure, or why it was skipped.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    /// It failed with something other than the error of a dead context or of a lost peer.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub has_own_error: bool,
    /// The findings that it caused.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub findings: Vec<BugKey>,
    /// If it was not checked to its end: the last commit at which it was, by the baseline.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_checked_commit: Option<String>,
    /// Tests with the same number shared a CUDA context.
    #[serde(skip)]
    pub process: u32,
    #[serde(skip)]
    pub context: ContextAfterTest,
    /// In GoogleTest: on how many lines a check failed, up to the error of a dead context.
    #[serde(skip)]
    pub failed_checks: Option<u32>,
    /// It would be `checked`, but a fault that names no test may have ended its context.
    #[serde(skip)]
    pub is_in_doubt: bool,
}

impl TestResult {
    pub fn not_run(name: &str) -> TestResult {
        TestResult {
            name: name.into(),
            ..TestResult::default()
        }
    }

    /// Whether any fault that it could cause would have been seen.
    pub fn was_checked_to_its_end(&self) -> bool {
        let has_ended_well = self.ending == TestEnding::Passed && self.state != TestState::CutShort;
        self.checked && has_ended_well
    }

    /// Says that it had no working GPU. An error of its own still counts against it.
    pub fn discard_result(&mut self) {
        self.ending = TestEnding::AfterDeadContext;
        if !self.has_own_error {
            self.message = None;
        }
    }

    /// Whether the tests after it in its process may have had no working GPU.
    pub fn left_a_dead_context(&self) -> bool {
        self.ending == TestEnding::CudaError && self.context != ContextAfterTest::Alive
    }
}

/// Marks the tests that ran after `dead` in its process. `tests` are in the order in which they ran.
pub fn discard_results_after(dead: usize, tests: &mut [TestResult]) {
    let process = tests[dead].process;
    for test in &mut tests[dead + 1..] {
        if test.process == process && test.ending != TestEnding::NotRun {
            test.discard_result();
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TestRunner {
    Pytest,
    GoogleTest,
    Ctest,
}

/// How to run some of a run's tests again.
#[derive(Clone, Debug)]
pub struct TestLaunch {
    pub runner: TestRunner,
    /// The command, without what chooses its tests.
    pub words: Vec<String>,
    pub cwd: String,
    /// xdist ran the tests.
    pub had_workers: bool,
}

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
    /// ctest shows the error in the test's own output.
    Output,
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
            TestEvidence::Output => "the error is in its output",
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
