//! Finding and trying out the sanitizer, cuda-gdb, the driver, the GPUs and Python.

pub mod environment;
pub mod gpu;
pub mod python;
mod sanitizer;
mod spelling;

pub use sanitizer::{PROBE, Sanitizer, report_probe};
pub use spelling::escape_macros;

use crate::knowledge::version;
use crate::{os, rundir};
use anyhow::{Result, anyhow};
use std::path::{Path, PathBuf};

pub const SANITIZER: &str = "compute-sanitizer";
pub const CUDA_GDB: &str = "cuda-gdb";

/// Where `doctor --install` puts each release.
pub fn installs_folder() -> Option<PathBuf> {
    Some(os::data_folder()?.join("tools"))
}

/// The places under an install prefix where a tool may be: a toolkit's, conda's and pip's layouts.
pub fn under_prefix(prefix: &Path, tool: &str) -> Vec<PathBuf> {
    let wheels = python::site_folders(prefix)
        .into_iter()
        .chain([prefix.to_owned()])
        .flat_map(|site| newest_first(&site.join("nvidia"), ""));
    std::iter::once(prefix.to_owned())
        .chain(wheels)
        .map(|folder| folder.join("bin").join(tool))
        .filter(|path| path.is_file())
        .collect()
}

fn newest_first(folder: &Path, start: &str) -> Vec<PathBuf> {
    let mut found: Vec<PathBuf> = rundir::list(folder)
        .into_iter()
        .filter(|path| rundir::name_of(path).starts_with(start))
        .collect();
    // A name with no version, such as /usr/local/cuda, is the one that the administrator chose.
    found.sort_by_cached_key(|path| {
        let numbers =
            version(rundir::name_of(path).trim_start_matches(|c: char| !c.is_ascii_digit()));
        (!numbers.is_empty(), std::cmp::Reverse(numbers))
    });
    found
}

/// Every copy of `tool` on this machine, in the order of preference.
pub fn candidates(tool: &str) -> Vec<PathBuf> {
    let named = |names: &[&str]| -> Vec<PathBuf> {
        names
            .iter()
            .filter_map(|name| os::variable(name))
            .map(PathBuf::from)
            .collect()
    };
    let under = |prefixes: Vec<PathBuf>| {
        prefixes
            .into_iter()
            .flat_map(|prefix| under_prefix(&prefix, tool))
    };
    let pythons = python::active().and_then(|python| python::prefix_of(&python));
    let user_site = std::env::home_dir().map(|home| home.join(".local"));
    let found = under(named(&["CUDA_HOME", "CUDA_PATH"]))
        .chain(which::which_all(tool).into_iter().flatten())
        .chain(under(named(&["CONDA_PREFIX", "VIRTUAL_ENV"])))
        .chain(under(pythons.into_iter().chain(user_site).collect()))
        .chain(under(
            installs_folder()
                .map(|folder| newest_first(&folder, ""))
                .unwrap_or_default(),
        ))
        .chain(under(newest_first(Path::new("/usr/local"), "cuda")))
        .chain(under(vec!["/opt/cuda".into()]));
    let mut seen = std::collections::HashSet::new();
    found
        .filter(|path| path.canonicalize().is_ok_and(|real| seen.insert(real)))
        .collect()
}

/// The program that a flag names, by path or by name.
pub fn chosen(flag: &str, path: &Path) -> Result<PathBuf> {
    let inside = || {
        under_prefix(
            path,
            if flag == "--sanitizer" {
                SANITIZER
            } else {
                CUDA_GDB
            },
        )
        .into_iter()
        .next()
    };
    let found = which::which(path)
        .ok()
        .or_else(inside)
        .and_then(|found| std::path::absolute(found).ok());
    let problem = if path.is_file() {
        "is not executable"
    } else {
        "does not exist"
    };
    found.ok_or_else(|| {
        anyhow!(
            "{flag} {} {problem}. Give the program's path, or drop {flag} to have cutriage look for one",
            path.display()
        )
    })
}

/// The cuda-gdb to use, if there is one.
pub fn cuda_gdb(flag: Option<&Path>) -> Result<Option<PathBuf>> {
    match flag {
        Some(path) => chosen("--cuda-gdb", path).map(Some),
        None => Ok(candidates(CUDA_GDB).into_iter().next()),
    }
}

pub fn required_cuda_gdb(flag: Option<&Path>) -> Result<PathBuf> {
    let fix =
        "Point to it with --cuda-gdb, or get it with `cutriage doctor --install --with conda`";
    cuda_gdb(flag)?.ok_or_else(|| anyhow!("cuda-gdb was not found on {}. {fix}", os::host_name()))
}
