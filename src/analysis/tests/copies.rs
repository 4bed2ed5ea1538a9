//! When a copy that failed is a finding.

use super::scene::*;
use crate::model::Kind;
use serde_json::json;

const DRIVER: &str = " [0x3050c2] in /lib/x86_64-linux-gnu/libcuda.so.1";
const UPLOAD: &str = "upload() in /srv/job/table.cu:19 [0x2210] in lookup";

/// The sanitizer's record of a call that failed, with these frames under the driver's.
fn failed(call: &str, frames: &[&str]) -> String {
    let mut record = format!(
        "========= Program hit cudaErrorInvalidValue (error 1) due to \"invalid argument\" on CUDA API call to {call}.
=========     Saved host backtrace up to driver entry point at error\n"
    );
    for frame in [&[DRIVER], frames].concat() {
        record += &format!("=========         Host Frame:{frame}\n");
    }
    record + "=========\n"
}

fn kinds_in(ranks: &[MadeRank]) -> Vec<Kind> {
    let scene = Scene::new();
    scene.run("run", ranks);
    let report = scene.report("run");
    let findings = report.findings.iter();
    findings.map(|finding| finding.record.kind).collect()
}

#[test]
fn the_users_own_copy_is_a_fault_at_its_line() {
    let scene = Scene::new();
    scene.write_log("log", &failed("cudaMemcpy", &[UPLOAD]));
    let report = scene.report("log");
    let finding = &report.findings[0];
    assert_eq!(finding.summary, "cudaMemcpy failed: invalid argument");
    assert_eq!(finding.location().unwrap().line, 19);
    assert_eq!(scene.check("log"), 99);
}

#[test]
fn the_runtimes_own_frames_do_not_hide_the_caller() {
    let template = "cudaError cudaMemcpyToSymbol<int>(int const&) in /usr/local/cuda/include/cuda_runtime.h:1312 [0x3] in lookup";
    let calls: [(&str, &[&str]); 4] = [
        (
            "cudaMemsetAsync",
            &["cudaMemsetAsync [0x1] in lookup", UPLOAD],
        ),
        ("cuMemcpyHtoD_v2", &[UPLOAD]),
        (
            "cudaMemcpyToSymbol",
            &[" [0x1] in libcudart.so.12", template, UPLOAD],
        ),
        (
            "cudaMemcpy",
            &[
                " [0x1] in ./stripped",
                "__libc_start_main [0x2] in libc.so.6",
            ],
        ),
    ];
    for (call, frames) in calls {
        let rank = MadeRank::with(&failed(call, frames));
        assert_eq!(kinds_in(&[rank]), [Kind::FailedCopy], "{call}");
    }
}

#[test]
fn a_librarys_copy_one_with_no_caller_and_any_other_call_are_notes() {
    let calls: [(&str, &[&str]); 4] = [
        (
            "cudaMemcpyAsync",
            &[
                "at::native::copy_kernel_cuda() [0x1] in libtorch_cuda.so",
                "step in train.py:9",
            ],
        ),
        ("cudaMemcpyAsync", &[" [0x1] in libcublas.so.12", UPLOAD]),
        ("cudaMemcpy", &[]),
        ("cudaHostRegister", &[UPLOAD]),
    ];
    for (call, frames) in calls {
        assert_eq!(
            kinds_in(&[MadeRank::with(&failed(call, frames))]),
            [],
            "{frames:?}"
        );
    }
}

#[test]
fn only_a_fault_in_its_own_process_takes_its_place() {
    let copy = failed("cudaMemcpy", &[UPLOAD]);
    let fault = overrun("k()", 3);
    for both in [format!("{copy}{fault}"), format!("{fault}{copy}")] {
        assert_eq!(kinds_in(&[MadeRank::with(&both)]), [Kind::OutOfBounds]);
    }
    assert_eq!(
        kinds_in(&[MadeRank::with(&fault), MadeRank::with(&copy)]),
        [Kind::OutOfBounds, Kind::FailedCopy]
    );
    assert_eq!(
        kinds_in(&[MadeRank::with(&format!("{RACE}{copy}"))]),
        [Kind::Race, Kind::FailedCopy]
    );
}

#[test]
fn a_known_copy_does_not_hide_another_call_or_line_in_its_function() {
    let mut scene = Scene::new();
    scene.write_log("copy", &failed("cudaMemcpy", &[UPLOAD]));
    scene.write_log("memset", &failed("cudaMemset", &[UPLOAD]));
    let on_two_lines =
        [UPLOAD, &UPLOAD.replace(":19", ":25")].map(|line| failed("cudaMemcpy", &[line]));
    scene.write_log("two", &on_two_lines.concat());
    scene.write_log("moved", &on_two_lines[1]);
    scene.know("copy");
    assert_eq!(
        ["copy", "moved", "memset", "two"].map(|log| scene.check(log)),
        [0, 0, 99, 99]
    );
}

#[test]
fn a_rule_for_any_failed_call_covers_it_too() {
    for kind in ["failed-copy", "api-error"] {
        let mut scene = Scene::new();
        scene.suppress(json!({ "kind": kind }));
        scene.write_log("log", &failed("cudaMemcpy", &[UPLOAD]));
        assert_eq!(scene.check("log"), 0, "{kind}");
    }
}

#[test]
fn a_known_or_suppressed_fault_hides_no_new_copy_in_its_process() {
    let copy = failed("cudaMemcpy", &[UPLOAD]);
    let fault = overrun("k()", 3);
    for both in [format!("{copy}{fault}"), format!("{fault}{copy}")] {
        let mut scene = Scene::new();
        scene.batch("fault", &[("a", MadeRank::with(&fault).exiting(1))]);
        scene.batch("both", &[("a", MadeRank::with(&both).exiting(1))]);
        scene.know("fault");
        assert_eq!(scene.check("both"), 99);
        scene.know("both");
        assert_eq!(scene.check("both"), 0);
        scene.options.earlier.baseline = None;
        scene.suppress(json!({ "kernel": "k" }));
        assert_eq!(scene.check("both"), 99);
    }
}
