//! Collecting a ctest suite.

use super::of_jobs;
use crate::support::*;
use serde_json::json;

pub const SUITE: &str = "[[job]]\nname = 'c'\nctest = 'build'\n";

/// Each test adds its name to `build/ran`, and the setup fails if BREAK is set.
pub const WITH_A_FIXTURE: &str = r#"
foreach(name clean late use make)
  add_test(NAME ${name} COMMAND sh -c "gpu ok; echo ${name} >>ran; test ${name} != \"$BREAK\"")
endforeach()
set_tests_properties(clean PROPERTIES FIXTURES_CLEANUP db)
set_tests_properties(late PROPERTIES DEPENDS clean)
set_tests_properties(use PROPERTIES FIXTURES_REQUIRED db)
set_tests_properties(make PROPERTIES FIXTURES_SETUP db)"#;

pub fn configure(sandbox: &Sandbox, tests: &str, options: &str) {
    let start = "cmake_minimum_required(VERSION 3.14)\nproject(p NONE)\nenable_testing()";
    sandbox
        .write("CMakeLists.txt", format!("{start}\n{tests}"))
        .write("n.toml", SUITE)
        .sh(&format!("cmake -B build {options}"))
        .exits(0);
}

fn with_tests(tests: &str) -> Sandbox {
    let sandbox = Sandbox::with_stand_in();
    configure(&sandbox, tests, "");
    sandbox
}

#[test]
#[ignore = "needs the real tools"]
fn a_test_is_judged_by_its_properties_as_ctest_judges_it() {
    let sandbox = with_tests(
        r#"add_test(NAME env COMMAND sh -c "gpu $WHAT")
add_test(NAME off COMMAND false)
add_test(NAME must-fail COMMAND sh -c "gpu ok; false")
add_test(NAME says-bad COMMAND sh -c "gpu ok; echo 3 errors")
add_test(NAME says-good COMMAND sh -c "gpu ok; echo {$A$B$C}; false")
set_tests_properties(env PROPERTIES ENVIRONMENT WHAT=fault)
set_tests_properties(off PROPERTIES DISABLED ON)
set_tests_properties(must-fail PROPERTIES WILL_FAIL ON)
set_tests_properties(says-bad PROPERTIES FAIL_REGULAR_EXPRESSION "[1-9] errors")
set_tests_properties(says-good PROPERTIES PASS_REGULAR_EXPRESSION "{z:a+}" ENVIRONMENT "A=a;B=b"
  ENVIRONMENT_MODIFICATION "A=path_list_prepend:z;B=unset:;C=set:a")"#,
    );
    sandbox
        .sh("ctest --test-dir build")
        .says("1 tests failed out of 4");
    sandbox.sh("cutriage batch n.toml --out o").exits(99);
    assert_eq!(
        of_jobs(&sandbox, "o", "state"),
        json!(["new-fault", "passed", "failed", "passed"])
    );
}

#[test]
#[ignore = "needs the real tools"]
fn each_test_passes_fails_or_skips_just_as_under_ctest() {
    let sandbox = with_tests(
        r#"function(test name script)
  add_test(NAME ${name} COMMAND sh -c "gpu ok; ${script}")
  set_tests_properties(${name} PROPERTIES ${ARGN})
endfunction()
test(must-fail-and-aborts "kill -ABRT $$" WILL_FAIL ON)
test(must-fail-and-exits-134 "exit 134" WILL_FAIL ON)
test(says-skip-and-aborts "echo skip; kill -ABRT $$" SKIP_REGULAR_EXPRESSION skip)
test(says-good-and-exits-130 "echo good; exit 130" PASS_REGULAR_EXPRESSION good)
test(says-skip "echo skip; false" SKIP_REGULAR_EXPRESSION skip)
test(exits-77 "exit 77" SKIP_RETURN_CODE 77)
test(has-its-file true REQUIRED_FILES CMakeCache.txt)
test(lacks-its-file false REQUIRED_FILES gone WILL_FAIL ON)
add_test(NAME not-built COMMAND ./gone)
set_tests_properties(not-built PROPERTIES WILL_FAIL ON ENVIRONMENT_MODIFICATION A=unset:)"#,
    );
    sandbox
        .sh("cutriage --out plain ctest --test-dir build")
        .exits(8);
    sandbox
        .sh("cutriage batch n.toml --out o")
        .exits(1)
        .says("c/exits-77 (memcheck): it exited with 77, its SKIP_RETURN_CODE")
        .says("its required file gone is missing");
    let by_ctest = each(&sandbox.json("plain/report.json")["run"]["tests"], "state");
    let expected = [
        "failed", "passed", "failed", "passed", "skipped", "skipped", "passed", "failed", "failed",
    ];
    assert_eq!(by_ctest, json!(expected));
    assert_eq!(of_jobs(&sandbox, "o", "state"), by_ctest);
}

