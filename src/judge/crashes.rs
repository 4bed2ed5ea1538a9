//! A known fault excuses a failure only where the baseline saw it cause one, and only with the same ending.

use crate::base::text;
use crate::diagnose::is_pytest;
use crate::model::{
    BugKey, Crash, CrashStanding, Finding, NoteCode, ReportData, Run, TestEnding, TestResult,
    TestRunner,
};
use std::collections::{HashMap, HashSet};

const ABORTED: i32 = 128 + libc::SIGABRT;
/// The statuses of a program that a CUDA error ends: by an exception or a failed test, or by an abort.
const USUAL_ENDINGS: [i32; 2] = [1, ABORTED];
const SHELLS: [&str; 5] = ["sh", "bash", "dash", "zsh", "make"];

/// Gives each finding that ended a context the places where it did, unless a saved report has them already.
pub fn list(report: &mut ReportData) {
    let was_ended = report.has_warning(NoteCode::FailFast);
    let mut of_jobs: HashMap<BugKey, Vec<Crash>> = HashMap::new();
    for job in report.jobs() {
        for key in job.findings.iter().collect::<HashSet<_>>() {
            let mut crashes = match &job.run {
                Some(run) => crashes_in(run, key, false),
                None => vec![Crash::default()],
            };
            for crash in &mut crashes {
                crash.job = Some(job.id.name.clone());
            }
            of_jobs.entry(key.clone()).or_default().extend(crashes);
        }
    }
    let runs: Vec<Run> = report.runs().cloned().collect();
    let mut fill_in = |finding: &mut Finding| {
        if !finding.record.ended_context() || !finding.crashes.is_empty() {
            return;
        }
        let key = finding.key();
        finding.crashes = if !finding.jobs.is_empty() {
            crashes_in_jobs(finding, of_jobs.get(&key))
        } else if runs.is_empty() {
            vec![crash_in_a_log(finding)]
        } else {
            let of_runs = runs.iter().flat_map(|run| crashes_in(run, &key, was_ended));
            of_runs.collect()
        };
        // A report of release 0.1 was judged without places, and keeps its outcome.
        for crash in &mut finding.crashes {
            crash.standing = finding.known.then_some(CrashStanding::Expected);
        }
    };
    for finding in report.finding_lists().into_iter().flatten() {
        finding.change_family(&mut fill_in);
    }
}

fn crashes_in(run: &Run, key: &BugKey, was_ended: bool) -> Vec<Crash> {
    let has_own_status = !was_ended && !run.was_ended() && run.stopped_after.is_none();
    let of_run = Crash {
        command: Some(text::digest(&run.command)),
        among_tests: !run.tests.is_empty(),
        exit_code: run.exit_code.filter(|_| has_own_status),
        exception: other_ending_of(run),
        ..Crash::default()
    };
    let mut crashes = Vec::new();
    for test in run.tests.iter().filter(|test| test.findings.contains(key)) {
        let own_error = test.has_own_error.then(|| "an error of its own".into());
        crashes.push(Crash {
            test: Some(test.name.clone()),
            exception: of_run.exception.clone().or(own_error),
            failed_checks: test.failed_checks,
            ..of_run.clone()
        });
    }
    if crashes.is_empty() {
        crashes.push(Crash {
            test: only_failed_ctest(run),
            ..of_run
        });
    }
    crashes
}

fn other_ending_of(run: &Run) -> Option<String> {
    let went_on = |test: &TestResult| test.ending == TestEnding::AfterDeadContext;
    if run.exit_code == Some(ABORTED) && run.tests.iter().any(went_on) {
        return Some("a later test's abort".into());
    }
    // A runner's tests answer for their own exceptions.
    let exception = run.exception_after_fault.clone();
    exception.filter(|_| run.tests.is_empty() || is_a_script(run))
}

/// By default ctest shows no test's output. One failure beside the fault can be expected again, but of several,
/// nothing says which are the fault's.
fn only_failed_ctest(run: &Run) -> Option<String> {
    if run.test_launch.as_ref()?.runner != TestRunner::Ctest {
        return None;
    }
    let mut failed = run.tests.iter().filter(|test| test.ending.is_failure());
    match (failed.next(), failed.next()) {
        (Some(only), None) if only.findings.is_empty() => Some(only.name.clone()),
        _ => None,
    }
}

/// Release 0.1 kept only the names of the jobs for a finding that it could not recheck.
fn crashes_in_jobs(finding: &Finding, listed: Option<&Vec<Crash>>) -> Vec<Crash> {
    let mut crashes = Vec::new();
    for job in &finding.jobs {
        let name = Some(job.name.clone());
        let before = crashes.len();
        let in_job = listed
            .into_iter()
            .flatten()
            .filter(|crash| crash.job == name);
        crashes.extend(in_job.cloned());
        if crashes.len() == before {
            crashes.push(Crash {
                job: name,
                ..Crash::default()
            });
        }
    }
    crashes.dedup();
    crashes
}

