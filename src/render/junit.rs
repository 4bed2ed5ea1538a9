//! JUnit XML: a new fault is a failure, and a job that was not checked is an error.

use super::facts;
use crate::model::{Finding, Job, JobState, Note, NoteCode, Report};
use anyhow::Result;
use quick_junit::{NonSuccessKind, TestCase, TestCaseStatus, TestSuite};

fn problem(kind: NonSuccessKind, name: &str, message: String, details: String) -> TestCaseStatus {
    let mut status = TestCaseStatus::non_success(kind);
    status
        .set_type(name)
        .set_message(message)
        .set_description(details);
    status
}

fn details<'a>(report: &Report, findings: impl Iterator<Item = &'a Finding>) -> String {
    findings
        .map(|finding| {
            format!(
                "{} {} [{}]\n{}\n",
                facts::tag(finding),
                finding.summary,
                finding.id,
                facts::columns(&facts::finding_rows(report, finding))
            )
        })
        .collect()
}

fn job_case(report: &Report, job: &Job) -> TestCase {
    let own = || {
        report
            .findings
            .iter()
            .filter(|finding| finding.jobs.contains(&job.id))
    };
    let reason = job.reason.clone().unwrap_or_default();
    let status = match job.state {
        JobState::NewFault => problem(
            NonSuccessKind::Failure,
            "fault",
            own().next().map(Finding::title).unwrap_or_default(),
            details(report, own()),
        ),
        // With nothing checked, the failure says nothing about the GPU code.
        JobState::Failed => {
            let kind = if job.reason.is_some() {
                NonSuccessKind::Error
            } else {
                NonSuccessKind::Failure
            };
            problem(
                kind,
                "exit",
                format!(
                    "the command exited with code {}",
                    job.exit_code.unwrap_or_default()
                ),
                reason,
            )
        }
        JobState::TimedOut | JobState::Unchecked => {
            problem(NonSuccessKind::Error, "unchecked", reason, String::new())
        }
        JobState::Skipped => {
            let mut skipped = TestCaseStatus::skipped();
            skipped.set_message("it made no CUDA call");
            skipped
        }
        JobState::KnownFault | JobState::Passed => TestCaseStatus::success(),
    };
    let mut case = TestCase::new(&job.id.name, status);
    case.set_classname(&job.id.profile);
    if let Some(time) = job
        .run
        .as_ref()
        .and_then(|run| std::time::Duration::try_from_secs_f64(run.seconds?).ok())
    {
        case.set_time(time);
    }
    if job.state == JobState::KnownFault {
        case.set_system_out(details(report, own()));
    }
    case
}

pub fn render(report: &Report) -> Result<String> {
    let mut cases: Vec<TestCase> = report
        .jobs()
        .iter()
        .map(|job| job_case(report, job))
        .collect();
    for finding in report
        .findings
        .iter()
        .filter(|finding| finding.jobs.is_empty())
    {
        let failure = || {
            problem(
                NonSuccessKind::Failure,
                "fault",
                finding.title(),
                details(report, [finding].into_iter()),
            )
        };
        cases.push(TestCase::new(
            format!("{} [{}]", finding.title(), finding.id),
            if finding.known {
                TestCaseStatus::success()
            } else {
                failure()
            },
        ));
    }
    let gaps: Vec<String> = report
        .gaps
        .iter()
        .filter(|gap| gap.code != NoteCode::JobUnchecked)
        .map(Note::sentence)
        .collect();
    if let Some(first) = gaps.first() {
        cases.push(TestCase::new(
            "coverage",
            problem(
                NonSuccessKind::Error,
                "unchecked",
                first.clone(),
                gaps.join("\n"),
            ),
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
