//! Judging each job of a batch, by the same table as a whole report.

use super::standing::Standing;
use super::test_states::judge_tests;
use crate::exit;
use crate::model::{
    BugKey, Finding, Job, JobState, Note, NoteCode, Outcome, ReportData, Run, TestState, Verdict,
};
use std::collections::HashMap;

/// Gives each job its state, and the report a gap for each job that was not fully checked.
pub fn judge_jobs(report: &mut ReportData) {
    judge_tests(report);
    let Some(mut jobs) = report.observed.jobs.take() else {
        return;
    };
    let mut by_key: HashMap<BugKey, Vec<&Finding>> = HashMap::new();
    for finding in report.all_findings() {
        by_key.entry(finding.key()).or_default().push(finding);
    }
    let mut gaps = Vec::new();
    for job in &mut jobs {
        let mut own: Vec<&Finding> = Vec::new();
        for key in &job.findings {
            own.extend(by_key.get(key).into_iter().flatten());
        }
        // One job's rules may suppress a bug that another job has on other lines.
        own.retain(|finding| finding.jobs.contains(&job.id));
        judge_job(job, &own);
        if job.state != JobState::Skipped
            && let Some(reason) = &job.reason
        {
            gaps.push(Note::new(
                NoteCode::JobUnchecked,
                format!("{}: {reason}", job.id),
            ));
        }
    }

    report.gaps.append(&mut gaps);
    report.observed.jobs = Some(jobs);
}

fn judge_job(job: &mut Job, findings: &[&Finding]) {
    let has_fault = findings
        .iter()
        .any(|finding| finding.suppressed_by.is_none());
    // A suite's CPU tests need no check, but a machine with no GPU makes every test look like one.
    let is_skipped = job.no_gpu_work && job.gpu_was_reachable && findings.is_empty();
    let mut standing = Standing {
        new_fault: findings.iter().any(|finding| finding.is_new()),
        timed_out: job.run.as_ref().is_some_and(|run| run.timed_out),
        unchecked: job.reason.is_some() && !is_skipped,
        cut_short: findings.iter().any(|finding| finding.cut_the_check_short()),
        known_fault: has_fault,
        ..Standing::default()
    };
    if is_skipped {
        skip_unchecked_tests(job);
    }
    let has_failed_test = job.run.as_ref().is_some_and(Run::has_failed_test);
    if has_failed_test || (job.failed && !job.failed_after_fault) {
        standing.failure = Some(exit::FAILED);
    }
    job.cut_short = standing.cut_short;
    job.state = match standing.outcome() {
        Outcome::NewFault => JobState::NewFault,
        Outcome::TimedOut => JobState::TimedOut,
        Outcome::Failed | Outcome::NotStarted => JobState::Failed,
        Outcome::OwnError | Outcome::Interrupted | Outcome::NoMemoryCheck | Outcome::Unchecked => {
            JobState::Unchecked
        }
        Outcome::CutShort | Outcome::KnownFaults => JobState::KnownFault,
        Outcome::Clean if is_skipped => JobState::Skipped,
        Outcome::Clean => JobState::Passed,
    };
    job.verdict = if has_fault {
        Verdict::Fault
    } else if job.reason.is_some() || job.cut_short {
        Verdict::Inconclusive
    } else {
        Verdict::Clean
    };
}

fn skip_unchecked_tests(job: &mut Job) {
    for test in job.run.iter_mut().flat_map(|run| &mut run.tests) {
        if test.state == TestState::Unchecked {
            test.state = TestState::Skipped;
        }
    }
}
