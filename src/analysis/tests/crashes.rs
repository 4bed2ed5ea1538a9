//! A known fault excuses a failure only where the baseline saw it cause one.

use super::scene::MadeResult::*;
use super::scene::*;
use crate::model::{Outcome, TestState};
use crate::render::{Format, View, render};
use serde_json::json;

fn faulting() -> MadeRank {
    // A kernel's fault has a record for each of its threads.
    MadeRank::with(&overrun("scatter(int)", 3).repeat(4))
}

/// Test `b` of three meets the fault.
fn suite() -> MadeRank {
    faulting().test("a", Passes).test("b", MeetsCudaError)
}

fn knowing(rank: MadeRank) -> Scene {
    let mut scene = Scene::new();
    scene.run("old", &[rank]);
    scene.know("old");
    scene
}

fn check(scene: &Scene, rank: MadeRank) -> i32 {
    std::fs::remove_dir_all(scene.path("run")).ok();
    scene.run("run", &[rank]);
    scene.check("run")
}

fn states(scene: &Scene) -> Vec<TestState> {
    let report = scene.report("run");
    let tests = report.every_run().flat_map(|run| &run.tests);
    tests.map(|test| test.state).collect()
}

#[test]
fn a_known_fault_excuses_only_the_status_that_the_baseline_saw() {
    let scene = knowing(faulting().exiting(1));
    let codes = [0, 1, 134, 7].map(|code| check(&scene, faulting().exiting(code)));
    assert_eq!(codes, [0, 0, 0, 7]);
    let text = render(&scene.report("run"), Format::Text, View::default()).unwrap();
    assert!(text.contains("but not to end with exit code 7"), "{text}");
}

#[test]
fn a_fault_that_failed_nothing_in_the_baseline_excuses_no_failure() {
    assert_eq!(check(&knowing(faulting()), faulting().exiting(1)), 1);
}

#[test]
fn a_log_as_the_baseline_excuses_the_usual_ending() {
    let mut scene = Scene::new();
    scene.write_log("old.log", &faulting().records);
    scene.know("old.log");
    let codes = [1, 7].map(|code| check(&scene, faulting().exiting(code)));
    assert_eq!(codes, [0, 7]);
}

#[test]
fn another_exception_after_the_fault_is_another_ending() {
    let own = "Traceback (most recent call last):\n  File \"b.py\", line 1, in main\n    x()\nValueError: no\n";
    let ending_with = |output: String| faulting().printing(&output).exiting(1);
    let scene = knowing(ending_with(crash_in("step")));
    assert_eq!(check(&scene, ending_with(crash_in("step") + own)), 1);
    // The program went on after this one.
    assert_eq!(
        check(&scene, ending_with(own.to_owned() + &crash_in("step"))),
        0
    );
}

#[test]
fn a_later_test_is_a_victim_only_if_it_fails_with_the_dead_contexts_error() {
    let scene = knowing(suite().test("c", MeetsCudaError));
    assert_eq!(check(&scene, suite().test("c", MeetsCudaError)), 0);
    assert_eq!(check(&scene, suite().test("c", Fails)), 1);
    assert_eq!(states(&scene)[2], TestState::Failed);
}

#[test]
fn a_test_that_passed_in_the_baseline_may_not_crash_in_the_known_kernel() {
    let scene = knowing(suite());
    assert_eq!(check(&scene, faulting().test("a", MeetsCudaError)), 1);
    assert!(scene.report("run").findings[0].known);
    assert_eq!(check(&scene, suite().test_in(2, "c", MeetsCudaError)), 1);
    use TestState::*;
    assert_eq!(states(&scene), [Passed, CutShort, Failed]);
}

#[test]
fn an_abort_is_the_faults_ending_only_in_its_own_test() {
    let with_victim = || suite().test("c", MeetsCudaError);
    let scene = knowing(with_victim());
    assert_eq!(check(&scene, suite().exiting(134)), 0);
    assert_eq!(check(&scene, with_victim().exiting(134)), 134);
}

#[test]
fn a_test_with_a_known_crash_may_not_gain_an_error_of_its_own() {
    let in_its_backtrace =
        called_from(&overrun("scatter(int)", 3), &[("b", 4)]).replace("train", "test_k");
    let rank = |result| MadeRank::with(&in_its_backtrace).test("b", result);
    assert_eq!(check(&knowing(rank(MeetsCudaError)), rank(Fails)), 1);
    assert_eq!(check(&knowing(rank(Fails)), rank(Fails)), 0);
}

#[test]
fn a_known_race_in_a_new_test_passes() {
    let scene = knowing(MadeRank::with(RACE).test("a", Passes));
    assert_eq!(check(&scene, MadeRank::with(RACE).test("b", Passes)), 0);
}

