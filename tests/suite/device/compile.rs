//! Jobs under torch.compile.

use super::planted_finding;
use crate::support::*;

const JOB: &str = "python $FIXTURES/gpu/compile_job.py";

/// Runs a line, and gives the number of graphs that it replayed.
#[track_caller]
fn replays(sandbox: &Sandbox, line: &str, says: &str) -> usize {
    sandbox
        .sh(&format!(
            "rm -f device.log; SIMULATED_LOG=device.log {line}"
        ))
        .exits(0)
        .says(says);
    sandbox.read("device.log").matches(": replay").count()
}

#[test]
#[ignore = "needs the real tools"]
fn reduce_overhead_is_checked_with_its_graphs_and_no_check_changes_a_later_run() {
    let sandbox = Sandbox::on_one_gpu().env("JOB_MODE", "reduce-overhead");
    // Without the hook the cache stays off, so Inductor skips its graphs, and stores that it did.
    let unhooked = format!("cutriage --python-hook off {JOB}");
    assert_eq!(replays(&sandbox, &unhooked, "CLEAN"), 0);
    let plain = replays(&sandbox, JOB, "job done");
    assert!(plain > 0);

    let list_cache =
        "find $TORCHINDUCTOR_CACHE_DIR -name cutriage -prune -o -type f -printf '%p %T@\\n' | sort";
    let cache_before = sandbox.sh(list_cache).stdout;
    let checked = format!("cutriage {JOB}");
    assert_eq!(
        replays(&sandbox, &checked, "but tensors were pooled"),
        plain
    );
    assert_eq!(sandbox.sh(list_cache).stdout, cache_before);

    sandbox
        .sh(&format!(
            "SIMULATED_LOG=device.log SIMULATED_FAULT=triton_poi SIMULATED_ONLY_IN_GRAPHS=1 cutriage --out o {JOB}"
        ))
        .exits(99)
        .says("kernel   triton_poi_fused")
        .says("compile_job.py:16 in <module>");
    planted_finding(&sandbox);
}

#[test]
#[ignore = "needs the real tools"]
fn a_compiled_job_with_no_graphs_keeps_the_cache_off_and_its_log_gives_the_users_line() {
    let sandbox = Sandbox::on_one_gpu();
    sandbox
        .sh(&format!("cutriage {JOB}"))
        .exits(0)
        .says("CLEAN  No GPU fault was found\n");
    sandbox
        .sh(&format!(
            "SIMULATED_FAULT=triton_poi CUDA_LAUNCH_BLOCKING=1 {JOB} 2> job.log"
        ))
        .exits(1);
    assert!(sandbox.read("job.log").contains("in launcher"));
    let finding = &sandbox.report("job.log")["findings"][0];
    assert_eq!(finding["caller"]["source"]["line"], 16);
    assert!(
        finding["variant"]
            .as_str()
            .unwrap()
            .contains("compile_job.py")
    );
}
