//! The table that turns what happened into an outcome, and the exit codes that show it.

use crate::base::exit;
use crate::diagnose::triage::fingerprint;
use crate::model::{Finding, JobState, NoteCode, Outcome, ReportData, TestEnding, Verdict};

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
    // A server's own status may be 0 although it never served.
    let lacks_traffic = report.runs().any(|run| run.traffic_failed);
    Standing {
        own_error: report.runs().any(|run| run.error.is_some()),
        not_started: report.runs().filter_map(|run| run.not_started).max(),
        new_fault: report.has_new_fault(),
        timed_out: report.runs().any(|run| run.timed_out) || has_job_in(report, JobState::TimedOut),
        signal: signal.or(report.runs().filter_map(|run| run.signal).max()),
        failure,
        checks_no_memory: report.has_gap(NoteCode::NoMemoryCheck) && !lacks_traffic,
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

/// Everything that bears on an outcome.
#[derive(Clone, Copy, Default)]
pub struct Standing {
    pub own_error: bool,
    /// The status of a command that could not be started.
    pub not_started: Option<i32>,
    pub new_fault: bool,
    pub timed_out: bool,
    /// The signal that stopped cutriage.
    pub signal: Option<i32>,
    /// The status of a failure that no fault accounts for.
    pub failure: Option<i32>,
    pub checks_no_memory: bool,
    pub unchecked: bool,
    pub cut_short: bool,
    pub known_fault: bool,
}

impl Standing {
    /// The first row that applies wins.
    pub fn outcome(&self) -> Outcome {
        if self.own_error {
            Outcome::OwnError
        } else if self.not_started.is_some() {
            Outcome::NotStarted
        } else if self.new_fault {
            Outcome::NewFault
        } else if self.timed_out {
            Outcome::TimedOut
        } else if self.signal.is_some() {
            Outcome::Interrupted
        } else if self.failure.is_some() {
            Outcome::Failed
        } else if self.checks_no_memory {
            Outcome::NoMemoryCheck
        } else if self.unchecked {
            Outcome::Unchecked
        } else if self.cut_short {
            Outcome::CutShort
        } else if self.known_fault {
            Outcome::KnownFaults
        } else {
            Outcome::Clean
        }
    }
}

// The exit codes of `git bisect run`.
const GOOD: i32 = 0;
const BAD: i32 = 1;
/// git tries a neighbouring commit instead.
pub const CANNOT_TELL: i32 = 125;

/// `id` is a finding's id, or its start. With no `variant`, any counts, and an empty one stands for none.
pub fn bisect_code(report: &ReportData, id: &str, variant: Option<&str>) -> i32 {
    let has_variant = |finding: &Finding| {
        variant.is_none_or(|variant| variant == finding.variant.as_deref().unwrap_or_default())
    };
    let mut findings = report.all_findings().flat_map(Finding::family);
    let has_id = |finding: &Finding| fingerprint::has_id_starting(&finding.record, &finding.id, id);
    if findings.any(|finding| has_id(finding) && has_variant(finding)) {
        return BAD;
    }
    for run in report.runs() {
        // The test in question comes last, after any that it needs.
        if run
            .tests
            .last()
            .is_some_and(|test| test.ending != TestEnding::Passed)
        {
            return CANNOT_TELL;
        }
    }
    if report.is_complete(&report.gaps) {
        GOOD
    } else {
        CANNOT_TELL
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Kind, Run, TestResult};

    fn report(ending: TestEnding) -> ReportData {
        let test = |ending| TestResult {
            ending,
            ..TestResult::default()
        };
        let tests = vec![test(TestEnding::Passed), test(ending)];
        let run = Run {
            exit_code: Some(0),
            tests,
            ..Run::default()
        };
        let mut report = ReportData::default();
        report.observed.run = Some(run);
        report
    }

    fn race(id: &str) -> Finding {
        Finding {
            id: id.into(),
            ..Finding::sample(Kind::Race, None)
        }
    }

    #[test]
    fn a_commit_at_which_the_test_was_skipped_is_not_good() {
        assert_eq!(
            bisect_code(&report(TestEnding::Skipped), "abc123", None),
            CANNOT_TELL
        );
    }

    #[test]
    fn another_race_does_not_make_a_commit_bad() {
        let mut report = report(TestEnding::Passed);
        report.observed.findings.push(race("def456"));
        assert_eq!(bisect_code(&report, "abc123", None), GOOD);
    }

    #[test]
    fn a_commit_that_suppresses_the_finding_still_has_it() {
        let mut report = report(TestEnding::Passed);
        report.observed.suppressed.push(race("abc123def456"));
        assert_eq!(bisect_code(&report, "abc123", None), BAD);
    }
}
