//! What a report says about whose fault it is, and what to do next. The snapshots hold the exact words.

use crate::support::*;
use serde_json::{Value, json};

fn report_on(log: &str) -> Value {
    Sandbox::new().report(&format!("$FIXTURES/logs/{log}.log"))
}

fn text_on(log: &str) -> Done {
    Sandbox::new()
        .sh(&format!("cutriage report - <$FIXTURES/logs/{log}.log"))
        .exits(0)
}

#[test]
fn each_runtime_gives_the_place_of_its_error() {
    for (log, place) in [
        ("openacc", "advect.f90:97 in advect_scalar"),
        ("amrex", "AMReX_GpuDevice.cpp:702"),
        ("julia-error", "grid.jl:55 in relax!"),
        ("julia-exception", "heat.jl:8"),
        ("llama-cpp", "ggml-cuda.cu:2410"),
        ("paddle", "cross_entropy_kernel.cu:998"),
        ("warp", "cloth.py:140 in substep"),
        ("traceback-after", "detect.py:63 in evaluate"),
    ] {
        text_on(log).says(place);
    }
}

#[test]
fn a_launchers_traceback_after_an_error_is_not_its_place() {
    let log = "CUDA error: misaligned address\nTraceback (most recent call last):\n  File \"/job/submit.py\", line 4, in <module>\nsubprocess.CalledProcessError: Command failed\n";
    assert_eq!(
        Sandbox::new().write("log", log).report("log")["findings"][0]["caller"],
        json!(null)
    );
}

#[test]
fn amrex_gives_its_rank() {
    assert_eq!(report_on("amrex")["findings"][0]["ranks"], json!([6]));
}

#[test]
fn prose_gives_no_finding_and_no_symptom() {
    let report = report_on("prose");
    assert_eq!([&report["findings"], &report["warnings"]], [&json!([]); 2]);
}

#[test]
fn a_log_with_no_fault_is_not_called_all_clear() {
    text_on("prose").says("not an all-clear");
}

#[test]
fn an_invalid_free_is_a_finding_that_explains_no_later_error() {
    let sandbox = Sandbox::new();
    sandbox
        .sh("cat $FIXTURES/logs/invalid-free.log $FIXTURES/logs/cupy.log >log")
        .exits(0);
    assert_eq!(
        each(&sandbox.report("log")["findings"], "kind"),
        json!(["invalid-free", "misaligned"])
    );
}

#[test]
fn only_calls_that_failed_after_the_fault_are_its_aftermath() {
    let report = report_on("failed-call-first");
    assert_eq!(
        each(&report["aftermath"], "summary"),
        json!(["cudaDeviceSynchronize returned cudaErrorUnknown"])
    );
}

#[test]
fn xids_are_counted_by_event() {
    assert_eq!(
        each(&report_on("xid-13-twice")["findings"], "count"),
        json!([2])
    );
}

#[test]
fn xid_lines_without_times_are_still_counted_by_event() {
    let sandbox = Sandbox::new();
    sandbox
        .sh("sed 's/^.*NVRM/NVRM/' $FIXTURES/logs/xid-13-twice.log | grep -v ': 43,' >log")
        .exits(0);
    assert_eq!(
        each(&sandbox.report("log")["findings"], "count"),
        json!([2])
    );
}

#[test]
fn a_nonfatal_xid_neither_condemns_the_gpu_nor_hides_the_fault() {
    let report = report_on("xid-nonfatal");
    assert_eq!(
        json!([
            each(&report["findings"], "xid"),
            report["gpus"][0]["suspicion"]
        ]),
        json!([[31], null])
    );
}

#[test]
fn a_librarys_kernel_is_named_by_its_outermost_operator_and_package() {
    let finding = &report_on("torch-operator")["findings"][0];
    assert_eq!(
        json!([
            finding["owner"],
            finding["package"],
            finding["library_call"]
        ]),
        json!(["library", "torch", "aten::embedding"])
    );
}

#[test]
fn the_operation_has_the_innermost_line_outside_pytorch() {
    let operation = &report_on("torch-operator")["findings"][0]["operation"];
    assert_eq!(
        json!([operation["name"], operation["source"]["line"]]),
        json!(["aten::embedding", 860])
    );
}

#[test]
fn an_inductor_kernel_points_to_its_file_and_fused_operators() {
    let file = format!("torchinductor_me/ab/c{}.py", "a".repeat(51));
    let kernel = "triton_poi_fused_gather_mul_0";
    let sandbox = Sandbox::new();
    sandbox.write(&file, format!("# Source Nodes: [x], Original ATen: [aten.gather, aten.mul]\n{kernel} = async_compile.triton()\n"));
    sandbox.write(
        "log",
        format!("========= Invalid __global__ read of size 4 bytes\n=========     at {kernel}+0x10\n=========     Host Frame: call in {file}:2\n"),
    );
    sandbox
        .sh("cutriage report log")
        .says(&format!("aten.gather and aten.mul, in {file}"));
}

#[test]
fn the_next_step_drops_a_misplaced_sanitizer_flag() {
    let log = "$ compute-sanitizer accelerate launch t.py --launch-timeout 0 --lr 1\n";
    assert_eq!(
        Sandbox::new().write("log", log).report("log")["next"],
        "cutriage accelerate launch t.py --lr 1"
    );
}

#[test]
fn the_next_step_keeps_the_tool_that_the_user_chose() {
    let log = "$ compute-sanitizer --tool racecheck ./app\n";
    assert_eq!(
        Sandbox::new().write("log", log).report("log")["next"],
        "cutriage --profile racecheck ./app"
    );
}

#[test]
fn the_next_step_opens_the_users_line_in_a_real_shell() {
    let sandbox = Sandbox::new();
    sandbox
        .sh("sed 's,/srv/job,/srv/my job,' $FIXTURES/logs/shared-paste.log >log")
        .exits(0);
    let next = sandbox.report("log")["next"].as_str().unwrap().to_owned();
    assert_eq!(
        sandbox.sh(&format!("EDITOR='printf [%s]'; {next}")).stdout,
        "[+17][/srv/my job/transpose.cu]"
    );
}

#[test]
fn what_is_now_read_better_keeps_the_id_that_baselines_and_rules_hold() {
    for (log, id) in [
        ("triton-assert", "5c500d4c2052"),
        ("nvlink-226", "39f1ca56c495"),
        ("traceback-after", "4cdf63e3a66d"),
        ("julia-error", "4cdf63e3a66d"),
        ("failed-call-first", "fa4949d17183"),
        ("xid-13-twice", "abfa98305c90"),
    ] {
        assert_eq!(report_on(log)["findings"][0]["id"], id, "{log}");
    }
}

#[test]
fn a_job_that_died_of_an_exception_has_that_quoted_and_is_sent_to_its_line() {
    Sandbox::with_any_sanitizer("12.1")
        .write("job.py", "sizes = {}\nsizes['batch']\n")
        .sh("cutriage python job.py")
        .exits(1)
        .says("Failed     KeyError: 'batch'")
        .says("+2 job.py")
        .omits("Unchecked  no GPU is visible")
        .omits("racecheck");
}

#[test]
fn a_fault_whose_stack_passes_through_pytorch_leads_to_explain() {
    let sandbox = Sandbox::with_stand_in();
    sandbox.program(
        "job",
        "gpu fault scatter_rows /env/site-packages/torch/_ops.py 721; exit 1",
    );
    sandbox
        .sh("cutriage job")
        .exits(99)
        .says("Next       cutriage explain job");
}
