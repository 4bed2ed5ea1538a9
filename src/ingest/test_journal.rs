//! What a test runner says of its tests, and reading that from `tests.jsonl`.
//!
//! That is the journal which the plugin in `src/python/cutriage_pytest/journal.py` writes: an event on each line.

use super::limits;
use crate::knowledge::{CudaError, Symptom};
use crate::model::{ContextAfterTest, TestEnding, TestResult, TestRunner, discard_results_after};
use serde::Deserialize;
use std::collections::{HashMap, HashSet};
use std::io::{BufRead, BufReader, Read};

const LONGEST_MESSAGE: usize = 300;

#[derive(Deserialize)]
struct JournalLine {
    pid: u32,
    /// Its name under xdist.
    worker: Option<String>,
    #[serde(flatten)]
    event: JournalEvent,
}

#[derive(Deserialize)]
#[serde(tag = "event", rename_all = "kebab-case")]
enum JournalEvent {
    Session(PytestSession),
    Collected { tests: Vec<String> },
    Start { test: String },
    End(JournalEnd),
    WorkerDied { name: String },
}

#[derive(Deserialize)]
struct JournalEnd {
    test: String,
    outcome: PytestOutcome,
    #[serde(default)]
    message: String,
    /// The first exception of each of its phases that failed. Release 0.1 did not note them.
    causes: Option<Vec<String>>,
    skip_reason: Option<String>,
    /// What waiting for the GPU gave: nothing if it could not be asked, and an empty text if all was well.
    gpu_error: Option<String>,
    seconds: Option<f64>,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum PytestOutcome {
    Passed,
    Skipped,
    Failed,
    Interrupted,
}

/// A test that has started and not ended.
struct OpenTest {
    index: usize,
    worker: Option<String>,
}

#[derive(Default)]
struct JournalReading {
    sessions: Vec<PytestSession>,
    collected: Vec<String>,
    tests: Vec<TestResult>,
    open_by_pid: HashMap<u32, OpenTest>,
    had_workers: bool,
}

/// A line that cannot be read, such as a last one that was cut, is passed over: its test then has no result.
pub fn read_test_journal(input: impl Read) -> TestAccount {
    let mut reading = JournalReading::default();
    for line in BufReader::new(input).split(b'\n').map_while(Result::ok) {
        if reading.tests.len() < limits::TESTS
            && let Ok(line) = serde_json::from_slice(&line)
        {
            reading.add(line);
        }
    }
    reading.finish()
}

impl JournalReading {
    fn add(&mut self, line: JournalLine) {
        let JournalLine { pid, worker, event } = line;
        self.had_workers |= worker.is_some();
        match event {
            JournalEvent::Session(session) => self.sessions.push(session),
            JournalEvent::Collected { tests } => self.collected.extend(tests),
            JournalEvent::Start { test } => {
                let index = self.tests.len();
                self.open_by_pid.insert(pid, OpenTest { index, worker });
                let ending = TestEnding::Crashed;
                self.tests.push(TestResult {
                    ending,
                    process: pid,
                    ..TestResult::not_run(&test)
                });
            }
            JournalEvent::End(end) => {
                let result = result_of(end, pid);
                match self.open_by_pid.remove(&pid) {
                    Some(open) => self.tests[open.index] = result,
                    // A file that could not be collected.
                    None => self.tests.push(result),
                }
            }
            JournalEvent::WorkerDied { name } => self.note_death_of(&name),
        }
    }

    fn note_death_of(&mut self, worker: &str) {
        for open in self.open_by_pid.values() {
            if open.worker.as_deref() == Some(worker) {
                self.tests[open.index].message = Some(format!("worker {worker} died"));
            }
        }
    }

