//! Asking a suite's runner for its tests.

use crate::base::{os, text};
use crate::commands::batch::file::JobSpec;
use crate::commands::batch::task::Ties;
use crate::rundir::Expected;
use crate::supervise::events;
use anyhow::{Context, Result, anyhow};
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

/// For a job with no time-out.
const PATIENCE: Duration = Duration::from_secs(30 * 60);
const LINES_QUOTED: usize = 12;

/// What a job runs, whether it was written out or collected from a suite.
#[derive(Debug, Default)]
pub struct JobCommand {
    pub name: String,
    pub words: Vec<OsString>,
    pub cwd: Option<PathBuf>,
    pub env: BTreeMap<String, String>,
    pub timeout: Option<Duration>,
    pub expected: Expected,
    pub skipped_at_import: bool,
    pub ties: Ties,
}

pub struct RunnerQuestion<'a> {
    pub job: &'a JobSpec,
    pub words: Vec<OsString>,
    pub cwd: &'a Path,
    /// These win over the job's own variables.
    pub variables: BTreeMap<&'static str, OsString>,
}

pub struct RunnerAnswer {
    pub exit_code: i32,
    pub stdout: String,
    stderr: String,
    command_line: String,
}

/// The runner did not answer in time, and was ended.
#[derive(Debug)]
pub struct ListingTimedOut {
    command_line: String,
    limit: Duration,
}

impl std::fmt::Display for ListingTimedOut {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let limit = text::duration(self.limit.as_secs_f64());
        write!(
            f,
            "`{}` did not list its tests within {limit}. If it is only slow, raise the job's timeout",
            self.command_line
        )
    }
}

impl RunnerQuestion<'_> {
    pub fn ask(&self) -> Result<RunnerAnswer> {
        // In duct the first setting of a variable wins.
        let mut command = events::command(&self.words).dir(self.cwd);
        for (name, value) in &self.variables {
            command = command.env(name, value);
        }
        for (name, value) in &self.job.env {
            command = command.env(name, value);
        }
        let line = text::shell_line(&self.words);
        let folder = self.cwd.display();
        let limit = self.job.timeout.unwrap_or(PATIENCE);
        let output = os::capture_and_end(&command, limit)
            .with_context(|| {
                format!("cannot run `{line}` in {folder}. Check that it is installed")
            })?
            .with_context(|| ListingTimedOut {
                command_line: line.clone(),
                limit,
            })?;
        Ok(RunnerAnswer {
            exit_code: os::shell_code(output.status),
            stdout: String::from_utf8_lossy(&output.stdout).into_owned(),
            stderr: String::from_utf8_lossy(&output.stderr).into_owned(),
            command_line: line,
        })
    }
}

impl RunnerAnswer {
    pub fn no_tests_error(&self) -> anyhow::Error {
        let said = format!("{}{}", self.stdout, self.stderr);
        let lines: Vec<&str> = said.lines().collect();
        let last = &lines[lines.len().saturating_sub(LINES_QUOTED)..];
        anyhow!(
            "`{}` listed no tests. It said:\n{}",
            self.command_line,
            last.join("\n")
        )
    }
}

pub fn os_words(words: &[String]) -> Vec<OsString> {
    words.iter().map(OsString::from).collect()
}
