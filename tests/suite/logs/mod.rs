//! `cutriage report` on what the user already has.

mod advice;
mod arrival;
mod engines;
mod failures;
mod files;
mod formats;
mod hangs;
mod machines;
mod retry;
mod verdict;

use crate::support::*;
use serde_json::Value;

fn first_finding(report: &Value) -> String {
    let finding = &report["findings"][0];
    let source = finding["source"]["file"].as_str().map(|file| {
        format!(
            "{}:{}",
            file.rsplit('/').next().unwrap(),
            finding["source"]["line"]
        )
    });
    let parts = [
        finding["kind"].as_str(),
        finding["kernel"].as_str(),
        finding["address"].as_str(),
        source.as_deref(),
    ];
    parts.map(|part| part.unwrap_or("-")).join(" | ")
}

fn report_of(log: impl AsRef<[u8]>) -> Value {
    Sandbox::new().write("log", log).report("log")
}

fn text_of(log: impl AsRef<[u8]>) -> Done {
    Sandbox::new()
        .write("log", log)
        .sh("cutriage report log")
        .exits(0)
}

fn log_fixture(name: &str) -> String {
    std::fs::read_to_string(fixture(&format!("logs/{name}.log"))).unwrap()
}

/// A traceback through `files`, from the outermost, with `prefix` on each line.
fn traceback(prefix: &str, files: &[&str], exception: &str) -> String {
    let mut log = format!("{prefix}Traceback (most recent call last):\n");
    for file in files {
        log += &format!("{prefix}  File \"{file}\", line 7, in step\n{prefix}    work()\n");
    }
    log + &format!("{prefix}{exception}\n")
}

const ILLEGAL_ACCESS: &str = "RuntimeError: CUDA error: an illegal memory access was encountered";
const MEMCHECK_NEXT: &str = "cutriage YOUR_LAUNCH_COMMAND";
