//! Proving by a real launch that a sanitizer works. Several releases answer --version and never start a program.

use super::gpu;
use super::sanitizer::{PATIENCE, Sanitizer, broken};
use crate::os::{self, process};
use crate::{rundir, text};
use anyhow::{Result, anyhow};
use serde::{Deserialize, Serialize};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

/// The hidden command that the trial launch runs.
pub const PROBE: &str = "__probe";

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

impl Sanitizer {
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
