//! The device itself, with no cutriage, so that a failure here is not taken for the product's.

use crate::support::*;

#[test]
#[ignore = "needs the real tools"]
fn operators_collectives_and_replays_give_the_right_values() {
    let jobs = format!(
        "python $FIXTURES/gpu/graphs_job.py && {} $FIXTURES/gpu/nccl_job.py",
        torchrun(2)
    );
    let done = Sandbox::on_device().sh(&jobs).exits(0);
    assert_eq!(done.stdout.matches("job done").count(), 3);
}

#[test]
#[ignore = "needs the real tools"]
fn a_planted_fault_shows_at_the_next_wait_or_at_a_blocking_launch() {
    let sandbox = Sandbox::on_one_gpu().env("SIMULATED_FAULT", "tanh");
    sandbox.write(
        "job.py",
        "import torch\nx = torch.ones(8, device='cuda').tanh()\nx.cpu()\n",
    );
    sandbox
        .sh("python job.py")
        .exits(1)
        .says("job.py\", line 3")
        .says("an illegal memory access was encountered");
    sandbox
        .sh("CUDA_LAUNCH_BLOCKING=1 python job.py")
        .exits(1)
        .says("job.py\", line 2");
}
