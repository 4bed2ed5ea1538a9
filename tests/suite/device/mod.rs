//! PyTorch's real CUDA build, on the simulated device of tests/device.

mod aborts;
mod cache;
mod compile;
mod hangs;
mod isolate;
mod simulation;
mod trainer;

use crate::support::*;
use serde_json::Value;

/// The first finding in `o/report.json`, which must have the address of the fault in `device.log`.
#[track_caller]
fn planted_finding(sandbox: &Sandbox) -> Value {
    let finding = sandbox.json("o/report.json")["findings"][0].clone();
    let planted = format!(": fault {} ", finding["address"].as_str().unwrap());
    assert!(sandbox.read("device.log").contains(&planted), "{finding}");
    finding
}
