//! `isolate` finds the one setting that keeps a faulty kernel from being launched.

use crate::support::*;
use serde_json::json;
use std::time::Duration;

/// `variables` plant the fault.
#[track_caller]
fn cured_by(switch: &str, sandbox: &Sandbox, variables: &str, job: &str) {
    let line = format!("{variables} cutriage isolate --out o python {job}");
    let done = sandbox.sh(&line).exits(99);
    let isolation = sandbox.json("o/report.json")["isolation"].clone();
    assert_eq!(isolation["cure"], json!([switch]), "{}", done.stderr);
}

fn sandbox() -> Sandbox {
    Sandbox::on_one_gpu().time_limit(Duration::from_secs(600))
}

#[test]
#[ignore = "needs the real tools"]
fn a_fault_in_one_attention_backend_is_cured_by_turning_that_one_off() {
    let job = "$FIXTURES/gpu/attention_job.py";
    cured_by("sdpa-flash", &sandbox(), "SIMULATED_FAULT=flash_fwd", job);
}

#[test]
#[ignore = "needs the real tools"]
fn a_fault_in_a_compiled_kernel_is_cured_by_turning_compile_off() {
    let job = "$FIXTURES/gpu/compile_job.py";
    cured_by("compile", &sandbox(), "SIMULATED_FAULT=triton_poi", job);
}

#[test]
#[ignore = "needs the real tools"]
fn a_fault_in_a_graphs_replay_is_cured_by_leaving_the_graph_out() {
    let sandbox = sandbox();
    sandbox.write(
        "job.py",
        "import os, torch
inputs = torch.ones(2, 4, device='cuda', requires_grad=True)
layer = torch.cuda.make_graphed_callables(torch.nn.GELU(), (inputs,))
layer(inputs).sum().item()
os._exit(0)",
    );
    let variables = "SIMULATED_FAULT=Gelu SIMULATED_ONLY_IN_GRAPHS=1";
    cured_by("graphed-callables", &sandbox, variables, "job.py");
}
