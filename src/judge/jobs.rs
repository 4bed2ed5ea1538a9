//! Judging each job of a batch and each test, by the same table as a whole report.

use super::crashes;
use super::judgement::Standing;
use crate::base::exit;
use crate::model::{
    BugKey, Crash, CrashStanding, Finding, Job, JobState, Note, NoteCode, Outcome, ReportData, Run,
    TestEnding, TestResult, TestState, Verdict, extend_unique,
};
use std::collections::HashMap;

struct FindingsByKey<'a>(HashMap<BugKey, Vec<&'a Finding>>);

impl<'a> FindingsByKey<'a> {
    fn of(findings: impl Iterator<Item = &'a Finding>) -> Self {
        let mut by_key: HashMap<BugKey, Vec<&Finding>> = HashMap::new();
        for finding in findings {
            by_key.entry(finding.key()).or_default().push(finding);
        }
        FindingsByKey(by_key)
    }

    /// The known or suppressed findings that may have ended this test, although they do not name it.
    fn excusable_in(&self, job: Option<&str>, test: &str) -> Vec<&'a Finding> {
        let is_here =
            |crash: &Crash| crash.job.as_deref() == job && crash.test.as_deref() == Some(test);
        let mut found: Vec<&Finding> = self.0.values().flatten().copied().collect();
        found.retain(|finding| !finding.is_new() && finding.crashes.iter().any(is_here));
        found
    }

    fn get(&self, keys: &[BugKey]) -> Vec<&'a Finding> {
        let lists = keys.iter().filter_map(|key| self.0.get(key));
        lists.flatten().copied().collect()
    }
}

/// What a job's or a test's own findings add to its standing.
fn standing_from(findings: &[&Finding]) -> Standing {
    Standing {
        new_fault: findings.iter().any(|finding| finding.is_new()),
        cut_short: findings.iter().any(|finding| finding.cut_the_check_short()),
        known_fault: findings
            .iter()
            .any(|finding| finding.suppressed_by.is_none()),
        ..Standing::default()
    }
}

/// Gives each job its state, and the report a gap for each job or run that was not fully checked.
pub fn judge_jobs(report: &mut ReportData) {
    judge_tests(report);
    judge_lone_runs(report);
    let Some(mut jobs) = report.observed.jobs.take() else {
        return;
    };
    let by_key = FindingsByKey::of(report.all_findings());
    let mut gaps = Vec::new();
    for job in &mut jobs {
        let mut own = by_key.get(&job.findings);
        // One job's rules may suppress a bug that another job has on other lines.
        own.retain(|finding| finding.jobs.contains(&job.id));
        if let Some(reason) = judge_job(job, &own) {
            gaps.push(Note::new(
                NoteCode::JobUnchecked,
                format!("{}: {reason}", job.id),
            ));
        }
    }

    report.gaps.append(&mut gaps);
    report.observed.jobs = Some(jobs);
}

const UNEXPECTED_CRASH: &str = "a known fault ended a CUDA context, but nothing shows that it did so only where the baseline saw it";
const ONLY_AN_ERROR: &str = "a call failed as it did in the baseline, but no sanitizer's summary says that the job was checked";

/// Whether the command's failure is its own, whatever fault came before it.
fn is_new_failure(crash: CrashStanding, has_failed: bool) -> bool {
    has_failed && crash >= CrashStanding::OtherEnding
}

/// Judges the crashes of the runs that are no jobs, and those in logs.
fn judge_lone_runs(report: &mut ReportData) {
    let observed = &mut report.observed;
    let findings = observed.findings.iter().chain(&observed.suppressed);
    let findings: Vec<&Finding> = findings.collect();
    let mut reasons = Vec::new();
    for run in observed.run.iter_mut().chain(&mut observed.other_runs) {
        let crash = crashes::worst_standing(&findings, |crash| {
            crash.job.is_none() && crash.exit_code.is_some() && crash.exit_code == run.exit_code
        });
        run.failure_is_new = is_new_failure(crash, run.exit_code != Some(0));
        if crash != CrashStanding::Expected && !run.failure_is_new {
            reasons.push(UNEXPECTED_CRASH);
        }
    }
    let is_in_a_log = |crash: &Crash| crash.job.is_none() && crash.command.is_none();
    if crashes::worst_standing(&findings, is_in_a_log) == CrashStanding::Elsewhere {
        reasons.push(UNEXPECTED_CRASH);
    }
    let is_only_an_error = |finding: &Finding| {
        let record = &finding.record;
        !finding.is_new() && record.is_second_hand() && !record.ended_context()
    };
    let was_checked = observed.jobs.is_some() || observed.has_any_check();
    if !was_checked && observed.all_findings().any(is_only_an_error) {
        reasons.push(ONLY_AN_ERROR);
    }
    let gaps = reasons
        .iter()
        .map(|why| Note::new(NoteCode::Unexcused, *why));
    extend_unique(&mut report.gaps, gaps);
}

