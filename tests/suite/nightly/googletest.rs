//! A real GoogleTest program.

use super::{assert_next_night_fails_only, by_kernel, late_sandbox, states};
use crate::support::*;
use serde_json::json;
use std::sync::LazyLock;

/// Test 17 prints its error's name, and test 120 only a number, so nothing in the output tells where its context died.
const SOURCE: &str = r#"#include <gtest/gtest.h>
#include <fstream>
static bool dead;
static int launch(const std::string &event) {
  if (!dead) std::ofstream(getenv("GPU_EVENTS"), std::ios::app) << event << "\n";
  dead |= event.rfind("fault", 0) == 0;
  return dead ? 719 : 0;
}
struct Kernels : testing::TestWithParam<int> {};
TEST_P(Kernels, Run) {
  int n = GetParam();
  const char *event = n == 17 ? "fault scatter" : n == 120 ? "fault gather" : n == 150 ? "race tile_sum" : "ok";
  EXPECT_FALSE(getenv("BREAK"));
  ASSERT_EQ(launch(event), 0) << (n < 60 ? "unspecified launch failure" : "");
  if (n == 60) abort();
  ASSERT_NE(n, 90);
}
INSTANTIATE_TEST_SUITE_P(All, Kernels, testing::Range(0, 200));
"#;

static PROGRAM: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let sandbox = Sandbox::new();
    sandbox
        .write("t.cc", SOURCE)
        .sh("g++ t.cc -o t -lgtest_main -lgtest")
        .exits(0);
    std::fs::read(sandbox.cwd.join("t")).unwrap()
});

fn with_program() -> Sandbox {
    let sandbox = late_sandbox();
    sandbox.write("t", &*PROGRAM);
    sandbox
}

fn id(number: u32) -> String {
    format!("All/Kernels.Run/{number}")
}

#[test]
#[ignore = "needs the real tools"]
fn each_problem_of_200_tests_goes_to_its_test_and_only_failures_fail_the_next_night() {
    let sandbox = with_program();
    sandbox
        .write("n.toml", "[[job]]\nname = 'kernels'\ncommand = './t'")
        .sh("cutriage batch n.toml --out one")
        .exits(99);
    let first = sandbox.json("one/report.json");
    let culprits = json!({"scatter": [id(17)], "gather": [id(120)], "tile_sum": [id(150)]});
    assert_eq!(by_kernel(&first, "tests"), culprits);
    assert_eq!(
        states(&first["jobs"][0]["run"]),
        json!({"passed": 195, "new-fault": [id(120), id(150), id(17)], "failed": [id(60), id(90)]})
    );

    assert_next_night_fails_only(&sandbox, &id(60), &id(90));
}

#[test]
#[ignore = "needs the real tools"]
fn behind_the_prefix_the_test_is_named_with_a_command_that_runs_it_alone() {
    let sandbox = with_program();
    sandbox
        .sh("cutriage --out o ./t '--gtest_filter=*/1?'")
        .exits(99)
        .says(&id(17));
    let finding = &sandbox.json("o/report.json")["findings"][0];
    sandbox
        .sh(finding["rerun"]["line"].as_str().unwrap())
        .exits(99)
        .says("Running 1 test from");
}

#[test]
#[ignore = "needs the real tools"]
fn ctests_properties_keep_no_test_from_running_after_a_known_fault() {
    let sandbox = with_program();
    // Each night is a filter, a pattern that fails the program, and the batch's exit code.
    for (night, (filter, pattern, exit_code)) in [
        ("*/17:*/18", "FAILED", 99),
        ("*/17:*/18", "FAILED", 0),
        ("*/17:*/90", "never", 1),
        ("*/17:*/18", "OK . All/Kernels.Run/18", 1),
    ]
    .into_iter()
    .enumerate()
    {
        let test = format!(
            "add_test(NAME t COMMAND ../t --gtest_filter={filter})
set_tests_properties(t PROPERTIES SKIP_RETURN_CODE 77 FAIL_REGULAR_EXPRESSION \"{pattern}\")"
        );
        crate::batch::ctest::configure(&sandbox, &test, "");
        let baseline = if night > 0 { "--baseline 0" } else { "" };
        sandbox
            .sh(&format!("cutriage batch n.toml --out {night} {baseline}"))
            .exits(exit_code)
            .says("1 restart");
    }
}

#[test]
#[ignore = "needs the real tools"]
fn a_known_crash_excuses_no_further_failed_check_however_the_output_is_shown() {
    let sandbox = with_program();
    crate::batch::ctest::configure(&sandbox, "add_test(NAME t COMMAND ../t)", "");
    let commands = [
        "./t",
        "./t --gtest_brief=1",
        "ctest --test-dir build --output-on-failure",
    ];
    for (out, command) in commands.into_iter().enumerate() {
        let night = |variables: &str, options: &str| {
            sandbox.sh(&format!(
                "GTEST_FILTER='*/17:*/18' {variables} cutriage {options} {command}"
            ))
        };
        night("", &format!("--out {out}")).exits(99);
        let known = format!("--baseline {out}");
        night("", &known).exits(0);
        night("BREAK=1", &known).says("not to end with 2 failed checks");
    }
}

#[test]
#[ignore = "needs the real tools"]
fn a_saved_log_names_the_first_test_that_hit_the_error() {
    let sandbox = with_program();
    sandbox.sh("GPU_EVENTS=events ./t >log").exits(1);
    assert_eq!(
        sandbox.report("log")["findings"][0]["tests"],
        json!([id(17)])
    );
}

#[test]
fn a_program_that_exits_with_0_in_the_middle_of_a_test_is_not_clean() {
    late_sandbox()
        .program("t", "echo ok >$GPU_EVENTS; echo '[ RUN      ] A.Exits'")
        .sh("cutriage t")
        .exits(98)
        .says("1 test never ran");
}
