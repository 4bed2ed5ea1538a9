//! The Python that ships inside the binary, and how it gets into a job.
//!
//! Every `.py` file in this folder is embedded, written into the run folder, and put in
//! front of each rank's PYTHONPATH, where Python finds `sitecustomize.py`.

pub mod notes;

use crate::base::os;
use crate::diagnose::hang::collectives::HANGS;
use crate::model::Setting;
use crate::rundir;
use crate::rundir::{Engine, Plan};
use anyhow::{Context, Result};
use include_dir::{Dir, include_dir};
use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

pub const SEARCH_PATH: &str = "PYTHONPATH";
/// Tells the hook that it was cutriage that turned PyTorch's cache off.
pub const TORCH_CACHE: &str = "CUTRIAGE_TORCH_CACHE";
/// Names the probe's settings, and so loads it.
pub const PROBE_VARIABLE: &str = "CUTRIAGE_PROBE";
/// Tells the hook to do what `Plan::switching` asks.
pub const SWITCHES_VARIABLE: &str = "CUTRIAGE_SWITCHES";
/// The values that the probe must not write down, each on a line.
pub const SECRETS: &str = "CUTRIAGE_SECRETS";
pub const TIMEOUT_FACTOR: &str = "CUTRIAGE_TIMEOUT_FACTOR";

/// The dot keeps it out of reports and tickets, and the version lets two releases share a run folder.
const FOLDER: &str = concat!(".python-", env!("CARGO_PKG_VERSION"));

/// In that folder: what stands in for `GUARDED_PROGRAMS` under a rerun.
pub const GUARDS: &str = "bin";
const GUARDED_PROGRAMS: [&str; 6] = ["rm", "rmdir", "mv", "cp", "ln", "mkdir"];

static FILES: Dir = include_dir!("$CARGO_MANIFEST_DIR/src/python");

/// Writes the files into a run folder unless they are there, and returns their folder.
pub fn install(run_folder: &Path) -> Result<PathBuf> {
    let folder = run_folder.join(FOLDER);
    if !folder.exists() {
        write_files(run_folder, &folder).with_context(|| rundir::cannot_write(&folder))?;
    }
    Ok(folder)
}

/// The folder appears whole or not at all, since the nodes of one job may all be writing it.
fn write_files(run_folder: &Path, folder: &Path) -> Result<()> {
    let staging = tempfile::Builder::new()
        .prefix(".writing")
        .tempdir_in(run_folder)?;
    let staged = staging.path().join(FOLDER);
    write_python(&FILES, &staged)?;
    write_guards(&staged.join(GUARDS))?;
    match fs::rename(&staged, folder) {
        Err(error) if !folder.exists() => Err(error.into()),
        _ => Ok(()),
    }
}

fn write_python(embedded: &Dir, root: &Path) -> Result<()> {
    for file in embedded.files() {
        if file.path().extension() == Some("py".as_ref()) {
            rundir::make_private(&root.join(embedded.path()))?;
            fs::write(root.join(file.path()), file.contents())?;
        }
    }
    for inner in embedded.dirs() {
        write_python(inner, root)?;
    }
    Ok(())
}

fn write_guards(folder: &Path) -> Result<()> {
    rundir::make_private(folder)?;
    for program in GUARDED_PROGRAMS {
        fs::write(
            folder.join(program),
            include_str!("cutriage_keep/program.sh"),
        )?;
        fs::set_permissions(folder.join(program), fs::Permissions::from_mode(0o700))?;
    }
    Ok(())
}

/// A PYTHONPATH or PATH with `folder` in front of the user's.
pub fn search_path(folder: &Path, users: Option<&OsStr>) -> OsString {
    let mut path = OsString::from(folder);
    // An empty entry would add the working folder.
    if let Some(users) = users
        && !users.is_empty()
    {
        path.push(":");
        path.push(users);
    }
    path
}

/// How much the hook is to lengthen PyTorch's collective time-outs, if it is to. The user's own value wins.
pub fn timeout_setting(plan: &Plan) -> Option<Setting> {
    if !plan.python_hook || plan.engine != Engine::Sanitizer {
        return None;
    }
    let users = os::variable(TIMEOUT_FACTOR).and_then(|value| value.parse().ok());
    let factor: u32 = users.unwrap_or(HANGS.timeout_factor).max(1);
    Some(Setting {
        name: TIMEOUT_FACTOR.into(),
        value: factor.to_string(),
        why: format!(
            "the hook multiplies PyTorch's collective time-outs by {factor}, since the sanitizer slows a job"
        ),
    })
}

/// What the hook adds to a rank's variables, for `--dry-run`.
pub fn shown_settings(plan: &Plan, run_folder: &Path, users_path: Option<&str>) -> Vec<Setting> {
    if !plan.python_hook {
        return Vec::new();
    }
    let path = search_path(&run_folder.join(FOLDER), users_path.map(OsStr::new));
    let mut settings = vec![Setting {
        name: SEARCH_PATH.into(),
        value: path.to_string_lossy().into_owned(),
        why: "loads cutriage's Python hook; --python-hook off leaves it out".into(),
    }];
    settings.extend(timeout_setting(plan));
    settings
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_hook_is_written_out_without_the_files_that_build_it() {
        let run_folder = tempfile::tempdir().unwrap();
        let folder = install(run_folder.path()).unwrap();
        assert!(folder.join("sitecustomize.py").is_file());
        assert!(folder.join("cutriage_hook/__init__.py").is_file());
        assert!(!folder.join("mod.rs").exists());
    }

    #[test]
    fn a_node_that_loses_the_race_to_write_the_hook_uses_the_winners() {
        let run_folder = tempfile::tempdir().unwrap();
        let folder = install(run_folder.path()).unwrap();
        write_files(run_folder.path(), &folder).unwrap();
        assert_eq!(fs::read_dir(run_folder.path()).unwrap().count(), 1);
    }

    #[test]
    fn the_users_path_follows_ours_and_an_empty_one_adds_no_entry() {
        let with = |users: Option<&str>| search_path("/run".as_ref(), users.map(OsStr::new));
        assert_eq!(with(Some("a:b")), "/run:a:b");
        assert_eq!(with(Some("")), "/run");
        assert_eq!(with(None), "/run");
    }
}
