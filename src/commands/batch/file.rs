//! The batch file. Every mistake in it is reported, with its line, before anything runs.

use super::words;
use super::words::LineUse;
use crate::base::text;
use crate::base::text::regex;
use crate::launch::plan;
use crate::launch::plan::Request;
use crate::launch::profile::{Config, Profile, TomlFile};
use crate::model::{Blocking, CheckOptions, extend_unique};
use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::Deserialize;
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};
use std::time::Duration;
use toml::Spanned;

/// Enough to find two tests among a thousand.
const DEFAULT_RERUNS: u32 = 40;

/// A `[[job]]` that has been checked, with the defaults filled in.
#[derive(Clone, Debug, Default)]
pub struct JobSpec {
    pub name: String,
    /// `file:line`, for messages.
    pub position: String,
    pub suite: Option<Suite>,
    /// For a suite this is the runner, and may be empty.
    pub command: Vec<String>,
    pub args: Vec<String>,
    pub profiles: Vec<String>,
    pub cwd: PathBuf,
    pub cwd_as_written: PathBuf,
    pub env: BTreeMap<String, String>,
    pub timeout: Option<Duration>,
    /// Multiplies each ctest `TIMEOUT`.
    pub timeout_factor: u32,
    pub reruns: u32,
    pub gpus: Option<u32>,
    pub nodes: Option<u32>,
    pub sanitizer_args: Vec<String>,
    pub blocking: Blocking,
}

#[derive(Clone, Debug, serde::Serialize)]
pub enum Suite {
    Pytest { paths: Vec<String> },
    Ctest { build: PathBuf },
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct BatchToml {
    defaults: Option<Spanned<JobTable>>,
    #[serde(default)]
    job: Vec<Spanned<JobTable>>,
}

/// A `[[job]]` or `[defaults]`, as it is written.
#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct JobTable {
    name: Option<Spanned<String>>,
    command: Option<Spanned<ListOrLine>>,
    pytest: Option<Spanned<ListOrLine>>,
    ctest: Option<PathBuf>,
    args: Option<Spanned<ListOrLine>>,
    profiles: Option<Spanned<ListOrLine>>,
    timeout: Option<Spanned<TextOrNumber>>,
    timeout_factor: Option<NonZeroU32>,
    reruns: Option<u32>,
    cwd: Option<Spanned<PathBuf>>,
    env: BTreeMap<String, TextOrNumber>,
    gpus: Option<u32>,
    nodes: Option<NonZeroU32>,
    sanitizer_args: Option<Spanned<ListOrLine>>,
    launch_blocking: Option<Blocking>,
}

impl JobTable {
    fn has_keys_of_one_job(&self) -> bool {
        self.name.is_some()
            || self.command.is_some()
            || self.pytest.is_some()
            || self.ctest.is_some()
    }

    fn with_defaults(self, defaults: JobTable) -> JobTable {
        let mut env = defaults.env;
        env.extend(self.env);
        let is_a_suite = self.pytest.is_some() || self.ctest.is_some();
        JobTable {
            name: self.name,
            command: self.command,
            pytest: self.pytest,
            ctest: self.ctest,
            args: self.args.or(defaults.args.filter(|_| is_a_suite)),
            profiles: self.profiles.or(defaults.profiles),
            timeout: self.timeout.or(defaults.timeout),
            timeout_factor: self.timeout_factor.or(defaults.timeout_factor),
            reruns: self.reruns.or(defaults.reruns),
            cwd: self.cwd.or(defaults.cwd),
            env,
            gpus: self.gpus.or(defaults.gpus),
            nodes: self.nodes.or(defaults.nodes),
            sanitizer_args: self.sanitizer_args.or(defaults.sanitizer_args),
            launch_blocking: self.launch_blocking.or(defaults.launch_blocking),
        }
    }
}

#[derive(Clone, Deserialize)]
#[serde(
    untagged,
    expecting = "expected a string, or a list of strings (numbers need quotes here)"
)]
enum ListOrLine {
    List(Vec<String>),
    Line(String),
}

#[derive(Clone, Deserialize)]
#[serde(untagged, expecting = "expected a string or a whole number")]
enum TextOrNumber {
    Text(String),
    Number(i64),
}

impl TextOrNumber {
    fn text(&self) -> String {
        match self {
            TextOrNumber::Text(text) => text.clone(),
            TextOrNumber::Number(number) => number.to_string(),
        }
    }
}

/// Moves each `NAME=value` at the start of a command into `env`, as a shell would.
fn take_assignments(command: &mut Vec<String>, env: &mut BTreeMap<String, String>) {
    while let Some(first) = command.first()
        && let Some((name, value)) = first.split_once('=')
        && regex!(r"^[A-Za-z_][A-Za-z0-9_]*$").is_match(name)
    {
        env.insert(name.into(), value.into());
        command.remove(0);
    }
}

