//! Telling pytest or a GoogleTest program to run only some of its tests.

use super::task::Task;
use crate::base::os;
use crate::diagnose::expected::lost_its_context;
use crate::diagnose::triage::Evidence;
use crate::knowledge::ERRORS;
use crate::model::TestRunner;
use crate::rundir;
use anyhow::Result;
use serde_json::json;
use std::ffi::OsString;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::Duration;

/// Names the file that `src/python/cutriage_pytest/journal.py` takes its orders from.
pub const ORDERS_VARIABLE: &str = "CUTRIAGE_PYTEST_ORDERS";
/// The dot keeps it out of reports and tickets.
const ORDERS_FILE: &str = ".tests-to-run";
const LISTING_PATIENCE: Duration = Duration::from_secs(300);

/// A job whose command is a test runner itself. A script is never run twice: it may do more than test.
#[derive(Clone, Copy)]
pub enum TestSuite {
    Pytest,
    GoogleTest {
        /// Where the program stands in the command.
        program_at: usize,
    },
}

/// What one process of a job gets, beyond the job's own command.
#[derive(Default)]
pub struct ProcessExtras {
    pub options: Vec<String>,
    pub arguments: Vec<OsString>,
    /// The value of `ORDERS_VARIABLE`.
    pub pytest_orders: Option<PathBuf>,
}

impl TestSuite {
    /// What can be told before the job runs.
    pub fn by_command(task: &Task) -> Option<TestSuite> {
        if task.runs_pytest() {
            Some(TestSuite::Pytest)
        } else {
            None
        }
    }

    /// What can be told once its first process has run.
    pub fn by_run(task: &Task, first: &Evidence) -> Option<TestSuite> {
        // Such a test may fail or leave early on purpose, so only a fault is a reason to go on with it.
        if task.entry.expected != rundir::Expected::default() && !lost_its_context(first) {
            return None;
        }
        match first.run.as_ref()?.test_launch.as_ref()?.runner {
            // Each of its tests has had a process of its own.
            TestRunner::Ctest => None,
            TestRunner::Pytest => TestSuite::by_command(task),
            TestRunner::GoogleTest => {
                let program_at = task
                    .command
                    .iter()
                    .position(|word| is_googletest(word, task))?;
                Some(TestSuite::GoogleTest { program_at })
            }
        }
    }

    /// For a process whose folder is `out`. Without `only`, it runs all of its tests.
    pub fn extras(self, out: &Path, only: Option<&[String]>) -> Result<ProcessExtras> {
        let file = out.join(ORDERS_FILE);
        rundir::make_private(out)?;
        let mut extras = ProcessExtras::default();
        match self {
            TestSuite::Pytest => {
                rundir::write_json(&file, &json!({"only": only, "stop_on": fatal_phrases()}))?;
                extras.pytest_orders = Some(file);
            }
            TestSuite::GoogleTest { .. } => {
                let filter = match only {
                    None => "*".into(),
                    Some([]) => "-*".into(),
                    Some(tests) => tests.join(":"),
                };
                // A file holds more than an argument can. The first process's own XML report is left as it is.
                rundir::write(&file, format!("--gtest_filter={filter}\n--gtest_output=\n"))?;
                let mut argument = OsString::from("--gtest_flagfile=");
                argument.push(file);
                extras.arguments.push(argument);
            }
        }
        Ok(extras)
    }

    /// The tests that the command would run. pytest's journal has them already, and GoogleTest's output does not.
    pub fn list(self, task: &Task) -> Vec<String> {
        let TestSuite::GoogleTest { program_at } = self else {
            return Vec::new();
        };
        let Some(program) = task.locate(&task.command[program_at]) else {
            return Vec::new();
        };
        let mut arguments = task.command[program_at + 1..].to_vec();
        arguments.extend(["--gtest_list_tests".into(), "--gtest_output=".into()]);
        let command = task.in_environment(duct::cmd(program, arguments));
        parse_listing(&os::output_of(&command, LISTING_PATIENCE).unwrap_or_default())
    }
}

/// The words of the errors that kill a context, less those that a CPU program may print too.
fn fatal_phrases() -> Vec<&'static str> {
    let mut phrases = Vec::new();
    for error in &ERRORS.error {
        if error.kind.kills_context() {
            phrases.extend(error.names.iter().map(String::as_str));
            if !error.needs_context {
                phrases.push(error.text.as_str());
            }
        }
    }
    phrases
}

/// Whether `word` names a compiled program that has GoogleTest in it or links to it.
fn is_googletest(word: &OsString, task: &Task) -> bool {
    let Some(Ok(mut file)) = task.locate(word).map(std::fs::File::open) else {
        return false;
    };
    let mut magic = [0; 4];
    if file.read_exact(&mut magic).is_err() || magic != *b"\x7fELF" {
        return false;
    }
    let Ok(marks) = aho_corasick::AhoCorasick::new(["gtest_", "_ZN7testing"]) else {
        return false;
    };
    matches!(marks.stream_find_iter(file).next(), Some(Ok(_)))
}

/// Each suite is a line that ends in a dot, and its tests are indented under it. Either may have a comment.
fn parse_listing(listing: &str) -> Vec<String> {
    let mut tests = Vec::new();
    let mut suite = None;
    for line in listing.lines() {
        let name = line.split("  #").next().unwrap_or(line).trim();
        if !line.starts_with("  ") {
            suite = None;
            if name.ends_with('.') && !name.contains(' ') {
                suite = Some(name);
            }
        } else if let Some(suite) = suite {
            tests.push(format!("{suite}{name}"));
        }
    }
    tests.retain(|test| {
        !test
            .split(['.', '/'])
            .any(|part| part.starts_with("DISABLED_"))
    });
    tests
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_listing_gives_the_whole_name_of_each_test_that_would_run() {
        let listing = "Running main() from gtest_main.cc
  Device 0 is fine.
Moe.
  Forward
  DISABLED_Backward
Typed/0.  # TypeParam = float
  Sum
Sizes/Rows.
  Scatter/0  # GetParam() = 17
";
        assert_eq!(
            parse_listing(listing),
            ["Moe.Forward", "Typed/0.Sum", "Sizes/Rows.Scatter/0"]
        );
    }
}
