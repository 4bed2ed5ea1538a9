//! ctest's output: how each test ended, and which test printed each line.
//!
//! Under `-V` a test's lines start with its number, which looks just like a rank's under `srun -l`. Under
//! `--output-on-failure` they follow its result. Other parsers depend on both, so this is no `LineParser`: the reader
//! shows it every line that it shows them, and every record that they make.

use super::line::Line;
use super::parser::LineClaim;
use crate::base::text::regex;
use crate::ingest::limits;
use crate::ingest::test_journal::{AccountSource, TestAccount, first_line};
use crate::model::{ContextAfterTest, Record, TestEnding, TestResult};
use std::collections::HashMap;

const PROJECT: &str = "Test project ";
const COMMAND: &str = "Test command: ";
/// The summary of a run, and that of `ctest -N`.
const ENDS: [&str; 2] = ["% tests passed", "Total Tests: "];
pub const PHRASES: [&str; 11] = [
    PROJECT,
    COMMAND,
    ENDS[0],
    ENDS[1],
    "    Start ",
    "   Passed",
    "***Failed",
    "***Skipped",
    "***Timeout",
    "***Exception",
    "***Not Run",
];

/// From this offset on, the lines are this test's.
struct OutputTurn {
    offset: u64,
    test: Option<usize>,
}

#[derive(Default)]
pub struct CtestReader {
    tests: Vec<TestResult>,
    /// For each of `tests`, the error in its output that means a dead context.
    errors: HashMap<usize, String>,
    /// The place in `tests` of each of ctest's numbers.
    places: HashMap<u32, usize>,
    /// Until ctest has named its project, a line that starts a test could be any program's.
    has_started: bool,
    /// How many tests ctest says that it runs.
    total: usize,
    /// While `-V` is on: which of the numbers in front of a line is the test's.
    pub number_at: Option<usize>,
    /// The test whose failure is the last thing that ctest said.
    just_failed: Option<usize>,
    turns: Vec<OutputTurn>,
}

impl CtestReader {
    /// It takes the lines that quote a test's name or command, where an error's name is no error.
    pub fn read_own_line(&mut self, line: &Line) -> LineClaim {
        let text = line.text();
        if text.starts_with(COMMAND) && line.numbers_in_prefix() > 0 {
            self.number_at.get_or_insert(line.numbers_in_prefix() - 1);
            return LineClaim::Taken;
        }
        // A test may run a ctest of its own.
        if line.test_number.is_some() || self.tests.len() >= limits::TESTS {
            return LineClaim::Passed;
        }
        if text.starts_with(PROJECT) {
            self.has_started = true;
            let tests = &self.tests;
            self.places.retain(|_, at| is_running(&tests[*at]));
        } else if ENDS.iter().any(|end| text.contains(end)) {
            self.number_at = None;
            self.just_failed = None;
        } else if self.has_started
            && let Some(found) = regex!(r"^ +Start +([0-9]{1,9}): (.+)$").captures(text)
        {
            self.start(found[1].parse().unwrap_or_default(), &found[2]);
            return LineClaim::Taken;
        }
        self.read_result(text)
    }

    /// With `--repeat` a test starts again, and only its last result counts.
    fn start(&mut self, number: u32, name: &str) -> usize {
        let known = self.places.get(&number).copied();
        let at = known
            .filter(|at| self.tests[*at].name == name)
            .unwrap_or(self.tests.len());
        let test = TestResult {
            ending: TestEnding::Crashed,
            // Each test is a program of its own.
            process: at as u32,
            ..TestResult::not_run(name)
        };
        match self.tests.get_mut(at) {
            Some(earlier) => *earlier = test,
            None => self.tests.push(test),
        }
        self.places.insert(number, at);
        self.just_failed = None;
        at
    }

