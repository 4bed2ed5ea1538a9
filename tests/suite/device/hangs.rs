//! Jobs that hang in NCCL, with PyTorch's own backends, watchdogs and flight recorders.

use crate::hang::{interrupt, line, with_job};
use crate::support::*;
use serde_json::{Value, json};

/// With the backend that "nccl" means up to PyTorch 2.14.
fn legacy_nccl() -> Sandbox {
    with_job(Sandbox::on_device())
}

/// With the newest PyTorch, whose backend is nccl2. Its operators get no values, which a hang does not need.
fn nccl2() -> Sandbox {
    let sandbox = legacy_nccl();
    let load = "import ctypes\nctypes.CDLL('libcuda.so.1', ctypes.RTLD_GLOBAL)\n";
    let site = sandbox.cwd.join("site");
    sandbox.write("site/sitecustomize.py", load);
    sandbox
        .on_path(&tool("torch-newest/bin"))
        .env("PYTHONPATH", site.to_str().unwrap())
}

fn job(way: &str, ranks: u32) -> String {
    format!("{} train.py {way} nccl", torchrun(ranks))
}

/// The default profile blocks launches, so rank 0 never gets back from the launch of its collective.
fn the_missing_rank_is_named(sandbox: Sandbox, backend: &str) {
    interrupt(&sandbox, &job("sleeps", 2), 2)
        .says("HANG  Rank 1 never joined all_reduce #41")
        .says(&line("the sleeping line"))
        .says(&line("the waiting line"));
    assert!(
        sandbox
            .read("o/report.json")
            .contains("CUDA_LAUNCH_BLOCKING")
    );
    let waiting = &sandbox.json("o/report.json")["hang"]["groups"][1];
    assert_eq!(waiting["collective"]["backend"], backend);
}

#[test]
#[ignore = "needs the real tools"]
fn a_missing_rank_is_named_under_the_default_profile() {
    the_missing_rank_is_named(legacy_nccl(), "nccl");
}

#[test]
#[ignore = "needs the real tools"]
fn a_missing_rank_is_named_with_nccl2() {
    the_missing_rank_is_named(nccl2(), "nccl2");
}

#[test]
#[ignore = "needs the real tools"]
fn a_rank_that_calls_another_collective_is_named_under_the_default_profile() {
    interrupt(&legacy_nccl(), &job("broadcasts", 3), 3)
        .says("Rank 1 called broadcast #41, where the others called all_reduce #41");
}

#[test]
#[ignore = "needs the real tools"]
fn a_rank_that_is_slow_at_every_step_is_not_accused() {
    let sandbox = legacy_nccl();
    interrupt(&sandbox, &job("is-slow", 2), 2).says("still making progress");
    assert_eq!(sandbox.json("o/report.json")["hang"], Value::Null);
}

/// Runs the job with no cutriage, until its output has all of `last_words`. That output is then in `log`.
fn time_out(sandbox: &Sandbox, ranks: u32, last_words: &[&str]) {
    let _running = sandbox.start(&format!("exec {} &>output", job("times-out", ranks)));
    eventually("the watchdogs speak", || {
        let output = sandbox.read("output");
        last_words.iter().all(|words| output.contains(words))
    });
    sandbox.sh("cp output log").exits(0);
}

#[test]
#[ignore = "needs the real tools"]
fn the_watchdogs_lines_name_the_missing_rank_if_it_printed_one() {
    let sandbox = legacy_nccl();
    let last_words = [
        "Rank 0]  failure detected by watchdog",
        "Rank 2]  failure detected by watchdog",
        "Last enqueued NCCL work: 40",
    ];
    time_out(&sandbox, 3, &last_words);
    sandbox
        .sh("cutriage report --check log")
        .exits(98)
        .says("Rank 1 never joined all_reduce #41, which 2 ranks are waiting in");
    sandbox.sh("grep -v rank1 log >others").exits(0);
    let hang = &sandbox.report("others")["hang"];
    assert_eq!(json!([hang["suspects"], hang["unknown"]]), json!([[], [1]]));
}

#[test]
#[ignore = "needs the real tools"]
fn nccl2s_lines_give_the_ranks_that_timed_out() {
    let sandbox = nccl2();
    let last_words = [0, 2].map(|rank| format!("[rank={rank}][name=0] Operation timed out"));
    time_out(&sandbox, 3, &[&last_words[0], &last_words[1]]);
    sandbox
        .sh("cutriage report --check log")
        .exits(98)
        .says("Ranks 0 and 2 timed out in a collective");
    let hang = &sandbox.report("log")["hang"];
    assert_eq!(json!([hang["suspects"], hang["unknown"]]), json!([[], [1]]));
}

#[test]
#[ignore = "needs the real tools"]
fn the_gpu_suites_nccl_hangs_pass() {
    Sandbox::on_device()
        .env("SIMULATED_FAULT", "spin_kernel")
        .env("SIMULATED_ERROR", "never-ends")
        .sh(&format!("python {ROOT}/tests/gpu/run.py 'hang.nccl*'"))
        .exits(0)
        .says("\n2 passed in ");
}
