//! The logs of vLLM and SGLang, and kernels that come from them and from other libraries.

use super::*;
use serde_json::json;

const SITE: &str = "/env/lib/python3.12/site-packages";

#[test]
fn an_engines_prefix_gives_a_rank_only_in_the_first_stage_and_replica() {
    for (prefix, ranks) in [
        ("[2030-01-05 10:00:00 DP0 PP0 TP3] ", json!([3])),
        (
            "[2030-01-05 10:00:00 ATTN_CP1 MOE_DP1 TP3 EP1] ",
            json!([3]),
        ),
        ("[2030-01-05 10:00:00 PP1 TP0] ", json!([])),
        ("[2030-01-05 10:00:00 DP1 TP0] ", json!([])),
        ("(Worker_DP0_TP2_DCP1_EP2 pid=9) ", json!([2])),
        ("(Worker_DP0_PP1_TP0 pid=9) ", json!([])),
        ("(Worker_PCP1_TP0 pid=9) ", json!([])),
    ] {
        let on_its_line = format!("{prefix}{ILLEGAL_ACCESS}\n");
        let on_the_heading = format!(
            "{prefix}failed: {}",
            traceback("", &["/job/a.py"], ILLEGAL_ACCESS)
        );
        for log in [on_its_line, on_the_heading] {
            assert_eq!(report_of(&log)["findings"][0]["ranks"], ranks, "{log}");
        }
    }
}

#[test]
fn sglangs_ordinary_exception_has_the_rank_of_its_heading() {
    let log = "[2030-01-05 10:00:00 TP2] Scheduler hit an exception: ".to_owned()
        + &traceback("", &["/job/a.py"], "KeyError: 4");
    text_of(log).says("Failed     rank 2: KeyError: 4");
}

#[test]
fn an_error_that_vllms_engine_relays_counts_only_if_the_workers_own_is_missing() {
    let own = traceback("(Worker_TP3 pid=9) ", &["/job/model.py"], ILLEGAL_ACCESS);
    let words = ILLEGAL_ACCESS.replace("CUDA error", "Worker failed with error 'CUDA error");
    let relayed = traceback("(EngineCore_DP0 pid=8) ", &["/job/executor.py"], &words);
    let alone = report_of(&own)["findings"].clone();
    assert_eq!(report_of(format!("{own}{relayed}"))["findings"], alone);
    assert_eq!(report_of(format!("{relayed}{own}"))["findings"], alone);
    assert_eq!(report_of(relayed)["verdict"], "fault");
}

#[test]
fn a_worker_that_vllm_gave_up_on_is_taken_for_stuck() {
    let exception = "TimeoutError: RPC call to sample_tokens timed out.";
    text_of(traceback(
        "(EngineCore pid=8) ",
        &["/job/executor.py"],
        exception,
    ))
    .says("a worker was stuck")
    .says("--silence-timeout");
}

#[test]
fn a_feature_on_the_stack_gets_that_engines_switch() {
    for (files, switch) in [
        (
            ["vllm/v1/worker/gpu_worker.py", "torch/cuda/graphs.py"],
            "--enforce-eager",
        ),
        (
            ["sglang/srt/managers/scheduler.py", "torch/cuda/graphs.py"],
            "--disable-decode-cuda-graph",
        ),
        (
            [
                "vllm/v1/worker/gpu_worker.py",
                "vllm/v1/spec_decode/eagle.py",
            ],
            "--speculative-config",
        ),
        (
            [
                "sglang/srt/managers/scheduler.py",
                "sglang/srt/speculative/a.py",
            ],
            "--speculative-algorithm",
        ),
    ] {
        let [outer, inner] = files.map(|file| format!("{SITE}/{file}"));
        text_of(traceback("", &[&outer, &inner], ILLEGAL_ACCESS)).says(switch);
        text_of(traceback("", &[&outer], ILLEGAL_ACCESS)).omits(switch);
    }
}

