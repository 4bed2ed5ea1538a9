//! JUnit XML. A new fault or a failed command is a failure, what was not checked is an error, and what a
//! known fault cut short is skipped.

use super::facts;
use super::facts::{CUT_SHORT, Tag, exit_message};
use super::view::View;
use crate::model::{Finding, Job, JobState, Note, NoteCode, TestResult, TestState};
use crate::report::Report;
use anyhow::Result;
use quick_junit::{NonSuccessKind, TestCase, TestCaseStatus, TestSuite};
use std::collections::HashSet;
use std::time::Duration;

pub fn render(report: &Report) -> Result<String> {
    let mut cases = Vec::new();
    for job in report.jobs() {
        for test in job.tests() {
            cases.push(test_case(report, test, &job.id.to_string()));
        }
        if !tests_speak_for(job, report) {
            cases.push(job_case(report, job));
        }
    }
    let mut shown_by_tests = HashSet::new();
    for run in report.runs() {
        for test in &run.tests {
            cases.push(test_case(report, test, &run.profile));
            shown_by_tests.extend(&test.findings);
        }
    }
    for finding in report
        .all_findings()
        .filter(|finding| finding.jobs.is_empty())
    {
        if !shown_by_tests.contains(&finding.key()) {
            cases.extend(finding_case(report, finding));
        }
    }
    // After a new fault, the command's failure is no news.
    if !report.has_new_fault() {
        for run in report
            .failed_commands()
            .filter(|run| !run.has_failed_test())
        {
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
            problem(
                NonSuccessKind::Error,
                "unchecked",
                first,
                &(gaps.join("\n") + &hang_details(report)),
            ),
        ));
    } else if cases.is_empty() && report.jobs.is_none() {
        cases.push(TestCase::new("coverage", TestCaseStatus::success()));
    }
    let mut suite = TestSuite::new("cutriage");
    suite.add_test_cases(cases);
    let retry = facts::retry_rows(report, View::default());
    if !retry.is_empty() {
        suite.set_system_out(facts::columns(&retry));
    }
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

fn hang_details(report: &Report) -> String {
    match facts::hang_facts(report, View::default()) {
        Some(hang) => format!("\n{} {}\n{}", hang.word, hang.sentence, hang.columns()),
        None => String::new(),
    }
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
        new_fault(report, &[finding])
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

/// A failure that the first of `findings` names.
fn new_fault(report: &Report, findings: &[&Finding]) -> TestCaseStatus {
    let title = findings
        .first()
        .map(|finding| finding.title())
        .unwrap_or_default();
    problem(
        NonSuccessKind::Failure,
        "fault",
        title,
        &details(report, findings),
    )
}

fn job_case(report: &Report, job: &Job) -> TestCase {
    let findings = findings_of(report, job);
    let reason = match &job.reason {
        Some(reason) => reason,
        None if job.used_gpu_before => {
            "it used the GPU in the baseline, but now it skipped everything"
        }
        None => CUT_SHORT,
    };
    let status = match job.state {
        JobState::NewFault => new_fault(report, &findings),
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
        JobState::Skipped => skipped(job.why_skipped()),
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

/// Whether the cases of a job's tests show how the job went, so that it needs none of its own.
fn tests_speak_for(job: &Job, report: &Report) -> bool {
    let has_test_in = |state| job.tests().iter().any(|test| test.state == state);
    let has_its_test = |finding: &&Finding| {
        let key = finding.key();
        finding.known || job.tests().iter().any(|test| test.findings.contains(&key))
    };
    match job.state {
        _ if job.tests().is_empty() => false,
        JobState::NewFault => {
            has_test_in(TestState::NewFault) && findings_of(report, job).iter().all(has_its_test)
        }
        JobState::Failed => has_test_in(TestState::Failed),
        JobState::TimedOut => has_test_in(TestState::TimedOut),
        JobState::Unchecked => has_test_in(TestState::Unchecked),
        JobState::KnownFault if job.cut_short => has_test_in(TestState::CutShort),
        JobState::Skipped => has_test_in(TestState::Skipped),
        JobState::KnownFault | JobState::Passed => true,
    }
}

fn test_case(report: &Report, test: &TestResult, group: &str) -> TestCase {
    let mut findings = Vec::new();
    for key in &test.findings {
        findings.extend(report.findings.iter().find(|finding| finding.key() == *key));
    }
    findings.sort_by_key(|finding| finding.known);
    let sentence = facts::test_sentence(test);
    let status = match test.state {
        TestState::NewFault => new_fault(report, &findings),
        TestState::Failed => problem(NonSuccessKind::Failure, "test", sentence, ""),
        TestState::TimedOut => problem(NonSuccessKind::Error, "unchecked", sentence, ""),
        TestState::Unchecked => problem(
            NonSuccessKind::Error,
            "unchecked",
            format!("{sentence}, and is not checked"),
            "",
        ),
        TestState::CutShort => skipped(CUT_SHORT),
        TestState::Skipped if test.checked => skipped(&sentence),
        TestState::Skipped => skipped(&format!("{sentence}, with no CUDA call")),
        TestState::KnownFault | TestState::Passed => TestCaseStatus::success(),
    };
    let mut case = TestCase::new(&test.name, status);
    case.set_classname(group);
    if let Some(Ok(time)) = test.seconds.map(Duration::try_from_secs_f64) {
        case.set_time(time);
    }
    if test.state != TestState::NewFault && !findings.is_empty() {
        case.set_system_out(details(report, &findings));
    }
    case
}
