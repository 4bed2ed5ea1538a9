//! Judging a report.

use super::standing::Standing;
use crate::exit;
use crate::model::{Finding, JobState, NoteCode, Outcome, ReportData, Verdict};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Judgement {
    pub outcome: Outcome,
    pub verdict: Verdict,
    /// A known or suppressed fault ended a CUDA context.
    pub cut_short: bool,
    /// For a command that ran the job.
    pub exit_code: i32,
    /// For `report --check`.
    pub check_code: i32,
}

/// Judges a report whose jobs have their states. `signal` is one that stopped cutriage between two runs.
pub fn judge(report: &ReportData, signal: Option<i32>) -> Judgement {
    let standing = standing_of(report, signal);
    let outcome = standing.outcome();
    let verdict = if !report.findings.is_empty() {
        Verdict::Fault
    } else if standing.unchecked || standing.cut_short {
        Verdict::Inconclusive
    } else {
        Verdict::Clean
    };
    Judgement {
        outcome,
        verdict,
        cut_short: standing.cut_short,
        exit_code: exit_code(outcome, &standing),
        check_code: check_code(outcome, &standing, report),
    }
}

/// Writes the judgement into the report, for every format to show.
pub(super) fn stamp(report: &mut ReportData) {
    let judgement = judge(report, None);
    report.outcome = judgement.outcome;
    report.verdict = judgement.verdict;
    report.cut_short = judgement.cut_short;
}

fn has_job_in(report: &ReportData, state: JobState) -> bool {
    report.jobs().iter().any(|job| job.state == state)
}

fn standing_of(report: &ReportData, signal: Option<i32>) -> Standing {
    // The highest, so that the order of several runs makes no difference.
    let mut failure = report.failed_runs().filter_map(|run| run.exit_code).max();
    if failure.is_none() && has_job_in(report, JobState::Failed) {
        failure = Some(exit::FAILED);
    }
    Standing {
        own_error: report.runs().any(|run| run.error.is_some()),
        not_started: report.runs().filter_map(|run| run.not_started).max(),
        new_fault: report.has_new_fault(),
        timed_out: report.runs().any(|run| run.timed_out) || has_job_in(report, JobState::TimedOut),
        signal: signal.or(report.runs().filter_map(|run| run.signal).max()),
        failure,
        checks_no_memory: report.has_gap(NoteCode::NoMemoryCheck),
        unchecked: !report.gaps.is_empty(),
        cut_short: report.all_findings().any(Finding::cut_the_check_short),
        known_fault: !report.findings.is_empty(),
    }
}

fn exit_code(outcome: Outcome, standing: &Standing) -> i32 {
    match outcome {
        Outcome::OwnError => exit::OUR_ERROR,
        Outcome::NotStarted => standing.not_started.unwrap_or(exit::CANNOT_RUN),
        Outcome::NewFault => exit::FAULT,
        Outcome::TimedOut => exit::TIMED_OUT,
        Outcome::Interrupted => 128 + standing.signal.unwrap_or_default(),
        Outcome::Failed => standing.failure.unwrap_or(exit::FAILED),
        // Such a profile can be left on in production, so it exits as the program did.
        Outcome::NoMemoryCheck => exit::CLEAN,
        Outcome::Unchecked => exit::INCONCLUSIVE,
        Outcome::CutShort | Outcome::KnownFaults | Outcome::Clean => exit::CLEAN,
    }
}

/// `report` itself was not timed out or stopped, so it says only that the evidence is inconclusive.
fn check_code(outcome: Outcome, standing: &Standing, report: &ReportData) -> i32 {
    if outcome.passes() {
        exit::CLEAN
    } else if standing.new_fault {
        exit::FAULT
    } else if has_job_in(report, JobState::Failed) {
        exit::FAILED
    } else if outcome == Outcome::Failed && !standing.unchecked {
        exit_code(outcome, standing)
    } else {
        exit::INCONCLUSIVE
    }
}
