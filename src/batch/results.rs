//! The files in which a batch leaves its answer.

use super::task::Task;
use crate::analysis::{self, ReadOptions};
use crate::privacy::Secrets;
use crate::render::{self, Format, View};
use crate::report::Report;
use crate::rundir::{self, JobResult};
use crate::{console, os};
use anyhow::Result;
use std::io::Write;
use std::path::Path;

/// Why a job was not run to its end.
#[derive(Clone, Debug, PartialEq)]
pub struct JobError {
    pub message: String,
    /// 126 or 127, if its command could not be started at all.
    pub exit_code: Option<i32>,
}

impl JobError {
    pub fn new(message: impl Into<String>) -> JobError {
        JobError {
            message: message.into(),
            exit_code: None,
        }
    }
}

impl From<anyhow::Error> for JobError {
    fn from(error: anyhow::Error) -> JobError {
        JobError::new(format!("{error:#}"))
    }
}

/// Marks a job as over.
pub fn write_job_result(task: &Task, batch: &Path, outcome: Result<(), JobError>) -> Result<()> {
    let mut result = JobResult {
        digest: task.entry.digest.clone(),
        ..JobResult::default()
    };
    if let Err(error) = outcome {
        let secrets = Secrets::of_this_process(&task.command, &task.variables());
        result.error = Some(secrets.mask_text(&error.message));
        result.exit_code = error.exit_code;
    }
    rundir::write_json(&task.folder(batch).join(rundir::JOB_RESULT), &result)
}

/// Writes the results so far.
pub fn save_progress(folder: &Path, options: &ReadOptions) -> Result<Report> {
    let report = analysis::read_batch(folder, options)?;
    rundir::write_json(&folder.join(rundir::REPORT), &report)?;
    let junit = render::render(&report, Format::Junit, View::default())?;
    rundir::write(&folder.join("junit.xml"), junit)?;
    Ok(report)
}

/// Writes the results in every format.
pub fn save_all(folder: &Path, options: &ReadOptions) -> Result<Report> {
    let report = save_progress(folder, options)?;
    let sarif = render::render(&report, Format::Sarif, View::default())?;
    rundir::write(&folder.join("report.sarif"), sarif)?;
    let summary = render::render(&report, Format::Markdown, View::default())?;
    rundir::write(&folder.join("summary.md"), &summary)?;
    if let Some(path) = os::variable("GITHUB_STEP_SUMMARY")
        && let Err(error) = append_to(path.as_ref(), &summary)
    {
        console::warn(format!(
            "cannot add the summary to {path} (GITHUB_STEP_SUMMARY): {error}"
        ));
    }
    Ok(report)
}

fn append_to(path: &Path, text: &str) -> std::io::Result<()> {
    rundir::append(path)?.write_all(text.as_bytes())
}
