//! Choosing a sanitizer, and proving by a real launch that it works.

use super::{SANITIZER, gpu, spelling};
use crate::knowledge::GPUS;
use crate::os::{self, process};
use crate::rundir::{self, Flag};
use crate::text;
use anyhow::{Context, Result, anyhow, bail};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

/// The hidden command that the trial launch runs.
pub const PROBE: &str = "__probe";
const PATIENCE: Duration = Duration::from_secs(60);
const REINSTALL: &str =
    "`cutriage doctor --install` fetches one that works, or name another with --sanitizer";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Sanitizer {
    pub path: PathBuf,
    /// Its own version, such as `2025.1.0.0`.
    pub version: String,
    /// Each option in its help, and whether it takes a value.
    pub(super) options: BTreeMap<String, bool>,
}

#[derive(Serialize, Deserialize)]
struct Proof {
    sanitizer: Sanitizer,
    /// The libraries that the launch loaded, and their stamps. A change in either voids the proof.
    libraries: Vec<(PathBuf, String)>,
}

/// What `PROBE` does: lists the libraries that tell whether the sanitizer got in.
pub fn report_probe(to: &Path) -> Result<()> {
    let mapped = process::mapped_files(std::process::id()).unwrap_or_default();
    let libraries =
        ["libsanitizer-collection", "libcuda.so"].map(|name| process::find_library(&mapped, name));
    rundir::write_json(to, &libraries)
}

fn stamp(path: &Path) -> String {
    path.metadata()
        .map(|about| format!("{} {:?}", about.len(), about.modified().ok()))
        .unwrap_or_default()
}

impl Sanitizer {
    /// The sanitizer that `flag` names, or the first one found that works and suits the GPUs.
    pub fn choose(flag: Option<&Path>) -> Result<Sanitizer> {
        if let Some(path) = flag {
            return Sanitizer::proven(&super::chosen("--sanitizer", path)?);
        }
        let candidates = super::candidates(SANITIZER);
        let capabilities = if candidates.len() > 1 {
            gpu::cached_capabilities()
        } else {
            Vec::new()
        };
        let driver = gpu::kernel_driver_version();
        let (mut first_error, mut misfit) = (None, None);
        for path in &candidates {
            match Sanitizer::proven(path) {
                Ok(found)
                    if GPUS
                        .misfit(&found.version, driver.as_deref(), &capabilities)
                        .is_none() =>
                {
                    return Ok(found);
                }
                Ok(found) => misfit = misfit.or(Some(found)),
                Err(error) => first_error = first_error.or(Some(error)),
            }
        }
        // The tables may be wrong, so one that launches is worth a try.
        misfit.ok_or_else(|| {
            first_error.unwrap_or_else(|| {
                let places = "CUDA_HOME, PATH, the active conda or pip environment and /usr/local/cuda*";
                anyhow!("compute-sanitizer was not found on {} (looked in {places}).\n`cutriage doctor --install` fetches one with no root, or name yours with --sanitizer", os::host_name())
            })
        })
    }

    /// Like `try_out`, but remembered for this host, binary and driver.
    fn proven(path: &Path) -> Result<Sanitizer> {
        let libraries = std::env::var("LD_LIBRARY_PATH").unwrap_or_default();
        let driver = gpu::kernel_driver_version().unwrap_or_default();
        let key = text::digest([
            env!("CARGO_PKG_VERSION"),
            &os::host_name(),
            &path.to_string_lossy(),
            &stamp(path),
            &libraries,
            &driver,
        ]);
        let cache = os::cache_folder().map(|folder| folder.join("probes").join(key + ".json"));
        let cached = cache
            .as_deref()
            .and_then(|cache| rundir::read_json::<Proof>(cache).ok());
        if let Some(proof) = cached.filter(|proof| {
            proof
                .libraries
                .iter()
                .all(|(library, then)| stamp(library) == *then)
        }) {
            return Ok(proof.sanitizer);
        }
        let sanitizer = Sanitizer::read_help(path)?;
        let libraries = sanitizer
            .try_out()?
            .into_iter()
            .map(|library| (library.clone(), stamp(&library)))
            .collect();
        let proof = Proof {
            sanitizer,
            libraries,
        };
        if let Some(cache) = cache.filter(|cache| {
            cache
                .parent()
                .is_some_and(|folder| rundir::make_private(folder).is_ok())
        }) {
            let _ = rundir::write_json(&cache, &proof);
        }
        Ok(proof.sanitizer)
    }

