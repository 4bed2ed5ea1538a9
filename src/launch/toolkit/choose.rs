//! Choosing a sanitizer, by a real launch. Several releases answer --version and never run a program.

use super::find::CudaTool;
use super::gpu;
use super::sanitizer::{PATIENCE, Sanitizer, broken};
use crate::base::os::process;
use crate::base::{os, text};
use crate::knowledge::GPUS;
use crate::rundir;
use anyhow::{Result, anyhow, bail};
use serde::{Deserialize, Serialize};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

/// The hidden command that the trial launch runs.
pub const PROBE: &str = "__probe";

/// A trial launch that worked. A change in one of the libraries that it loaded voids it.
#[derive(Serialize, Deserialize)]
struct Proof {
    sanitizer: Sanitizer,
    libraries: Vec<StampedFile>,
}

#[derive(Serialize, Deserialize)]
struct StampedFile {
    path: PathBuf,
    stamp: String,
}

impl Sanitizer {
    /// The sanitizer that the user named, or the first one found that works and suits the GPUs.
    pub fn choose(named: Option<&Path>) -> Result<Sanitizer> {
        if let Some(path) = named {
            return proven(&CudaTool::Sanitizer.named(path)?);
        }
        let candidates = CudaTool::Sanitizer.candidates();
        let capabilities = if candidates.len() > 1 {
            gpu::cached_capabilities()
        } else {
            Vec::new()
        };
        let driver = gpu::kernel_driver_version();
        let mut first_misfit = None;
        let mut first_error = None;
        for path in &candidates {
            match proven(path) {
                Ok(found) => {
                    if GPUS
                        .misfit(&found.version, driver.as_deref(), &capabilities)
                        .is_none()
                    {
                        return Ok(found);
                    }
                    first_misfit.get_or_insert(found);
                }
                Err(error) => {
                    first_error.get_or_insert(error);
                }
            }
        }
        match (first_misfit, first_error) {
            // The tables may be wrong, so one that launches is worth a try.
            (Some(misfit), _) => Ok(misfit),
            (None, Some(error)) => Err(error),
            (None, None) => bail!(
                "compute-sanitizer was not found on {} (looked in CUDA_HOME, PATH, the active conda or pip environment and /usr/local/cuda*).\n\
                 `cutriage doctor --install` fetches one with no root, or name yours with --sanitizer",
                os::host_name()
            ),
        }
    }

    /// Launches cutriage under this sanitizer, and returns the sanitizer's and the driver's libraries that it loaded.
    pub fn try_out(&self) -> Result<Vec<PathBuf>> {
        let folder = os::temporary_folder()?;
        let answer = folder.path().join("answer");
        let flags = self.arguments(&Sanitizer::fixed_flags())?;
        let mut arguments: Vec<OsString> = flags.into_iter().map(OsString::from).collect();
        arguments.extend(self.output_flags(folder.path()));
        arguments.extend([os::own_path()?.into(), PROBE.into(), answer.clone().into()]);
        let output = os::capture(&duct::cmd(&self.path, arguments), PATIENCE)?;

        let what = match rundir::read_json::<LoadedLibraries>(&answer) {
            Ok(LoadedLibraries {
                sanitizer: Some(library),
                driver,
            }) => {
                let mut libraries = vec![library];
                libraries.extend(driver);
                return Ok(libraries);
            }
            Ok(_) => "starts a program but does not load itself into it",
            Err(_) => "never starts the program that it is given",
        };
        let mut said = std::fs::read(folder.path().join(rundir::SANITIZER_LOG)).unwrap_or_default();
        if let Some(output) = output {
            said.extend(output.stderr);
            said.extend(output.stdout);
        }
        Err(self.failure(what, &String::from_utf8_lossy(&said)))
    }