    fn finish(mut self) -> TestAccount {
        let mut seen: HashSet<String> = self.tests.iter().map(|test| test.name.clone()).collect();
        for name in self.collected {
            if seen.insert(name.clone()) {
                self.tests.push(TestResult::not_run(&name));
            }
        }
        let mut account = TestAccount::new(AccountSource::PytestJournal, self.tests);
        if self.sessions.len() == 1 {
            let had_workers = self.had_workers;
            account.session = Some(PytestSession {
                had_workers,
                ..self.sessions.remove(0)
            });
        }
        account
    }
}

fn result_of(end: JournalEnd, pid: u32) -> TestResult {
    let context = match end.gpu_error.as_deref() {
        Some("") => ContextAfterTest::Alive,
        Some(error) if tells_of_dead_context(error) => ContextAfterTest::Dead,
        _ => ContextAfterTest::Unknown,
    };
    let ending = match end.outcome {
        _ if context == ContextAfterTest::Dead || tells_of_dead_context(&end.message) => {
            TestEnding::CudaError
        }
        PytestOutcome::Passed => TestEnding::Passed,
        PytestOutcome::Skipped => TestEnding::Skipped,
        PytestOutcome::Failed => TestEnding::Failed,
        PytestOutcome::Interrupted => TestEnding::NotRun,
    };
    let is_its_own = |error: &String| {
        !tells_of_dead_context(error) && !error.lines().any(Symptom::follows_a_dead_context)
    };
    let causes = end.causes.unwrap_or_else(|| vec![end.message.clone()]);
    let has_own_error =
        matches!(end.outcome, PytestOutcome::Failed) && causes.iter().any(is_its_own);
    let mut result = TestResult {
        name: end.test,
        ending,
        has_own_error,
        seconds: end.seconds,
        process: pid,
        context,
        ..TestResult::default()
    };
    if ending == TestEnding::Skipped {
        result.message = first_line(&end.skip_reason.unwrap_or_default());
    } else if ending.is_failure() {
        result.message =
            first_line(&end.message).or(first_line(&end.gpu_error.unwrap_or_default()));
    }
    result
}

/// Where an account comes from. Of two accounts of the same rank, the greater leads.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum AccountSource {
    /// It gives only the first test that hit a CUDA error.
    PytestOutput,
    GoogleTestOutput,
    CtestOutput,
    PytestJournal,
}

#[derive(Clone, Debug)]
pub struct TestAccount {
    pub source: AccountSource,
    /// In the order in which they started, and then those that never did. A test that has no end
    /// is `Crashed`, though the caller may know of a time-out.
    pub tests: Vec<TestResult>,
    /// More tests ran than it names, as in a part of a log.
    pub lacks_tests: bool,
    /// How pytest was called, if it was called once.
    pub session: Option<PytestSession>,
}