pub fn read_jobs(path: &Path, config: &Config) -> Result<Vec<JobSpec>> {
    let source = TomlFile::read(path)?;
    let file: BatchToml = source.parse()?;
    ensure!(
        !file.job.is_empty(),
        "{}: there are no jobs. Add a [[job]] with a name and a command",
        source.place(0)
    );
    let mut folder = std::path::absolute(path)?;
    folder.pop();
    let mut checker = JobChecker {
        config,
        source: &source,
        folder,
        defaults: JobTable::default(),
    };
    if let Some(defaults) = file.defaults {
        ensure!(
            !defaults.get_ref().has_keys_of_one_job(),
            "{}: name, command, pytest and ctest belong in a [[job]], not in [defaults]",
            checker.position(&defaults)
        );
        checker.defaults = defaults.into_inner();
    }
    let mut jobs = Vec::<JobSpec>::new();
    let mut names = std::collections::HashSet::new();
    for table in &file.job {
        let job = checker.check(table)?;
        if !names.insert(job.name.clone()) {
            let position = match &table.get_ref().name {
                Some(name) => checker.position(name),
                None => job.position,
            };
            bail!(
                "{position}: a second job is named `{}`. Give each its own name",
                job.name
            );
        }
        jobs.push(job);
    }
    Ok(jobs)
}

struct JobChecker<'a> {
    config: &'a Config,
    source: &'a TomlFile,
    /// The folder of the batch file.
    folder: PathBuf,
    defaults: JobTable,
}

impl JobChecker<'_> {
    fn position<T>(&self, value: &Spanned<T>) -> String {
        self.source.place(value.span().start)
    }

    fn check(&self, written: &Spanned<JobTable>) -> Result<JobSpec> {
        let position = self.position(written);
        let table = written.get_ref().clone();
        let table = table.with_defaults(self.defaults.clone());
        let suite = self.suite(&table, &position)?;
        let mut job = JobSpec {
            name: name_of(&table, suite.as_ref())
                .with_context(|| format!("{position}: this job has no name. Add name = \"...\""))?,
            position,
            suite,
            command: self.split(table.command.as_ref(), LineUse::Command)?,
            args: self.words(table.args.as_ref())?,
            profiles: self.profiles(table.profiles.as_ref())?,
            cwd: self.folder.clone(),
            cwd_as_written: PathBuf::new(),
            env: BTreeMap::new(),
            timeout: self.timeout(table.timeout.as_ref())?,
            timeout_factor: table.timeout_factor.map_or(1, NonZeroU32::get),
            reruns: table.reruns.unwrap_or(DEFAULT_RERUNS),
            gpus: table.gpus,
            nodes: table.nodes.map(NonZeroU32::get),
            sanitizer_args: self.words(table.sanitizer_args.as_ref())?,
            blocking: table.launch_blocking.unwrap_or_default(),
        };
        for (name, value) in &table.env {
            job.env.insert(name.clone(), value.text());
        }
        take_assignments(&mut job.command, &mut job.env);
        match &table.command {
            Some(command) => self.try_plan(&job).context(self.position(command))?,
            None if job.suite.is_some() => {}
            None => bail!(
                "{}: job `{}` has nothing to run. Add command = \"...\", pytest = \"tests\" or ctest = \"build\"",
                job.position,
                job.name
            ),
        }
        if let Some(cwd) = &table.cwd {
            job.cwd_as_written = cwd.get_ref().clone();
            job.cwd.push(&job.cwd_as_written);
            ensure!(
                job.cwd.is_dir(),
                "{}: there is no folder {}. cwd is relative to the batch file",
                self.position(cwd),
                job.cwd_as_written.display()
            );
        }
        Ok(job)
    }

    fn suite(&self, table: &JobTable, position: &str) -> Result<Option<Suite>> {
        match (&table.pytest, &table.ctest) {
            (Some(_), Some(_)) => {
                bail!("{position}: a job has pytest or ctest, not both. Make it two jobs")
            }
            (Some(paths), None) => Ok(Some(Suite::Pytest {
                paths: self.words(Some(paths))?,
            })),
            (None, Some(build)) => Ok(Some(Suite::Ctest {
                build: build.clone(),
            })),
            (None, None) => Ok(None),
        }
    }

    fn words(&self, value: Option<&Spanned<ListOrLine>>) -> Result<Vec<String>> {
        self.split(value, LineUse::Arguments)
    }

    fn split(&self, value: Option<&Spanned<ListOrLine>>, usage: LineUse) -> Result<Vec<String>> {
        let Some(value) = value else {
            return Ok(Vec::new());
        };
        match value.get_ref() {
            ListOrLine::List(words) => Ok(words.clone()),
            ListOrLine::Line(line) => {
                words::split(line, usage).with_context(|| self.position(value))
            }
        }
    }

    fn profiles(&self, value: Option<&Spanned<ListOrLine>>) -> Result<Vec<String>> {
        let Some(value) = value else {
            return Ok(vec!["memcheck".into()]);
        };
        let mut names = Vec::new();
        extend_unique(&mut names, self.words(Some(value))?);
        ensure!(
            !names.is_empty(),
            "{}: the list of profiles is empty. Name one, or leave the key out for memcheck",
            self.position(value)
        );
        for name in &names {
            Profile::load(name, self.config).with_context(|| self.position(value))?;
        }
        Ok(names)
    }

    fn timeout(&self, value: Option<&Spanned<TextOrNumber>>) -> Result<Option<Duration>> {
        let Some(value) = value else {
            return Ok(None);
        };
        match text::parse_duration(&value.get_ref().text()) {
            Ok(length) => Ok(Some(length)),
            Err(problem) => Err(anyhow!(problem).context(self.position(value))),
        }
    }

    /// Finds what `cutriage run` would refuse in the command.
    fn try_plan(&self, job: &JobSpec) -> Result<()> {
        let request = Request {
            command: job.command.iter().map(OsString::from).collect(),
            check: CheckOptions {
                sanitizer_args: job.sanitizer_args.clone(),
                ..CheckOptions::default()
            },
            ..Request::default()
        };
        plan::make(&request, self.config)?;
        Ok(())
    }
}

