//! `cutriage report` on what the user already has.

mod advice;
mod arrival;
mod files;
mod formats;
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
