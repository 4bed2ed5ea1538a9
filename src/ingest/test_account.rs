//! What a test runner says of its tests, from its journal or from its output.

use crate::knowledge::CudaError;
use crate::model::{TestEnding, TestResult, TestRunner, discard_results_after};

/// More tests than any suite runs in one process. A longer log is not a suite's.
pub const MOST_TESTS: usize = 500_000;
const LONGEST_MESSAGE: usize = 300;

/// Where an account comes from. Of two accounts of the same rank, the greater counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum AccountSource {
    /// It gives only the first test that hit a CUDA error.
    PytestOutput,
    GoogleTestOutput,
    PytestJournal,
}

#[derive(Clone, Debug)]
pub struct TestAccount {
    pub source: AccountSource,
    /// In the order in which they started, and then those that never did. A test that has no end
    /// is `Crashed`, though the caller may know of a time-out.
    pub tests: Vec<TestResult>,
    /// How pytest was called, if it was called once.
    pub session: Option<PytestSession>,
}

#[derive(Clone, Debug, Default, serde::Deserialize)]
pub struct PytestSession {
    pub cwd: String,
    pub arguments: Vec<String>,
    /// The arguments that are not paths or tests.
    pub options: Vec<String>,
    /// xdist ran the tests.
    #[serde(skip)]
    pub had_workers: bool,
}

impl TestAccount {
    pub fn new(source: AccountSource, mut tests: Vec<TestResult>) -> TestAccount {
        for index in 0..tests.len() {
            if tests[index].left_a_dead_context() {
                discard_results_after(index, &mut tests);
            }
        }
        TestAccount {
            source,
            tests,
            session: None,
        }
    }

    pub fn runner(&self) -> TestRunner {
        match self.source {
            AccountSource::PytestOutput | AccountSource::PytestJournal => TestRunner::Pytest,
            AccountSource::GoogleTestOutput => TestRunner::GoogleTest,
        }
    }

    /// Keeps the better of `kept` and this. A rank's output may be in several files, which add up.
    pub fn add_to(self, kept: &mut Option<TestAccount>) {
        match kept {
            Some(kept) if kept.source > self.source => {}
            Some(kept) if kept.source == self.source => kept.continue_with(self),
            _ => *kept = Some(self),
        }
    }

    fn continue_with(&mut self, later: TestAccount) {
        // Its end may have been in the part between the two files, which was not saved.
        if let Some(last) = self.tests.last_mut()
            && last.ending == TestEnding::Crashed
        {
            last.ending = TestEnding::NotRun;
        }
        let mut tests = std::mem::take(&mut self.tests);
        tests.extend(later.tests);
        *self = TestAccount::new(self.source, tests);
    }
}

/// Whether `text` has a CUDA error after which the context is of no more use.
pub fn tells_of_dead_context(text: &str) -> bool {
    match CudaError::named_in(text) {
        Some(error) if error.needs_context && !text.to_lowercase().contains("cuda") => false,
        Some(error) => error.kind.kills_context(),
        None => false,
    }
}

pub fn first_line(message: &str) -> Option<String> {
    let line = message.lines().find(|line| !line.trim().is_empty())?;
    let line = crate::text::printable(line.trim());
    Some(crate::text::clip(&line, LONGEST_MESSAGE).into_owned())
}
