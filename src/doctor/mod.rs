//! Whether this machine can check a job, and what to do if it cannot.

pub mod install;
mod machine;
pub mod sample;
pub mod selftest;
mod torch;

use crate::knowledge::GPUS;
use crate::model::Gpu;
use crate::toolkit::{self, CUDA_GDB, SANITIZER, Sanitizer, gpu};
use crate::{os, rundir};
use serde::Serialize;
use std::path::{Path, PathBuf};
use std::time::Duration;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Ok,
    /// Worth fixing, but a job can still be checked.
    Warning,
    Problem,
    Unknown,
}

#[derive(Debug, Serialize)]
pub struct Check {
    pub name: &'static str,
    pub status: Status,
    pub detail: String,
    pub fix: Option<String>,
}

impl Check {
    fn new(name: &'static str, status: Status, detail: impl Into<String>) -> Check {
        Check {
            name,
            status,
            detail: detail.into(),
            fix: None,
        }
    }

    fn with_fix(self, fix: impl Into<String>) -> Check {
        Check {
            fix: Some(fix.into()),
            ..self
        }
    }

    /// Our errors have their fix on the second line.
    fn from_error(name: &'static str, status: Status, error: &anyhow::Error) -> Check {
        let message = format!("{error:#}");
        let (detail, fix) = message
            .split_once('\n')
            .map_or((message.as_str(), None), |(detail, fix)| {
                (detail, Some(fix.to_owned()))
            });
        Check {
            fix,
            ..Check::new(name, status, detail)
        }
    }
}

#[derive(Debug, Serialize)]
pub struct Diagnosis {
    pub schema: u32,
    /// This machine can check a job.
    pub ready: bool,
    pub driver: Option<String>,
    pub gpus: Vec<Gpu>,
    /// The one that `run` would use.
    pub sanitizer: Option<PathBuf>,
    pub checks: Vec<Check>,
}

fn found(tool: &str, flag: Option<&Path>) -> anyhow::Result<Vec<PathBuf>> {
    let name = if tool == SANITIZER {
        "--sanitizer"
    } else {
        "--cuda-gdb"
    };
    flag.map_or_else(
        || Ok(toolkit::candidates(tool)),
        |path| Ok(vec![toolkit::chosen(name, path)?]),
    )
}

/// Tries every sanitizer, and returns the first that launches and suits the machine.
fn sanitizers(
    paths: &[PathBuf],
    listing: &gpu::Listing,
    has_driver: bool,
    checks: &mut Vec<Check>,
) -> Option<PathBuf> {
    let (capabilities, first, mut chosen) = (gpu::capabilities(&listing.gpus), checks.len(), None);
    for path in paths {
        let tried = Sanitizer::read_help(path).and_then(|sanitizer| {
            if has_driver {
                sanitizer.try_out().map(|_| sanitizer)
            } else {
                Ok(sanitizer)
            }
        });
        checks.push(match tried {
            Err(error) => Check::from_error("sanitizer", Status::Problem, &error),
            Ok(sanitizer) => {
                let named = format!(
                    "{} ({}) at {}",
                    sanitizer.version,
                    GPUS.release_name(&sanitizer.version),
                    rundir::shown(path)
                );
                let instead = capabilities
                    .iter()
                    .find_map(|capability| GPUS.generation_of(capability)?.instead.as_deref());
                match GPUS.misfit(&sanitizer.version, listing.driver.as_deref(), &capabilities) {
                    Some(why) => Check::new(
                        "sanitizer",
                        Status::Problem,
                        format!("{named}: {why}"),
                    )
                    .with_fix(instead.unwrap_or(
                        "`cutriage doctor --install` fetches one that suits this GPU and driver.",
                    )),
                    None if !has_driver => Check::new(
                        "sanitizer",
                        Status::Unknown,
                        format!("{named}: whether it launches is unknown without a driver"),
                    ),
                    None => Check::new(
                        "sanitizer",
                        Status::Ok,
                        format!(
                            "{named} launches{}",
                            if chosen.get_or_insert(path) == &path {
                                ", and is the one in use"
                            } else {
                                ""
                            }
                        ),
                    ),
                }
            }
        });
    }
    if paths.is_empty() {
        checks.push(
            Check::new(
                "sanitizer",
                Status::Problem,
                "compute-sanitizer was not found",
            )
            .with_fix("`cutriage doctor --install` fetches one, with no root."),
        );
    }
    // A bad copy does no harm beside a good one.
    checks[first..]
        .iter_mut()
        .filter(|check| chosen.is_some() && check.status == Status::Problem)
        .for_each(|check| check.status = Status::Warning);
    chosen.cloned()
}

