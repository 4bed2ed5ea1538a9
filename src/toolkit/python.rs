//! A job's Python and its packages, read from files so that nothing is imported.

use crate::model::Python;
use crate::privacy::PRIVACY;
use crate::{os, rundir};
use std::ffi::OsStr;
use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};

pub fn is_python(path: impl AsRef<Path>) -> bool {
    let name = rundir::name_of(path.as_ref());
    name.strip_prefix("python").is_some_and(|rest| {
        rest.trim_end_matches(['t', 'm'])
            .chars()
            .all(|c| c.is_ascii_digit() || c == '.')
    })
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
    let mut head = Vec::new();
    fs::File::open(&path)
        .ok()?
        .take(1024)
        .read_to_end(&mut head)
        .ok()?;
    let head = String::from_utf8_lossy(&head);
    // pip and conda put a long interpreter path on the second line, behind `exec`.
    let mut lines = head.strip_prefix("#!")?.lines();
    let lines = lines
        .next()
        .into_iter()
        .chain(lines.next().and_then(|line| line.strip_prefix("'''exec'")));
    lines
        .filter_map(shlex::split)
        .flatten()
        .find(|word| is_python(word))
        .and_then(|word| which::which(word).ok())
}

/// The Python of a running process, by the path that keeps it inside its virtual environment.
pub fn of_process(pid: u32) -> Option<PathBuf> {
    use std::os::unix::ffi::OsStrExt;
    let real = fs::read_link(format!("/proc/{pid}/exe"))
        .ok()
        .filter(|real| is_python(real))?;
    let line = fs::read(format!("/proc/{pid}/cmdline")).ok()?;
    let typed = which::which(OsStr::from_bytes(line.split(|byte| *byte == 0).next()?)).ok();
    Some(
        typed
            .filter(|typed| typed.canonicalize().is_ok_and(|target| target == real))
            .unwrap_or(real),
    )
}

pub fn prefix_of(python: &Path) -> Option<PathBuf> {
    let above = |path: &Path| Some(path.parent()?.parent()?.to_owned());
    above(python)
        .filter(|prefix| prefix.join("pyvenv.cfg").exists())
        .or_else(|| above(&python.canonicalize().ok()?))
}

pub fn site_folders(prefix: &Path) -> Vec<PathBuf> {
    let versions = ["lib", "local/lib"].iter().flat_map(|lib| {
        fs::read_dir(prefix.join(lib))
            .into_iter()
            .flatten()
            .flatten()
    });
    let versions =
        versions.filter(|entry| entry.file_name().as_encoded_bytes().starts_with(b"python3"));
    versions
        .flat_map(|entry| ["site-packages", "dist-packages"].map(|site| entry.path().join(site)))
        .filter(|site| site.is_dir())
        .collect()
}

/// The value in a line such as `cuda = '12.8'` or `cuda: Optional[str] = '12.8'`.
fn assigned(source: &str, name: &str) -> Option<String> {
    let (_, value) = source
        .lines()
        .filter_map(|line| line.split_once('='))
        .find(|(left, _)| {
            left.split(':')
                .next()
                .is_some_and(|left| left.trim() == name)
        })?;
    Some(value.trim().trim_matches(['\'', '"']).to_owned()).filter(|value| value != "None")
}

pub fn describe(python: &Path) -> Python {
    let mut about = Python {
        path: python.to_string_lossy().into_owned(),
        ..Python::default()
    };
    let Some(prefix) = prefix_of(python) else {
        return about;
    };
    let venv = fs::read_to_string(prefix.join("pyvenv.cfg")).ok();
    let series = python
        .canonicalize()
        .ok()
        .and_then(|real| Some(rundir::name_of(&real).strip_prefix("python")?.to_owned()))
        .filter(|series| series.contains('.'));
    let header = series.as_ref().and_then(|series| {
        fs::read_to_string(prefix.join(format!("include/python{series}/patchlevel.h"))).ok()
    });
    let from_header = header.and_then(|header| {
        Some(
            header
                .lines()
                .find(|line| line.starts_with("#define PY_VERSION "))?
                .split('"')
                .nth(1)?
                .to_owned(),
        )
    });
    let from_venv = venv
        .as_deref()
        .and_then(|venv| assigned(venv, "version").or_else(|| assigned(venv, "version_info")));
    about.version = from_venv.or(from_header).or(series.clone());

    // In the order of Python's own search, so the first copy of a package is the one that the job imports.
    let mut sites: Vec<PathBuf> =
        std::env::split_paths(&os::variable("PYTHONPATH").unwrap_or_default()).collect();
    let base = match &venv {
        Some(venv) if assigned(venv, "include-system-site-packages").as_deref() == Some("true") => {
            assigned(venv, "home").map(|home| Path::new(&home).join(".."))
        }
        _ => None,
    };
    let user = std::env::home_dir()
        .filter(|_| venv.is_none())
        .map(|home| home.join(".local"));
    let of_this_series = |site: &PathBuf| {
        let folder = site.parent().map(rundir::name_of).unwrap_or_default();
        series
            .as_ref()
            .is_none_or(|series| folder == "python3" || folder == format!("python{series}"))
    };
    sites.extend(
        user.iter()
            .chain([&prefix])
            .chain(&base)
            .flat_map(|prefix| site_folders(prefix))
            .filter(of_this_series),
    );

    let installed = sites
        .iter()
        .flat_map(|site| rundir::list(site))
        .filter_map(|path| {
            let name = rundir::name_of(&path);
            let mut parts = name
                .strip_suffix(".dist-info")
                .or(name.strip_suffix(".egg-info"))?
                .split('-');
            Some((
                parts.next()?.to_lowercase().replace('_', "-"),
                parts.next()?.to_owned(),
            ))
        });
    let from_conda = rundir::list(&prefix.join("conda-meta"))
        .into_iter()
        .filter_map(|path| {
            let name = rundir::name_of(&path);
            let mut parts = name.rsplitn(3, '-').skip(1).map(String::from);
            parts
                .next()
                .zip(parts.next())
                .map(|(version, name)| (name, version))
        });
    for (name, version) in installed.chain(from_conda) {
        if PRIVACY
            .packages
            .iter()
            .any(|start| name.starts_with(start.as_str()))
        {
            about.packages.entry(name).or_insert(version);
        }
    }
    if let Some(source) = sites
        .iter()
        .find_map(|site| fs::read_to_string(site.join("torch/version.py")).ok())
    {
        about.torch_cuda = assigned(&source, "cuda");
        about
            .packages
            .extend(assigned(&source, "__version__").map(|version| ("torch".into(), version)));
    }
    about
}
