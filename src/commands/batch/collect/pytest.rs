//! A job for each file that pytest collects. A plugin of ours lists them, since pytest's own
//! words depend on the project's options.

use super::ask::{JobCommand, ListingTimedOut, RunnerQuestion, os_words};
use crate::base::{console, os};
use crate::commands::batch::file::JobSpec;
use crate::launch::toolkit;
use crate::{python, rundir};
use anyhow::Result;
use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

const PLUGIN: &str = "cutriage_pytest.listing";
/// Names the file in which the plugin lists the paths.
const LISTING_VARIABLE: &str = "CUTRIAGE_PYTEST_LISTING";
/// pytest ends with these when it has collected what it could, with or without errors and tests.
const COLLECTED_CODES: [i32; 4] = [0, 1, 2, 5];

pub fn pytest(job: &JobSpec, paths: &[String]) -> Result<Vec<JobCommand>> {
    let suite = PytestSuite {
        job,
        paths,
        runner: [runner_of(job), os_words(&job.args)].concat(),
        cwd: job.cwd.canonicalize()?,
    };
    match suite.list_files() {
        Ok(Some(files)) => Ok(files.iter().map(|file| suite.job_for(file)).collect()),
        Ok(None) => Ok(vec![suite.as_one_job()]),
        // That job times out in turn, and its report shows where. The other jobs lose nothing.
        Err(error) if error.is::<ListingTimedOut>() => {
            console::warn(format!("{}: {error}. They run as one job", job.position));
            Ok(vec![suite.as_one_job()])
        }
        Err(error) => Err(error),
    }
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

/// A file, or a folder that its `conftest.py` keeps from being collected.
struct ListedPath {
    path: PathBuf,
    skipped_at_import: bool,
}

fn parse_listing(listing: &[u8]) -> Vec<ListedPath> {
    let mut paths = Vec::new();
    for entry in listing.split(|byte| *byte == 0) {
        if let Some((letter, path)) = entry.split_first() {
            paths.push(ListedPath {
                path: OsStr::from_bytes(path).into(),
                skipped_at_import: *letter == b's',
            });
        }
    }
    paths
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

    /// The files with tests, and the files and folders that fail or skip at import. Those are jobs too, which
    /// say why, and which may find the GPU that a login node lacks. Nothing if the suite cannot be split.
    fn list_files(&self) -> Result<Option<Vec<ListedPath>>> {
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
        let files = parse_listing(&listed);
        if files.is_empty() || !COLLECTED_CODES.contains(&answer.exit_code) {
            return Err(answer.no_tests_error());
        }
        // The plugin gives the root folder for an error that it cannot pin on any path.
        if files.iter().any(|file| file.path.parent().is_none()) {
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

    fn job_for(&self, listed: &ListedPath) -> JobCommand {
        let file = &listed.path;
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
        } else if listed.skipped_at_import && file.is_dir() {
            words.extend(self.way_to_skipped_folder(file, asked_for.first()));
        } else {
            words.push(name.clone().into());
        }
        JobCommand {
            name: format!("{}/{}", self.job.name, name.display()),
            words,
            skipped_at_import: listed.skipped_at_import,
            ..JobCommand::default()
        }
    }

    /// pytest crashes if it is given a folder whose `conftest.py` skips. So it starts where the listing did, and
    /// ignores all that is beside the way there.
    fn way_to_skipped_folder(&self, folder: &Path, asked_for: Option<&String>) -> Vec<OsString> {
        let top = locate(&self.cwd, asked_for.map_or(".", String::as_str));
        let mut words = Vec::from_iter(asked_for.map(OsString::from));
        for above in folder.ancestors().skip(1) {
            if !above.starts_with(&top) {
                break;
            }
            for beside in rundir::list(above) {
                if !folder.starts_with(&beside) && !beside.ends_with("__pycache__") {
                    let mut option = OsString::from("--ignore=");
                    option.push(relative(&beside, &self.cwd));
                    words.push(option);
                }
            }
        }
        words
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