    fn read_result(&mut self, text: &str) -> LineClaim {
        let result = regex!(concat!(
            r"^ *(?:[0-9]+/(?<total>[0-9]+) +)?(?:Test|MemCheck) +#(?<number>[0-9]{1,9}): (?<name>.+?) ?\.*",
            r"(?<words> {3}Passed|(?:[A-Z][A-Za-z ]+)?\*{3}[A-Z].*?)(?: +(?<seconds>[0-9.]+) sec)?$"
        ));
        let Some(found) = result.captures(text.trim_end()) else {
            return LineClaim::Passed;
        };
        let number = found["number"].parse().unwrap_or_default();
        // This line may cut a name short, or lose its last dots.
        let at = match self.places.get(&number) {
            Some(at) if self.tests[*at].name.starts_with(&found["name"]) => *at,
            _ => self.start(number, &found["name"]),
        };
        let words = found["words"].replace("***", " ");
        let test = &mut self.tests[at];
        test.ending = ending_of(&words);
        if test.ending == TestEnding::Passed {
            test.context = ContextAfterTest::Alive;
        }
        test.seconds = found
            .name("seconds")
            .and_then(|time| time.as_str().parse().ok());
        self.just_failed = None;
        if test.ending.is_failure() {
            let words: Vec<&str> = words.trim_end_matches(':').split_whitespace().collect();
            test.message = first_line(&format!("ctest says {}", words.join(" ")));
            self.just_failed = Some(at);
        }
        if let Some(Ok(total)) = found.name("total").map(|total| total.as_str().parse()) {
            self.total = self.total.max(total);
        }
        LineClaim::Taken
    }

    /// Notes whose line this is. A record is finished only some lines after its first.
    pub fn note_writer(&mut self, line: &Line) {
        let test = match line.test_number {
            Some(number) => self.places.get(&number).copied(),
            None => self.just_failed,
        };
        let offset = line.offset;
        if self.turns.last().and_then(|turn| turn.test) != test {
            if self.turns.len() < limits::TESTS {
                self.turns.push(OutputTurn { offset, test });
            } else if let Some(last) = self.turns.last_mut() {
                last.test = None;
            }
        }
    }

    /// Gives a record the test that printed it.
    pub fn claim(&mut self, record: &mut Record) {
        let later = self
            .turns
            .partition_point(|turn| turn.offset <= record.offset);
        let Some(at) = self.turns[..later].last().and_then(|turn| turn.test) else {
            return;
        };
        record.test = Some(self.tests[at].name.clone());
        if record.ended_context() {
            self.errors
                .entry(at)
                .or_insert_with(|| record.message.clone());
        }
    }

    pub fn into_account(mut self) -> Option<TestAccount> {
        // A test that passes may print an error that it expected.
        for (at, error) in &self.errors {
            let test = &mut self.tests[*at];
            if test.ending.is_failure() {
                test.ending = TestEnding::CudaError;
                test.message = first_line(error);
            }
        }
        if self.tests.is_empty() {
            return None;
        }
        let lacks_tests = self.tests.len() < self.total;
        Some(TestAccount {
            lacks_tests,
            ..TestAccount::new(AccountSource::CtestOutput, self.tests)
        })
    }
}

fn is_running(test: &TestResult) -> bool {
    test.ending == TestEnding::Crashed && test.message.is_none()
}

/// To ctest, a test has failed if it could not be run, or ran past its own time-out.
fn ending_of(words: &str) -> TestEnding {
    let words = words.trim_start();
    if words.starts_with("Passed") {
        TestEnding::Passed
    } else if words.starts_with("Skipped") || words.starts_with("Not Run (Disabled)") {
        TestEnding::Skipped
    } else if words.contains("Exception:") && !words.starts_with("Failed") {
        TestEnding::Crashed
    } else {
        TestEnding::Failed
    }
}

#[cfg(test)]
mod tests {
    use crate::ingest::tests::{endings, read_log};
    use crate::model::TestEnding;
    use crate::model::TestEnding::*;
    use proptest::prelude::*;

    const ERROR: &str = "CUDA error: an illegal memory access was encountered";

    #[track_caller]
    fn assert_endings(log: &str, expected: &[(&str, TestEnding)]) {
        let found = endings(log);
        let found: Vec<_> = found
            .iter()
            .map(|(name, ending)| (name.as_str(), *ending))
            .collect();
        assert_eq!(found, expected);
    }

