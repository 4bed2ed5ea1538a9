//! Running one task to its end. If it is a suite of tests, that takes a restart after each dead
//! context, crash or hang, and reruns to find the test behind each finding.

use super::process::ProcessStarter;
use super::progress::JobError;
use super::search::{CulpritSearch, Reruns};
use super::task::{MOST_TIMEOUTS, Task};
use super::test_suite::{ProcessExtras, TestSuite};
use crate::base::exit;
use crate::diagnose::ReadOptions;
use crate::diagnose::triage::Evidence;
use crate::model::{Culprits, Finding, TestEnding, TestEvidence, TestResult};
use crate::privacy::{PRIVACY, Secrets};
use crate::rundir::{JobRetries, SearchResult};
use crate::{diagnose, rundir};
use std::path::{Path, PathBuf};

pub fn run_job(starter: &ProcessStarter) -> Result<(), JobError> {
    let task = starter.task;
    check_required_files(task)?;
    let folder = task.folder(&starter.settings.batch);
    let first = run_and_read(starter, &folder, TestSuite::by_command(task), None)?;
    let retries = JobRetries {
        assignments: public_assignments(task),
        ..JobRetries::default()
    };
    if !retries.assignments.is_empty() {
        rundir::write_json(&folder.join(rundir::JOB_RETRIES), &retries)?;
    }
    let Some(suite) = TestSuite::by_run(task, &first) else {
        return Ok(());
    };
    let reruns = Reruns::new(starter, suite, &first);
    SuiteJob {
        starter,
        suite,
        folder,
        processes: vec![first],
        retries,
        reruns,
    }
    .finish()
}

/// As in ctest, a test that lacks one has failed. An earlier test may make it, so this cannot be asked sooner.
fn check_required_files(task: &Task) -> Result<(), JobError> {
    for file in &task.ties.required_files {
        if !task.cwd.join(file).exists() {
            return Err(JobError {
                message: format!("it was not run, because its required file {file} is missing"),
                exit_code: Some(exit::CANNOT_RUN),
            });
        }
    }
    Ok(())
}

/// Runs one process of the job, and once more if it turns out to need PyTorch's cache.
fn run_and_read(
    starter: &ProcessStarter,
    out: &Path,
    suite: Option<TestSuite>,
    tests: Option<&[String]>,
) -> Result<Evidence, JobError> {
    loop {
        let extras = match suite {
            Some(suite) => suite.extras(out, tests)?,
            None => ProcessExtras::default(),
        };
        starter.run(out, &extras)?;
        let report = read(out, starter.task);
        let is_stopping = starter.children.stopped_by().is_some();
        if is_stopping
            || !report.runs().any(|run| run.needs_cache)
            || starter.keeps_cache.replace(true)
        {
            return Ok(report);
        }
        rundir::set_aside_uncached(out)?;
    }
}

/// Only for deciding what to run next, so a core dump need not be opened.
fn read(folder: &Path, task: &Task) -> Evidence {
    let options = ReadOptions {
        live: true,
        ..ReadOptions::default()
    };
    diagnose::read_process(folder, &task.entry.id.name, &options)
}

/// The job's variables, for the command that reruns a test. Those with a secret are left out.
fn public_assignments(task: &Task) -> Vec<String> {
    let secrets = Secrets::of_this_process(&task.command, &task.variables());
    let mut assignments = Vec::new();
    for (name, value) in &task.env {
        if !PRIVACY.looks_secret(name) && secrets.mask_text(value) == *value {
            assignments.push(format!("{name}={value}"));
        }
    }
    assignments
}

struct SuiteJob<'a> {
    starter: &'a ProcessStarter<'a>,
    suite: TestSuite,
    folder: PathBuf,
    /// The first, and then each restart.
    processes: Vec<Evidence>,
    retries: JobRetries,
    reruns: Reruns<'a>,
}

