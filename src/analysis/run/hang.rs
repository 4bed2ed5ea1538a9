//! What a job's report says about a hang: where the ranks were, and whether we could be the cause.

use super::folder::RunFolder;
use crate::hang::sample::SamplePurpose;
use crate::hang::{self, JobContext, advice};
use crate::ingest::Facts;
use crate::model::{Hang, Observed, Run};
use std::path::Path;

/// From the stacks that were taken before the job was ended, or else from its watchdog's lines.
/// `job` is its name in a batch.
pub fn find(
    folder: &RunFolder,
    paths: &[&Path],
    job: Option<&str>,
    facts: &Facts,
    observed: &Observed,
) -> Option<Hang> {
    let context = JobContext::of(observed);
    let mut found = None;
    if folder.stop().is_some() {
        found = hang::from_samples(paths, SamplePurpose::Ending, &context);
    }
    let mut found = found
        .or_else(|| hang::from_watchdog(&facts.watchdog_lines, folder.world_size(), &context))?;
    found.job = job.map(String::from);
    Some(found)
}

/// What to say under a time-out.
pub fn advice_on_timeout(folder: &RunFolder, run: &Run, stacks: Option<&Hang>) -> String {
    let mut words = advice::about_our_settings(run, stacks);
    let runs_python = folder.statuses().any(|status| status.python.is_some());
    if runs_python && stacks.is_none() {
        words += " There are no Python stacks: they need cutriage's hook, which --python-hook off and Python's -I, -E and -S leave out.";
    }
    words
}
