//! The default settings do not break a healthy job.

use crate::support::*;

const NCCL_KERNEL: &str = "ncclDevKernel_Broadcast_RING_LL";

#[test]
#[ignore = "needs the real tools"]
fn every_real_sanitizer_accepts_the_flags_that_leave_nccl_out_beside_a_filter() {
    for (release, flag) in [
        ("12.1", "--kernel-regex-exclude"),
        ("13.2", "--kernel-name-exclude"),
        ("13.5", "--kernel-name-exclude"),
    ] {
        let sandbox = Sandbox::with_sanitizer(release);
        sandbox
            .sh("cutriage --out o --kernel Kernel true")
            .exits(98);
        let report = sandbox.json("o/report.json");
        assert_eq!(report["ranks"][0]["injected"], true, "{release}");
        let flags = report["run"]["sanitizer_flags"].to_string();
        assert!(
            flags.contains(&format!(r#""{flag}","kns=ncclDevKernel""#)),
            "{flags}"
        );
    }
}

#[test]
fn nccl_is_left_out_and_the_report_says_so() {
    let done = Sandbox::with_stand_in().sh(&format!("cutriage gpu fault {NCCL_KERNEL}"));
    done.exits(0)
        .says("NCCL's kernels are left out")
        .says("--all-kernels");
}

#[test]
fn nccl_is_checked_when_it_is_asked_for() {
    let sandbox = Sandbox::with_stand_in();
    for option in ["--all-kernels", "--kernel nccl"] {
        let done = sandbox.sh(&format!("cutriage {option} gpu fault {NCCL_KERNEL}"));
        done.exits(99).omits("left out");
    }
}

#[test]
fn a_lone_process_blocks_its_launches_only_if_it_sees_at_most_one_gpu() {
    let sandbox = Sandbox::with_stand_in();
    sandbox.program("job", "echo blocking=$CUDA_LAUNCH_BLOCKING.; gpu ok");
    sandbox
        .sh("CUDA_VISIBLE_DEVICES=0,1 cutriage job")
        .says("blocking=.");
    sandbox
        .sh("CUDA_VISIBLE_DEVICES=1 cutriage job")
        .says("blocking=1.");
}

#[test]
fn ranks_on_one_node_block_their_launches_however_many_gpus_they_see() {
    let sandbox = Sandbox::with_stand_in().env("CUDA_VISIBLE_DEVICES", "0,1");
    sandbox.program("job", "echo blocking=$CUDA_LAUNCH_BLOCKING.; gpu ok");
    let rank = "RANK=0 LOCAL_RANK=0 WORLD_SIZE=2 LOCAL_WORLD_SIZE=2";
    sandbox
        .sh(&format!("{rank} cutriage rank --out o job"))
        .says("blocking=1.");
}

#[test]
fn a_dry_run_says_why_launches_will_not_block() {
    let sandbox = Sandbox::new().env("CUDA_VISIBLE_DEVICES", "0,1");
    let done = sandbox.sh("cutriage --dry-run python train.py").exits(0);
    done.says("one process that drives several GPUs")
        .omits("CUDA_LAUNCH_BLOCKING=1");
}

#[test]
fn vllm_keeps_the_cache_unless_the_user_says_otherwise_and_the_verdict_says_so() {
    let sandbox = Sandbox::with_stand_in();
    sandbox.program(
        "vllm",
        "echo no_cache=$PYTORCH_NO_CUDA_MEMORY_CACHING. >&2; gpu ok",
    );
    sandbox
        .sh("cutriage vllm serve model")
        .exits(0)
        .says("no_cache=.")
        .says("CLEAN  No GPU fault was found, but tensors were pooled")
        .says("--enforce-eager and --kv-cache-memory-bytes");
    sandbox
        .sh("PYTORCH_NO_CUDA_MEMORY_CACHING=1 cutriage vllm serve model")
        .exits(0)
        .says("no_cache=1.")
        .omits("pooled");
}

#[test]
fn sglang_is_given_time_and_its_watchdog_is_owned_up_to() {
    let sandbox = Sandbox::with_stand_in();
    sandbox.program(
        "sglang",
        "gpu ok; echo $SGLANG_WARMUP_TIMEOUT $SGLANG_HEALTH_CHECK_TIMEOUT
         echo '[2030-01-05 10:00:00 TP0] Scheduler watchdog timeout (self.watchdog_timeout=300, self.soft=False)'; exit 1",
    );
    sandbox
        .sh("cutriage sglang serve")
        .exits(1)
        .says("86400 86400")
        .says("this may be our doing. Give SGLang --watchdog-timeout");
}

#[test]
fn initcheck_with_a_filter_is_warned_of_only_before_cuda_13_5() {
    let line = "cutriage --profile initcheck --kernel sum true";
    let warning = "warning: before CUDA 13.5, initcheck does not see writes by kernels";
    Sandbox::with_any_sanitizer("13.2").sh(line).says(warning);
    Sandbox::with_any_sanitizer("13.5")
        .sh(line)
        .omits("initcheck does not see");
}

#[test]
#[ignore = "needs the real tools"]
fn a_site_script_is_tried_again_when_its_sanitizer_changes() {
    let sandbox = Sandbox::with_sanitizer("12.1");
    sandbox.program("site", "exec \"$LOADED/bin/compute-sanitizer\" \"$@\"");
    for release in ["12.1", "13.2"] {
        let loaded = tool(&format!("sanitizer-{release}"));
        let done = sandbox.sh(&format!("LOADED={loaded} cutriage --sanitizer site true"));
        done.exits(98).says(&format!("CUDA {release}"));
    }
}

#[test]
fn an_initcheck_finding_says_when_it_may_be_false() {
    let sandbox = Sandbox::with_stand_in().env("STAND_IN_WRITES", "text");
    let record = "========= Uninitialized __global__ memory read of size 4 bytes
=========     at sum(float *)+0x70 in sum.cu:9
=========     by thread (0,0,0) in block (0,0,0)
=========     Address 0x7f3a1c000400
=========";
    sandbox.program(
        "job",
        &format!("gpu ok; echo '{record}' >>\"$STAND_IN_LOG\""),
    );
    let check = |options: &str| {
        sandbox
            .sh(&format!("cutriage --profile initcheck {options} job"))
            .exits(99)
    };
    check("").omits("may be false");
    check("--kernel sum").says("caution  it may be false: before CUDA 13.5");
    let on_two_ranks = check(&format!("{} --no-python", torchrun(2)));
    on_two_ranks
        .says("caution  it may be false: initcheck does not see writes to memory that is shared");
}

#[test]
fn a_logged_over_read_by_nccl_says_that_it_may_be_false() {
    let log = format!(
        "========= Invalid __global__ read of size 16 bytes
=========     at {NCCL_KERNEL}(ncclDevKernelArgsStorage<4096>)+0x70
=========     by thread (0,0,0) in block (0,0,0)
=========     Address 0x7f3a1c000400 is out of bounds
"
    );
    let sandbox = Sandbox::new();
    let report = sandbox.write("old.log", log).report("old.log");
    let caveats = report["findings"][0]["caveats"].to_string();
    assert!(
        caveats.contains("NCCL reads whole words on purpose"),
        "{caveats}"
    );
}

#[test]
fn ranks_that_cannot_be_told_apart_are_refused_before_the_launch() {
    let sandbox = Sandbox::new();
    sandbox
        .sh("cutriage --ranks 1 touch started")
        .exits(125)
        .says("--ranks needs a launcher");
    assert!(!sandbox.cwd.join("started").exists());
}