/// Returns why the job is not fully checked, if it is not.
fn judge_job(job: &mut Job, findings: &[&Finding]) -> Option<String> {
    let crash = crashes::worst_standing(findings, |crash| {
        crash.job.as_ref() == Some(&job.id.name) && crash.exit_code == job.exit_code
    });
    let failure_is_new = is_new_failure(crash, job.failed);
    if let Some(run) = &mut job.run {
        run.failure_is_new = failure_is_new;
    }
    let is_skipped =
        job.no_gpu_work && job.gpu_was_reachable && !job.used_gpu_before && findings.is_empty();
    let unchecked_because = match &job.reason {
        _ if is_skipped => None,
        reason if job.used_gpu_before => {
            let now = reason.as_deref().unwrap_or("it skipped everything");
            Some(format!("it used the GPU in the baseline, but now {now}"))
        }
        None if crash != CrashStanding::Expected && !failure_is_new => {
            Some(UNEXPECTED_CRASH.into())
        }
        reason => reason.clone(),
    };
    let mut standing = Standing {
        timed_out: job.run.as_ref().is_some_and(|run| run.timed_out),
        unchecked: unchecked_because.is_some(),
        ..standing_from(findings)
    };
    if is_skipped {
        skip_unchecked_tests(job);
    }
    let has_failed_test = job.run.as_ref().is_some_and(Run::has_failed_test);
    if has_failed_test || failure_is_new || (job.failed && !job.failed_after_fault) {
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
        Outcome::Clean if is_skipped || job.skip_reason.is_some() => JobState::Skipped,
        Outcome::Clean => JobState::Passed,
    };
    job.verdict = if standing.known_fault {
        Verdict::Fault
    } else if job.reason.is_some() || job.cut_short {
        Verdict::Inconclusive
    } else {
        Verdict::Clean
    };
    unchecked_because
}

fn skip_unchecked_tests(job: &mut Job) {
    for test in job.run.iter_mut().flat_map(|run| &mut run.tests) {
        if test.state == TestState::Unchecked {
            test.state = TestState::Skipped;
        }
    }
}

/// What a test's surroundings add to its own result.
#[derive(Clone, Copy)]
struct TestSetting<'a> {
    job: Option<&'a str>,
    /// The command did not exit with 0, so it did not choose to ignore a failed test.
    command_failed: bool,
    /// What becomes of the tests that had no healthy context.
    rest: RestOfTests,
}

#[derive(Clone, Copy, PartialEq)]
enum RestOfTests {
    Unchecked,
    /// A lone run is not checked past a known fault, and passes all the same. A batch must run them again.
    CutShort,
}

/// Gives each test its state. The findings must have been compared with the baseline.
pub fn judge_tests(report: &mut ReportData) {
    crashes::judge_suppressed(report);
    let observed = &mut report.observed;
    let findings = FindingsByKey::of(observed.findings.iter().chain(&observed.suppressed));
    let mut lone_rest = RestOfTests::Unchecked;
    if observed.all_findings().any(Finding::cut_the_check_short) {
        lone_rest = RestOfTests::CutShort;
    }
    for run in observed.run.iter_mut().chain(&mut observed.other_runs) {
        judge_tests_of(run, None, &findings, lone_rest);
    }
    for job in observed.jobs.iter_mut().flatten() {
        if let Some(run) = &mut job.run {
            judge_tests_of(run, Some(&job.id.name), &findings, RestOfTests::Unchecked);
        }
    }
}

fn judge_tests_of(run: &mut Run, job: Option<&str>, findings: &FindingsByKey, rest: RestOfTests) {
    let setting = TestSetting {
        job,
        command_failed: run.exit_code != Some(0),
        rest,
    };
    for test in &mut run.tests {
        let mut own = findings.get(&test.findings);
        if own.is_empty() && test.ending.is_failure() {
            own = findings.excusable_in(job, &test.name);
        }
        test.state = state_of(test, &own, setting);
    }
}

