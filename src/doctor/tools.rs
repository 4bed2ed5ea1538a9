//! Trying every sanitizer and cuda-gdb.

use super::observation::{Health, Observation};
use crate::knowledge::{Circumstances, GPUS, SANITIZER_BUGS, version};
use crate::os::cuda::Driver;
use crate::toolkit::Sanitizer;
use crate::toolkit::gpu::GpuListing;
use crate::{os, rundir, text};
use anyhow::Result;
use std::path::{Path, PathBuf};
use std::time::Duration;

const SANITIZER: &str = "sanitizer";
const DEBUGGER: &str = "cuda-gdb";

#[derive(Default)]
pub struct TriedSanitizers {
    pub observations: Vec<Observation>,
    /// The first that launches and suits the machine.
    pub in_use: Option<PathBuf>,
}

pub fn sanitizers(
    paths: &[PathBuf],
    listing: &GpuListing,
    driver: Option<&Driver>,
) -> TriedSanitizers {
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

pub fn debuggers(paths: &[PathBuf]) -> Vec<Observation> {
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
