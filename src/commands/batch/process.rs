//! The `cutriage run` processes that a batch starts for a task, and passing a signal on to them.

use super::progress::JobError;
use super::task::{Task, path_as_bytes};
use super::test_suite::{ORDERS_VARIABLE, ProcessExtras};
use crate::base::os::{process, raw};
use crate::base::{exit, os};
use crate::launch::toolkit::gpu;
use crate::model::{BugKey, CheckOptions};
use crate::rundir;
use serde::{Deserialize, Serialize};
use std::cell::Cell;
use std::collections::HashSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

/// Long enough that a child does not take the second for a copy of the first.
const BETWEEN_SIGNALS: Duration = Duration::from_secs(1);

/// What all jobs of a batch have in common.
#[derive(Clone, Serialize, Deserialize)]
pub struct JobSettings {
    /// The batch's folder.
    #[serde(with = "path_as_bytes")]
    pub batch: PathBuf,
    /// Options that every job's `cutriage run` gets.
    pub run_options: Vec<OsString>,
    pub known_culprits: Vec<KnownCulprits>,
}

/// The tests that the baseline has for a finding. Trying them first spares a search each night.
#[derive(Clone, Serialize, Deserialize)]
pub struct KnownCulprits {
    pub finding: BugKey,
    pub tests: Vec<String>,
}

pub struct ProcessStarter<'a> {
    pub task: &'a Task,
    pub settings: &'a JobSettings,
    /// Without a list, the job sees the GPUs that we see.
    pub gpus: Option<Vec<String>>,
    pub children: &'a ChildRuns,
    /// Set once a process of the job has failed for lack of PyTorch's cache.
    pub keeps_cache: Cell<bool>,
}

impl ProcessStarter<'_> {
    /// Runs the task's command to its end, with its evidence in `out`.
    pub fn run(&self, out: &Path, extras: &ProcessExtras) -> Result<(), JobError> {
        // In duct the first setting of a variable wins.
        let mut command = duct::cmd(os::own_path()?, self.run_words(out, extras));
        if let Some(gpus) = &self.gpus {
            command = command.env(gpu::VISIBLE_DEVICES, gpus.join(","));
        }
        if let Some(file) = &extras.pytest_orders {
            command = command.env(ORDERS_VARIABLE, file);
        }
        self.children.run(&self.task.in_environment(command), out)
    }

    fn run_words(&self, out: &Path, extras: &ProcessExtras) -> Vec<OsString> {
        let mut words: Vec<OsString> = vec!["run".into(), "--batch-job".into()];
        words.extend(["--out".into(), out.into()]);
        words.extend(self.settings.run_options.clone());
        let check = CheckOptions {
            keep_cache: self.keeps_cache.get(),
            ..self.task.request().check
        };
        for option in [check.words(), extras.options.clone()].concat() {
            words.push(option.into());
        }

        if let Some(limit) = self.task.timeout {
            words.push(format!("--timeout={}", limit.as_secs_f64()).into());
        }
        words.push("--".into());
        words.extend(self.task.command.clone());
        words.extend(extras.arguments.clone());
        words
    }
}

/// Shared by the threads that run jobs and the one that hears signals.
#[derive(Default)]
pub struct ChildRuns {
    state: Mutex<ChildRunsState>,
}

#[derive(Default)]
struct ChildRunsState {
    pids: HashSet<u32>,
    stopped_by: Option<i32>,
}

impl ChildRuns {
    fn state(&self) -> MutexGuard<'_, ChildRunsState> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Passes the signal on, and lets no other child start.
    pub fn stop(&self, signal: i32) {
        let mut state = self.state();
        state.stopped_by.get_or_insert(signal);
        for pid in &state.pids {
            process::signal(*pid, signal);
        }
    }

    /// Has each child end its job, as two signals do.
    pub fn end(&self) {
        self.stop(libc::SIGTERM);
        std::thread::sleep(BETWEEN_SIGNALS);
        self.stop(libc::SIGTERM);
    }

    pub fn stopped_by(&self) -> Option<i32> {
        self.state().stopped_by
    }

    /// Runs a `cutriage run --batch-job` whose folder is `out`, and waits for it.
    fn run(&self, command: &duct::Expression, out: &Path) -> Result<(), JobError> {
        let handle = self.start(command)?;
        let pid = handle.pids()[0];
        let waited = handle.wait();
        self.state().pids.remove(&pid);
        match waited {
            Ok(output) if output.status.success() => Ok(()),
            Ok(output) => Err(error_of(os::shell_code(output.status), out)),
            Err(error) => Err(JobError::new(format!("its cutriage was lost: {error}"))),
        }
    }

    fn start(&self, command: &duct::Expression) -> Result<duct::Handle, JobError> {
        // Held until the pid is noted, so that no child can miss a signal.
        let mut state = self.state();
        if state.stopped_by.is_some() {
            return Err(JobError::new("the batch was stopped"));
        }
        let setup = raw::Setup {
            own_session: true,
            // After TERM it would wait for its job. After KILL, the ranks end themselves.
            when_orphaned: Some(rustix::process::Signal::KILL),
            ..raw::Setup::default()
        };
        let mut command = command.stdin_null().stdout_null().unchecked();
        // All that it writes there is its debug log, and an error that it also leaves in a file.
        if os::variable("CUTRIAGE_LOG").is_none() {
            command = command.stderr_null();
        }
        match setup.apply(&command).start() {
            Ok(handle) => {
                state.pids.extend(handle.pids());
                Ok(handle)
            }
            Err(error) => Err(JobError::new(format!("it could not be started: {error}"))),
        }
    }
}

fn error_of(code: i32, out: &Path) -> JobError {
    let path = out.join(rundir::JOB_ERROR);
    let message = match std::fs::read_to_string(&path) {
        Ok(message) => message.trim().replace('\n', " "),
        Err(_) => format!("its cutriage ended with code {code}"),
    };
    // The message goes into the job's result, where secrets are masked.
    let _ = std::fs::remove_file(path);
    let mut error = JobError::new(message);
    if matches!(code, exit::CANNOT_RUN | exit::NOT_FOUND) {
        error.exit_code = Some(code);
    }
    error
}
