//! What a maintainer asks for first: the machine and the software.

use super::context::run_of;
use super::row::Row;
use crate::base::text::quote;
use crate::knowledge::GPUS;
use crate::model::{Environment, LAUNCH_BLOCKING, Python, Run};
use crate::report::Report;

/// Whatever was not recorded says "unknown".
fn row(label: &'static str, value: Option<String>) -> Row {
    Row::new(label, value.unwrap_or_else(|| "unknown".into()))
}

fn listed(items: impl IntoIterator<Item = String>, between: &str) -> Option<String> {
    let items: Vec<String> = items.into_iter().collect();
    if items.is_empty() {
        return None;
    }
    Some(items.join(between))
}

pub fn environment_rows(report: &Report) -> Vec<Row> {
    let environment = report.environment.clone().unwrap_or_default();
    let python = environment.python.clone().unwrap_or_default();
    let run = run_of(report);
    let sanitizer = run.and_then(|run| run.sanitizer.as_ref());
    let packages = python
        .packages
        .iter()
        .map(|(name, version)| format!("{name} {version}"));
    let system = [&environment.os, &environment.kernel, &environment.libc];
    vec![
        row("GPU", gpus(&environment)),
        row("Compute capability", capabilities(&environment)),
        row("Driver", environment.driver.clone()),
        row(
            "Sanitizer",
            sanitizer.map(|version| format!("{version} ({})", GPUS.release_name(version))),
        ),
        row(LAUNCH_BLOCKING, launch_blocking(&environment, run)),
        row("Python", python.version.clone()),
        row("torch", versions_of(&python, &["torch"])),
        row("torch's CUDA", python.torch_cuda.clone()),
        row("cuDNN", versions_of(&python, &["nvidia-cudnn", "cudnn"])),
        row("NCCL", versions_of(&python, &["nvidia-nccl", "nccl"])),
        row(
            "Triton",
            versions_of(&python, &["triton", "pytorch-triton"]),
        ),
        row("Packages", listed(packages, ", ")),
        row("OS", listed(system.into_iter().flatten().cloned(), ", ")),
        row("CPU", environment.cpu.clone()),
        row("Git commit", git_commit(&environment)),
        row("Variables", variables(&environment, run)),
    ]
}

fn gpus(environment: &Environment) -> Option<String> {
    let models = environment.gpus.chunk_by(|a, b| a.name == b.name);
    listed(
        models.map(|same| format!("{} x {}", same.len(), same[0].name)),
        ", ",
    )
}

fn capabilities(environment: &Environment) -> Option<String> {
    let known = environment
        .gpus
        .iter()
        .filter_map(|gpu| gpu.compute_capability.clone());
    let mut capabilities: Vec<String> = known.collect();
    capabilities.dedup();
    listed(capabilities, ", ")
}

/// NVIDIA's wheels have the CUDA series in their names, as in `nvidia-nccl-cu12`.
fn versions_of(python: &Python, names: &[&str]) -> Option<String> {
    let mut versions = Vec::new();
    for (package, version) in &python.packages {
        if names
            .iter()
            .any(|name| package == name || package.starts_with(&format!("{name}-cu")))
        {
            versions.push(version.clone());
        }
    }
    listed(versions, ", ")
}

fn launch_blocking(environment: &Environment, run: Option<&Run>) -> Option<String> {
    let ours = run.and_then(|run| {
        run.settings
            .iter()
            .find(|setting| setting.name == LAUNCH_BLOCKING)
    });
    match (ours, environment.variables.get(LAUNCH_BLOCKING)) {
        (Some(setting), _) if setting.value.is_empty() => Some("unset by cutriage".into()),
        (Some(setting), _) => Some(format!("{} (set by cutriage)", setting.value)),
        (None, Some(value)) => Some(value.clone()),
        (None, None) if run.is_some() => Some("not set".into()),
        (None, None) => None,
    }
}

fn git_commit(environment: &Environment) -> Option<String> {
    let tree = match environment.git_dirty {
        Some(true) => "dirty",
        Some(false) => "clean",
        None => "changes unknown",
    };
    Some(format!("{} ({tree})", environment.git_commit.as_ref()?))
}

fn variables(environment: &Environment, run: Option<&Run>) -> Option<String> {
    if environment.variables.is_empty() && run.is_some() {
        return Some("none that matter".into());
    }
    let assignments = environment
        .variables
        .iter()
        .map(|(name, value)| format!("{name}={}", quote(value)));
    listed(assignments, " ")
}
