//! The tests that a run held, if it ran pytest or GoogleTest.

use super::bug_key::BugKey;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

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
    /// The first line of its failure.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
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
            test.ending = TestEnding::AfterDeadContext;
            test.message = None;
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TestRunner {
    Pytest,
    GoogleTest,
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
