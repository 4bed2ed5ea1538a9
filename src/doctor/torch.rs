//! The active Python's torch, against this machine's driver and GPUs.

use super::{Check, Status};
use crate::knowledge::{GPUS, version};
use crate::os;
use crate::toolkit::gpu::Listing;
use crate::toolkit::python;
use serde::Deserialize;
use std::time::Duration;

/// `get_arch_list` is empty without a usable GPU, which is just when it is needed.
const QUESTION: &str = "import json, torch
flags = getattr(getattr(torch, '_C', None), '_cuda_getArchFlags', lambda: '')()
print(json.dumps({'version': str(torch.__version__), 'cuda': torch.version.cuda, 'arches': (flags or '').split() or torch.cuda.get_arch_list()}))";

#[derive(Deserialize)]
struct Torch {
    version: String,
    cuda: Option<String>,
    /// Such as `sm_90` and `compute_90`.
    arches: Vec<String>,
}

/// Machine code for X.y runs on X.z from z = y on, and PTX on anything newer.
fn runs_on(arch: &str, capability: &str) -> bool {
    let (kind, number) = arch.split_once('_').unwrap_or_default();
    let (Ok(number), [major, minor]) = (
        number.trim_end_matches(['a', 'f']).parse::<u32>(),
        &version(capability)[..],
    ) else {
        return false;
    };
    (number / 10, number % 10) <= (*major, *minor) && (kind == "compute" || number / 10 == *major)
}

pub fn checks(listing: &Listing) -> Vec<Check> {
    let Some(path) = python::active() else {
        return vec![Check::new(
            "torch",
            Status::Unknown,
            "unknown: there is no Python on PATH",
        )];
    };
    let answer = os::output_of(&duct::cmd!(&path, "-c", QUESTION), Duration::from_secs(120));
    let from_files = || {
        let mut about = python::describe(&path);
        Some(Torch {
            version: about.packages.remove("torch")?,
            cuda: about.torch_cuda,
            arches: Vec::new(),
        })
    };
    let Some(mut torch) = answer
        .and_then(|answer| serde_json::from_str(answer.lines().next_back()?).ok())
        .or_else(from_files)
    else {
        return vec![Check::new(
            "torch",
            Status::Unknown,
            format!("not installed in {}", path.display()),
        )];
    };
    let named = format!("{} in {}", torch.version, path.display());
    let Some(cuda) = torch.cuda else {
        return vec![
            Check::new(
                "torch",
                Status::Warning,
                format!("{named} is built without CUDA"),
            )
            .with_fix("To check PyTorch jobs, install a CUDA build from pytorch.org."),
        ];
    };
    if torch.arches.is_empty() {
        torch.arches = GPUS
            .wheels
            .get(&cuda)
            .into_iter()
            .flatten()
            .map(|capability| format!("sm_{}", capability.replace('.', "")))
            .collect();
    }
    let arches = if torch.arches.is_empty() {
        "unknown architectures".into()
    } else {
        torch.arches.join(" ")
    };
    let mut checks = vec![Check::new(
        "torch",
        Status::Ok,
        format!("{named}, CUDA {cuda}, built for {arches}"),
    )];
    if let Some((driver, needed)) = listing
        .driver
        .as_deref()
        .and_then(|driver| Some((driver, GPUS.driver_needed(&cuda, driver)?)))
    {
        let problem = Check::new(
            "torch",
            Status::Problem,
            format!("driver {driver} is too old for this wheel's CUDA {cuda}"),
        );
        checks.push(problem.with_fix(format!(
            "Update the driver to {needed} or newer, or install a wheel for an older CUDA."
        )));
    }
    for gpu in listing
        .gpus
        .chunk_by(|a, b| a.name == b.name)
        .map(|same| &same[0])
    {
        let Some(capability) = &gpu.compute_capability else {
            continue;
        };
        if !torch.arches.is_empty() && !torch.arches.iter().any(|arch| runs_on(arch, capability)) {
            let has_it = |built: &Vec<String>| {
                built
                    .iter()
                    .any(|arch| runs_on(&format!("sm_{}", arch.replace('.', "")), capability))
            };
            let wheels: Vec<String> = GPUS
                .wheels
                .iter()
                .filter(|(_, built)| has_it(built))
                .map(|(cuda, _)| format!("cu{}", cuda.replace('.', "")))
                .collect();
            let fix = if wheels.is_empty() {
                "Install a newer wheel.".into()
            } else {
                format!("Install a wheel that has it: {}.", wheels.join(", "))
            };
            checks.push(
                Check::new(
                    "torch",
                    Status::Problem,
                    format!(
                        "this wheel has no code for the {} (compute capability {capability})",
                        gpu.name
                    ),
                )
                .with_fix(fix),
            );
        }
        let reported = GPUS
            .reported
            .iter()
            .filter(|reported| reported.capability == *capability && reported.torch_cuda == cuda);
        checks.extend(reported.map(|reported| {
            Check::new("torch", Status::Warning, &reported.message).with_fix(&reported.fix)
        }));
    }
    checks
}
