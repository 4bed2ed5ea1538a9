//! The active Python's torch, against this machine's driver and GPUs.

use super::observation::{Health, Observation};
use crate::base::os;
use crate::knowledge::{GPUS, version};
use crate::launch::toolkit::gpu::GpuListing;
use crate::launch::toolkit::python;
use crate::model::Gpu;
use serde::Deserialize;
use std::path::Path;
use std::time::Duration;

/// `get_arch_list` is empty without a usable GPU, which is just when it is needed.
const QUESTION: &str = "import json, torch
flags = getattr(getattr(torch, '_C', None), '_cuda_getArchFlags', lambda: '')()
print(json.dumps({'version': str(torch.__version__), 'cuda': torch.version.cuda, 'arches': (flags or '').split() or torch.cuda.get_arch_list()}))";

#[derive(Deserialize)]
struct TorchBuild {
    version: String,
    cuda: Option<String>,
    /// Such as `sm_90` and `compute_90`.
    arches: Vec<String>,
}

fn observe(health: Health, detail: impl Into<String>) -> Observation {
    Observation::new("torch", health, detail)
}

pub fn checks(listing: &GpuListing) -> Vec<Observation> {
    let Some(python) = python::active() else {
        return vec![observe(
            Health::Unknown,
            "unknown: there is no Python on PATH",
        )];
    };
    let Some(torch) = by_importing(&python).or_else(|| from_files(&python)) else {
        return vec![observe(
            Health::Unknown,
            format!("not installed in {}", python.display()),
        )];
    };
    let named = format!("{} in {}", torch.version, python.display());
    let Some(cuda) = torch.cuda else {
        let fix = "To check PyTorch jobs, install a CUDA build from pytorch.org.";
        return vec![
            observe(Health::Warning, format!("{named} is built without CUDA")).with_fix(fix),
        ];
    };
    let arches = if torch.arches.is_empty() {
        arches_of_wheel(&cuda)
    } else {
        torch.arches
    };
    let built_for = if arches.is_empty() {
        "unknown architectures".into()
    } else {
        arches.join(" ")
    };
    let mut checks = vec![observe(
        Health::Ok,
        format!("{named}, CUDA {cuda}, built for {built_for}"),
    )];
    if let Some(driver) = &listing.driver
        && let Some(needed) = GPUS.driver_needed(&cuda, driver)
    {
        let detail = format!("driver {driver} is too old for this wheel's CUDA {cuda}");
        let fix = format!(
            "Update the driver to {needed} or newer, or install a wheel for an older CUDA."
        );
        checks.push(observe(Health::Problem, detail).with_fix(fix));
    }
    for same_model in listing.gpus.chunk_by(|a, b| a.name == b.name) {
        checks.extend(against_gpu(&same_model[0], &cuda, &arches));
    }
    checks
}

fn by_importing(python: &Path) -> Option<TorchBuild> {
    let answer = os::output_of(
        &duct::cmd!(python, "-c", QUESTION),
        Duration::from_secs(120),
    )?;
    serde_json::from_str(answer.lines().next_back()?).ok()
}

fn from_files(python: &Path) -> Option<TorchBuild> {
    let mut about = python::describe(python);
    Some(TorchBuild {
        version: about.packages.remove("torch")?,
        cuda: about.torch_cuda,
        arches: Vec::new(),
    })
}

/// What PyTorch's own wheel for this CUDA is built for.
fn arches_of_wheel(cuda: &str) -> Vec<String> {
    let capabilities = GPUS.wheels.get(cuda).into_iter().flatten();
    capabilities
        .map(|capability| format!("sm_{}", capability.replace('.', "")))
        .collect()
}

fn against_gpu(gpu: &Gpu, cuda: &str, arches: &[String]) -> Vec<Observation> {
    let mut checks = Vec::new();
    let Some(capability) = &gpu.compute_capability else {
        return checks;
    };
    if !arches.is_empty() && !any_runs_on(arches, capability) {
        let detail = format!(
            "this wheel has no code for the {} (compute capability {capability})",
            gpu.name
        );
        checks.push(observe(Health::Problem, detail).with_fix(wheel_advice(capability)));
    }
    for pairing in &GPUS.reported {
        if pairing.capability == *capability && pairing.torch_cuda == cuda {
            checks.push(observe(Health::Warning, &pairing.message).with_fix(&pairing.fix));
        }
    }
    checks
}

fn wheel_advice(capability: &str) -> String {
    let mut wheels = Vec::new();
    for cuda in GPUS.wheels.keys() {
        if any_runs_on(&arches_of_wheel(cuda), capability) {
            wheels.push(format!("cu{}", cuda.replace('.', "")));
        }
    }
    if wheels.is_empty() {
        "Install a newer wheel.".into()
    } else {
        format!("Install a wheel that has it: {}.", wheels.join(", "))
    }
}

fn any_runs_on(arches: &[String], capability: &str) -> bool {
    arches.iter().any(|arch| runs_on(arch, capability))
}

/// Machine code for X.y runs on X.z from z = y on, and PTX on anything newer.
fn runs_on(arch: &str, capability: &str) -> bool {
    let (kind, number) = arch.split_once('_').unwrap_or_default();
    let Ok(number) = number.trim_end_matches(['a', 'f']).parse::<u32>() else {
        return false;
    };
    let built_for = vec![number / 10, number % 10];
    let gpu = version(capability);
    built_for <= gpu && (kind == "compute" || built_for[0] == gpu[0])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn machine_code_keeps_to_its_major_version_and_ptx_does_not() {
        let arches = ["sm_80", "sm_90a", "sm_75", "compute_75"];
        assert_eq!(
            arches.map(|arch| runs_on(arch, "8.6")),
            [true, false, false, true]
        );
    }
}
