//! Choosing a sanitizer, and remembering that it worked.

use super::find::CudaTool;
use super::gpu;
use super::sanitizer::{PATIENCE, Sanitizer};
use crate::knowledge::GPUS;
use crate::{os, rundir, text};
use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};
use std::path::{Path, PathBuf};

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
        let _ = save(&proof, file);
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

fn save(proof: &Proof, file: &Path) -> Result<()> {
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
