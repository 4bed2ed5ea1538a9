//! GoogleTest's output, which it flushes as each test starts and ends.

use super::line::{Line, LinesAbove};
use super::parser::{LineClaim, LineParser, ParsedLog};
use crate::base::text;
use crate::base::text::regex;
use crate::ingest::limits;
use crate::ingest::test_journal::{AccountSource, TestAccount, first_line, tells_of_dead_context};
use crate::knowledge::ERRORS;
use crate::model::{TestEnding, TestResult};
use std::collections::HashSet;

const BANNER: &str = "[==========] Running ";
const MARKS: [&str; 4] = [
    "[ RUN      ] ",
    "[       OK ] ",
    "[  FAILED  ] ",
    "[  SKIPPED ] ",
];

/// It ends the first line of what a failed EXPECT or ASSERT prints.
const FAILURE: &str = ": Failure";

#[derive(Default)]
pub struct GoogleTestParser {
    tests: Vec<TestResult>,
    names: HashSet<String>,
    /// The last of `tests` has not ended.
    is_in_test: bool,
    /// A log may hold several programs, one after another.
    banners: u32,
    since_last_mark: TestOutput,
    /// Some test's start is not in the log, so others may be missing altogether.
    lacks_tests: bool,
}

#[derive(Default)]
struct TestOutput {
    /// The first line with the error of a dead context.
    error: Option<String>,
    /// The places of the checks that failed up to that line.
    failed_checks: HashSet<String>,
}

impl GoogleTestParser {
    fn start_test(&mut self, name: &str) {
        self.names.insert(name.into());
        self.tests.push(TestResult {
            ending: TestEnding::Crashed,
            process: self.banners.saturating_sub(1),
            ..TestResult::not_run(name)
        });
        self.is_in_test = true;
    }

    fn end_test(&mut self, name: &str, ending: TestEnding, milliseconds: Option<f64>) {
        if !self.is_in_test && !self.names.contains(name) {
            // --gtest_brief names a test only once it has failed. So does the summary.
            self.lacks_tests = true;
            self.start_test(name);
        }
        if self.is_in_test
            && let Some(test) = self.tests.last_mut().filter(|test| test.name == name)
        {
            test.seconds = milliseconds.map(|milliseconds| milliseconds / 1000.0);
            self.close(ending);
        }
    }

    /// Gives the test that is running, if one is, its ending and its output.
    fn close(&mut self, ending: TestEnding) {
        let output = std::mem::take(&mut self.since_last_mark);
        if std::mem::take(&mut self.is_in_test)
            && let Some(test) = self.tests.last_mut()
        {
            test.ending = ending;
            // A test that passes may print an error that it expected, such as a death test's.
            if ending.is_failure() && output.error.is_some() {
                test.ending = TestEnding::CudaError;
                test.message = output.error;
            }
            test.has_own_error = test.ending == TestEnding::Failed;
            test.failed_checks = Some(output.failed_checks.len() as u32);
        }
    }
}

impl LineParser for GoogleTestParser {
    fn phrases(&self) -> Vec<&'static str> {
        let mut phrases = vec![BANNER, FAILURE];
        phrases.extend(MARKS);
        for error in &ERRORS.error {
            phrases.extend(error.phrases());
        }
        phrases
    }

    fn read(&mut self, line: &Line, _: LinesAbove, _: &mut ParsedLog) -> LineClaim {
        // A test's own output may lack its last line end, so a mark can stand anywhere.
        let marked = regex!(
            r"\[ (RUN     |      OK| FAILED | SKIPPED) \] ([^ .,]+\.[^ ,]+)(?:.*\(([0-9]+) ms\))?"
        );
        let text = line.text();
        if text.contains(BANNER) {
            self.banners += 1;
            self.close(TestEnding::Crashed);
        } else if text.contains("] ")
            && self.tests.len() < limits::TESTS
            && let Some(found) = marked.captures(text)
        {
            let name = &found[2];
            let milliseconds = found.get(3).and_then(|time| time.as_str().parse().ok());
            match found[1].trim() {
                "RUN" => {
                    self.close(TestEnding::Crashed);
                    self.start_test(name);
                }
                "OK" => self.end_test(name, TestEnding::Passed, milliseconds),
                "FAILED" => self.end_test(name, TestEnding::Failed, milliseconds),
                _ => self.end_test(name, TestEnding::Skipped, milliseconds),
            }
        } else if self.since_last_mark.error.is_none() {
            let output = &mut self.since_last_mark;
            if let Some(place) = text.trim_end().strip_suffix(FAILURE) {
                if output.failed_checks.len() < limits::TESTS {
                    output.failed_checks.insert(text::digest([place]));
                }
            } else if tells_of_dead_context(text) {
                output.error = first_line(text);
            }
        }
        LineClaim::Passed
    }

    fn end(&mut self, parsed: &mut ParsedLog) {
        self.close(TestEnding::Crashed);
        if !self.tests.is_empty() {
            let tests = std::mem::take(&mut self.tests);
            let mut account = TestAccount::new(AccountSource::GoogleTestOutput, tests);
            account.lacks_tests = self.lacks_tests;
            account.add_to(&mut parsed.facts.tests);
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::ingest::tests::endings;
    use crate::model::TestEnding::*;
    use proptest::prelude::*;

    #[test]
    fn each_test_gets_the_ending_that_its_lines_show() {
        let log = "[==========] Running 5 tests from 2 test suites.
[ RUN      ] A.Good
no line end[       OK ] A.Good (0 ms)
[ RUN      ] Sizes/B.Bad/1
[  FAILED  ] Sizes/B.Bad/1, where GetParam() = 17 (3 ms)
[ RUN      ] A.Fault
  Which is: cudaErrorIllegalAddress
[  FAILED  ] A.Fault (1 ms)
[ RUN      ] A.Late
[       OK ] A.Late (0 ms)
[  FAILED  ] 2 tests, listed below:
[  FAILED  ] Sizes/B.Bad/1, where GetParam() = 17
[==========] Running 1 test from 1 test suite.
[ RUN      ] C.Aborts
";
        let expected = [
            ("A.Good", Passed),
            ("Sizes/B.Bad/1", Failed),
            ("A.Fault", CudaError),
            ("A.Late", AfterDeadContext),
            ("C.Aborts", Crashed),
        ];
        assert_eq!(
            endings(log),
            expected.map(|(name, ending)| (name.to_owned(), ending))
        );
    }

    #[test]
    fn a_failure_that_only_the_summary_shows_is_kept() {
        assert_eq!(
            endings("[  FAILED  ] A.Lost\n"),
            [("A.Lost".to_owned(), Failed)]
        );
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn no_test_passes_without_its_own_ok(log in r"(\[ RUN      \] |\[  FAILED  \] |\[       OK \] B\.b\n|A\.a|\n| |é){0,16}") {
            prop_assert!(!endings(&log).contains(&("A.a".to_owned(), Passed)));
        }
    }
}
