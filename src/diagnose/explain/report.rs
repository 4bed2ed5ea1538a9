//! The report on an `explain`'s folder.

use super::finding::ExplainedFinding;
use super::probed_run::ProbedRun;
use super::trials::JudgedTrial;
use super::{origin, trials, unexplained};
use crate::base::text;
use crate::diagnose::blame::{OperationEnd, SuspectCall};
use crate::diagnose::options::ReadOptions;
use crate::diagnose::triage::Evidence;
use crate::diagnose::{blame, run, series};
use crate::model::{Excuse, ExplainSummary, Finding, Note, NoteCode};
use crate::rundir;
use anyhow::Result;
use std::path::Path;

pub fn read(folder: &Path, options: &ReadOptions) -> Result<Evidence> {
    let attempts = series::runs_of(folder, rundir::ATTEMPTS);
    let runs: Vec<ProbedRun> = attempts
        .iter()
        .map(|run| ProbedRun::read(run, options))
        .collect();
    if runs.is_empty() {
        let mut evidence = Evidence::default();
        evidence.add_gap(Note::new(
            NoteCode::Interrupted,
            "the folder holds no run of the job",
        ));
        return Ok(evidence);
    }
    let mut leading = 0;
    for (at, run) in runs.iter().enumerate() {
        if run.tells_more_than(&runs[leading]) {
            leading = at;
        }
    }
    let job = &runs[leading];
    let trials = trials::read_all(folder, job, options)?;

    let mut evidence = job.evidence.clone();
    let mut summary = ExplainSummary {
        job_runs: runs.len() as u32,
        reproducer_runs: trials.iter().filter(|trial| trial.run.is_some()).count() as u32,
        from_step: job.waking_step(),
        torch: job.ranks.iter().find_map(|rank| rank.notes.torch.clone()),
        ended_in: None,
    };
    if let Some(suspect) = &job.suspect {
        let confirming = trials::confirming(&trials).and_then(|trial| trial.run.as_ref());
        let mut may_be_meant = false;
        if let OperationEnd::Overran(overrun) = &suspect.end
            && !job.explains_first_finding
        {
            let ended = ProbedRun::read_how_it_ended(&attempts[leading], options);
            add_victim(&mut evidence, &ended, suspect);
            let did_harm = ended
                .suspect
                .as_ref()
                .is_some_and(|victim| origin::was_spoilt_by(victim, suspect));
            may_be_meant = !overrun.is_in_padding && !did_harm && confirming.is_none();
        }
        let reproducer =
            trials::reproducer(&trials, failed_captures(job, suspect, &runs[leading + 1..]));
        let explained = ExplainedFinding {
            job,
            suspect,
            confirming,
        };
        match explained.build(reproducer) {
            _ if may_be_meant => evidence.lead_with_gap(unexplained::unproven_overrun(suspect)),
            Some(mut finding) => {
                if let Some(origin) = &mut finding.explanation.origin {
                    origin::make_relative(origin, folder);
                }
                add_finding(&mut evidence, job, finding);
            }
            None => {
                let mut operation = blame::operation(suspect);
                operation.only_running = suspect.suspicion() != blame::Suspicion::OrdinaryError;
                summary.ended_in = Some(operation);
            }
        }
    }
    add_notes(&mut evidence, job, &trials, &summary);
    let words = coverage_words(&evidence, &summary);
    evidence.add_explanation(summary, trials::could_use_real_inputs(&trials), words);
    evidence.describe_run(|run| run.folder = rundir::shown(folder));
    run::place_findings(&job.folder, &mut evidence);
    series::add_notes(folder, &mut evidence);
    Ok(evidence)
}

/// The later runs of the job, which were made for the operator's real values unless they went further back.
fn failed_captures(
    job: &ProbedRun,
    suspect: &SuspectCall,
    later_runs: &[ProbedRun],
) -> Vec<String> {
    let mut words = Vec::new();
    for run in later_runs {
        if run.waking_step() == job.waking_step()
            && !run
                .suspect
                .as_ref()
                .is_some_and(|again| again.has_operator_of(suspect))
        {
            words.push(
                "the job was run again for its real values, but did not fail in that operator"
                    .into(),
            );
        }
    }
    words
}

/// The operation that failed after an overrun.
fn add_victim(evidence: &mut Evidence, job: &ProbedRun, writer: &SuspectCall) {
    let Some(suspect) = job
        .suspect
        .as_ref()
        .filter(|it| !it.has_operator_of(writer))
    else {
        return;
    };
    let explained = ExplainedFinding {
        job,
        suspect,
        confirming: None,
    };
    if let Some(mut finding) = explained.build(None) {
        if let Some(origin) = &mut finding.explanation.origin {
            origin::add_overrun(origin, suspect, writer);
        }
        add_finding(evidence, job, finding);
    }
}

fn add_finding(evidence: &mut Evidence, job: &ProbedRun, explained: Finding) {
    if job.explains_first_finding {
        evidence.describe_root_cause(|reported| *reported = explained);
        return;
    }
    let key = explained.key();
    evidence.add_findings([explained]);
    evidence.lead_with(&key);
    // Only now is it known what the job crashed of.
    evidence.consider(Excuse::EndedFromOutside);
}

fn add_notes(
    evidence: &mut Evidence,
    job: &ProbedRun,
    trials: &[JudgedTrial],
    summary: &ExplainSummary,
) {
    let was_cut_short = evidence
        .runs()
        .any(|run| run.was_ended() || run.error.is_some() || run.not_started.is_some());
    let lacked_traffic = evidence.runs().any(|run| run.traffic_failed);
    let mut notes = unexplained::missing_probes(job);
    let was_probed = job.ranks.iter().any(|rank| rank.notes.torch.is_some());
    let all_that_failed_were_probed = job
        .ranks
        .iter()
        .all(|rank| !rank.failed() || rank.notes.torch.is_some());
    if job.suspect.is_none() && !was_cut_short && !lacked_traffic {
        if job.exit_code() == Some(0) && evidence.findings.is_empty() {
            if was_probed || notes.is_empty() {
                notes.insert(0, unexplained::ended_well(summary));
            }
        } else if all_that_failed_were_probed {
            notes.insert(0, unexplained::outside_operations(job));
        }
    }
    if summary.ended_in.is_some()
        && let Some(suspect) = &job.suspect
    {
        notes.insert(
            0,
            unexplained::no_fault_in(suspect, job, trials::first_fault(trials)),
        );
    }
    for note in notes.into_iter().rev() {
        evidence.lead_with_gap(note);
    }
    evidence.warn(origin::caught_bad_values(&job.ranks));
    evidence.warn(unexplained::lost_parts(job));
    evidence.warn(unexplained::skipped_operations(job));
}

fn coverage_words(evidence: &Evidence, summary: &ExplainSummary) -> String {
    let mut words = format!("{} of the job", text::count(summary.job_runs, "run"));
    if let Some(torch) = &summary.torch {
        words += &format!(" under the probe (PyTorch {torch})");
    }
    if summary.from_step > 0 {
        words += &format!(" from step {}", summary.from_step);
    }
    if summary.reproducer_runs > 0 {
        words += &format!(", and {} of the reproducer", summary.reproducer_runs);
    }
    match evidence.covered.last() {
        Some(coverage) if coverage.checked > 0 => format!("{}: {words}", coverage.words()),
        _ => words,
    }
}