fn debugger(path: &Path) -> Check {
    let ask = |words: &[&str]| os::output_of(&duct::cmd(path, words), Duration::from_secs(60));
    let version = ask(&["--version"]).and_then(|said| {
        Some(
            crate::text::regex!(r"([0-9]+\.[0-9]+) release|cuda-gdb ([0-9]+\.[0-9]+)")
                .captures(&said)?
                .iter()
                .skip(1)
                .flatten()
                .next()?
                .as_str()
                .to_owned(),
        )
    });
    let named = format!(
        "{} at {}",
        version.as_deref().unwrap_or("version unknown"),
        rundir::shown(path)
    );
    match ask(&["-nx", "-q", "-batch", "-ex", "run", "--args", "/bin/true"]).filter(|said| said.contains("exited normally")) {
        Some(_) => Check::new(CUDA_GDB, Status::Ok, format!("{named} launches")),
        None => Check::new(CUDA_GDB, Status::Warning, format!("{named} cannot start a program"))
            .with_fix("In a container, add --cap-add SYS_PTRACE. Otherwise `cutriage doctor --install --with conda` fetches another."),
    }
}

pub fn diagnose(sanitizer: Option<&Path>, cuda_gdb: Option<&Path>) -> anyhow::Result<Diagnosis> {
    let (sanitizer_paths, debuggers) = (found(SANITIZER, sanitizer)?, found(CUDA_GDB, cuda_gdb)?);
    let listing = gpu::list();
    let driver = os::cuda::Driver::load().ok();
    let mut checks = vec![machine::driver(driver.as_ref(), &listing)];
    checks.extend(machine::gpus(&listing));
    checks.extend(machine::health(&listing));
    checks.extend(machine::wsl());
    let chosen = sanitizers(&sanitizer_paths, &listing, driver.is_some(), &mut checks);
    checks.extend(debuggers.iter().map(|path| debugger(path)));
    if debuggers.is_empty() {
        let fix = "Only --profile gdb needs it; core dumps are read without it. `cutriage doctor --install --with conda` fetches it.";
        checks.push(Check::new(CUDA_GDB, Status::Warning, "not found").with_fix(fix));
    }
    checks.extend(torch::checks(&listing));
    let has_gpu = !listing.gpus.is_empty() || gpu::any_visible();
    let tested = chosen
        .as_deref()
        .filter(|_| has_gpu)
        .map(|sanitizer| selftest::run(Some(sanitizer)));
    checks.push(match &tested {
        Some(Ok(_)) => Check::new("self-test", Status::Ok, "a planted out-of-bounds write came back with the right kernel and address"),
        Some(Err(error)) => Check::new("self-test", Status::Problem, format!("{error:#}"))
            .with_fix("Check that nvidia-smi works here, that CUDA_VISIBLE_DEVICES names a GPU, and that no profiler or debugger is attached to it."),
        None => Check::new("self-test", Status::Unknown, "not run: it needs a GPU and a working sanitizer"),
    });
    Ok(Diagnosis {
        schema: 1,
        ready: matches!(tested, Some(Ok(_))),
        driver: listing.driver,
        gpus: listing.gpus,
        sanitizer: chosen,
        checks,
    })
}
