//! A job for each file that pytest collects. A plugin of ours lists them, since pytest's own
//! words depend on the project's options.

use super::ask::{JobCommand, RunnerQuestion, os_words};
use crate::base::{console, os};
use crate::commands::batch::file::JobSpec;
use crate::launch::toolkit;
use crate::model::extend_unique;
use crate::python;
use anyhow::Result;
use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

const PLUGIN: &str = "cutriage_pytest.listing";
/// Names the file in which the plugin lists the paths.
const LISTING_VARIABLE: &str = "CUTRIAGE_PYTEST_LISTING";
/// pytest ends with these when it has collected what it could, with or without errors.
const COLLECTED_CODES: std::ops::RangeInclusive<i32> = 0..=2;

pub fn pytest(job: &JobSpec, paths: &[String]) -> Result<Vec<JobCommand>> {
    let suite = PytestSuite {
        job,
        paths,
        runner: [runner_of(job), os_words(&job.args)].concat(),
        cwd: job.cwd.canonicalize()?,
    };
    let Some(files) = suite.list_files()? else {
        return Ok(vec![suite.as_one_job()]);
    };
    Ok(files.iter().map(|file| suite.job_for(file)).collect())
}

fn runner_of(job: &JobSpec) -> Vec<OsString> {
    if !job.command.is_empty() {
        return os_words(&job.command);
    }
    let search_path = job.env.get("PATH").cloned().or(os::variable("PATH"));
    if which::which_in("pytest", search_path, &job.cwd).is_err()
        && let Some(python) = toolkit::python::active()
    {
        return vec![python.into(), "-m".into(), "pytest".into()];
    }
    vec!["pytest".into()]
}

struct PytestSuite<'a> {
    job: &'a JobSpec,
    /// Each is `path` or `path::test`.
    paths: &'a [String],
    /// With the job's `args`.
    runner: Vec<OsString>,
    cwd: PathBuf,
}

impl PytestSuite<'_> {
    fn question(&self, options: &[&str]) -> RunnerQuestion<'_> {
        let mut words = self.runner.clone();
        words.extend(options.iter().map(OsString::from));
        words.extend(os_words(self.paths));
        RunnerQuestion {
            job: self.job,
            words,
            cwd: &self.cwd,
            variables: BTreeMap::new(),
        }
    }

    /// The files with tests, and the files and folders that could not be collected: those are jobs
    /// too, which will fail and say why. Nothing if the suite cannot be split.
    fn list_files(&self) -> Result<Option<Vec<PathBuf>>> {
        let scratch = os::temporary_folder()?;
        let listing = scratch.path().join("listing");
        let plugins = python::install(scratch.path())?;
        let users_path = match self.job.env.get(python::SEARCH_PATH) {
            Some(path) => Some(OsString::from(path)),
            None => std::env::var_os(python::SEARCH_PATH),
        };
        let mut question = self.question(&["--collect-only", "-p", PLUGIN]);
        question.variables = BTreeMap::from([
            (LISTING_VARIABLE, listing.clone().into()),
            (
                python::SEARCH_PATH,
                python::search_path(&plugins, users_path.as_deref()),
            ),
        ]);
        let answer = question.ask()?;
        let Ok(listed) = std::fs::read(&listing) else {
            self.check_without_plugin()?;
            return Ok(None);
        };
        let mut files = Vec::new();
        for path in listed.split(|byte| *byte == 0) {
            if !path.is_empty() {
                extend_unique(&mut files, [PathBuf::from(OsStr::from_bytes(path))]);
            }
        }
        if files.is_empty() || !COLLECTED_CODES.contains(&answer.exit_code) {
            return Err(answer.no_tests_error());
        }
        // The plugin gives the root folder for an error that it cannot pin on any path.
        if files.iter().any(|file| file.parent().is_none()) {
            return Ok(None);
        }
        Ok(Some(files))
    }

    /// The plugin did not load, as under `python -I`. The suite itself may still be sound.
    fn check_without_plugin(&self) -> Result<()> {
        let answer = self.question(&["--collect-only"]).ask()?;
        if answer.exit_code != 0 {
            return Err(answer.no_tests_error());
        }
        console::warn(format!(
            "{}: this pytest ignores PYTHONPATH, so cutriage cannot list its tests. They run as one job",
            self.job.position
        ));
        Ok(())
    }

    fn as_one_job(&self) -> JobCommand {
        JobCommand {
            name: self.job.name.clone(),
            words: self.question(&[]).words,
            ..JobCommand::default()
        }
    }

    fn job_for(&self, file: &Path) -> JobCommand {
        let name = relative(file, &self.cwd);
        let mut asked_for = Vec::new();
        for path in self.paths {
            if file.starts_with(locate(&self.cwd, path)) {
                asked_for.push(path.clone());
            }
        }
        let mut words = self.runner.clone();
        if !asked_for.is_empty() && asked_for.iter().all(|path| path.contains("::")) {
            words.extend(os_words(&asked_for));
        } else {
            words.push(name.clone().into());
        }
        JobCommand {
            name: format!("{}/{}", self.job.name, name.display()),
            words,
            ..JobCommand::default()
        }
    }
}

/// The file or folder of `path` or `path::test`. As in pytest, `..` is resolved without following links.
fn locate(from: &Path, argument: &str) -> PathBuf {
    let file = argument.split("::").next().unwrap_or(argument);
    let mut path = PathBuf::new();
    for part in from.join(file).components() {
        if part == Component::ParentDir {
            path.pop();
        } else {
            path.push(part);
        }
    }
    path
}

fn relative(path: &Path, from: &Path) -> PathBuf {
    if path == from {
        return ".".into();
    }
    let mut way_up = PathBuf::new();
    for above in from.ancestors() {
        if let Ok(rest) = path.strip_prefix(above) {
            return way_up.join(rest);
        }
        way_up.push("..");
    }
    path.to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_outside_the_working_folder_is_named_by_the_way_to_it() {
        let name = relative("/p/tests/a.py".as_ref(), "/p/ci/x".as_ref());
        assert_eq!(name, Path::new("../../tests/a.py"));
    }

    #[test]
    fn a_test_is_located_by_its_file() {
        let file = locate("/p/ci".as_ref(), "../a.py::test[x/y]");
        assert_eq!(file, Path::new("/p/a.py"));
    }
}
