//! All of `doctor`'s checks, in the order in which they are shown.

use super::observation::{Health, Observation};
use super::{machine, selftest, tools, torch};
use crate::model::Gpu;
use crate::os;
use crate::toolkit::{CudaTool, gpu};
use anyhow::Result;
use serde::Serialize;
use std::path::{Path, PathBuf};

#[derive(Debug, Serialize)]
pub struct Diagnosis {
    pub schema: u32,
    /// This machine can check a job.
    pub ready: bool,
    pub driver: Option<String>,
    pub gpus: Vec<Gpu>,
    /// The one that `run` would use.
    pub sanitizer: Option<PathBuf>,
    pub checks: Vec<Observation>,
}

pub fn diagnose(sanitizer: Option<&Path>, cuda_gdb: Option<&Path>) -> Result<Diagnosis> {
    let sanitizer_paths = copies_of(CudaTool::Sanitizer, sanitizer)?;
    let debugger_paths = copies_of(CudaTool::Debugger, cuda_gdb)?;
    let listing = gpu::list();
    let driver = os::cuda::Driver::load().ok();

    let mut checks = vec![machine::driver(driver.as_ref(), &listing)];
    checks.extend(machine::gpus(&listing));
    checks.extend(machine::health(&listing));
    checks.extend(machine::wsl());
    let sanitizers = tools::sanitizers(&sanitizer_paths, &listing, driver.as_ref());
    checks.extend(sanitizers.observations);
    checks.extend(tools::debuggers(&debugger_paths));
    checks.extend(torch::checks(&listing));

    let has_gpu = !listing.gpus.is_empty() || gpu::any_visible();
    let test = match &sanitizers.in_use {
        Some(sanitizer) if has_gpu => self_test(sanitizer),
        _ => Observation::new(
            "self-test",
            Health::Unknown,
            "not run: it needs a GPU and a working sanitizer",
        ),
    };
    let ready = test.status == Health::Ok;
    checks.push(test);
    Ok(Diagnosis {
        schema: 1,
        ready,
        driver: listing.driver,
        gpus: listing.gpus,
        sanitizer: sanitizers.in_use,
        checks,
    })
}

fn copies_of(tool: CudaTool, named: Option<&Path>) -> Result<Vec<PathBuf>> {
    match named {
        Some(path) => Ok(vec![tool.named(path)?]),
        None => Ok(tool.candidates()),
    }
}

fn self_test(sanitizer: &Path) -> Observation {
    match selftest::run(Some(sanitizer)) {
        Ok(_) => {
            let detail =
                "a planted out-of-bounds write came back with the right kernel and address";
            Observation::new("self-test", Health::Ok, detail)
        }
        Err(error) => {
            let fix = "Check that nvidia-smi works here, that CUDA_VISIBLE_DEVICES names a GPU, \
                       and that no profiler or debugger is attached to it.";
            Observation::new("self-test", Health::Problem, format!("{error:#}")).with_fix(fix)
        }
    }
}
