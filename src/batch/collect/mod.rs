//! Jobs from a pytest or ctest suite.

mod ctest;
mod pytest;

pub use ctest::ctest;
pub use pytest::pytest;

use super::Task;
use crate::supervise::events;
use crate::{os, text};
use anyhow::{Context, Result};
use std::path::Path;
use std::time::Duration;

/// Returns the exit code, the standard output, and what to say if that lists no tests.
fn ask(job: &Task, words: &[String], cwd: &Path) -> Result<(i32, String, String)> {
    let command = events::command(&words.iter().map(Into::into).collect::<Vec<_>>()).dir(cwd);
    let command = job
        .env
        .iter()
        .fold(command, |command, (name, value)| command.env(name, value));
    let line = text::shell_line(words);
    let output = os::capture(&command, Duration::from_secs(1800)).with_context(|| {
        format!(
            "cannot run `{line}` in {}. Check that it is installed",
            cwd.display()
        )
    })?;
    let output = output.with_context(|| format!("`{line}` did not finish in 30 minutes"))?;
    let stdout = String::from_utf8_lossy(&output.stdout).into_owned();
    let said = format!("{stdout}{}", String::from_utf8_lossy(&output.stderr));
    let last: Vec<&str> = said.lines().rev().take(12).collect();
    Ok((
        os::shell_code(output.status),
        stdout,
        format!(
            "`{line}` listed no tests. It said:\n{}",
            last.into_iter().rev().collect::<Vec<_>>().join("\n")
        ),
    ))
}
