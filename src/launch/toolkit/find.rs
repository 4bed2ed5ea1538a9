//! Where NVIDIA's tools are on this machine.

use super::python;
use crate::base::os;
use crate::knowledge::version;
use crate::rundir;
use anyhow::{Result, anyhow, bail};
use std::cmp::Reverse;
use std::collections::HashSet;
use std::path::{Path, PathBuf};

#[derive(Clone, Copy)]
pub enum CudaTool {
    Sanitizer,
    Debugger,
}

impl CudaTool {
    pub fn program(self) -> &'static str {
        match self {
            CudaTool::Sanitizer => "compute-sanitizer",
            CudaTool::Debugger => "cuda-gdb",
        }
    }

    /// Our option that names it.
    fn option(self) -> &'static str {
        match self {
            CudaTool::Sanitizer => "--sanitizer",
            CudaTool::Debugger => "--cuda-gdb",
        }
    }

    /// Its copies under an install prefix, in a toolkit's, conda's or pip's layout.
    pub fn under(self, prefix: &Path) -> Vec<PathBuf> {
        let mut sites = python::site_folders(prefix);
        sites.push(prefix.to_owned());
        let mut folders = vec![prefix.to_owned()];
        for site in sites {
            folders.extend(newest_first(&site.join("nvidia"), ""));
        }
        let paths = folders
            .iter()
            .map(|folder| folder.join("bin").join(self.program()));
        paths.filter(|path| path.is_file()).collect()
    }

    /// Every copy on this machine, in the order of preference.
    pub fn candidates(self) -> Vec<PathBuf> {
        let mut found = Vec::new();
        for prefix in folders_in(&["CUDA_HOME", "CUDA_PATH"]) {
            found.extend(self.under(&prefix));
        }
        if let Ok(on_path) = which::which_all(self.program()) {
            found.extend(on_path);
        }
        for prefix in usual_prefixes() {
            found.extend(self.under(&prefix));
        }
        let mut seen = HashSet::new();
        found.retain(|path| path.canonicalize().is_ok_and(|real| seen.insert(real)));
        found
    }

    /// The copy that the user named: by its path, its name or its install prefix.
    pub fn named(self, path: &Path) -> Result<PathBuf> {
        let found = which::which(path).ok();
        if let Some(found) = found.or_else(|| self.under(path).into_iter().next()) {
            return Ok(std::path::absolute(found)?);
        }
        let problem = if path.is_file() {
            "is not executable"
        } else {
            "does not exist"
        };
        let option = self.option();
        bail!(
            "{option} {} {problem}. Give the program's path, or drop {option} to have cutriage look for one",
            path.display()
        )
    }
}

/// Where `doctor --install` puts each release.
pub fn installs_folder() -> Option<PathBuf> {
    Some(os::data_folder()?.join("tools"))
}

fn folders_in(variables: &[&str]) -> Vec<PathBuf> {
    let values = variables.iter().filter_map(|name| os::variable(name));
    values.map(PathBuf::from).collect()
}

fn usual_prefixes() -> Vec<PathBuf> {
    let mut prefixes = folders_in(&["CONDA_PREFIX", "VIRTUAL_ENV"]);
    if let Some(active) = python::active() {
        prefixes.extend(python::prefix_of(&active));
    }
    if let Some(home) = std::env::home_dir() {
        prefixes.push(home.join(".local"));
    }
    if let Some(installs) = installs_folder() {
        prefixes.extend(newest_first(&installs, ""));
    }
    prefixes.extend(newest_first(Path::new("/usr/local"), "cuda"));
    prefixes.push("/opt/cuda".into());
    prefixes
}

/// What is in `folder` with a name that starts with `start`.
fn newest_first(folder: &Path, start: &str) -> Vec<PathBuf> {
    let mut found = rundir::list(folder);
    found.retain(|path| rundir::name_of(path).starts_with(start));
    found.sort_by_cached_key(|path| {
        let name = rundir::name_of(path);
        let numbers = version(name.trim_start_matches(|c: char| !c.is_ascii_digit()));
        // A name with no version, such as /usr/local/cuda, is the one that the administrator chose.
        (!numbers.is_empty(), Reverse(numbers))
    });
    found
}

/// The cuda-gdb to use, if there is one.
pub fn cuda_gdb(named: Option<&Path>) -> Result<Option<PathBuf>> {
    match named {
        Some(path) => CudaTool::Debugger.named(path).map(Some),
        None => Ok(CudaTool::Debugger.candidates().into_iter().next()),
    }
}

pub fn required_cuda_gdb(named: Option<&Path>) -> Result<PathBuf> {
    let fix =
        "Point to it with --cuda-gdb, or get it with `cutriage doctor --install --with conda`";
    cuda_gdb(named)?.ok_or_else(|| anyhow!("cuda-gdb was not found on {}. {fix}", os::host_name()))
}