fn bad_access(kernel: &str, address: &str, host_frames: &[&str]) -> String {
    let mut log = format!(
        "========= Invalid __global__ read of size 4 bytes\n=========     at {kernel}+0x10\n=========     by thread (0,0,0) in block (0,0,0)\n=========     Address {address}\n"
    );
    for frame in host_frames {
        log += &format!("=========     Host Frame: {frame}\n");
    }
    log
}

const OVERRUN: &str = "0x7f0000001000 is out of bounds";

#[test]
fn a_librarys_kernel_is_known_by_its_namespace_or_its_arguments() {
    for (kernel, library) in [
        ("sglang::store_cache(int)", "SGLang"),
        ("void quantize<(ggml_type)8>(float *)", "ggml"),
        (
            "void cutlass::device_kernel<vllm::cutlass_3x_gemm<int>>(T1::Params)",
            "vLLM",
        ),
        ("void deep_gemm::sm90_fp8_gemm<(int)1>(int)", "DeepGEMM"),
    ] {
        assert_eq!(
            report_of(bad_access(kernel, OVERRUN, &[]))["findings"][0]["library"],
            library
        );
    }
}

#[test]
fn a_closed_librarys_kernel_gets_its_call_however_it_was_linked() {
    for module in ["libnppig.so.12", "app"] {
        let frames = [
            &format!("cudaError cudaLaunchKernel<char>(char const*) [0x1] in {module}"),
            &format!("nppiResize_8u_C3R_Ctx [0x2] in {module}"),
            "main [0x3] in app",
        ];
        text_of(bad_access("resize_rows(int)", OVERRUN, &frames))
            .says("wrong arguments to nppiResize_8u_C3R_Ctx")
            .says("from     main")
            .omits("-lineinfo");
    }
}

#[test]
fn a_users_wrapper_with_a_librarys_name_is_not_that_library() {
    let log = bad_access(
        "scale(int)",
        OVERRUN,
        &["cublasThenScale(float*) [0x2] in app"],
    );
    assert_eq!(report_of(log)["findings"][0]["owner"], "user");
}

#[test]
fn a_misaligned_address_next_to_zero_is_a_null_pointer() {
    text_of(bad_access("scale(int)", "0x6 is misaligned", &[]))
        .says("given a null pointer")
        .omits("sliced tensor");
}

#[test]
fn a_debuggers_exception_says_when_it_is_about_on_chip_memory() {
    for (exception, words) in [
        (
            "Warp Out-of-range Address",
            "Out-of-bounds access in shared or local memory",
        ),
        (
            "Cluster out of range address",
            "Out-of-bounds access in shared memory",
        ),
        ("Cluster target block not present", "cluster.sync()"),
    ] {
        text_of(format!(
            "CUDA Exception: {exception}\n#0  0x10 in tile<<<(2,1,1),(32,1,1)>>> ()\n"
        ))
        .says(words);
    }
}

#[test]
fn an_mbarriers_error_is_not_taken_for_a_divergent_barrier() {
    for error in ["Missing wait", "Missing init"] {
        text_of(format!(
            "========= Barrier error detected. {error}.\n=========     at pipe()+0x10 in k.cu:4\n"
        ))
        .says("mbarrier")
        .omits("inside a branch");
    }
}

#[test]
fn a_failed_check_of_sampling_points_to_nan() {
    for condition in ["val >= zero", "!(val < zero)", "sum > accZero"] {
        text_of(format!("Multinomial.cu:9: sample: block: [0,0,0], thread: [0,0,0] Assertion `{condition}` failed.\n")).says("first NaN");
    }
}

#[test]
fn a_spawned_workers_fault_is_placed_in_the_engine_and_leads_to_isolate() {
    let log = r#"Traceback (most recent call last):
  File "<string>", line 1, in <module>
  File "/usr/lib/python3.12/multiprocessing/spawn.py", line 122, in spawn_main
  File "/env/lib/python3.12/site-packages/vllm/v1/worker/gpu_worker.py", line 88, in execute_model
RuntimeError: CUDA error: an illegal memory access was encountered
"#;
    Sandbox::new()
        .write("log", log)
        .sh("cutriage report log")
        .says("gpu_worker.py:88")
        .says("Next       cutriage isolate")
        .omits("<string>");
}