/// Each test fails if it meets one that it must not run beside.
pub const TAKING_TURNS: &str = r#"
foreach(name a b)
  add_test(NAME ${name} COMMAND sh -c "gpu ok; mkdir locked && test ! -e alone && sleep 1 && test ! -e alone && rmdir locked")
  set_tests_properties(${name} PROPERTIES RESOURCE_LOCK db)
endforeach()
add_test(NAME serial COMMAND sh -c "gpu ok; mkdir alone && sleep 1 && rmdir alone")
add_test(NAME wide COMMAND sh -c "gpu ok; test ! -e alone && echo $CUDA_VISIBLE_DEVICES | grep -x .,.")
set_tests_properties(serial PROPERTIES RUN_SERIAL ON)
set_tests_properties(wide PROPERTIES RESOURCE_GROUPS "2,gpus:1")"#;

#[test]
#[ignore = "needs the real tools"]
fn tests_take_turns_and_get_their_gpus_as_their_properties_ask() {
    with_tests(TAKING_TURNS)
        .sh("CUDA_VISIBLE_DEVICES=0,1,2,3,4,5 cutriage batch n.toml")
        .exits(0);
}

#[test]
#[ignore = "needs the real tools"]
fn a_test_is_ended_at_its_timeout() {
    with_tests(
        "add_test(NAME slow COMMAND sleep 99)\nset_tests_properties(slow PROPERTIES TIMEOUT 1)",
    )
    .sh("cutriage batch n.toml")
    .exits(124);
}

#[test]
#[ignore = "needs the real tools"]
fn fixtures_and_depends_give_ctests_order_under_each_profile() {
    let sandbox = with_tests(WITH_A_FIXTURE);
    sandbox
        .sh("ctest --test-dir build && mv build/ran order")
        .exits(0);
    sandbox
        .write(
            "n.toml",
            format!("{SUITE}profiles = ['memcheck', 'synccheck']"),
        )
        .sh("cutriage batch n.toml --jobs 4")
        .exits(0);
    assert_eq!(sandbox.read("build/ran"), sandbox.read("order").repeat(2));
}

#[test]
#[ignore = "needs the real tools"]
fn a_test_whose_setup_failed_is_not_run() {
    let sandbox = with_tests(WITH_A_FIXTURE);
    sandbox
        .sh("BREAK=make cutriage batch n.toml c/use")
        .exits(1)
        .says("its fixture's setup `c/make` failed");
    assert_eq!(sandbox.read("build/ran"), "make\nclean\n");
}

#[test]
#[ignore = "needs the real tools"]
fn a_resumed_test_gets_its_fixture_again() {
    let sandbox = with_tests(WITH_A_FIXTURE);
    sandbox
        .sh("cutriage batch n.toml --out o && rm build/ran o/jobs/c_use*/result.json && cutriage batch n.toml --resume")
        .exits(0);
    assert_eq!(sandbox.read("build/ran"), "make\nuse\nclean\n");
}

#[test]
#[ignore = "needs the real tools"]
fn a_multi_config_build_is_tested_in_the_configuration_that_is_built() {
    let sandbox = Sandbox::with_stand_in();
    let tests = "add_test(old-style gpu ok)\nadd_test(NAME new-style COMMAND ${CMAKE_BINARY_DIR}/$<CONFIG>/app)";
    configure(&sandbox, tests, "-G 'Ninja Multi-Config'");
    sandbox
        .write("build/Release/app", "#!/bin/sh\ngpu fault")
        .sh("cutriage batch n.toml")
        .exits(99)
        .says("testing the Release configuration")
        .says("2 of 2 jobs");
}