    pub fn read_help(path: &Path) -> Result<Sanitizer> {
        let broken = |what: String| {
            anyhow!(
                "the sanitizer at {} is broken: {what}.\n{REINSTALL}",
                path.display()
            )
        };
        let output = os::capture(&duct::cmd(path, ["--help"]), PATIENCE)
            .map_err(|error| broken(format!("it cannot be run ({error})")))?;
        let output = output.ok_or_else(|| broken("it never answered --help".into()))?;
        let help =
            String::from_utf8_lossy(&output.stdout) + String::from_utf8_lossy(&output.stderr);
        let options = spelling::options_in(&help);
        if !options.contains_key("log-file") {
            return Err(broken(format!(
                "its --help lists no --log-file, and says \"{}\"",
                text::clip(help.lines().next().unwrap_or_default(), 200)
            )));
        }
        let version = help
            .lines()
            .find_map(|line| line.strip_prefix("Version ")?.split(' ').next())
            .unwrap_or("unknown");
        Ok(Sanitizer {
            path: path.to_owned(),
            version: version.into(),
            options,
        })
    }

    /// Launches cutriage under this sanitizer. Several releases answer --version and never start a program.
    pub fn try_out(&self) -> Result<Vec<PathBuf>> {
        let folder = tempfile::tempdir().context(
            "cannot make a temporary folder, which the sanitizer also needs. Point TMPDIR at a writable one",
        )?;
        let answer = folder.path().join("answer");
        let mut arguments = self
            .spell(&Sanitizer::fixed_flags())?
            .into_iter()
            .flat_map(|(words, _)| words)
            .map(OsString::from)
            .collect::<Vec<_>>();
        arguments.extend(self.output_flags(folder.path()));
        arguments.extend([os::own_path()?.into(), PROBE.into(), answer.clone().into()]);
        let output = os::capture(&duct::cmd(&self.path, arguments), PATIENCE)?;
        let libraries = rundir::read_json::<[Option<PathBuf>; 2]>(&answer).ok();
        if let Some([Some(injected), driver]) = libraries {
            return Ok([injected].into_iter().chain(driver).collect());
        }
        let (path, real) = (
            self.path.display(),
            self.path.canonicalize().unwrap_or_default(),
        );
        if os::cuda::Driver::load().is_err() {
            bail!(
                "{} has no NVIDIA driver library (libcuda.so.1), and without it every program crashes under the sanitizer.\n{}",
                os::host_name(),
                gpu::NO_DRIVER_FIX
            );
        } else if real.to_string_lossy().contains([' ', ':']) {
            bail!(
                "the sanitizer at {path} cannot load itself into a program, because its path has a space or a colon. Move it to a folder without one"
            );
        }
        let what = if libraries.is_some() {
            "starts a program but does not load itself into it"
        } else {
            "never starts the program that it is given"
        };
        let mut said = std::fs::read(folder.path().join(rundir::SANITIZER_LOG)).unwrap_or_default();
        said.extend(
            output
                .into_iter()
                .flat_map(|output| [output.stderr, output.stdout].concat()),
        );
        let said = String::from_utf8_lossy(&said);
        let last = said
            .lines()
            .map(|line| line.trim_start_matches(['=', ' ']))
            .rfind(|line| !line.is_empty() && *line != "COMPUTE-SANITIZER");
        let last = last
            .map(|line| format!(" (\"{}\")", text::clip(line, 200)))
            .unwrap_or_default();
        bail!(
            "the sanitizer at {path} is broken: it {what}{last}. NVIDIA's pip wheels up to 13.0 lack the files for that.\n{REINSTALL}"
        )
    }

    /// The flags that every launch gets, whatever the profile.
    pub fn fixed_flags() -> [Flag; 2] {
        let flag = |name: &str, value: &str, why: &str| Flag {
            name: name.into(),
            value: value.into(),
            why: why.into(),
            origin: rundir::FlagOrigin::BuiltIn,
        };
        [
            flag(
                "target-processes",
                "all",
                "follows child processes, which releases before CUDA 12.4 do not by default",
            ),
            flag(
                "launch-timeout",
                "0",
                "waits for the first CUDA call, however long the job takes to start",
            ),
        ]
    }
}
