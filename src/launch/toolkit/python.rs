//! Which Python runs a program, its version, and those of its packages that matter to a GPU job.

use crate::base::os;
use crate::knowledge::is_python_name;
use crate::model::Python;
use crate::privacy::PRIVACY;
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

struct PythonInstall {
    prefix: PathBuf,
    /// The text of `pyvenv.cfg`, in a virtual environment.
    venv: Option<String>,
    /// Such as `3.12`.
    series: Option<String>,
}

struct InstalledPackage {
    name: String,
    version: String,
}

pub fn describe(python: &Path) -> Python {
    let mut about = Python {
        path: python.to_string_lossy().into_owned(),
        ..Python::default()
    };
    let Some(install) = PythonInstall::of(python) else {
        return about;
    };
    about.version = install.version();
    let sites = install.search_path();
    for package in install.packages(&sites) {
        if PRIVACY.is_package(&package.name) {
            about
                .packages
                .entry(package.name)
                .or_insert(package.version);
        }
    }
    let read_torch = |site: &PathBuf| fs::read_to_string(site.join("torch/version.py")).ok();
    if let Some(source) = sites.iter().find_map(read_torch) {
        about.torch_cuda = assigned(&source, "cuda");
        if let Some(version) = assigned(&source, "__version__") {
            about.packages.insert("torch".into(), version);
        }
    }
    about
}

impl PythonInstall {
    fn of(python: &Path) -> Option<PythonInstall> {
        let prefix = prefix_of(python)?;
        let real_name = rundir::name_of(&python.canonicalize().unwrap_or_default());
        let series = real_name
            .strip_prefix("python")
            .filter(|series| series.contains('.'));
        Some(PythonInstall {
            venv: fs::read_to_string(prefix.join("pyvenv.cfg")).ok(),
            series: series.map(String::from),
            prefix,
        })
    }

    fn venv_setting(&self, name: &str) -> Option<String> {
        assigned(self.venv.as_deref()?, name)
    }

    fn version(&self) -> Option<String> {
        self.venv_setting("version")
            .or_else(|| self.venv_setting("version_info"))
            .or_else(|| self.version_in_header())
            .or_else(|| self.series.clone())
    }

    fn version_in_header(&self) -> Option<String> {
        let path = format!("include/python{}/patchlevel.h", self.series.as_ref()?);
        let header = fs::read_to_string(self.prefix.join(path)).ok()?;
        let quoted = header
            .lines()
            .find_map(|line| line.strip_prefix("#define PY_VERSION "))?;
        Some(quoted.split('"').nth(1)?.to_owned())
    }

    /// In the order of Python's own search, so the first copy of a package is the one that the job imports.
    fn search_path(&self) -> Vec<PathBuf> {
        let mut prefixes = Vec::new();
        if self.venv.is_none()
            && let Some(home) = std::env::home_dir()
        {
            prefixes.push(home.join(".local"));
        }
        prefixes.push(self.prefix.clone());
        if self.venv_setting("include-system-site-packages").as_deref() == Some("true")
            && let Some(base_bin) = self.venv_setting("home")
        {
            prefixes.push(Path::new(&base_bin).join(".."));
        }
        let users = os::variable("PYTHONPATH").unwrap_or_default();
        let mut sites: Vec<PathBuf> = std::env::split_paths(&users).collect();
        for prefix in prefixes {
            let folders = site_folders(&prefix).into_iter();
            sites.extend(folders.filter(|site| self.is_of_this_series(site)));
        }
        sites
    }

    fn is_of_this_series(&self, site: &Path) -> bool {
        let folder = site.parent().map(rundir::name_of).unwrap_or_default();
        match &self.series {
            Some(series) => folder == "python3" || folder == format!("python{series}"),
            None => true,
        }
    }

    fn packages(&self, sites: &[PathBuf]) -> Vec<InstalledPackage> {
        let mut packages = Vec::new();
        for site in sites {
            for path in rundir::list(site) {
                packages.extend(from_pip(&rundir::name_of(&path)));
            }
        }
        for path in rundir::list(&self.prefix.join("conda-meta")) {
            packages.extend(from_conda(&rundir::name_of(&path)));
        }
        packages
    }
}

/// Reads `NAME-VERSION.dist-info`.
fn from_pip(folder: &str) -> Option<InstalledPackage> {
    let stem = folder
        .strip_suffix(".dist-info")
        .or(folder.strip_suffix(".egg-info"))?;
    let mut parts = stem.split('-');
    Some(InstalledPackage {
        name: parts.next()?.to_lowercase().replace('_', "-"),
        version: parts.next()?.to_owned(),
    })
}

/// Reads `NAME-VERSION-BUILD.json`, in which the name may have dashes.
fn from_conda(file: &str) -> Option<InstalledPackage> {
    let (rest, _build) = file.rsplit_once('-')?;
    let (name, version) = rest.rsplit_once('-')?;
    Some(InstalledPackage {
        name: name.into(),
        version: version.into(),
    })
}

/// The value in a line such as `cuda = '12.8'` or `cuda: Optional[str] = '12.8'`.
fn assigned(source: &str, name: &str) -> Option<String> {
    for line in source.lines() {
        if let Some((target, value)) = line.split_once('=')
            && target.split(':').next().map(str::trim) == Some(name)
        {
            let value = value.trim().trim_matches(['\'', '"']);
            return if value == "None" {
                None
            } else {
                Some(value.to_owned())
            };
        }
    }
    None
}
