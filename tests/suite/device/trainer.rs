//! A Hugging Face Trainer on two NCCL ranks, under `cutriage accelerate launch` with no option.

use super::planted_finding;
use crate::support::*;
use serde_json::json;

fn train(sandbox: &Sandbox) -> Done {
    let port = free_port();
    sandbox.sh(&format!(
        "SIMULATED_LOG=device.log cutriage --out o accelerate launch --multi_gpu --num_processes 2 --num_machines 1 \
         --mixed_precision no --dynamo_backend no --main_process_ip 127.0.0.1 --main_process_port {port} \
         $FIXTURES/gpu/trainer_job.py"
    ))
}

#[test]
#[ignore = "needs the real tools"]
fn a_healthy_trainer_is_clean_and_each_rank_uses_only_its_own_gpu() {
    let sandbox = Sandbox::on_device();
    train(&sandbox)
        .exits(0)
        .says("after 6 steps on 2 ranks")
        .says("CLEAN  No GPU fault was found\n")
        .says("2 of 2 ranks");
    sandbox
        .sh("grep -c ncclDevKernel_AllReduce device.log && grep context device.log | sort")
        .exits(0)
        .says("\nrank 0: context 0\nrank 1: context 1\n")
        .omits("rank 1: context 0");
}

#[test]
#[ignore = "needs the real tools"]
fn a_fault_in_the_trainer_is_named_with_its_rank_kernel_address_and_line() {
    let sandbox = Sandbox::on_device()
        .env("SIMULATED_FAULT", "vectorized_layer_norm_kernel")
        .env("SIMULATED_RANK", "1")
        .env("SIMULATED_SKIP", "12");
    train(&sandbox)
        .exits(99)
        .says("kernel   vectorized_layer_norm_kernel")
        .says("first    rank 1");
    let finding = planted_finding(&sandbox);
    assert_eq!(finding["ranks"], json!([1]));
    assert_eq!(finding["source"]["line"], 3);
    let line = &finding["caller"]["source"]["line"];
    sandbox
        .sh(&format!("sed -n {line}p $FIXTURES/gpu/trainer_job.py"))
        .says("trainer.train()");
}
