//! A batch's folder: each job is read by itself, and then they are joined.

use super::options::ReadOptions;
use super::{expected, merge, restarts};
use crate::model::{Environment, Finding, Job, Note, NoteCode, Report, Shard};
use crate::rundir::{self, JobResult, Roster, RosterEntry};
use crate::text;
use crate::triage;
use anyhow::Result;
use std::path::Path;

pub fn read(folder: &Path, options: &ReadOptions) -> Result<Report> {
    let roster: Roster = rundir::read_json(&folder.join(rundir::BATCH))?;
    let mut options = options.clone();
    options.suppressions.get_or_insert(roster.suppressions);
    let mut reports = Vec::new();
    for entry in &roster.jobs {
        let job_folder = folder
            .join(rundir::JOBS)
            .join(rundir::file_name(&entry.folder));
        reports.push(read_job(&job_folder, entry, &options)?);
    }
    let mut report = merge::merge(reports);
    // A shard may have no jobs, and is a batch all the same.
    if report
        .jobs
        .get_or_insert_default()
        .iter()
        .any(|job| job.checked)
    {
        set_gpu_was_reachable(&mut report);
    }
    if let Some(shard) = roster.shard {
        let file = Some(text::base_name(&roster.file).to_owned());
        report.shards.push(Shard { file, ..shard });
    }
    // The batch records the machine once, and each job its own Python.
    let python = report
        .environment
        .take()
        .and_then(|of_a_job| of_a_job.python);
    if let Ok(machine) = rundir::read_json::<Environment>(&folder.join(rundir::ENVIRONMENT)) {
        report.environment = Some(Environment { python, ..machine });
    }
    Ok(report)
}

pub fn set_gpu_was_reachable(report: &mut Report) {
    for job in report.jobs.iter_mut().flatten() {
        job.gpu_was_reachable = true;
    }
}

/// One job's report, in the shape of a batch of one.
pub fn read_job(folder: &Path, entry: &RosterEntry, options: &ReadOptions) -> Result<Report> {
    let was_started = folder.join(rundir::MANIFEST).is_file();
    let mut report = Report::empty();
    if was_started {
        report = restarts::read_with_restarts(folder, entry, options)?;
    }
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
        report
            .gaps
            .insert(0, Note::new(NoteCode::Unfinished, reason));
    }
    let of_run = report.run.as_ref().and_then(|run| run.exit_code);
    let exit_code = of_run.or(result.and_then(|result| result.exit_code));
    let job = describe_job(&report, entry, exit_code, folder);
    Ok(as_batch_of_one(report, job))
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
    report: &Report,
    entry: &RosterEntry,
    exit_code: Option<i32>,
    folder: &Path,
) -> Job {
    let run = report.run.as_ref();
    let checked = report.ranks.iter().any(|rank| rank.checked);
    let lacks_only_cuda_calls = !report.gaps.is_empty()
        && report
            .gaps
            .iter()
            .all(|gap| matches!(gap.code, NoteCode::NoCudaCall | NoteCode::NoGpu));
    let was_ended = run.is_some_and(|run| run.signal.is_some() || run.error.is_some());
    let has_failed =
        exit_code.is_some_and(|code| expected::has_failed(&entry.expected, code, folder));
    Job {
        id: entry.id.clone(),
        exit_code,
        checked,
        no_gpu_work: entry.collected && lacks_only_cuda_calls && !checked,
        failed: has_failed && !was_ended,
        failed_after_fault: run.is_some_and(|run| run.failed_after_fault),
        findings: report
            .all_findings()
            .flat_map(Finding::family)
            .map(Finding::key)
            .collect(),
        complete: triage::is_complete(report),
        reason: report.gaps.first().map(Note::sentence),
        run: run.cloned(),
        ..Job::default()
    }
}

/// What is about the job's own ranks stays in its folder, where `cutriage report` shows it.
fn as_batch_of_one(mut report: Report, job: Job) -> Report {
    for finding in report.findings.iter_mut().chain(&mut report.suppressed) {
        finding.change_family(&mut |member| member.jobs = vec![job.id.clone()]);
    }
    for note in &mut report.warnings {
        // It is the profile's doing, so one note serves the whole night.
        if note.code == NoteCode::KernelsLeftOut {
            continue;
        }
        note.message = format!("{}: {}", job.id, note.sentence());
        note.ranks.clear();
    }
    Report {
        jobs: Some(vec![job]),
        run: None,
        ranks: Vec::new(),
        covered: Vec::new(),
        gaps: Vec::new(),
        aftermath: Vec::new(),
        advice: Vec::new(),
        next: None,
        ..report
    }
}