impl SuiteJob<'_> {
    fn finish(mut self) -> Result<(), JobError> {
        if was_cut_off(&self.processes[0]) {
            self.retries.listed_tests = self.suite.list(self.starter.task);
            self.save()?;
        }
        let mut asked_for = self.all_tests().len();
        loop {
            let last = self.processes.len() - 1;
            // Until it is known where the context died, it is not known which results count.
            for finding in self.findings_of(last) {
                if finding.record.ended_context() {
                    self.search(last, &finding)?;
                }
            }
            let mut remaining = self.all_tests();
            remaining.retain(|test| test.ending.needs_another_try());
            let has_progressed = remaining.len() < asked_for;
            if remaining.is_empty() || !has_progressed || !self.may_restart() {
                break;
            }
            asked_for = remaining.len();
            self.restart(&names(&remaining))?;
        }
        for process in 0..self.processes.len() {
            for finding in self.findings_of(process) {
                if !finding.record.ended_context() && finding.suppressed_by.is_none() {
                    self.search(process, &finding)?;
                }
            }
        }
        Ok(())
    }

    fn all_tests(&self) -> Vec<TestResult> {
        diagnose::tests_of_job(&self.processes, &self.retries.listed_tests)
    }

    fn findings_of(&self, process: usize) -> Vec<Finding> {
        self.processes[process].all_findings().cloned().collect()
    }

    /// A process that stopped of its own accord, as after a failure under `-x`, is left at that.
    fn may_restart(&self) -> bool {
        let runs = self.processes.iter().flat_map(|process| process.runs());
        let timeouts = runs.filter(|run| run.timed_out).count();
        timeouts < MOST_TIMEOUTS && self.processes.last().is_some_and(was_cut_off)
    }

    fn restart(&mut self, tests: &[String]) -> Result<(), JobError> {
        let out = rundir::restart_folder(&self.folder, self.processes.len());
        let report = run_and_read(self.starter, &out, Some(self.suite), Some(tests))?;
        self.processes.push(report);
        Ok(())
    }

    fn save(&self) -> anyhow::Result<()> {
        rundir::write_json(&self.folder.join(rundir::JOB_RETRIES), &self.retries)
    }

    fn search(&mut self, process: usize, finding: &Finding) -> anyhow::Result<()> {
        let mut ran: Vec<TestResult> = self.processes[process]
            .runs()
            .flat_map(|run| run.tests.clone())
            .collect();
        ran.retain(|test| test.ending != TestEnding::NotRun);
        // Workers' tests are interleaved, and only a worker's own can matter to one another.
        ran.sort_by_key(|test| test.process);
        if ran.len() < 2 {
            return Ok(());
        }
        let culprits = if finding.record.ended_context() {
            Some(self.culprits_of_fatal(finding, &ran))
        } else {
            self.culprits_of_other(finding, &ran)
        };
        let Some(culprits) = culprits else {
            return Ok(());
        };
        let search = SearchResult {
            process,
            finding: finding.key(),
            culprits,
        };
        diagnose::apply_search(&mut self.processes[process], &search);
        self.retries.searches.push(search);
        self.save()
    }

    /// Nothing if reruns name no test, and leave more candidates than the run did.
    fn culprits_of_other(&mut self, finding: &Finding, ran: &[TestResult]) -> Option<Culprits> {
        let found = self.halve(finding, &names(ran), finding.count);
        let had = finding.culprits.tests.len() + finding.culprits.candidate_tests.len();
        if found.tests.is_empty() && found.candidate_tests.len() > had {
            return None;
        }
        Some(found)
    }

    fn culprits_of_fatal(&mut self, finding: &Finding, ran: &[TestResult]) -> Culprits {
        let named = &finding.culprits.tests;
        let mut stricken: Vec<&TestResult> = ran.iter().collect();
        stricken.retain(|test| {
            matches!(test.ending, TestEnding::CudaError | TestEnding::Crashed)
                || named.contains(&test.name)
        });
        let is_proved = match (&stricken[..], finding.culprits.test_evidence) {
            ([_], Some(TestEvidence::ContextDied | TestEvidence::Backtrace)) => true,
            // The first test to hit an error may have met an earlier test's, unless there was none.
            ([only], Some(TestEvidence::FirstToHit)) => {
                earlier_in_its_process(only, ran).is_empty()
            }
            _ => false,
        };
        // A bug that kills many tests is rerun once, to see whether it needs an earlier test.
        let mut searches = self.retries.searches.iter();
        if is_proved && searches.any(|search| search.finding == finding.key()) {
            return finding.culprits.clone();
        }
        let found = self.confirm_among(finding, &stricken, ran);
        if !found.tests.is_empty() {
            found
        } else if is_proved {
            finding.culprits.clone()
        } else if named.is_empty() {
            // Only the first test that kills the context is looked for: a restart will show any other.
            self.halve(finding, &names(ran), 1)
        } else {
            Culprits::among(names(ran))
        }
    }

    /// Tries each stricken test alone, and only then with the tests before it.
    fn confirm_among(
        &mut self,
        finding: &Finding,
        stricken: &[&TestResult],
        ran: &[TestResult],
    ) -> Culprits {
        let mut rerun = |tests: &[String]| self.reruns.look_for(finding, tests);
        let mut found = Culprits::default();
        for test in stricken {
            if let Some(culprits) = CulpritSearch::new(&mut rerun).confirm(&[], &test.name) {
                found.add(culprits);
            }
        }
        for test in stricken {
            let earlier = earlier_in_its_process(test, ran);
            if found.tests.is_empty()
                && let Some(culprits) = CulpritSearch::new(&mut rerun).confirm(&earlier, &test.name)
            {
                found = culprits;
            }
        }
        found
    }

    fn halve(&mut self, finding: &Finding, ran: &[String], records: u64) -> Culprits {
        let mut suspects = [
            finding.culprits.tests.as_slice(),
            &finding.culprits.candidate_tests,
        ]
        .concat();
        for known in &self.starter.settings.known_culprits {
            if known.finding == finding.key() {
                suspects = ran.to_vec();
                suspects.retain(|test| known.tests.contains(test));
            }
        }
        let mut rerun = |tests: &[String]| self.reruns.look_for(finding, tests);
        CulpritSearch::new(&mut rerun).among(ran, &suspects, records)
    }
}

fn names(tests: &[TestResult]) -> Vec<String> {
    tests.iter().map(|test| test.name.clone()).collect()
}

fn earlier_in_its_process(test: &TestResult, ran: &[TestResult]) -> Vec<String> {
    let mut earlier = Vec::new();
    for other in ran.iter().take_while(|other| other.name != test.name) {
        if other.process == test.process {
            earlier.push(other.name.clone());
        }
    }
    earlier
}

/// Whether a dead context, a crash or a time-out came between the process and its last test.
fn was_cut_off(process: &Evidence) -> bool {
    use TestEnding::{AfterDeadContext, Crashed, CudaError};
    let Some(run) = &process.run else {
        return false;
    };
    run.timed_out
        || run.exit_code.is_some_and(|code| code > 128)
        || process
            .all_findings()
            .any(|finding| finding.record.ended_context())
        || run
            .tests
            .iter()
            .any(|test| matches!(test.ending, CudaError | Crashed | AfterDeadContext))
}
