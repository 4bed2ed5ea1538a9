//! The tests of a run, from its ranks' accounts of them.

use super::folder::{RunFolder, Start};
use crate::diagnose::triage::Evidence;
use crate::ingest::{AccountSource, TestAccount};
use crate::model::{
    Note, NoteCode, RankState, Run, TestEnding, TestLaunch, TestResult, TestRunner,
};
use indexmap::IndexMap;
use std::cmp::Reverse;
use std::collections::HashSet;

/// pytest exits with these for an internal error and for bad usage, which no fault in a test accounts for.
const PYTEST_OWN_ERRORS: [i32; 2] = [3, 4];

/// `evidence` must have its ranks and their gaps.
pub fn add_tests(folder: &RunFolder, evidence: &Evidence, run: &mut Run) {
    let mut accounts = Vec::new();
    for start in &folder.starts {
        if let Some(account) = &start.result.tests
            && account.source != AccountSource::PytestOutput
        {
            accounts.push(account);
        }
    }
    let Some(first) = accounts.first() else {
        return;
    };
    run.test_launch = launch_of(first, run);
    if first.runner() == TestRunner::Pytest
        && run
            .exit_code
            .is_some_and(|code| PYTEST_OWN_ERRORS.contains(&code))
    {
        run.failed_after_fault = false;
    }
    let every_rank_was_checked = evidence
        .ranks
        .iter()
        .all(|rank| rank.checked || rank.state == RankState::Skipped);
    let checked = every_rank_was_checked && !evidence.gaps().has(NoteCode::PrintLimit);
    run.tests = worst_of_each(&accounts);
    if accounts.len() > 1 {
        discard_results_without_peer(&accounts, &mut run.tests);
    }
    for test in &mut run.tests {
        test.checked = checked;
        // A test whose worker died before the end has a message that says so.
        if test.ending == TestEnding::Crashed && test.message.is_none() {
            if run.timed_out {
                test.ending = TestEnding::Hung;
            } else if folder.stop().is_some() || run.exit_code == Some(0) {
                test.ending = TestEnding::NotRun;
            }
        }
    }
}

/// The gap of a pytest that failed after a fault and kept no journal, so that any of its tests may have failed too.
pub fn unnamed_tests(folder: &RunFolder, run: &Run) -> Option<Note> {
    let printed_tests = |start: &Start| start.result.tests.is_some();
    let ran_pytest =
        folder.starts.iter().any(printed_tests) || run.command.iter().any(|word| is_pytest(word));
    if !ran_pytest || !run.tests.is_empty() || run.exit_code == Some(0) {
        return None;
    }
    let message = "pytest failed, and cutriage cannot tell in which tests";
    let fix =
        "That takes its Python hook, which --python-hook off and Python's -I, -E and -S leave out.";
    Some(Note::new(NoteCode::TestsUnchecked, message).with_fix(fix))
}

/// Each rank runs every test, and a test may be repeated.
fn worst_of_each(accounts: &[&TestAccount]) -> Vec<TestResult> {
    let mut tests = IndexMap::new();
    for test in accounts.iter().flat_map(|account| &account.tests) {
        let worst = tests.entry(&test.name).or_insert_with(|| test.clone());
        let rank = |test: &TestResult| {
            (
                test.ending,
                !test.has_own_error,
                Reverse(test.failed_checks),
            )
        };
        if rank(test) < rank(worst) {
            *worst = TestResult {
                process: worst.process,
                ..test.clone()
            };
        }
    }
    tests.into_values().collect()
}

/// Once a rank's context is dead, its peers fail or are stopped in the tests that it does not take part in.
fn discard_results_without_peer(accounts: &[&TestAccount], tests: &mut [TestResult]) {
    let mut missed = HashSet::new();
    for account in accounts {
        if account.tests.iter().any(TestResult::left_a_dead_context) {
            let without_result = account
                .tests
                .iter()
                .filter(|test| test.ending.needs_another_try());
            missed.extend(without_result.map(|test| &test.name));
        }
    }
    for test in tests {
        if missed.contains(&test.name)
            && matches!(test.ending, TestEnding::Failed | TestEnding::Crashed)
        {
            test.discard_result();
        }
    }
}

/// Nothing if the command ran several suites, since a test's name does not say which is its own.
fn launch_of(account: &TestAccount, run: &Run) -> Option<TestLaunch> {
    let mut launch = TestLaunch {
        runner: account.runner(),
        words: run.command.clone(),
        cwd: run.cwd.clone(),
        had_workers: false,
    };
    if launch.runner == TestRunner::GoogleTest {
        if account.tests.iter().any(|test| test.process > 0) {
            return None;
        }
        launch
            .words
            .retain(|word| !word.starts_with("--gtest_filter="));
        return Some(launch);
    }
    if launch.runner == TestRunner::Ctest {
        // Only ctest itself takes the option that chooses a test.
        let is_ctest = crate::base::text::base_name(run.command.first()?) == "ctest";
        return is_ctest.then_some(launch);
    }
    let session = account.session.as_ref()?;
    launch.had_workers = session.had_workers;
    launch.cwd.clone_from(&session.cwd);
    launch.words = match run.command.strip_suffix(session.arguments.as_slice()) {
        Some(runner) if runner.last().is_some_and(|word| is_pytest(word)) => runner.to_vec(),
        // A script started it.
        _ => vec!["pytest".into()],
    };
    launch.words.extend(session.options.clone());
    Some(launch)
}

/// Whether a command's word is pytest's program, or its module after `-m`.
pub fn is_pytest(word: &str) -> bool {
    let name = crate::base::text::base_name(word);
    matches!(name, "pytest" | "py.test" | "-mpytest") || name.starts_with("pytest-3")
}

#[cfg(test)]
mod tests {
    use super::*;
    use TestEnding::*;

    fn account(endings: [TestEnding; 3]) -> TestAccount {
        let mut tests = Vec::new();
        for (name, ending) in ["a", "b", "c"].into_iter().zip(endings) {
            tests.push(TestResult {
                ending,
                ..TestResult::not_run(name)
            });
        }
        TestAccount::new(AccountSource::PytestJournal, tests)
    }

    #[test]
    fn a_rank_that_lost_its_peer_has_no_result_but_keeps_its_earlier_failure() {
        let ranks = [
            &account([Failed, Passed, Crashed]),
            &account([Passed, CudaError, NotRun]),
        ];
        let mut tests = worst_of_each(&ranks);
        discard_results_without_peer(&ranks, &mut tests);
        let endings: Vec<TestEnding> = tests.iter().map(|test| test.ending).collect();
        assert_eq!(endings, [Failed, CudaError, AfterDeadContext]);
    }
}