fn crash_in_a_log(finding: &Finding) -> Crash {
    let test = finding.culprits.tests.first().cloned();
    Crash {
        among_tests: test.is_some(),
        test,
        ..Crash::default()
    }
}

/// The standing of one crash of `finding`. `earlier` is the same bug in each baseline, whose jobs are `old_jobs`.
pub fn standing(
    now: &Crash,
    finding: &Finding,
    earlier: &[&Finding],
    old_jobs: &HashSet<String>,
) -> CrashStanding {
    let mut best = CrashStanding::Elsewhere;
    for old_finding in earlier {
        for old in &old_finding.crashes {
            if !is_same_job(old, now, old_jobs) {
                continue;
            }
            // Release 0.1 did not note the exception.
            let has_other_exception = old_finding.extent.is_some()
                && now.exception.is_some()
                && now.exception != old.exception;
            let fails_more = old.failed_checks.is_some() && now.failed_checks > old.failed_checks;
            let ends_otherwise = has_other_exception || fails_more || has_other_status(old, now);
            let standing = match same_test(old, now, finding) {
                CrashStanding::Expected if ends_otherwise => CrashStanding::OtherEnding,
                standing => standing,
            };
            best = best.min(standing);
        }
    }
    best
}

/// A test keeps its place when its job is renamed, or when it is run by hand.
fn is_same_job(old: &Crash, now: &Crash, old_jobs: &HashSet<String>) -> bool {
    let is_same_test = now.test.is_some() && old.test == now.test;
    match (&old.job, &now.job) {
        (None, _) => true,
        (Some(old), Some(now)) => old == now || (is_same_test && !old_jobs.contains(now)),
        (Some(_), None) => is_same_test || now.command.is_none() || now.command == old.command,
    }
}

fn same_test(old: &Crash, now: &Crash, finding: &Finding) -> CrashStanding {
    if !old.among_tests {
        return CrashStanding::Expected;
    }
    match &now.test {
        Some(_) if old.test == now.test => CrashStanding::Expected,
        Some(test) if finding.culprits.tests.contains(test) => CrashStanding::Elsewhere,
        // It ended no test, so each test that failed answers for itself.
        None if now.among_tests => CrashStanding::Expected,
        _ => CrashStanding::Unclear,
    }
}

fn has_other_status(old: &Crash, now: &Crash) -> bool {
    match (old.exit_code, now.exit_code) {
        (_, None | Some(0)) => false,
        (None, Some(_)) => has_unusual_status(now),
        (Some(old), Some(now)) => {
            old != now && !(USUAL_ENDINGS.contains(&old) && USUAL_ENDINGS.contains(&now))
        }
    }
}

/// Whether the command failed, and not as a CUDA error makes one fail.
fn has_unusual_status(crash: &Crash) -> bool {
    crash
        .exit_code
        .is_some_and(|code| code != 0 && !USUAL_ENDINGS.contains(&code))
}

/// A suppression covers the test or process that had the fault, and not a script around it.
pub fn judge_suppressed(report: &mut ReportData) {
    let mut scripts = HashSet::new();
    for run in report.every_run().filter(|run| is_a_script(run)) {
        scripts.insert(Some(text::digest(&run.command)));
    }
    for finding in &mut report.observed.suppressed {
        for crash in &mut finding.crashes {
            let is_scripts_own = scripts.contains(&crash.command) && has_unusual_status(crash);
            let named = &finding.culprits.tests;
            crash.standing = Some(if is_scripts_own {
                CrashStanding::OtherEnding
            } else if crash
                .test
                .as_ref()
                .is_some_and(|test| !named.contains(test))
            {
                CrashStanding::Unclear
            } else {
                CrashStanding::Expected
            });
        }
    }
}

/// Whether the command only starts the program that uses the GPU.
fn is_a_script(run: &Run) -> bool {
    if !run.tests.is_empty() {
        let is_runner = |word: &String| is_pytest(word) || text::base_name(word) == "ctest";
        return !run.command.iter().any(is_runner);
    }
    let program = text::base_name(run.command.first().map_or("", String::as_str));
    SHELLS.contains(&program) || program.ends_with(".sh")
}

/// The worst standing among the excusable crashes of `findings` that `is_here`.
pub fn worst_standing(findings: &[&Finding], is_here: impl Fn(&Crash) -> bool) -> CrashStanding {
    let excusable = findings.iter().filter(|finding| !finding.is_new());
    excusable
        .flat_map(|finding| &finding.crashes)
        .filter(|crash| is_here(crash))
        .map(|crash| crash.standing.unwrap_or(CrashStanding::Elsewhere))
        .max()
        .unwrap_or(CrashStanding::Expected)
}
