//! `cutriage hunt`. The dumps are synthetic, around a real cubin.

use crate::support::*;
use serde_json::json;

const THIRD_TIME: &str = "echo >>runs; gpu ok
if [[ -n $CUDA_COREDUMP_FILE ]]; then [[ $(wc -l <runs) == 3 ]] && make_core.py fault && exit 134
elif [[ $(wc -l <runs) == $1 ]]; then gpu fault unrelated; gpu fault lookup_tokens; fi; true";

#[test]
fn a_hunt_catches_the_third_attempt_and_then_gets_the_address() {
    let sandbox = Sandbox::with_stand_in();
    sandbox
        .program("job", THIRD_TIME)
        .sh("cutriage hunt --out o job 5")
        .exits(99)
        .says("overwrite its checkpoints")
        .says("Failure rate 1/3");
    let report = sandbox.json("o/report.json");
    assert_eq!(
        json!([
            report["attempts"],
            report["hunt"],
            each(&report["findings"], "address")
        ]),
        json!([3, {"faulted": 1, "reruns": 2, "confirmed": true}, ["0x7f3a1c000400"]])
    );
    assert_eq!(sandbox.report("o"), report);
}

#[test]
fn a_fault_that_no_rerun_confirms_stands_as_the_dump_gave_it() {
    Sandbox::with_stand_in()
        .program("job", THIRD_TIME)
        .sh("cutriage hunt --reruns 2 job never")
        .exits(99)
        .says("did not confirm")
        .says("earlier kernel")
        .says("kernels.cu:3")
        .says("Next       cutriage job never");
}

/// It faults in every cheap run, and runs its arguments under memcheck.
const ALWAYS_DUMPS: &str = "if [[ $CUDA_COREDUMP_FILE ]]; then make_core.py fault; else \"$@\"; fi";

#[test]
fn a_hunt_lists_the_other_faults_that_its_reruns_showed() {
    let sandbox = Sandbox::with_stand_in();
    sandbox.program("job", ALWAYS_DUMPS);
    sandbox
        .sh("cutriage hunt --reruns 1 --out o job gpu fault lookup_tokens_v2")
        .exits(99)
        .says("did not confirm");
    assert_eq!(
        each(&sandbox.json("o/report.json")["findings"], "address"),
        json!([null, "0x7f3a1c000400"])
    );
}

#[test]
fn a_rerun_that_checked_nothing_blames_no_earlier_kernel() {
    Sandbox::with_stand_in()
        .program("job", ALWAYS_DUMPS)
        .sh("cutriage hunt --reruns 1 job true")
        .exits(99)
        .says("checked nothing")
        .omits("earlier kernel");
}

#[test]
fn a_hunt_whose_only_trouble_is_a_time_out_reports_that() {
    Sandbox::with_stand_in()
        .sh("cutriage hunt --attempts 2 --timeout 2s sh -c '/bin/mkdir once && sleep 60; true'")
        .exits(124)
        .says("timed out");
}

#[test]
fn a_hunt_that_catches_nothing_is_inconclusive() {
    let sandbox = Sandbox::new();
    sandbox
        .sh("cutriage hunt --attempts 2 --out o false")
        .exits(98)
        .says("no GPU fault in 2 attempts, though 2 failed");
}

#[test]
fn an_interrupted_hunt_still_reports() {
    let sandbox = Sandbox::new();
    let running = sandbox.start(
        "exec cutriage hunt --out p sh -c 'test -e once && touch twice && sleep 60; touch once'",
    );
    sandbox.wait_for(&["twice"]);
    kill("INT", running.id());
    finish(running).exits(130);
    assert_eq!(sandbox.json("p/report.json")["attempts"], 2);
}

#[test]
fn a_hunt_with_no_sanitizer_still_reports_the_dumps_fault() {
    let sandbox = Sandbox::new();
    sandbox
        .sh("cutriage hunt --out o make_core.py fault")
        .exits(99)
        .says("could not be rerun under memcheck");
    assert_eq!(sandbox.report("o"), sandbox.json("o/report.json"));
}

#[test]
fn a_known_catch_does_not_excuse_what_a_rerun_met() {
    let sandbox = Sandbox::with_stand_in();
    sandbox.program("job", ALWAYS_DUMPS);
    sandbox
        .sh("cutriage hunt --reruns 1 --out first job gpu ok")
        .exits(99);
    let again = "cutriage hunt --reruns 1 --baseline first/report.json job";
    sandbox.sh(&format!("{again} gpu ok")).exits(0);
    sandbox
        .sh(&format!("{again} sh -c 'gpu ok; exit 3'"))
        .exits(98);
    sandbox
        .sh(&format!("{again} cat $FIXTURES/logs/torch-assert.log"))
        .exits(99);
}
