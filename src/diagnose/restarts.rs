//! A job whose tests took several processes, as one report.

use super::expected::settle_tests;
use super::options::ReadOptions;
use super::run;
use super::run::RunRequest;
use super::test_links::{discard_results_after_culprits, link_tests, unchecked_tests};
use super::triage::Evidence;
use crate::model::{Culprits, Excuse, Note, NoteCode, Run, TestEnding, TestResult, extend_unique};
use crate::rundir;
use crate::rundir::{JobRetries, RosterEntry, SearchResult};
use indexmap::IndexMap;
use std::path::Path;

/// One process of the job named `job`, or one of its reruns.
pub fn read_process(folder: &Path, job: &str, options: &ReadOptions) -> Evidence {
    let folders = [folder];
    let request = RunRequest {
        job: Some(job),
        ..RunRequest::whole(&folders)
    };
    run::read(&request, options)
}

pub fn read_with_restarts(folder: &Path, entry: &RosterEntry, options: &ReadOptions) -> Evidence {
    let job = &entry.id.name;
    let retries: JobRetries =
        rundir::read_json(&folder.join(rundir::JOB_RETRIES)).unwrap_or_default();
    let mut processes = vec![read_process(folder, job, options)];
    loop {
        let restart = rundir::restart_folder(folder, processes.len());
        if !rundir::is_stored(&restart.join(rundir::MANIFEST)) {
            break;
        }
        processes.push(read_process(&restart, job, options));
    }
    for search in &retries.searches {
        if let Some(process) = processes.get_mut(search.process) {
            apply_search(process, search);
        }
    }
    for process in &mut processes {
        link_tests(process, &retries.assignments);
    }
    consider_the_others(&mut processes);
    let mut tests = tests_of_job(&processes, &retries.listed_tests);
    settle_tests(&mut tests, entry, &processes);
    let mut evidence = Evidence::of_processes(processes, add_restart);
    if let Some(gap) = unchecked_tests(&tests) {
        evidence.add_gap(gap);
    }
    let passed_unseen = |test: &TestResult| test.ending == TestEnding::Passed && !test.checked;
    if evidence.gaps().open().is_empty() && tests.iter().any(passed_unseen) {
        let message = "a fault ended the CUDA context in a test that is not known, so other tests may have had no working GPU";
        evidence.add_gap(Note::new(NoteCode::TestsUnchecked, message));
    }
    evidence.describe_run(|run| run.tests = tests);
    evidence
}

/// Gives a process's finding the culprits that reruns found.
pub fn apply_search(process: &mut Evidence, search: &SearchResult) {
    let mut ended_context = false;
    process.describe_findings(|finding| {
        if finding.key() == search.finding {
            finding.culprits = search.culprits.clone();
            ended_context = finding.record.ended_context();
        }
    });
    if ended_context {
        process.describe_run(|run| doubt_later_tests(run, &search.culprits));
    }
}

fn doubt_later_tests(run: &mut Run, culprits: &Culprits) {
    if culprits.tests.is_empty() {
        // The tests that met its error may be innocent, so they get a fresh context.
        for test in &mut run.tests {
            if test.left_a_dead_context() {
                test.discard_result();
            }
        }
    }
    discard_results_after_culprits(&mut run.tests, culprits);
}

/// Each test's first result that means something. `listed` are tests that the processes may not have come to.
pub fn tests_of_job(processes: &[Evidence], listed: &[String]) -> Vec<TestResult> {
    let mut every_try = Vec::new();
    for run in processes.iter().flat_map(|process| process.runs()) {
        every_try.extend(run.tests.clone());
    }
    every_try.extend(listed.iter().map(|name| TestResult::not_run(name)));
    let mut tests: IndexMap<String, TestResult> = IndexMap::new();
    for mut test in every_try {
        let Some(earlier) = tests.get_mut(&test.name) else {
            tests.insert(test.name.clone(), test);
            continue;
        };
        if earlier.ending.needs_another_try() && !test.ending.needs_another_try() {
            extend_unique(&mut test.findings, std::mem::take(&mut earlier.findings));
            *earlier = test;
        }
    }
    tests.into_values().collect()
}

/// The tests that were left for a restart may all be CPU tests. The other processes show that the GPU was there.
fn consider_the_others(processes: &mut [Evidence]) {
    if !processes.iter().any(|process| process.has_checked_rank()) {
        return;
    }
    for process in processes {
        if !process.has_checked_rank() && process.gaps().need_only(Excuse::GpuWasReached) {
            process.consider(Excuse::GpuWasReached);
            process.describe_run(|run| run.tests.iter_mut().for_each(|test| test.checked = true));
        }
    }
}

/// The job's status is that of its first process that failed, but one that failed for no fault comes before the others.
fn add_restart(job: &mut Run, restart: Run) {
    let job_failed = job.exit_code != Some(0);
    if restart.exit_code != Some(0)
        && (!job_failed || (job.failed_after_fault && !restart.failed_after_fault))
    {
        job.exit_code = restart.exit_code;
        job.failed_after_fault = restart.failed_after_fault;
    }
    job.seconds = Some(job.seconds.unwrap_or(0.0) + restart.seconds.unwrap_or(0.0));
    job.timed_out |= restart.timed_out;
    job.pooled |= restart.pooled;
    job.signal = job.signal.or(restart.signal);
    job.error = job.error.take().or(restart.error);
    job.restarts += 1;
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::TestEnding::*;

    fn process(endings: &[(&str, TestEnding)]) -> Evidence {
        let mut run = Run::default();
        for (name, ending) in endings {
            run.tests.push(TestResult {
                ending: *ending,
                ..TestResult::not_run(name)
            });
        }
        let mut evidence = Evidence::default();
        evidence.add_run(run);
        evidence
    }

    #[test]
    fn a_restart_replaces_only_the_results_that_meant_nothing() {
        let first = process(&[("a", Failed), ("b", AfterDeadContext), ("c", NotRun)]);
        let second = process(&[("a", Passed), ("b", Passed), ("c", NotRun)]);
        let tests = tests_of_job(&[first, second], &["b".into(), "d".into()]);
        let endings: Vec<TestEnding> = tests.iter().map(|test| test.ending).collect();
        assert_eq!(endings, [Failed, Passed, NotRun, NotRun]);
    }

    #[test]
    fn one_process_that_failed_for_no_fault_fails_the_job_wherever_it_is() {
        let run = |exit_code, failed_after_fault| Run {
            exit_code: Some(exit_code),
            failed_after_fault,
            ..Run::default()
        };
        for position in 0..3 {
            let mut runs = vec![run(1, true), run(0, false)];
            runs.insert(position, run(139, false));
            let mut job = runs.remove(0);
            for restart in runs {
                add_restart(&mut job, restart);
            }
            assert!(
                job.exit_code == Some(139) && !job.failed_after_fault,
                "{position}"
            );
        }
    }
}