#[test]
fn a_known_crash_in_another_job_fails_and_one_that_it_survives_is_a_gap() {
    let mut scene = Scene::new();
    let crash = faulting().exiting(1);
    scene.batch("old", &[("a", crash.clone()), ("b", MadeRank::clean())]);
    scene.know("old");
    scene.batch("same", &[("a", crash.clone()), ("b", MadeRank::clean())]);
    scene.batch("fails", &[("a", crash.clone()), ("b", crash.clone())]);
    scene.batch("survives", &[("a", crash), ("b", faulting())]);
    let codes = ["same", "fails", "survives"].map(|night| scene.check(night));
    assert_eq!(codes, [0, 1, 98]);
}

#[test]
fn a_test_keeps_its_place_in_a_renamed_job_but_not_in_one_where_it_passed() {
    let mut scene = Scene::new();
    let healthy = MadeRank::clean().test("b", Passes);
    scene.batch("old", &[("half", suite()), ("single", healthy)]);
    scene.know("old");
    scene.batch("renamed", &[("fp16", suite())]);
    scene.batch("spread", &[("half", suite()), ("single", suite())]);
    assert_eq!([scene.check("renamed"), scene.check("spread")], [0, 1]);
    assert_eq!(check(&scene, suite()), 0);
}

#[test]
fn a_failure_that_names_no_test_is_inconclusive_if_the_baseline_named_one() {
    let scene = knowing(suite());
    assert_eq!(check(&scene, faulting().exiting(1)), 98);
}

#[test]
fn a_pytest_with_no_journal_is_not_excused() {
    let mut scene = Scene::new();
    scene.command = "pytest";
    scene.suppress(json!({ "kernel": "scatter" }));
    assert_eq!(check(&scene, faulting().exiting(1)), 98);
}

#[test]
fn a_suppression_covers_its_process_and_not_the_script_around_it() {
    let mut scene = Scene::new();
    scene.suppress(json!({ "kernel": "scatter" }));
    assert_eq!(check(&scene, faulting().exiting(7)), 0);
    scene.command = "sh";
    assert_eq!(check(&scene, suite()), 0);
    assert_eq!(check(&scene, suite().exiting(7)), 7);
}

#[test]
fn a_folder_remembers_what_its_baseline_did_not_excuse() {
    for (rank, outcome) in [
        (suite(), Outcome::CutShort),
        (suite().exiting(7), Outcome::Failed),
        (faulting().exiting(1), Outcome::Unchecked),
    ] {
        let mut scene = knowing(suite());
        scene.run("run", &[rank]);
        scene.save("run", "run/report.json");
        scene.options.earlier.baseline = None;
        assert_eq!(scene.report("run").outcome, outcome);
        assert_eq!(scene.report("run/report.json").outcome, outcome);
    }
}

#[test]
fn a_test_that_swallowed_the_errors_of_a_dead_context_has_not_passed() {
    let scene = Scene::new();
    let record = called_from(&overrun("scatter(int)", 3), &[("a", 4)]).replace("train", "test_k");
    let rank = MadeRank::with(&record).test("a", Passes).test("b", Passes);
    assert_eq!(check(&scene, rank), 99);
    assert_eq!(states(&scene), [TestState::NewFault, TestState::Unchecked]);
}

#[test]
fn a_googletest_with_a_known_crash_may_not_gain_a_failed_check() {
    let failing_on = |lines: &[u32]| {
        let checks: String = lines
            .iter()
            .map(|line| format!("t.cc:{line}: Failure\n"))
            .collect();
        let error = "  Which is: cudaErrorIllegalAddress\nt.cc:99: Failure\n";
        let output = format!("[ RUN      ] A.B\n{checks}{error}[  FAILED  ] A.B (1 ms)\n");
        faulting().printing(&output).exiting(1)
    };
    let scene = knowing(failing_on(&[9]));
    let codes = [&[12][..], &[], &[5, 9]].map(|lines| check(&scene, failing_on(lines)));
    assert_eq!(codes, [0, 0, 1]);
    assert_eq!(states(&scene), [TestState::Failed]);
}

#[test]
fn no_test_has_passed_that_may_have_swallowed_a_fault_which_names_none() {
    let scene = Scene::new();
    check(&scene, faulting().test("a", Passes).test("b", Passes));
    assert_eq!(states(&scene), [TestState::Unchecked; 2]);
    let two_faults = MadeRank::with(&(overrun("scatter(int)", 3) + &overrun("gather(int)", 5)));
    check(
        &scene,
        two_faults
            .test("a", Passes)
            .test("b", Passes)
            .test_in(2, "c", MeetsCudaError),
    );
    assert_eq!(states(&scene)[..2], [TestState::Unchecked; 2]);
}
