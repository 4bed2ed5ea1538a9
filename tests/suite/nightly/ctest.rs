//! A real ctest, run as a plain command.

use super::states;
use crate::batch::ctest::configure;
use crate::support::*;
use serde_json::json;

/// `other` fails if BREAK is set.
const TESTS: &str = r#"
add_test(NAME good COMMAND gpu ok)
add_test(NAME faults.c++ COMMAND sh -c "gpu fault; echo 'CUDA error: unspecified launch failure'; exit 1")
add_test(NAME other COMMAND sh -c "test -z \"$BREAK\"")"#;

fn sandbox() -> Sandbox {
    let sandbox = Sandbox::with_stand_in_over("13.2");
    configure(&sandbox, TESTS, "");
    sandbox
}

#[test]
#[ignore = "needs the real tools"]
fn a_fault_goes_to_the_test_whose_output_shows_it_and_excuses_no_other() {
    let sandbox = sandbox();
    for (out, options) in [("one", "-V -j3"), ("two", "--output-on-failure")] {
        sandbox
            .sh(&format!(
                "cutriage --out {out} ctest --test-dir build {options}"
            ))
            .exits(99)
            .says("faults.c++ (the error is in its output)");
        let run = &sandbox.json(&format!("{out}/report.json"))["run"];
        assert_eq!(
            states(run),
            json!({"passed": 2, "new-fault": ["faults.c++"]})
        );
    }
    let next_night = "cutriage --baseline two ctest --test-dir build --output-on-failure";
    sandbox.sh(next_night).exits(0);
    sandbox
        .sh(&format!("BREAK=1 {next_night}"))
        .exits(8)
        .says("other failed: ctest says Failed");
    let finding = &sandbox.json("two/report.json")["findings"][0];
    sandbox
        .sh(finding["rerun"]["line"].as_str().unwrap())
        .exits(99)
        .says("1/1 Test #2");
}

#[test]
#[ignore = "needs the real tools"]
fn without_its_output_a_failed_test_is_only_a_candidate() {
    let sandbox = sandbox();
    sandbox
        .sh("cutriage --out o ctest --test-dir build")
        .exits(99);
    let report = sandbox.json("o/report.json");
    assert_eq!(
        each(&report["run"]["tests"], "state"),
        json!(["passed", "failed", "passed"])
    );
    assert_eq!(report["findings"][0]["tests"], json!([]));
    assert_eq!(
        report["findings"][0]["candidate_tests"]
            .as_array()
            .unwrap()
            .len(),
        3
    );
    let next_night = "cutriage --baseline o ctest --test-dir build";
    sandbox.sh(next_night).exits(0);
    sandbox.sh(&format!("BREAK=1 {next_night}")).exits(8);
    sandbox
        .write(
            "cutriage.toml",
            "[[suppress]]\nkernel = 'scatter'\nreason = 'it is old'",
        )
        .sh("cutriage ctest --test-dir build")
        .exits(98);
}

#[test]
#[ignore = "needs the real tools"]
fn a_known_crash_excuses_no_other_failure_of_its_googletest_program() {
    let sandbox = Sandbox::with_stand_in_over("13.2");
    let program = "gpu fault
printf '[ RUN      ] T.Kernel\\nCUDA error: unspecified launch failure\\n[  FAILED  ] T.Kernel (0 ms)\\n'
printf '[ RUN      ] T.Cpu\\n[ %s ] T.Cpu (0 ms)\\n' \"${RESULT:-      OK}\"; exit 1";
    sandbox.program("gt", program);
    configure(&sandbox, "add_test(NAME g COMMAND gt)", "");
    let ctest = "ctest --test-dir build --output-on-failure";
    sandbox.sh(&format!("cutriage --out o {ctest}")).exits(99);
    let next_night = format!("cutriage --baseline o {ctest}");
    sandbox.sh(&next_night).exits(0);
    sandbox
        .sh(&format!("RESULT=' FAILED ' {next_night}"))
        .exits(8)
        .says("T.Cpu failed");
}

#[test]
#[ignore = "needs the real tools"]
fn in_a_saved_log_a_tests_number_is_no_rank() {
    let sandbox = Sandbox::new();
    let tests = "add_test(NAME good COMMAND true)\nadd_test(NAME races COMMAND sh -c \"cat $FIXTURES/logs/racecheck.log\")";
    configure(&sandbox, tests, "");
    sandbox.sh("ctest --test-dir build -V -j2 >log").exits(0);
    let finding = &sandbox.report("log")["findings"][0];
    assert_eq!(
        [&finding["ranks"], &finding["tests"]],
        [&json!([]), &json!(["races"])]
    );
}
