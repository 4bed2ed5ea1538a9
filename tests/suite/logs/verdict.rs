//! The verdict on loose logs, with and without a baseline or rules.

use super::*;
use serde_json::json;

#[test]
fn a_known_race_does_not_excuse_errors_past_the_print_limit() {
    let sandbox = Sandbox::new();
    sandbox.sh("cp $FIXTURES/logs/racecheck.log log; cutriage report --format json log >b.json; cutriage report --check --baseline b.json log").exits(0);
    sandbox
        .sh("echo '========= ERROR SUMMARY: 9000 errors were not printed. Use --print-limit option' >>log; cutriage report --check --baseline b.json log")
        .exits(98)
        .says("--print-limit=0");
}

#[test]
fn only_the_sanitizers_own_summary_is_clean() {
    let sandbox = Sandbox::new();
    let harmless = "========= Program hit cudaErrorPeerAccessAlreadyEnabled (error 704) due to \"x\" on CUDA API call to cudaDeviceEnablePeerAccess.\n";
    let banner = "========= COMPUTE-SANITIZER\n";
    for (log, code) in [
        (
            format!("{banner}{harmless}========= ERROR SUMMARY: 1 error\n"),
            0,
        ),
        (
            "<?xml version=\"1.0\"?>\n<ComputeSanitizerOutput/>\n".into(),
            0,
        ),
        (
            format!("{banner}{harmless}========= ERROR SUMMARY: 900 errors\n"),
            98,
        ),
        (
            format!("{banner}{banner}========= ERROR SUMMARY: 0 errors\n"),
            98,
        ),
        (
            format!(
                "{banner}========= Error: a new complaint\n========= ERROR SUMMARY: 0 errors\n"
            ),
            98,
        ),
        (
            "<?xml version=\"1.0\"?>\n<ComputeSanitizerOutput>\n".into(),
            98,
        ),
        (banner.into(), 98),
        (String::new(), 98),
    ] {
        sandbox
            .write("log", &log)
            .sh("cutriage report --check log")
            .exits(code);
    }
    sandbox
        .sh("cutriage report --check $FIXTURES/logs/out-of-memory.log")
        .exits(98)
        .says("not a memory fault");
    sandbox
        .sh("cutriage report --check $FIXTURES/logs/nccl-timeout.log")
        .exits(98)
        .says("not a memory fault");
    sandbox
        .sh("cutriage report --check $FIXTURES/real/no-cuda-call.log")
        .exits(98)
        .says("before the sanitizer saw a CUDA call");
}

#[test]
fn a_failed_attach_gets_the_working_command() {
    let line = "(echo '$ compute-sanitizer --tool memcheck accelerate launch t.py --lr 1 2>&1'; cat $FIXTURES/real/no-attachable-process.log) | cutriage report";
    Sandbox::new()
        .sh(line)
        .exits(0)
        .says("gave up waiting")
        .says("Next       cutriage accelerate launch t.py --lr 1\n");
}

#[test]
fn suppressions_are_counted_and_unused_and_expired_ones_listed() {
    let sandbox = Sandbox::new();
    for input in ["logs/racecheck.log", "xml/every-kind.xml"] {
        let report = sandbox.report(&format!(
            "--suppressions $FIXTURES/xml/suppressions.xml $FIXTURES/{input}"
        ));
        assert_eq!(
            (
                each(&report["suppressed"], "kind"),
                report["unused_suppressions"].as_array().unwrap().len()
            ),
            (json!(["race"]), 2)
        );
    }
    assert_eq!(
        sandbox.report(
            "--suppressions $FIXTURES/xml/suppressions.xml $FIXTURES/logs/sanitizer-12.log"
        )["unused_suppressions"]
            .as_array()
            .unwrap()
            .len(),
        2
    );
    let id = sandbox.report("$FIXTURES/logs/synccheck.log")["findings"][0]["id"]
        .as_str()
        .unwrap()[..8]
        .to_owned();
    let rules = [
        &format!("id = '{id}'"),
        "kind = 'race'\nkernel = 'tile*sum'",
        "file = 'load.cuh'",
        "frame = 'Pool::grow'",
        "kernel = 'axpy'\nexpires = 2020-01-01",
        "kernel = 'absent'",
    ];
    sandbox.write(
        "cutriage.toml",
        rules
            .map(|rule| format!("[[suppress]]\nreason = 'why'\n{rule}\n"))
            .concat(),
    );
    assert_eq!(
        each(
            &sandbox.report("$FIXTURES/xml/every-kind.xml")["suppressed"],
            "kind"
        ),
        json!(["invalid-access", "race", "barrier", "leak"])
    );
    sandbox
        .sh("cutriage report $FIXTURES/xml/every-kind.xml")
        .says("4 suppressed records")
        .says("Unused     1 suppression: kernel absent")
        .says("expired 2020-01-01");
    sandbox
        .sh("cutriage report --check $FIXTURES/logs/racecheck.log")
        .exits(0);
}

#[test]
fn odd_but_plain_logs_get_the_right_verdict() {
    let clean = |rank| {
        format!("{rank}: ========= COMPUTE-SANITIZER\n{rank}: ========= ERROR SUMMARY: 0 errors\n")
    };
    for (log, code) in [
        (clean(0) + &clean(1), 0),
        (clean(0) + &clean(2), 98),
        (clean(0) + "srun: error: n2: task 3: Segmentation fault\n", 98),
        (clean(0) + "test_x.py::test_text[CUDA error: misaligned address] PASSED\n", 0),
        (clean(0) + "UserWarning: this kernel may cause 'CUDA error: misaligned address' on sm_70\n", 0),
        (clean(0) + "INFO: if you see cudaErrorIllegalAddress, turn off CUDA graphs\n", 0),
        ("[W] CUDA warning: an illegal memory access was encountered, which may cause a leak\n".into(), 99),
        ("Taking the process down to avoid bad data. CUDA error: misaligned address\n".into(), 99),
        ("========= LEAK SUMMARY: 4096 bytes leaked in 1 allocations\n========= ERROR SUMMARY: 0 errors\n".into(), 98),
        (
            "numba.cuda.cudadrv.driver.CudaAPIError: [700] Call to cuMemcpyDtoH results in UNKNOWN_CUDA_ERROR\n".into(),
            99,
        ),
    ] {
        Sandbox::new().write("log", log).sh("cutriage report --check log").exits(code);
    }
    Sandbox::new()
        .sh("sed 's/4,096/4.096/' $FIXTURES/logs/sanitizer-12.log | cutriage report -")
        .says("a 4,096-byte allocation");
}

#[test]
fn a_baseline_does_not_know_another_error_that_merely_lacks_a_kernel_too() {
    let assert = |condition| {
        format!(
            "Index.cu:9: operator(): block: [0,0,0], thread: [0,0,0] Assertion `{condition}` failed.\n"
        )
    };
    let launch = |text| {
        format!(
            "========= COMPUTE-SANITIZER\nTraceback (most recent call last):\n  File \"a.py\", line 1, in f\n\
            RuntimeError: CUDA error: {text}\n========= ERROR SUMMARY: 0 errors\n"
        )
    };
    for (old, new) in [
        (assert("i < n"), assert("p >= q")),
        (
            launch("invalid configuration argument"),
            launch("invalid device function"),
        ),
    ] {
        let sandbox = Sandbox::new();
        sandbox
            .write("old", old)
            .write("new", new)
            .sh("cutriage report --format json old >b.json; cutriage report --check --baseline b.json old")
            .exits(0);
        sandbox
            .sh("cutriage report --check --baseline b.json new")
            .exits(99);
    }
}
