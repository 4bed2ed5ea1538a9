//! `cutriage batch`.

pub mod ctest;
mod jobs;
mod pytest;
mod resume;
mod shards;
mod slurm;

use crate::support::*;
use serde_json::Value;

/// A `[[job]]`. Lines that follow it are its other keys.
fn job(name: &str, command: &str) -> String {
    format!("[[job]]\nname = '{name}'\ncommand = '''{command}'''\n")
}

/// One field of each job of the batch in `folder`.
#[track_caller]
fn of_jobs(sandbox: &Sandbox, folder: &str, field: &str) -> Value {
    each(
        &sandbox.json(&format!("{folder}/report.json"))["jobs"],
        field,
    )
}
