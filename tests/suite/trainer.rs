//! A real transformers Trainer with DataLoader workers, on two CPU ranks under `accelerate launch`.

use crate::support::*;
use serde_json::json;
use std::sync::LazyLock;

/// `--multi_gpu` is what makes accelerate start several ranks, even with no GPU.
fn launch(sandbox: &Sandbox, prefix: &str, script: &str) -> Done {
    let port = free_port();
    sandbox.sh(&format!(
        "JOB_DEVICE=cpu ACCELERATE_USE_CPU=true {prefix} accelerate launch --multi_gpu --num_processes 2 \
         --num_machines 1 --mixed_precision no --dynamo_backend no --main_process_ip 127.0.0.1 \
         --main_process_port {port} {script}"
    ))
}

/// The job's last line, which has every digit of its loss.
#[track_caller]
fn result_line(done: &Done) -> String {
    match done
        .stdout
        .lines()
        .find(|line| line.starts_with("job done: loss "))
    {
        Some(line) => line.to_owned(),
        None => panic!("the job did not end in {}", done.output()),
    }
}

static WITHOUT_CUTRIAGE: LazyLock<String> = LazyLock::new(|| {
    let sandbox = Sandbox::with_sanitizer("12.1");
    let done = launch(&sandbox, "", "$FIXTURES/gpu/trainer_job.py");
    result_line(&done.exits(0).says("after 6 steps on 2 ranks"))
});

fn both_ranks_are_injected_and_train_as_before(version: &str) {
    let sandbox = Sandbox::with_sanitizer(version);
    // With no GPU the sanitizer never attaches, so the run is inconclusive.
    let done = launch(&sandbox, "cutriage --out o", "$FIXTURES/gpu/trainer_job.py")
        .exits(98)
        .says(&format!("CUDA {version}"));
    let ranks = &sandbox.json("o/report.json")["ranks"];
    assert_eq!(each(ranks, "injected"), json!([true, true]));
    assert_eq!(each(ranks, "exit_code"), json!([0, 0]));
    assert_eq!(result_line(&done), *WITHOUT_CUTRIAGE);
}

#[test]
#[ignore = "needs the real tools"]
fn both_ranks_are_injected_and_reach_the_same_loss_under_cuda_12_1() {
    both_ranks_are_injected_and_train_as_before("12.1");
}

#[test]
#[ignore = "needs the real tools"]
fn both_ranks_are_injected_and_reach_the_same_loss_under_cuda_13_2() {
    both_ranks_are_injected_and_train_as_before("13.2");
}

#[test]
#[ignore = "needs the real tools"]
fn both_ranks_are_injected_and_reach_the_same_loss_under_cuda_13_5() {
    both_ranks_are_injected_and_train_as_before("13.5");
}
