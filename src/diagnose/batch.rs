//! A batch's folder: each job is read by itself, and then they are joined.

use super::expected::{RunnersVerdict, verdict_on};
use super::options::ReadOptions;
use super::triage::Evidence;
use super::{other_attempts, restarts};
use crate::base::text;
use crate::model::{Environment, Excuse, Finding, Job, Note, NoteCode, Shard};
use crate::rundir;
use crate::rundir::{JobResult, Roster, RosterEntry};
use anyhow::Result;
use std::path::Path;

pub fn read(folder: &Path, options: &ReadOptions) -> Result<Evidence> {
    let roster = Roster::read(folder)?;
    let mut options = options.clone();
    options.suppressions.get_or_insert(roster.suppressions);
    let mut jobs = Vec::new();
    for entry in &roster.jobs {
        let job_folder = folder
            .join(rundir::JOBS)
            .join(rundir::file_name(&entry.folder));
        jobs.push(read_job(&job_folder, entry, &options));
    }
    let file = Some(text::base_name(&roster.file).to_owned());
    let mut evidence = Evidence::of_batch(
        jobs,
        roster.shard.map(|shard| Shard {
            file,
            commit: roster.commit,
            ..shard
        }),
    );
    // The batch records the machine once, and each job its own Python.
    if let Ok(machine) = rundir::read_json::<Environment>(&folder.join(rundir::ENVIRONMENT)) {
        let python = evidence
            .environment
            .as_ref()
            .and_then(|of_a_job| of_a_job.python.clone());
        evidence.add_environment(Some(Environment { python, ..machine }));
    }
    Ok(evidence)
}

/// One job's evidence, in the shape of a batch of one.
pub fn read_job(folder: &Path, entry: &RosterEntry, options: &ReadOptions) -> Evidence {
    let was_started = rundir::is_stored(&folder.join(rundir::MANIFEST));
    let mut evidence = Evidence::default();
    if was_started {
        evidence = restarts::read_with_restarts(folder, entry, options);
    }
    other_attempts::add_findings(&mut evidence, folder, entry, options);
    let result = result_of(folder, entry);
    let unfinished = match &result {
        Some(JobResult {
            error: Some(error), ..
        }) => Some(error.as_str()),
        Some(_) if was_started => None,
        Some(_) => Some("its folder is empty"),
        None if was_started => Some("it did not finish"),
        None => Some("it never ran"),
    };
    if let Some(reason) = unfinished {
        evidence.lead_with_gap(Note::new(NoteCode::Unfinished, reason));
    }
    let of_run = evidence.run.as_ref().and_then(|run| run.exit_code);
    let exit_code = of_run.or(result.and_then(|result| result.exit_code));
    let job = describe_job(&evidence, entry, exit_code, folder);
    evidence.into_job(job)
}

/// The job's result, unless it is that of an earlier version of the job.
fn result_of(folder: &Path, entry: &RosterEntry) -> Option<JobResult> {
    let result: JobResult = rundir::read_json(&folder.join(rundir::JOB_RESULT)).ok()?;
    if result.digest != entry.digest {
        return None;
    }
    Some(result)
}

/// What happened to the job. Its state and verdict are left to the judge.
fn describe_job(
    evidence: &Evidence,
    entry: &RosterEntry,
    exit_code: Option<i32>,
    folder: &Path,
) -> Job {
    let run = evidence.run.as_ref();
    let checked = evidence.has_checked_rank();
    let lacks_only_cuda_calls = evidence.gaps().need_only(Excuse::GpuWasReached);
    let was_ended = run.is_some_and(|run| run.signal.is_some() || run.error.is_some());
    let verdict = exit_code.map(|code| verdict_on(entry, run, code, folder));
    let has_failed = verdict == Some(RunnersVerdict::Failed);
    let skip_reason = match verdict {
        Some(RunnersVerdict::Skipped { reason }) => Some(reason),
        _ => None,
    };
    Job {
        id: entry.id.clone(),
        exit_code,
        checked,
        no_gpu_work: entry.collected && lacks_only_cuda_calls && !checked,
        failed: has_failed && !was_ended,
        failed_after_fault: run.is_some_and(|run| run.failed_after_fault),
        findings: evidence
            .all_findings()
            .flat_map(Finding::family)
            .map(Finding::key)
            .collect(),
        complete: evidence.is_complete(evidence.gaps().open()) && skip_reason.is_none(),
        skip_reason,
        reason: evidence.gaps().open().first().map(Note::sentence),
        run: run.cloned(),
        ..Job::default()
    }
}