#[derive(Clone, Debug, Default, Deserialize)]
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
            lacks_tests: false,
            session: None,
        }
    }

    pub fn runner(&self) -> TestRunner {
        match self.source {
            AccountSource::PytestOutput | AccountSource::PytestJournal => TestRunner::Pytest,
            AccountSource::GoogleTestOutput => TestRunner::GoogleTest,
            AccountSource::CtestOutput => TestRunner::Ctest,
        }
    }

    /// Keeps the better of `kept` and this. A rank's output may be in several files, which add up.
    pub fn add_to(self, kept: &mut Option<TestAccount>) {
        match kept {
            None => *kept = Some(self),
            Some(kept) if kept.source == self.source => kept.continue_with(self),
            Some(kept) if kept.source > self.source => kept.take_in(self),
            Some(kept) => {
                let lesser = std::mem::replace(kept, self);
                kept.take_in(lesser);
            }
        }
    }

    /// ctest runs other runners, and a known fault in one test must not hide a failure that only the other account has.
    fn take_in(&mut self, mut lesser: TestAccount) {
        if self.source == AccountSource::CtestOutput {
            self.take_failed_checks(&lesser);
            let has_failure = self.tests.iter().any(|test| test.ending.is_failure());
            let is_news = |inner: &TestResult| {
                let failed_later =
                    inner.ending == TestEnding::AfterDeadContext && inner.has_own_error;
                (inner.ending == TestEnding::Failed || failed_later)
                    && self.tests.iter().all(|test| test.name != inner.name)
            };
            lesser.tests.retain(|inner| has_failure && is_news(inner));
        } else if lesser.source != AccountSource::CtestOutput {
            return;
        }
        self.tests.append(&mut lesser.tests);
    }

    /// Only a name can say which of ctest's tests ran a GoogleTest. Without that, each that met an error may have.
    fn take_failed_checks(&mut self, inner: &TestAccount) {
        let met_an_error = |test: &TestResult| test.ending == TestEnding::CudaError;
        for outer in self.tests.iter_mut().filter(|test| met_an_error(test)) {
            let mut own: Vec<&TestResult> = inner
                .tests
                .iter()
                .filter(|test| met_an_error(test))
                .collect();
            if own.iter().any(|test| test.name == outer.name) {
                own.retain(|test| test.name == outer.name);
            }
            outer.failed_checks = own.iter().map(|test| test.failed_checks).sum();
        }
    }

    fn continue_with(&mut self, later: TestAccount) {
        // Its end may have been in the part between the two files, which was not saved.
        if let Some(last) = self.tests.last_mut()
            && last.ending == TestEnding::Crashed
        {
            last.ending = TestEnding::NotRun;
        }
        self.tests.extend(later.tests);
        self.lacks_tests |= later.lacks_tests;
        // ctest's tests share no context.
        if self.source != AccountSource::CtestOutput {
            self.tests = TestAccount::new(self.source, std::mem::take(&mut self.tests)).tests;
        }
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
    let line = crate::base::text::printable(line.trim());
    Some(crate::base::text::clip(&line, LONGEST_MESSAGE).into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;
    use TestEnding::*;
    use proptest::prelude::*;
    use serde_json::json;

    const ERROR: &str = "RuntimeError: CUDA error: an illegal memory access was encountered";

    fn ran(pid: u32, test: &str, message: &str, gpu_error: Option<&str>) -> String {
        let outcome = if message.is_empty() {
            "passed"
        } else {
            "failed"
        };
        let start = json!({"event": "start", "pid": pid, "test": test});
        let end = json!({"event": "end", "pid": pid, "test": test, "outcome": outcome, "message": message, "gpu_error": gpu_error});
        format!("{start}\n{end}\n")
    }

    fn endings(lines: &[String]) -> Vec<TestEnding> {
        let account = read_test_journal(lines.concat().as_bytes());
        account.tests.iter().map(|test| test.ending).collect()
    }

    #[test]
    fn a_dead_context_voids_the_later_results_of_its_own_process() {
        let lines = [
            ran(1, "a", ERROR, None),
            ran(2, "b", "", None),
            ran(1, "c", "", None),
        ];
        assert_eq!(endings(&lines), [CudaError, Passed, AfterDeadContext]);
    }

    #[test]
    fn a_test_that_passed_and_left_the_gpu_dead_met_the_error() {
        assert_eq!(endings(&[ran(1, "a", "", Some(ERROR))]), [CudaError]);
    }

    #[test]
    fn the_error_of_a_child_process_voids_nothing() {
        let lines = [ran(1, "a", ERROR, Some("")), ran(1, "b", "", Some(""))];
        assert_eq!(endings(&lines), [CudaError, Passed]);
    }

    #[test]
    fn a_test_with_no_end_crashed_and_the_rest_were_not_run() {
        let collected = json!({"event": "collected", "pid": 1, "tests": ["a", "b"]});
        let start = json!({"event": "start", "pid": 1, "test": "a"});
        assert_eq!(
            endings(&[format!("{collected}\n{start}\n{{\"event\": \"en")]),
            [Crashed, NotRun]
        );
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn no_cut_makes_a_failed_test_pass(cut in 0usize..400) {
            let journal = ran(1, "a", "assert 0", None) + &ran(1, "b", ERROR, None);
            let account = read_test_journal(&journal.as_bytes()[..cut.min(journal.len())]);
            prop_assert!(account.tests.iter().all(|test| test.ending.is_failure()));
        }
    }
}
