//! All of `doctor`'s checks, in the order in which they are shown.

use super::observation::{Health, Observation};
use super::{machine, selftest, torch};
use crate::base::os::cuda::Driver;
use crate::base::{os, text};
use crate::knowledge::{Circumstances, GPUS, SANITIZER_BUGS, version};
use crate::launch::toolkit::gpu::GpuListing;
use crate::launch::toolkit::{CudaTool, Sanitizer, gpu};
use crate::model::Gpu;
use crate::rundir;
use anyhow::Result;
use serde::Serialize;
use std::path::{Path, PathBuf};
use std::time::Duration;

const SANITIZER: &str = "sanitizer";
const DEBUGGER: &str = "cuda-gdb";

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
    let sanitizers = sanitizers(&sanitizer_paths, &listing, driver.as_ref());
    checks.extend(sanitizers.observations);
    checks.extend(debuggers(&debugger_paths));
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

#[derive(Default)]
struct TriedSanitizers {
    observations: Vec<Observation>,
    /// The first that launches and suits the machine.
    in_use: Option<PathBuf>,
}

fn sanitizers(paths: &[PathBuf], listing: &GpuListing, driver: Option<&Driver>) -> TriedSanitizers {
    let mut tried = TriedSanitizers::default();
    if paths.is_empty() {
        let missing = Observation::new(
            SANITIZER,
            Health::Problem,
            "compute-sanitizer was not found",
        );
        let fix = "`cutriage doctor --install` fetches one, with no root.";
        tried.observations.push(missing.with_fix(fix));
    }
    for path in paths {
        match launched(path, driver) {
            Ok(sanitizer) => tried.add(&sanitizer, listing, driver),
            Err(error) => tried
                .observations
                .push(Observation::from_error(SANITIZER, &error)),
        }
    }
    for observation in &mut tried.observations {
        // A bad copy does no harm beside a good one.
        if tried.in_use.is_some() && observation.status == Health::Problem {
            observation.status = Health::Warning;
        }
    }
    tried
}

/// Without a driver no sanitizer can launch a program, so only its help is read.
fn launched(path: &Path, driver: Option<&Driver>) -> Result<Sanitizer> {
    let sanitizer = Sanitizer::read_help(path)?;
    if driver.is_some() {
        sanitizer.try_out()?;
    }
    Ok(sanitizer)
}

impl TriedSanitizers {
    fn add(&mut self, sanitizer: &Sanitizer, listing: &GpuListing, driver: Option<&Driver>) {
        let capabilities = listing.capabilities();
        let release = GPUS.release_name(&sanitizer.version);
        let named = format!(
            "{} ({release}) at {}",
            sanitizer.version,
            rundir::shown(&sanitizer.path)
        );
        let observe =
            |health, rest: &str| Observation::new(SANITIZER, health, format!("{named}{rest}"));
        if let Some(why) = GPUS.misfit(&sanitizer.version, listing.driver.as_deref(), &capabilities)
        {
            let fetch = "`cutriage doctor --install` fetches one that suits this GPU and driver.";
            let fix = GPUS.instead_of_a_sanitizer(&capabilities).unwrap_or(fetch);
            self.observations
                .push(observe(Health::Problem, &format!(": {why}")).with_fix(fix));
        } else if driver.is_none() {
            let unknown = ": whether it launches is unknown without a driver";
            self.observations.push(observe(Health::Unknown, unknown));
        } else if self.in_use.is_some() {
            self.observations.push(observe(Health::Ok, " launches"));
        } else {
            self.in_use = Some(sanitizer.path.clone());
            self.observations
                .push(observe(Health::Ok, " launches, and is the one in use"));
            self.observations.extend(known_bugs(sanitizer, listing));
        }
    }
}

/// What this release gets wrong on these GPUs, and which release cures it.
fn known_bugs(sanitizer: &Sanitizer, listing: &GpuListing) -> Option<Observation> {
    let machine = Circumstances {
        sanitizer: Some(sanitizer.version.clone()),
        capabilities: listing.capabilities(),
        conditions: Vec::new(),
    };
    let bugs = SANITIZER_BUGS.cured_by_an_upgrade(&machine);
    let fixes = bugs.iter().filter_map(|bug| bug.fixed_in.as_deref());
    let cure = fixes.max_by_key(|release| version(release))?;
    let summaries: Vec<&str> = bugs.iter().map(|bug| bug.summary.as_str()).collect();
    let detail = format!(
        "this release has {}: {}",
        text::count(bugs.len(), "known bug"),
        summaries.join("; ")
    );
    let mut fix = format!(
        "The sanitizer of {} has none of them",
        GPUS.release_name(cure)
    );
    match GPUS.misfit(cure, listing.driver.as_deref(), &machine.capabilities) {
        Some(why) => fix += &format!(", but {why}."),
        None => fix += ". `cutriage doctor --install` fetches it, and --sanitizer chooses it.",
    }
    Some(Observation::new(SANITIZER, Health::Warning, detail).with_fix(fix))
}

fn debuggers(paths: &[PathBuf]) -> Vec<Observation> {
    if paths.is_empty() {
        let fix = "Only --profile gdb needs it; core dumps are read without it. \
                   `cutriage doctor --install --with conda` fetches it.";
        return vec![Observation::new(DEBUGGER, Health::Warning, "not found").with_fix(fix)];
    }
    paths.iter().map(|path| debugger(path)).collect()
}

fn debugger(path: &Path) -> Observation {
    let ask = |words: &[&str]| {
        os::output_of(&duct::cmd(path, words), Duration::from_secs(60)).unwrap_or_default()
    };
    let banner = ask(&["--version"]);
    let release = debugger_release(&banner).unwrap_or("version unknown");
    let named = format!("{release} at {}", rundir::shown(path));
    let trial = ask(&["-nx", "-q", "-batch", "-ex", "run", "--args", "/bin/true"]);
    if trial.contains("exited normally") {
        return Observation::new(DEBUGGER, Health::Ok, format!("{named} launches"));
    }
    let fix = "In a container, add --cap-add SYS_PTRACE. \
               Otherwise `cutriage doctor --install --with conda` fetches another.";
    Observation::new(
        DEBUGGER,
        Health::Warning,
        format!("{named} cannot start a program"),
    )
    .with_fix(fix)
}

fn debugger_release(banner: &str) -> Option<&str> {
    let found =
        text::regex!(r"([0-9]+\.[0-9]+) release|cuda-gdb ([0-9]+\.[0-9]+)").captures(banner)?;
    Some(found.get(1).or(found.get(2))?.as_str())
}
