//! Which Python runs a program, and where that Python is installed.

use crate::knowledge::is_python_name;
use crate::rundir;
use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

pub fn is_python(path: impl AsRef<Path>) -> bool {
    is_python_name(&rundir::name_of(path.as_ref()))
}

/// The Python that the user gets by typing its name.
pub fn active() -> Option<PathBuf> {
    which::which("python")
        .or_else(|_| which::which("python3"))
        .ok()
}

/// The Python that runs `program`: itself, or the one that its first lines name.
pub fn behind(program: &OsStr) -> Option<PathBuf> {
    let path = which::which(program).ok()?;
    if is_python(&path) {
        return Some(path);
    }
    let head = rundir::read_head(&path, 1024)?;
    let mut lines = head.strip_prefix("#!")?.lines();
    let mut words = shlex::split(lines.next()?).unwrap_or_default();
    // pip and conda put a long interpreter path on the second line, behind `exec`.
    if let Some(second) = lines.next().and_then(|line| line.strip_prefix("'''exec'")) {
        words.extend(shlex::split(second).unwrap_or_default());
    }
    which::which(words.iter().find(|word| is_python(word))?).ok()
}

/// The Python of a running process, by the path that keeps it inside its virtual environment.
pub fn of_process(pid: u32) -> Option<PathBuf> {
    let real = fs::read_link(format!("/proc/{pid}/exe")).ok()?;
    if !is_python(&real) {
        return None;
    }
    let line = fs::read(format!("/proc/{pid}/cmdline")).ok()?;
    let first_word = OsStr::from_bytes(line.split(|byte| *byte == 0).next()?);
    match which::which(first_word) {
        Ok(typed) if typed.canonicalize().is_ok_and(|target| target == real) => Some(typed),
        _ => Some(real),
    }
}

/// The virtual environment that `python` is in, or else the folder in which it is really installed.
pub fn prefix_of(python: &Path) -> Option<PathBuf> {
    let above_bin = |path: &Path| Some(path.parent()?.parent()?.to_owned());
    match above_bin(python) {
        Some(prefix) if prefix.join("pyvenv.cfg").exists() => Some(prefix),
        _ => above_bin(&python.canonicalize().ok()?),
    }
}

/// The folders under `prefix` that hold packages, for any version of Python.
pub fn site_folders(prefix: &Path) -> Vec<PathBuf> {
    let mut sites = Vec::new();
    for lib in ["lib", "local/lib"] {
        let Ok(entries) = fs::read_dir(prefix.join(lib)) else {
            continue;
        };
        for entry in entries.flatten() {
            if entry.file_name().as_bytes().starts_with(b"python3") {
                sites.push(entry.path().join("site-packages"));
                sites.push(entry.path().join("dist-packages"));
            }
        }
    }
    sites.retain(|site| site.is_dir());
    sites
}