    #[test]
    fn each_test_gets_the_ending_that_ctest_gives_it() {
        let log = format!(
            "Test project /b
      Start  1: flaky
      Start  2: two words...
      Test  #1: flaky ...........***Failed    0.01 sec
      Start  1: flaky
 1/10 Test  #1: flaky ...........   Passed    0.01 sec
      Start  3: aborts
 2/10 Test  #2: two words... ....***Failed    0.01 sec
{ERROR}

 3/10 Test  #3: aborts ..........Subprocess aborted***Exception:   0.01 sec
 4/10 Test  #4: off .............***Not Run (Disabled)   0.00 sec
 5/10 Test  #5: unbuilt .........***Not Run   0.00 sec
 6/10 Test  #6: skips ...........***Skipped   0.01 sec
 7/10 Test  #7: silent ..........***Failed  Required regular expression not found. Regex=[b
]  0.01 sec
 8/10 Test  #8: slow ............***Timeout   0.30 sec
      Start 10: never ends
"
        );
        let expected = [
            ("flaky", Passed),
            ("two words...", CudaError),
            ("aborts", Crashed),
            ("off", Skipped),
            ("unbuilt", Failed),
            ("skips", Skipped),
            ("silent", Failed),
            ("slow", Failed),
            ("never ends", Crashed),
        ];
        assert_endings(&log, &expected);
    }

    #[test]
    fn a_second_ctests_pass_does_not_replace_the_firsts_failure() {
        let run = |result| {
            format!("Test project /b\n    Start 1: a\n1/1 Test #1: a ...{result}  0.01 sec\n")
        };
        assert_endings(
            &(run("***Failed") + &run("   Passed")),
            &[("a", Failed), ("a", Passed)],
        );
    }

    #[test]
    fn a_tests_number_is_no_rank_but_a_rank_beside_it_is() {
        let log = format!(
            "Test project /b
    Start 7: one
7: Test command: /b/one
    Start 8: many
8: Test command: /usr/bin/srun \"-l\" \"many\"
7: 50%\r{ERROR}
8: 3: {ERROR}
1/2 Test #7: one ....***Failed    0.01 sec
2/2 Test #8: many ...   Passed    0.01 sec
50% tests passed, 1 tests failed out of 2
5: {ERROR}
"
        );
        let (mut records, _) = read_log(&log);
        records.sort_by_key(|record| record.offset);
        let owners: Vec<_> = records
            .iter()
            .map(|record| (record.test.as_deref(), record.rank))
            .collect();
        assert_eq!(
            owners,
            [
                (Some("one"), None),
                (Some("many"), Some(3)),
                (None, Some(5))
            ]
        );
        assert_endings(&log, &[("one", CudaError), ("many", Passed)]);
    }

    #[test]
    fn of_the_googletests_inside_a_test_only_plain_failures_are_listed() {
        let log = format!(
            "1/1 Test #1: unit ...***Failed    0.01 sec
[ RUN      ] A.Good
[       OK ] A.Good (0 ms)
[ RUN      ] A.Wrong
[  FAILED  ] A.Wrong (0 ms)
[ RUN      ] A.Faults
{ERROR}
[  FAILED  ] A.Faults (0 ms)
"
        );
        assert_endings(&log, &[("unit", CudaError), ("A.Wrong", Failed)]);
    }

    #[test]
    fn an_error_in_a_tests_command_is_not_one_that_it_met() {
        let (records, _) = read_log(&format!("1: Test command: /b/expect \"{ERROR}\"\n"));
        assert!(records.is_empty());
    }

    #[test]
    fn another_programs_start_is_no_test() {
        assert_endings("    Start 1: warm-up\n", &[]);
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn no_test_passes_without_its_own_result(log in r"(Test project /\n|    Start 1: a\n|1: |Test command: |Test #1: a \.\.\.|\*\*\*Failed|Test #2: b \.   Passed\n|é|\n){0,16}") {
            prop_assert!(!endings(&log).contains(&("a".to_owned(), Passed)));
        }
    }
}
