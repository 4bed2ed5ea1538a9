//! How a job's own runner would judge it: by ctest's properties, or as a pytest file that skips itself.

use super::run::RunFolder;
use super::triage::Evidence;
use crate::base::text::regex;
use crate::model::{Run, TestEnding, TestResult};
use crate::rundir;
use crate::rundir::{Expected, RosterEntry};
use regex::bytes::RegexBuilder;
use std::cell::LazyCell;
use std::path::{Path, PathBuf};

const PYTEST_RAN_NO_TEST: i32 = 5;

#[derive(Debug, PartialEq)]
pub enum RunnersVerdict {
    Passed,
    Skipped { reason: String },
    Failed,
}

/// For a job whose command ended with `exit_code`. It has no `run` if it could not be started.
pub fn verdict_on(
    entry: &RosterEntry,
    run: Option<&Run>,
    exit_code: i32,
    folder: &Path,
) -> RunnersVerdict {
    let Some(run) = run.filter(|run| run.not_started.is_none()) else {
        return RunnersVerdict::Failed;
    };
    if entry.skipped_at_import && exit_code == PYTEST_RAN_NO_TEST {
        let message = run.tests.iter().find_map(|test| test.message.clone());
        let reason = message.unwrap_or_else(|| "pytest ran no test of it".into());
        return RunnersVerdict::Skipped { reason };
    }
    if entry.expected == Expected::default() {
        return verdict_by(&entry.expected, exit_code, Vec::new);
    }
    let mut processes = vec![folder.to_owned()];
    processes.extend(rundir::list(&folder.join(rundir::RESTARTS)));
    // No property excuses a death by a signal.
    if processes.iter().any(|process| was_killed(process)) {
        return RunnersVerdict::Failed;
    }
    verdict_by(&entry.expected, exit_code, || {
        processes
            .iter()
            .flat_map(|process| output_of(process))
            .collect()
    })
}

/// For a program that exited by itself. Most have no patterns, and their output is never read.
fn verdict_by(
    expected: &Expected,
    exit_code: i32,
    output: impl FnOnce() -> Vec<u8>,
) -> RunnersVerdict {
    let output = LazyCell::new(output);
    let printed = |patterns: &[String]| patterns.iter().any(|pattern| matches(pattern, &output));
    if Some(exit_code) == expected.skip_code {
        let reason = format!("it exited with {exit_code}, its SKIP_RETURN_CODE");
        return RunnersVerdict::Skipped { reason };
    }
    if printed(&expected.skip_patterns) {
        let reason = "its output matches its SKIP_REGULAR_EXPRESSION".into();
        return RunnersVerdict::Skipped { reason };
    }
    // A pattern for passing stands in for the exit code.
    let ended_well = if expected.pass_patterns.is_empty() {
        exit_code == 0
    } else {
        printed(&expected.pass_patterns)
    };
    let succeeded = ended_well && !printed(&expected.fail_patterns);
    if succeeded == expected.will_fail {
        RunnersVerdict::Failed
    } else {
        RunnersVerdict::Passed
    }
}

/// Makes the tests inside a ctest test agree with its properties. `processes` are its first and each restart.
pub fn settle_tests(tests: &mut Vec<TestResult>, entry: &RosterEntry, processes: &[Evidence]) {
    let expected = &entry.expected;
    if *expected == Expected::default() {
        return;
    }
    // A program that ran to its own end may have left early on purpose, or have printed its pattern for passing.
    let was_cut_short = processes.iter().any(lost_its_context);
    let may_fail = expected.will_fail || (!expected.pass_patterns.is_empty() && !was_cut_short);
    tests.retain(|test| match test.ending {
        TestEnding::Failed => !may_fail,
        TestEnding::Crashed | TestEnding::NotRun => was_cut_short,
        _ => true,
    });
    // A fault accounts for what its own process printed, and for nothing that the rest of the tests did.
    let printed_a_failure = |process: &Evidence| {
        let folder = process.run.as_ref().map(|run| PathBuf::from(&run.folder));
        let output = LazyCell::new(|| output_of(&folder.unwrap_or_default()));
        let mut patterns = expected.fail_patterns.iter();
        !lost_its_context(process) && patterns.any(|pattern| matches(pattern, &output))
    };
    if was_cut_short && !expected.will_fail && processes.iter().any(printed_a_failure) {
        tests.push(TestResult {
            ending: TestEnding::Failed,
            message: Some("the output after a restart matches its FAIL_REGULAR_EXPRESSION".into()),
            ..TestResult::not_run(&entry.id.name)
        });
    }
}

pub fn lost_its_context(process: &Evidence) -> bool {
    let mut findings = process.all_findings();
    findings.any(|finding| finding.record.ended_context())
}

/// ctest sees only the command's own end, and a launcher exits by itself when a signal kills a rank.
fn was_killed(process: &Path) -> bool {
    let run = RunFolder::open(&[process], None);
    run.plan().launchers.is_empty() && run.statuses().any(|status| status.signal.is_some())
}

/// A launcher's output holds that of its ranks. With no launcher, there is only the one rank's.
fn output_of(folder: &Path) -> Vec<u8> {
    let of_launcher = output_under(&folder.join(rundir::PARTS));
    if of_launcher.is_empty() {
        output_under(&folder.join(rundir::RANKS))
    } else {
        of_launcher
    }
}

fn output_under(parent: &Path) -> Vec<u8> {
    let mut output = Vec::new();
    for folder in rundir::list(parent) {
        output.extend(rundir::read(&folder.join(rundir::OUTPUT[0])).unwrap_or_default());
    }
    output
}

fn matches(cmake_pattern: &str, output: &[u8]) -> bool {
    // In CMake's patterns a dot matches a line's end too.
    match RegexBuilder::new(&as_our_pattern(cmake_pattern))
        .dot_matches_new_line(true)
        .build()
    {
        Ok(compiled) => compiled.is_match(output),
        Err(_) => memchr::memmem::find(output, cmake_pattern.as_bytes()).is_some(),
    }
}

/// To CMake, braces are plain characters, and so is a letter behind a backslash.
fn as_our_pattern(cmake_pattern: &str) -> String {
    let special = regex!(r"\\(?P<letter>[A-Za-z0-9<>])|\\.|(?P<brace>[{}])");
    let translate = |found: &regex::Captures| {
        if let Some(brace) = found.name("brace") {
            regex::escape(brace.as_str())
        } else if let Some(letter) = found.name("letter") {
            letter.as_str().to_owned()
        } else {
            found[0].to_owned()
        }
    };
    special.replace_all(cmake_pattern, translate).into_owned()
}
