//! The `cutriage run` processes that a batch starts, and passing a signal on to them.

use super::results::JobError;
use crate::os::{self, process, raw};
use crate::{exit, rundir};
use std::collections::HashSet;
use std::path::Path;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

/// Long enough that a child does not take the second for a copy of the first.
const BETWEEN_SIGNALS: Duration = Duration::from_secs(1);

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
    pub fn run(&self, command: &duct::Expression, out: &Path) -> Result<(), JobError> {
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
