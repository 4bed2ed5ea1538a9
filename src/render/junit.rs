//! JUnit XML. A new fault or a failed command is a failure, what was not checked is an error, and what a
//! known fault cut short is skipped.

use super::facts::{self, CUT_SHORT, Tag};
use crate::model::{Finding, Job, JobState, Note, NoteCode, Report};
use anyhow::Result;
use quick_junit::{NonSuccessKind, TestCase, TestCaseStatus, TestSuite};
use std::time::Duration;

pub fn render(report: &Report) -> Result<String> {
    let mut cases: Vec<TestCase> = report
        .jobs()
        .iter()
        .map(|job| job_case(report, job))
        .collect();
    for finding in report
        .all_findings()
        .filter(|finding| finding.jobs.is_empty())
    {
        cases.extend(finding_case(report, finding));
    }
    // After a new fault, the command's failure is no news.
    if !report.has_new_fault() {
        for run in report.failed_runs() {
            let status = problem(
                NonSuccessKind::Failure,
                "exit",
                exit_message(run.exit_code),
                "",
            );
            cases.push(TestCase::new("command", status));
        }
    }
    // A job's own gap is in its case.
    let gaps = report
        .gaps
        .iter()
        .filter(|gap| gap.code != NoteCode::JobUnchecked);
    let gaps: Vec<String> = gaps.map(Note::sentence).collect();
    if let Some(first) = gaps.first() {
        cases.push(TestCase::new(
            "coverage",
            problem(NonSuccessKind::Error, "unchecked", first, &gaps.join("\n")),
        ));
    } else if cases.is_empty() && report.jobs.is_none() {
        cases.push(TestCase::new("coverage", TestCaseStatus::success()));
    }
    let mut suite = TestSuite::new("cutriage");
    suite.add_test_cases(cases);
    let mut junit = quick_junit::Report::new("cutriage");
    junit.add_test_suite(suite);
    Ok(junit.to_string()?)
}

fn problem(
    kind: NonSuccessKind,
    name: &str,
    message: impl AsRef<str>,
    details: &str,
) -> TestCaseStatus {
    let mut status = TestCaseStatus::non_success(kind);
    status
        .set_type(name)
        .set_message(message.as_ref())
        .set_description(details);
    status
}

fn skipped(message: &str) -> TestCaseStatus {
    let mut status = TestCaseStatus::skipped();
    status.set_message(message);
    status
}

fn exit_message(code: Option<i32>) -> String {
    format!("the command exited with code {}", code.unwrap_or_default())
}

fn details(report: &Report, findings: &[&Finding]) -> String {
    let mut text = String::new();
    for finding in findings {
        let rows = facts::columns(&facts::finding_rows(report, finding));
        text += &format!(
            "{} {} [{}]\n{rows}\n",
            Tag::of(finding).word(),
            finding.summary,
            finding.id
        );
    }
    text
}

/// A suppressed finding has a case only if it cut the check short.
fn finding_case(report: &Report, finding: &Finding) -> Option<TestCase> {
    let status = if finding.is_new() {
        problem(
            NonSuccessKind::Failure,
            "fault",
            finding.title(),
            &details(report, &[finding]),
        )
    } else if finding.cut_the_check_short() {
        skipped(CUT_SHORT)
    } else if finding.suppressed_by.is_none() {
        TestCaseStatus::success()
    } else {
        return None;
    };
    Some(TestCase::new(
        format!("{} [{}]", finding.title(), finding.id),
        status,
    ))
}

fn findings_of<'a>(report: &'a Report, job: &Job) -> Vec<&'a Finding> {
    if job.findings.is_empty() {
        return Vec::new();
    }
    let is_its_own = |finding: &&Finding| {
        finding.jobs.contains(&job.id) && job.findings.contains(&finding.key())
    };
    report.findings.iter().filter(is_its_own).collect()
}

fn job_case(report: &Report, job: &Job) -> TestCase {
    let findings = findings_of(report, job);
    let reason = job.reason.as_deref().unwrap_or_default();
    let status = match job.state {
        JobState::NewFault => {
            let title = findings
                .first()
                .map(|finding| finding.title())
                .unwrap_or_default();
            problem(
                NonSuccessKind::Failure,
                "fault",
                title,
                &details(report, &findings),
            )
        }
        // With nothing checked, the failure says nothing about the GPU code.
        JobState::Failed if job.reason.is_some() => problem(
            NonSuccessKind::Error,
            "exit",
            exit_message(job.exit_code),
            reason,
        ),
        JobState::Failed => problem(
            NonSuccessKind::Failure,
            "exit",
            exit_message(job.exit_code),
            "",
        ),
        JobState::TimedOut | JobState::Unchecked => {
            problem(NonSuccessKind::Error, "unchecked", reason, "")
        }
        JobState::Skipped => skipped("it made no CUDA call"),
        JobState::KnownFault if job.cut_short => skipped(CUT_SHORT),
        JobState::KnownFault | JobState::Passed => TestCaseStatus::success(),
    };
    let mut case = TestCase::new(&job.id.name, status);
    case.set_classname(&job.id.profile);
    if let Some(seconds) = job.run.as_ref().and_then(|run| run.seconds)
        && let Ok(time) = Duration::try_from_secs_f64(seconds)
    {
        case.set_time(time);
    }
    if job.state == JobState::KnownFault {
        case.set_system_out(details(report, &findings));
    }
    case
}