fn name_of(table: &JobTable, suite: Option<&Suite>) -> Option<String> {
    match (&table.name, suite) {
        (Some(name), _) if name.get_ref().trim().is_empty() => None,
        (Some(name), _) => Some(name.get_ref().clone()),
        (None, Some(Suite::Pytest { .. })) => Some("pytest".into()),
        (None, Some(Suite::Ctest { .. })) => Some("ctest".into()),
        (None, None) => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Result<Vec<JobSpec>> {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("n.toml");
        std::fs::write(&path, text).unwrap();
        read_jobs(&path, &Config::default())
    }

    #[test]
    fn a_jobs_own_keys_win_over_the_defaults() {
        let defaults = "[defaults]\ngpus = 2\ntimeout = 5\nenv = {A = 1, B = 1}";
        let jobs = read(&format!(
            "{defaults}\n[[job]]\nname = 'a'\ncommand = 'x'\ngpus = 0\nenv.B = 2"
        ));
        let job = &jobs.unwrap()[0];
        assert_eq!(job.gpus, Some(0));
        assert_eq!(job.timeout, Some(Duration::from_secs(5)));
        assert_eq!([&job.env["A"], &job.env["B"]], ["1", "2"]);
    }

    #[test]
    fn default_arguments_go_to_each_suite_and_to_no_plain_command() {
        let jobs = "[[job]]\nname = 'a'\npytest = 'x'\n[[job]]\nname = 'b'\ncommand = 'x'";
        let jobs = read(&format!("[defaults]\nargs = '-k quick'\n{jobs}")).unwrap();
        assert_eq!(jobs[0].args, ["-k", "quick"]);
        assert!(jobs[1].args.is_empty());
    }

    #[test]
    fn assignments_in_front_of_a_command_are_variables() {
        let jobs = read("[[job]]\nname = 'a'\ncommand = 'A=b=c x D=e'").unwrap();
        assert_eq!(jobs[0].env["A"], "b=c");
        assert_eq!(jobs[0].command, ["x", "D=e"]);
    }

    #[test]
    fn each_mistake_is_reported_with_its_line() {
        let mistakes = [
            ("comand = 'x'", "6: unknown key `comand`. Did you mean"),
            ("command = 'x | y'", "6: no shell runs this command"),
            ("command = '''x\ny'''", "6: no shell runs this command"),
            ("command = []", "6: the command ends before it names"),
            ("", "4: job `b` has nothing to run"),
            ("pytest = 'x'\nctest = 'y'", "4: a job has pytest or ctest"),
            ("pytest = 'x'\nprofiles = ['no']", "7: there is no profile"),
            ("pytest = 'x'\nprofiles = []", "7: the list of profiles"),
            (
                "pytest = 'x'\ntimeout = 'long'",
                "7: `long` is not a length",
            ),
            ("pytest = 'x'\ncwd = 'gone'", "7: there is no folder gone"),
            ("pytest = 'x'\nargs = '\"'", "7: a quote is not closed"),
            ("pytest = 'x'\nnodes = 0", "7: invalid value"),
            (
                "pytest = 'x'\n[[job]]\nname = 'a'\npytest = 'x'",
                "8: a second job",
            ),
        ];
        for (mistake, message) in mistakes {
            let text =
                format!("[[job]]\nname = 'a'\ncommand = 'x'\n[[job]]\nname = 'b'\n{mistake}");
            let error = format!("{:#}", read(&text).unwrap_err());
            assert!(error.contains(&format!("n.toml:{message}")), "{error}");
        }
    }
}
