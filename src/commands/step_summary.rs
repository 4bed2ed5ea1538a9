//! The summary that GitHub Actions shows for a step.

use crate::base::{console, os};
use crate::render::markdown;
use crate::report::Report;
use crate::{render, rundir};
use anyhow::{Result, ensure};
use rustix::fs::fstat;
use std::io::Write;

const VARIABLE: &str = "GITHUB_STEP_SUMMARY";

pub fn is_wanted() -> bool {
    os::variable(VARIABLE).is_some()
}

/// Does nothing outside GitHub Actions. A summary that cannot be written changes no result.
pub fn add(report: &Report) {
    if let Some(path) = os::variable(VARIABLE)
        && let Err(error) = append(&path, report)
    {
        console::warn(format!(
            "cannot add the summary to {path} ({VARIABLE}): {error}"
        ));
    }
}

fn append(path: &str, report: &Report) -> Result<()> {
    let mut file = rundir::append(path.as_ref())?;
    let about = fstat(&file)?;
    // A step that sends our output there has its summary already.
    let stdout = fstat(rustix::stdio::stdout())?;
    if about.st_size > 0 && about.st_dev == stdout.st_dev && about.st_ino == stdout.st_ino {
        return Ok(());
    }
    // The limit is for the whole step, in which other commands may have written.
    let room = markdown::MOST_BYTES.saturating_sub(about.st_size as usize);
    let summary = markdown::within(&render::published(report)?, room);
    ensure!(
        summary.len() <= room,
        "the step has used up GitHub's limit of 1 MiB"
    );
    Ok(file.write_all(summary.as_bytes())?)
}