    /// The likeliest cause of a failed trial, in which the sanitizer `said` this.
    fn failure(&self, what: &str, said: &str) -> anyhow::Error {
        if os::cuda::Driver::load().is_err() {
            return anyhow!(
                "{} has no NVIDIA driver library (libcuda.so.1), and without it every program crashes under the sanitizer.\n{}",
                os::host_name(),
                gpu::NO_DRIVER_FIX
            );
        }
        let real_path = self.path.canonicalize().unwrap_or_default();
        if real_path.to_string_lossy().contains([' ', ':']) {
            return anyhow!(
                "the sanitizer at {} cannot load itself into a program, because its path has a space or a colon. Move it to a folder without one",
                self.path.display()
            );
        }
        let mut lines = said.lines().map(|line| line.trim_start_matches(['=', ' ']));
        let last_words = match lines.rfind(|line| !line.is_empty() && *line != "COMPUTE-SANITIZER")
        {
            Some(line) => format!(" (\"{}\")", text::clip(line, 200)),
            None => String::new(),
        };
        let what = format!(
            "it {what}{last_words}. NVIDIA's pip wheels up to 13.0 lack the files for that"
        );
        broken(&self.path, &what)
    }
}

/// The sanitizer at `path`, if a trial launch works or has worked before.
fn proven(path: &Path) -> Result<Sanitizer> {
    let file = proof_file(path);
    if let Some(file) = &file
        && let Ok(proof) = rundir::read_json::<Proof>(file)
        && proof
            .libraries
            .iter()
            .all(|library| library.stamp == stamp(&library.path))
    {
        return Ok(proof.sanitizer);
    }
    let sanitizer = Sanitizer::read_help(path)?;
    let mut libraries = Vec::new();
    for path in sanitizer.try_out()? {
        let stamp = stamp(&path);
        libraries.push(StampedFile { path, stamp });
    }
    let proof = Proof {
        sanitizer,
        libraries,
    };
    if let Some(file) = &file {
        // Without a cache, the next run only makes the trial again.
        let _ = save_proof(&proof, file);
    }
    Ok(proof.sanitizer)
}

/// Each host, binary and driver has its own.
fn proof_file(sanitizer: &Path) -> Option<PathBuf> {
    let key = text::digest([
        env!("CARGO_PKG_VERSION"),
        &os::host_name(),
        &sanitizer.to_string_lossy(),
        &stamp(sanitizer),
        &version_behind_site_script(sanitizer).unwrap_or_default(),
        &std::env::var("LD_LIBRARY_PATH").unwrap_or_default(),
        &gpu::kernel_driver_version().unwrap_or_default(),
    ]);
    Some(os::cache_folder()?.join("probes").join(key + ".json"))
}

/// A site's script stays the same when the sanitizer that it loads changes, so only its answer tells.
fn version_behind_site_script(path: &Path) -> Option<String> {
    if !rundir::has_shebang(path) || Sanitizer::behind_toolkit_script(path).is_some() {
        return None;
    }
    os::output_of(&duct::cmd(path, ["--version"]), PATIENCE)
}

fn save_proof(proof: &Proof, file: &Path) -> Result<()> {
    if let Some(folder) = file.parent() {
        rundir::make_private(folder)?;
    }
    rundir::write_json(file, proof)
}

/// Changes when the file does.
fn stamp(path: &Path) -> String {
    match path.metadata() {
        Ok(about) => format!("{} {:?}", about.len(), about.modified().ok()),
        Err(_) => String::new(),
    }
}

/// The libraries that tell whether the sanitizer got into a process.
#[derive(Serialize, Deserialize)]
struct LoadedLibraries {
    sanitizer: Option<PathBuf>,
    driver: Option<PathBuf>,
}

/// What `PROBE` does.
pub fn report_probe(to: &Path) -> Result<()> {
    let mapped = process::mapped_files(std::process::id()).unwrap_or_default();
    let loaded = LoadedLibraries {
        sanitizer: process::find_library(&mapped, "libsanitizer-collection").cloned(),
        driver: process::find_library(&mapped, "libcuda.so").cloned(),
    };
    rundir::write_json(to, &loaded)
}
