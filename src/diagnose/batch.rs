//! A batch's folder: each job is read by itself, and then they are joined.

use super::options::ReadOptions;
use super::triage::Evidence;
use super::{other_attempts, restarts};
use crate::base::text;
use crate::base::text::regex;
use crate::model::{Environment, Excuse, Finding, Job, Note, NoteCode, Shard};
use crate::rundir;
use crate::rundir::{Expected, JobResult, Roster, RosterEntry};
use anyhow::Result;
use regex::bytes::RegexBuilder;
use std::ops::Range;
use std::path::Path;

/// The statuses of a program that could not be started, or that a signal killed.
const CRASH_CODES: Range<i32> = 126..160;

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
    let was_started = folder.join(rundir::MANIFEST).is_file();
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
    let has_failed = exit_code.is_some_and(|code| has_failed(&entry.expected, code, folder));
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
        complete: evidence.is_complete(evidence.gaps().open()),
        reason: evidence.gaps().open().first().map(Note::sentence),
        run: run.cloned(),
        ..Job::default()
    }
}

fn has_failed(expected: &Expected, exit_code: i32, folder: &Path) -> bool {
    // Most jobs have no patterns, and their output is never read.
    let output = std::cell::LazyCell::new(|| output_of(folder));
    let printed = |patterns: &[String]| patterns.iter().any(|pattern| matches(pattern, &output));
    if Some(exit_code) == expected.skip_code || printed(&expected.skip_patterns) {
        return false;
    }
    // A pattern for passing stands in for the exit code, but excuses no crash.
    let ended_well = if expected.pass_patterns.is_empty() {
        exit_code == 0
    } else {
        !CRASH_CODES.contains(&exit_code) && printed(&expected.pass_patterns)
    };
    let passed = ended_well && !printed(&expected.fail_patterns);
    if expected.will_fail { passed } else { !passed }
}

/// A launcher's output holds that of its ranks. With no launcher, there is only the one rank's.
fn output_of(folder: &Path) -> Vec<u8> {
    let of_launcher = output_under(&folder.join(rundir::PARTS));
    if of_launcher.is_empty() {
        output_under(&folder.join(rundir::RANKS))
    } else {
        of_launcher
    }
}

fn output_under(parent: &Path) -> Vec<u8> {
    let mut output = Vec::new();
    for folder in rundir::list(parent) {
        output.extend(std::fs::read(folder.join(rundir::OUTPUT[0])).unwrap_or_default());
    }
    output
}

fn matches(cmake_pattern: &str, output: &[u8]) -> bool {
    // In CMake's patterns a dot matches a line's end too.
    match RegexBuilder::new(&as_our_pattern(cmake_pattern))
        .dot_matches_new_line(true)
        .build()
    {
        Ok(compiled) => compiled.is_match(output),
        Err(_) => memchr::memmem::find(output, cmake_pattern.as_bytes()).is_some(),
    }
}

/// To CMake, braces are plain characters, and so is a letter behind a backslash.
fn as_our_pattern(cmake_pattern: &str) -> String {
    let special = regex!(r"\\(?P<letter>[A-Za-z0-9<>])|\\.|(?P<brace>[{}])");
    let translate = |found: &regex::Captures| {
        if let Some(brace) = found.name("brace") {
            regex::escape(brace.as_str())
        } else if let Some(letter) = found.name("letter") {
            letter.as_str().to_owned()
        } else {
            found[0].to_owned()
        }
    };
    special.replace_all(cmake_pattern, translate).into_owned()
}
