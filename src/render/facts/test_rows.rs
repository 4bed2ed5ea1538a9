//! The rows about tests, and about a finding's past.

use super::row::{RowStyle, Rows};
use crate::base::text::{count, some_of, thousands};
use crate::model::{
    BUILD_STEP, Finding, FirstSeen, TestEnding, TestResult, TestState, date_of, short_commit,
};
use crate::report::Report;

const MOST_TESTS: usize = 4;

fn some_tests(tests: &[String]) -> String {
    some_of(tests, MOST_TESTS)
}

pub fn add_culprits(rows: &mut Rows, finding: &Finding) {
    let culprits = &finding.culprits;
    if let Some(evidence) = culprits.test_evidence {
        rows.add(
            "test",
            format!("{} ({})", some_tests(&culprits.tests), evidence.phrase()),
        );
    }
    if !culprits.needs_earlier_tests.is_empty() {
        rows.add(
            "needs",
            format!(
                "{} to run first, in the same process",
                some_tests(&culprits.needs_earlier_tests)
            ),
        );
    }
    if !culprits.candidate_tests.is_empty() {
        let candidates = &culprits.candidate_tests;
        let (label, start) = if culprits.tests.is_empty() {
            ("test", "not known")
        } else {
            ("and", "perhaps others")
        };
        rows.add(
            label,
            format!(
                "{start}; {}: {}",
                count(candidates.len(), "candidate"),
                some_tests(candidates)
            ),
        );
    }
}

pub fn add_past_and_commands(rows: &mut Rows, report: &Report, finding: &Finding) {
    // Without an earlier report, every finding is first seen today.
    let is_older = |seen: &FirstSeen| {
        seen.date.as_deref() != report.started().map(date_of)
            || seen.commit.as_deref() != report.commit()
    };
    if let Some(first_seen) = &finding.first_seen
        && (finding.known || first_seen.last_good_commit.is_some() || is_older(first_seen))
    {
        let mut words = first_seen.date.clone().unwrap_or_default();
        if let Some(commit) = &first_seen.commit {
            words += &format!(", at {}", short_commit(commit));
        }
        if first_seen.commit.is_some() && first_seen.commit == first_seen.last_good_commit {
            words += "; an earlier night at the same commit was clean";
        } else if let Some(commit) = &first_seen.last_good_commit {
            words += &format!("; last clean at {}", short_commit(commit));
        }
        rows.add("since", words);
    }
    if let Some(rerun) = &finding.rerun
        && !finding.culprits.tests.is_empty()
    {
        rows.add_styled(RowStyle::Command, "rerun", &rerun.line);
    }
    if let Some(command) = &finding.bisect {
        rows.add_styled(RowStyle::Command, "bisect", command);
        rows.add_styled(
            RowStyle::Continued,
            "",
            format!("If the code must be built, put that step in place of `{BUILD_STEP}`."),
        );
    }
}

/// Such as `tests/a.py::test_b failed: assert 1 == 2`.
pub fn test_sentence(test: &TestResult) -> String {
    let mut phrase = test.ending.phrase();
    if test.ending == TestEnding::AfterDeadContext && test.has_own_error {
        phrase = "failed after the CUDA context had died, but not with its error";
    }
    match &test.message {
        Some(message) => format!("{} {phrase}: {message}", test.name),
        None => format!("{} {phrase}", test.name),
    }
}

/// How many tests are in each state, and each that failed for no fault.
pub fn add_test_summary(rows: &mut Rows, report: &Report, most: usize) {
    let tests: Vec<&TestResult> = report.every_run().flat_map(|run| &run.tests).collect();
    let states = [
        (TestState::Passed, "passed"),
        (TestState::NewFault, "with a new fault"),
        (TestState::KnownFault, "with a known fault"),
        (TestState::CutShort, "cut short by a known fault"),
        (TestState::Failed, "failed"),
        (TestState::TimedOut, "timed out"),
        (TestState::Unchecked, "unchecked"),
        (TestState::Skipped, "skipped"),
    ];
    let mut counts = Vec::new();
    for (state, words) in states {
        let number = tests.iter().filter(|test| test.state == state).count();
        if number > 0 {
            counts.push(format!("{} {words}", thousands(number as u64)));
        }
    }
    let mut words = counts.join(", ");
    let restarts: u32 = report.every_run().map(|run| run.restarts).sum();
    if restarts > 0 {
        words += &format!(" ({})", count(restarts, "restart"));
    }
    rows.add("Tests", words);

    let mut failed = tests;
    failed.retain(|test| matches!(test.state, TestState::Failed | TestState::TimedOut));
    for test in failed.iter().take(most) {
        rows.add_styled(RowStyle::Doubt, "Failed", test_sentence(test));
    }
    rows.add_left_out(RowStyle::Doubt, "Failed", failed.len(), most);
}