fn state_of(test: &TestResult, findings: &[&Finding], setting: TestSetting) -> TestState {
    let passed_unseen = test.ending == TestEnding::Passed && !test.checked;
    let lacks_a_result = test.ending.needs_another_try() || passed_unseen;
    let is_past_a_known_fault = lacks_a_result && setting.rest == RestOfTests::CutShort;
    let mut standing = Standing {
        timed_out: test.ending == TestEnding::Hung,
        unchecked: lacks_a_result && !is_past_a_known_fault,
        ..standing_from(findings)
    };
    standing.cut_short |= is_past_a_known_fault;
    // Only the test's own dead context accounts for its failure, and only if that is expected of this test.
    let ended_context = findings
        .iter()
        .any(|finding| finding.record.ended_context());
    let crash = crashes::worst_standing(findings, |crash| {
        crash.job.as_deref() == setting.job && crash.test.as_ref() == Some(&test.name)
    });
    let has_failed = test.ending.is_failure() || test.has_own_error;
    let has_an_error = test.has_own_error || test.failed_checks > Some(0);
    let has_new_error = has_an_error && crash == CrashStanding::OtherEnding;
    let is_accounted_for = ended_context && crash != CrashStanding::Elsewhere && !has_new_error;
    if has_failed && !is_accounted_for && setting.command_failed {
        standing.failure = Some(exit::FAILED);
    }
    standing.unchecked |= matches!(crash, CrashStanding::Unclear | CrashStanding::Elsewhere);
    match standing.outcome() {
        Outcome::NewFault => TestState::NewFault,
        Outcome::TimedOut => TestState::TimedOut,
        Outcome::Failed | Outcome::NotStarted => TestState::Failed,
        Outcome::OwnError | Outcome::Interrupted | Outcome::NoMemoryCheck | Outcome::Unchecked => {
            TestState::Unchecked
        }
        Outcome::CutShort => TestState::CutShort,
        Outcome::KnownFaults => TestState::KnownFault,
        Outcome::Clean if test.ending == TestEnding::Passed => TestState::Passed,
        Outcome::Clean => TestState::Skipped,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::judge::judge;
    use crate::model::Kind;
    use TestEnding::*;

    const FATAL: Kind = Kind::Assert;

    fn finding(kind: Kind, known: bool) -> Finding {
        Finding {
            known,
            ..Finding::sample(kind, None)
        }
    }

    fn test(ending: TestEnding) -> TestResult {
        TestResult {
            ending,
            checked: true,
            ..TestResult::default()
        }
    }

    #[test]
    fn a_test_is_judged_by_its_own_ending_and_findings() {
        use TestState as S;
        let new = |kind| Some(finding(kind, false));
        let known = |kind| Some(finding(kind, true));
        let table = [
            (Passed, None, S::Passed),
            (Skipped, None, S::Skipped),
            (Passed, new(Kind::Race), S::NewFault),
            (Passed, known(Kind::Race), S::KnownFault),
            (Failed, known(Kind::Race), S::Failed),
            (Crashed, known(Kind::Leak), S::Failed),
            (CudaError, None, S::Failed),
            (CudaError, new(FATAL), S::NewFault),
            (CudaError, known(FATAL), S::CutShort),
            (Passed, known(FATAL), S::CutShort),
            (Hung, known(FATAL), S::TimedOut),
            (AfterDeadContext, None, S::Unchecked),
            (NotRun, None, S::Unchecked),
        ];
        let setting = TestSetting {
            job: None,
            command_failed: true,
            rest: RestOfTests::Unchecked,
        };
        for (ending, finding, state) in table {
            let findings = Vec::from_iter(&finding);
            assert_eq!(
                state_of(&test(ending), &findings, setting),
                state,
                "{ending:?}"
            );
        }
    }

    #[test]
    fn a_test_that_no_sanitizer_saw_has_not_passed() {
        let unseen = TestResult {
            checked: false,
            ..test(Passed)
        };
        let setting = TestSetting {
            job: None,
            command_failed: false,
            rest: RestOfTests::Unchecked,
        };
        assert_eq!(state_of(&unseen, &[], setting), TestState::Unchecked);
    }

    #[test]
    fn one_tests_known_fault_does_not_excuse_anothers_failure_in_a_run_or_a_batch() {
        for (other, exit_code) in [(Passed, 0), (Failed, 1), (Crashed, 1), (CudaError, 1)] {
            let known = finding(FATAL, true);
            let stricken = TestResult {
                findings: vec![known.key()],
                ..test(CudaError)
            };
            let tests = vec![test(other), stricken];
            let run = Some(Run {
                exit_code: Some(1),
                failed_after_fault: true,
                tests,
                ..Run::default()
            });
            let job = Job {
                run: run.clone(),
                failed: true,
                failed_after_fault: true,
                ..Job::default()
            };
            let mut alone = ReportData::default();
            alone.observed.findings.push(known);
            let mut batch = alone.clone();
            alone.observed.run = run;
            batch.observed.jobs = Some(vec![job]);
            for mut report in [alone, batch] {
                judge_jobs(&mut report);
                assert_eq!(judge(&report, None).exit_code, exit_code, "{other:?}");
            }
        }
    }
}
