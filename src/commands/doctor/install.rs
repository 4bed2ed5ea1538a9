//! `doctor --install`: a sanitizer that suits this machine, in the user's data folder.

use crate::base::{console, os, text};
use crate::knowledge::{GPUS, Release};
use crate::launch::toolkit;
use crate::launch::toolkit::{CudaTool, Sanitizer, gpu, python};
use crate::supervise::events;
use anyhow::{Context, Result, bail};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

/// Each is followed by the folder and the packages.
const PIP_ARGUMENTS: &str =
    "-m pip install --quiet --no-deps --no-user --disable-pip-version-check --target";
const CONDA_ARGUMENTS: &str =
    "create --yes --quiet --override-channels --channel conda-forge --prefix";

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Installer {
    /// NVIDIA's wheel, through the active Python's pip
    Pip,
    /// conda-forge, through micromamba, mamba or conda; it also has cuda-gdb
    Conda,
}

pub fn install(with: Option<Installer>) -> Result<()> {
    let home = toolkit::installs_folder()
        .context("there is no home folder to install into. Set HOME or XDG_DATA_HOME")?;
    let mut failure = None;
    for release in suitable_releases()? {
        let folder = home.join(format!("sanitizer-{}", release.sanitizer));
        let Some(words) = command(release, &folder, with) else {
            continue;
        };
        if let Ok(path) = prove(&folder) {
            console::say(format!("{} is already installed", path.display()));
            return Ok(());
        }
        std::fs::create_dir_all(&home)
            .with_context(|| format!("cannot make {}", home.display()))?;
        let Err(error) = run_installer(release, &words, &folder) else {
            return Ok(());
        };
        console::warn(format!("{error:#}"));
        let _ = std::fs::remove_dir_all(&folder);
        failure = Some(error);
    }
    if let Some(error) = failure {
        return Err(error
            .context("no sanitizer could be installed; the installer's own messages are above"));
    }
    bail!(
        "this machine needs a sanitizer from conda-forge or NVIDIA's wheels, and no installer for a suitable one was found. \
         A CUDA 12 sanitizer comes only from conda-forge: install micromamba, mamba or conda, and run this again"
    )
}

/// The releases that suit this machine, best first.
fn suitable_releases() -> Result<Vec<&'static Release>> {
    let listing = gpu::list();
    let capabilities = listing.capabilities();
    let mut suitable = Vec::new();
    let mut last_misfit = String::new();
    for release in &GPUS.release {
        match GPUS.misfit(&release.sanitizer, listing.driver.as_deref(), &capabilities) {
            Some(why) => last_misfit = why,
            None => suitable.push(release),
        }
    }
    if suitable.is_empty() {
        let update = "Update the driver, or use the sanitizer of your CUDA toolkit.";
        let fix = GPUS.instead_of_a_sanitizer(&capabilities).unwrap_or(update);
        bail!("no sanitizer that cutriage can fetch suits this machine: {last_misfit}. {fix}");
    }
    Ok(suitable)
}

/// The command that installs `release` into `folder`, if we have what it takes.
fn command(release: &Release, folder: &Path, with: Option<Installer>) -> Option<Vec<OsString>> {
    let words = |program: PathBuf, arguments: &str, packages: &[String]| {
        let mut words = vec![program.into_os_string()];
        words.extend(arguments.split(' ').map(OsString::from));
        words.push(folder.into());
        words.extend(packages.iter().map(OsString::from));
        Some(words)
    };
    match (&release.pip, &release.conda) {
        (Some(wheel), _) if with != Some(Installer::Conda) => words(
            python::active()?,
            PIP_ARGUMENTS,
            std::slice::from_ref(wheel),
        ),
        (_, Some(packages)) if with != Some(Installer::Pip) => {
            words(conda()?, CONDA_ARGUMENTS, packages)
        }
        _ => None,
    }
}

fn conda() -> Option<PathBuf> {
    let mut names = vec!["micromamba".to_owned(), "mamba".into(), "conda".into()];
    names.extend(os::variable("MAMBA_EXE"));
    names.extend(os::variable("CONDA_EXE"));
    names.iter().find_map(|name| which::which(name).ok())
}

fn run_installer(release: &Release, words: &[OsString], folder: &Path) -> Result<()> {
    console::say(format!(
        "installing the sanitizer of {}, which comes under NVIDIA's licence (https://docs.nvidia.com/cuda/eula/):\n    {}",
        GPUS.release_name(&release.sanitizer),
        text::shell_line(words)
    ));
    let _ = std::fs::remove_dir_all(folder);
    let installer = events::command(words).stdin_null().stdout_to_stderr();
    installer.run().context("the installer failed")?;
    console::say(format!(
        "installed {}, where cutriage will find it. To remove it, delete {}",
        prove(folder)?.display(),
        folder.display()
    ));
    Ok(())
}

/// The sanitizer in `folder`, if it works as far as this machine can show.
fn prove(folder: &Path) -> Result<PathBuf> {
    let copies = CudaTool::Sanitizer.under(folder);
    let path = copies
        .first()
        .context("the package has no compute-sanitizer")?;
    let sanitizer = Sanitizer::read_help(path)?;
    if os::cuda::Driver::load().is_ok() {
        sanitizer.try_out()?;
    } else {
        console::warn(
            "there is no driver library here, so the new sanitizer cannot be tried by a launch yet",
        );
    }
    Ok(sanitizer.path)
}
