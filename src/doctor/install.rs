//! `doctor --install`: a sanitizer that suits this machine, in the user's data folder.

use crate::knowledge::{GPUS, Release};
use crate::toolkit::{self, SANITIZER, Sanitizer, gpu, python};
use crate::{console, os, text};
use anyhow::{Context, Result, bail};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Installer {
    /// NVIDIA's wheel, through the active Python's pip
    Pip,
    /// conda-forge, through micromamba, mamba or conda; it also has cuda-gdb
    Conda,
}

/// The command that installs `release` into `folder`, if we have what it takes.
fn command(release: &Release, folder: &Path, with: Option<Installer>) -> Option<Vec<OsString>> {
    let words = |program: PathBuf, fixed: &str, packages: &[String]| {
        let fixed = fixed.split(' ').map(OsString::from).chain([folder.into()]);
        [program.into()]
            .into_iter()
            .chain(fixed)
            .chain(packages.iter().map(OsString::from))
            .collect()
    };
    if let Some(wheel) = release
        .pip
        .as_ref()
        .filter(|_| with != Some(Installer::Conda))
    {
        return Some(words(
            python::active()?,
            "-m pip install --quiet --no-deps --no-user --disable-pip-version-check --target",
            std::slice::from_ref(wheel),
        ));
    }
    let packages = release
        .conda
        .as_ref()
        .filter(|_| with != Some(Installer::Pip))?;
    let names = ["micromamba", "mamba", "conda"]
        .map(String::from)
        .into_iter()
        .chain(
            ["MAMBA_EXE", "CONDA_EXE"]
                .into_iter()
                .filter_map(os::variable),
        );
    Some(words(
        names.filter_map(|name| which::which(name).ok()).next()?,
        "create --yes --quiet --override-channels --channel conda-forge --prefix",
        packages,
    ))
}

fn prove(folder: &Path) -> Result<PathBuf> {
    let path = toolkit::under_prefix(folder, SANITIZER)
        .into_iter()
        .next()
        .context("the package has no compute-sanitizer")?;
    let sanitizer = Sanitizer::read_help(&path)?;
    match os::cuda::Driver::load() {
        Ok(_) => sanitizer.try_out().map(drop)?,
        Err(_) => console::warn(
            "there is no driver library here, so the new sanitizer cannot be tried by a launch yet",
        ),
    }
    Ok(path)
}

pub fn install(with: Option<Installer>) -> Result<()> {
    let home = toolkit::installs_folder()
        .context("there is no home folder to install into. Set HOME or XDG_DATA_HOME")?;
    let listing = gpu::list();
    let capabilities = gpu::capabilities(&listing.gpus);
    let misfit = |release: &Release| {
        GPUS.misfit(&release.sanitizer, listing.driver.as_deref(), &capabilities)
    };
    let suitable: Vec<&Release> = GPUS
        .release
        .iter()
        .filter(|release| misfit(release).is_none())
        .collect();
    if suitable.is_empty() {
        let instead = capabilities
            .iter()
            .find_map(|capability| GPUS.generation_of(capability)?.instead.as_deref());
        bail!(
            "no sanitizer that cutriage can fetch suits this machine: {}. {}",
            GPUS.release.last().and_then(misfit).unwrap_or_default(),
            instead.unwrap_or("Update the driver, or use the sanitizer of your CUDA toolkit.")
        );
    }
    let mut failure = None;
    for release in suitable {
        let folder = home.join(format!("sanitizer-{}", release.sanitizer));
        let Some(words) = command(release, &folder, with) else {
            continue;
        };
        if let Ok(path) = prove(&folder) {
            console::say(format!("{} is already installed", path.display()));
            return Ok(());
        }
        let name = GPUS.release_name(&release.sanitizer);
        console::say(format!(
            "installing the sanitizer of {name}, which comes under NVIDIA's licence (https://docs.nvidia.com/cuda/eula/):\n    {}",
            text::shell_line(&words)
        ));
        let _ = std::fs::remove_dir_all(&folder);
        std::fs::create_dir_all(&home)
            .with_context(|| format!("cannot make {}", home.display()))?;
        let installed = crate::supervise::events::command(&words)
            .stdin_null()
            .stdout_to_stderr()
            .run()
            .context("the installer failed");
        match installed.and_then(|_| prove(&folder)) {
            Ok(path) => {
                console::say(format!(
                    "installed {}, where cutriage will find it. To remove it, delete {}",
                    path.display(),
                    folder.display()
                ));
                return Ok(());
            }
            Err(error) => {
                console::warn(format!("{error:#}"));
                let _ = std::fs::remove_dir_all(&folder);
                failure = Some(error);
            }
        }
    }
    let needs = "this machine needs a sanitizer from conda-forge or NVIDIA's wheels, and no installer for a suitable one was found. A CUDA 12 sanitizer comes only from conda-forge: install micromamba, mamba or conda, and run this again";
    Err(failure.map_or_else(
        || anyhow::anyhow!(needs),
        |error| {
            error.context("no sanitizer could be installed; the installer's own messages are above")
        },
    ))
}
