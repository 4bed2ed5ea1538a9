//! The report on an `explain`'s folder.

use super::finding::ExplainedFinding;
use super::probed_run::ProbedRun;
use super::trials::{self, JudgedTrial};
use super::unexplained;
use crate::analysis::options::ReadOptions;
use crate::blame::{self, SuspectCall};
use crate::ingest::Facts;
use crate::model::{Coverage, ExplainSummary, Finding, Kind, Note, NoteCode, Report, Run};
use crate::notebook::KnownCells;
use crate::text::{self, shell_line};
use crate::{rundir, triage};
use anyhow::Result;
use std::path::Path;

pub fn read(folder: &Path, shown: &[String], options: &ReadOptions) -> Result<Report> {
    let mut runs = Vec::new();
    for path in rundir::list(&folder.join(rundir::ATTEMPTS)) {
        if path.join(rundir::MANIFEST).is_file() {
            runs.push(ProbedRun::read(&path, options)?);
        }
    }
    let Some(last) = runs.len().checked_sub(1) else {
        let mut report = Report::empty();
        report.gaps.push(Note::new(
            NoteCode::Interrupted,
            "the folder holds no run of the job",
        ));
        return Ok(report);
    };
    let is_telling = |run: &ProbedRun| run.has_fault() || run.suspect_to_reproduce().is_some();
    let leading = runs.iter().position(is_telling).unwrap_or(last);
    let job = &runs[leading];
    let trials = trials::read_all(folder, job, options)?;

    let mut report = job.report.clone();
    report
        .gaps
        .retain(|gap| gap.code != NoteCode::NoMemoryCheck);
    let mut summary = ExplainSummary {
        job_runs: runs.len() as u32,
        reproducer_runs: trials.iter().filter(|trial| trial.run.is_some()).count() as u32,
        torch: job.ranks.iter().find_map(|rank| rank.notes.torch.clone()),
        ended_in: None,
    };
    if let Some(suspect) = &job.suspect {
        let confirming = trials::confirming(&trials).and_then(|trial| trial.run.as_ref());
        let reproducer =
            trials::reproducer(&trials, failed_captures(suspect, &runs[leading + 1..]));
        match (ExplainedFinding {
            job,
            suspect,
            confirming,
        })
        .build(reproducer)
        {
            Some(finding) => place_finding(&mut report, job, finding),
            None => {
                let mut operation = blame::operation(suspect);
                operation.only_running = suspect.suspicion() != blame::Suspicion::OrdinaryError;
                summary.ended_in = Some(operation);
            }
        }
    }
    add_notes(&mut report, job, &trials, &summary);
    describe_coverage(&mut report, &summary);
    report.next = Some(next_step(&report, job, &trials, shown));
    report.explain = Some(summary);
    if let Some(run) = &mut report.run {
        run.folder = rundir::shown(folder);
        let cwd = run.cwd.clone();
        let cells = KnownCells::of_notebooks_in(&run.command, cwd.as_ref());
        triage::attach_snippets(&mut report, cwd.as_ref());
        cells.place_findings(&mut report);
    }
    Ok(report)
}

/// The later runs of the job, which were made for the operator's real values.
fn failed_captures(suspect: &SuspectCall, later_runs: &[ProbedRun]) -> Vec<String> {
    let mut words = Vec::new();
    for run in later_runs {
        if !run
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

fn place_finding(report: &mut Report, job: &ProbedRun, finding: Finding) {
    if job.explains_first_finding {
        let reported = std::mem::replace(&mut report.findings[0], finding);
        // Their advice is that the traceback's line may be innocent, which the probe has settled.
        if reported.record.is_second_hand() || reported.record.kind == Kind::Assert {
            report.advice.clear();
        }
    } else {
        report.findings.insert(0, finding);
        // What the other ranks then printed is no problem of their own.
        let aftermath = [
            NoteCode::ProgramFailed,
            NoteCode::PeerLost,
            NoteCode::Crashed,
        ];
        report
            .warnings
            .retain(|note| !aftermath.contains(&note.code));
        report.gaps.retain(|note| !aftermath.contains(&note.code));
    }
    triage::mark_faulted_ranks(report);
    // The job's own report did not have this finding, so its advice was about something else.
    if !job.explains_first_finding {
        report.advice.clear();
        triage::advice::advise(report, &Facts::default(), &[]);
    }
}

fn add_notes(
    report: &mut Report,
    job: &ProbedRun,
    trials: &[JudgedTrial],
    summary: &ExplainSummary,
) {
    let was_cut_short = report.runs().any(|run| {
        run.timed_out || run.signal.is_some() || run.error.is_some() || run.not_started.is_some()
    });
    let mut notes = unexplained::missing_probes(job);
    let was_probed = job.ranks.iter().any(|rank| rank.notes.torch.is_some());
    let all_that_failed_were_probed = job
        .ranks
        .iter()
        .all(|rank| !rank.failed() || rank.notes.torch.is_some());
    if job.suspect.is_none() && !was_cut_short {
        if job.exit_code() == Some(0) && report.findings.is_empty() {
            if was_probed || notes.is_empty() {
                notes.insert(0, unexplained::ended_well(summary.job_runs as usize));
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
    report.gaps.splice(0..0, notes);
    report.warnings.extend(unexplained::lost_parts(job));
    report.warnings.extend(unexplained::skipped_operations(job));
}

fn describe_coverage(report: &mut Report, summary: &ExplainSummary) {
    let mut words = format!("{} of the job", text::count(summary.job_runs, "run"));
    if let Some(torch) = &summary.torch {
        words += &format!(" under the probe (PyTorch {torch})");
    }
    if summary.reproducer_runs > 0 {
        words += &format!(", and {} of the reproducer", summary.reproducer_runs);
    }
    let coverage = report.covered.pop().unwrap_or_default();
    if coverage.checked > 0 {
        words = format!("{}: {words}", coverage.words());
    }
    report.covered = vec![Coverage {
        wording: Some(words),
        ..coverage
    }];
}

fn next_step(report: &Report, job: &ProbedRun, trials: &[JudgedTrial], shown: &[String]) -> String {
    let command = report
        .run
        .as_ref()
        .map(|run| shell_line(&run.command))
        .unwrap_or_default();
    let ticket = format!("cutriage ticket {}", shell_line(shown));
    let Some(finding) = report.findings.first() else {
        if job.had_a_sanitizer() {
            return format!("cutriage hunt {command}");
        }
        // A job that hung would hang again.
        let limits = report
            .run
            .as_ref()
            .map(Run::time_options)
            .unwrap_or_default();
        let ours = shell_line([vec!["cutriage".into()], limits].concat());
        return format!("{ours} {command}");
    };
    let explanation = &finding.explanation;
    if matches!(finding.record.kind, Kind::GpuHardware | Kind::GpuDriver) {
        "cutriage doctor".into()
    } else if trials::could_use_real_inputs(trials) && explanation.bad_value.is_none() {
        let options = report
            .run
            .as_ref()
            .map(|run| {
                [
                    run.options.as_slice(),
                    &run.carried_options,
                    &run.time_options(),
                ]
                .concat()
            })
            .unwrap_or_default();
        let ours = shell_line(
            [
                &["cutriage".into(), "explain".into(), "--save-inputs".into()],
                options.as_slice(),
            ]
            .concat(),
        );
        format!("{ours} {command}")
    } else if job.suspect.is_some() || job.had_a_sanitizer() {
        ticket
    } else {
        format!("cutriage {command}")
    }
}
