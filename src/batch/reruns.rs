//! Running some of a job's tests again to see whether they show a finding, within the job's budget.

use super::process::ProcessStarter;
use super::search::RerunResult;
use super::test_suite::TestSuite;
use crate::analysis::{self, ReadOptions};
use crate::model::{Excuse, Finding, Kind, TestEnding, symbol};
use crate::rundir;
use crate::triage::Evidence;
use std::collections::HashMap;
use std::time::{Duration, Instant};

#[derive(Clone, PartialEq, Eq, Hash)]
struct RerunRequest {
    tests: Vec<String>,
    /// Check only this kernel.
    kernel: Option<String>,
}

pub struct Reruns<'a> {
    starter: &'a ProcessStarter<'a>,
    suite: TestSuite,
    /// The job ran under xdist. Its reruns do not, since the order of tests matters here.
    had_workers: bool,
    made: u32,
    time_spent: Duration,
    /// One rerun may answer for several findings.
    reports: HashMap<RerunRequest, Evidence>,
}

impl<'a> Reruns<'a> {
    pub fn new(
        starter: &'a ProcessStarter<'a>,
        suite: TestSuite,
        first_process: &Evidence,
    ) -> Self {
        let launch = first_process
            .run
            .as_ref()
            .and_then(|run| run.test_launch.as_ref());
        Reruns {
            starter,
            suite,
            had_workers: launch.is_some_and(|launch| launch.had_workers),
            made: 0,
            time_spent: Duration::ZERO,
            reports: HashMap::new(),
        }
    }

    /// Whether `tests` show `finding`. Where one of them ends the process for another reason, the rest go on in the next.
    pub fn look_for(&mut self, finding: &Finding, tests: &[String]) -> RerunResult {
        let mut request = RerunRequest {
            tests: tests.to_vec(),
            kernel: None,
        };
        // A single test is cheap, and may be a candidate for other findings too.
        if tests.len() > 1 {
            request.kernel = kernel_to_narrow_to(finding);
        }
        let mut records = 0;
        while let Some(report) = self.report_on(&request) {
            for seen in report.all_findings().flat_map(Finding::family) {
                if seen.key() == finding.key() {
                    records += seen.count;
                }
            }
            let rest = tests_without_result(report, &request.tests);
            if !is_checked(report) || (records > 0 && finding.record.ended_context()) {
                break;
            } else if rest.is_empty() && records == 0 {
                return RerunResult::Absent;
            } else if rest.is_empty() || rest.len() == request.tests.len() {
                break;
            }
            request.tests = rest;
        }
        if records > 0 {
            RerunResult::Present { records }
        } else {
            RerunResult::Unknown
        }
    }

    fn is_budget_spent(&self) -> bool {
        let task = self.starter.task;
        self.made >= task.reruns || task.timeout.is_some_and(|limit| self.time_spent >= limit)
    }

    fn report_on(&mut self, request: &RerunRequest) -> Option<&Evidence> {
        if !self.reports.contains_key(request) && !self.is_budget_spent() {
            self.made += 1;
            let since = Instant::now();
            let report = self.run(request);
            self.time_spent += since.elapsed();
            self.reports.insert(request.clone(), report?);
        }
        self.reports.get(request)
    }

    /// A rerun that fails costs only the answer.
    fn run(&self, request: &RerunRequest) -> Option<Evidence> {
        let task = self.starter.task;
        let job_folder = task.folder(&self.starter.settings.batch);
        let out = job_folder.join(rundir::RERUNS).join(self.made.to_string());
        let mut extras = self.suite.extras(&out, Some(&request.tests)).ok()?;
        if let Some(kernel) = &request.kernel {
            extras.options.push(format!("--kernel={kernel}"));
        }
        if self.had_workers {
            extras.arguments.push("-n0".into());
        }
        if let Err(error) = self.starter.run(&out, &extras) {
            tracing::debug!(job = %task.entry.id, error.message, "a rerun failed");
            return None;
        }
        Some(analysis::read_process(
            &out,
            &task.entry.id.name,
            &ReadOptions::default(),
        ))
    }
}

fn kernel_to_narrow_to(finding: &Finding) -> Option<String> {
    // With a filter, initcheck does not see what other kernels wrote, and reports falsely.
    if finding.record.kind == Kind::Uninitialized || !finding.record.origin.is_sanitizer() {
        return None;
    }
    let name = symbol::base(finding.record.kernel.as_deref()?);
    if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
        return None;
    }
    Some(name)
}

/// Whether the rerun would have shown a finding. Tests that make no CUDA call cause none.
fn is_checked(rerun: &Evidence) -> bool {
    let mut gaps = rerun.gaps().clone();
    gaps.consider(Excuse::GpuWasReached);
    gaps.consider(Excuse::EndedFromOutside);
    gaps.open().is_empty()
}

fn tests_without_result(report: &Evidence, asked: &[String]) -> Vec<String> {
    let mut endings = HashMap::new();
    for test in report.runs().flat_map(|run| &run.tests) {
        endings.insert(&test.name, test.ending);
    }
    let mut rest = asked.to_vec();
    rest.retain(|name| {
        endings
            .get(name)
            .unwrap_or(&TestEnding::NotRun)
            .needs_another_try()
    });
    rest
}
