//! Finding the tests behind a finding, by running some of them again.

use super::process::ProcessStarter;
use super::test_suite::TestSuite;
use crate::diagnose::ReadOptions;
use crate::diagnose::triage::Evidence;
use crate::model::{Culprits, Excuse, Finding, Kind, TestEnding, TestEvidence, symbol};
use crate::{diagnose, rundir};
use std::collections::HashMap;
use std::time::{Duration, Instant};

/// What a rerun showed of the finding.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RerunResult {
    Present {
        records: u64,
    },
    Absent,
    /// The budget is spent, or the rerun was not fully checked.
    Unknown,
}

impl RerunResult {
    fn is_present(self) -> bool {
        matches!(self, RerunResult::Present { .. })
    }
}

pub struct CulpritSearch<'a> {
    /// Runs these tests, in this order, in a fresh process.
    rerun: &'a mut dyn FnMut(&[String]) -> RerunResult,
    found: Culprits,
}

impl<'a> CulpritSearch<'a> {
    pub fn new(rerun: &'a mut dyn FnMut(&[String]) -> RerunResult) -> Self {
        CulpritSearch {
            rerun,
            found: Culprits::default(),
        }
    }

    /// For a finding with `records` records, that `ran` showed. `suspects` are tried first.
    pub fn among(mut self, ran: &[String], suspects: &[String], records: u64) -> Culprits {
        let mut tests = ran;
        if !suspects.is_empty()
            && suspects.len() < ran.len()
            && let RerunResult::Present { records: shown } = (self.rerun)(suspects)
            && shown >= records
        {
            tests = suspects;
        }
        self.halve(tests, records);
        // What importing a module or starting a program does is in every half, and so seems to be the first test's.
        if !tests.is_empty()
            && self.found.tests.first() == tests.first()
            && (self.rerun)(&[]).is_present()
        {
            return Culprits::default();
        }
        self.found
    }

    /// For a finding that surfaced in `test`, after `earlier`. Nothing if reruns tell no more than that.
    pub fn confirm(mut self, earlier: &[String], test: &str) -> Option<Culprits> {
        let alone = [test.to_owned()];
        match (self.rerun)(&alone) {
            RerunResult::Present { .. } => {
                return Some(Culprits::named(alone.into(), TestEvidence::Rerun));
            }
            RerunResult::Absent if !earlier.is_empty() => {}
            _ => return None,
        }
        // An earlier test may have launched the kernel, and not waited for it.
        if (self.rerun)(earlier).is_present() {
            return Some(self.among(earlier, &[], 1));
        }
        if !self.shows(earlier, &alone) {
            return None;
        }
        self.name_with_earlier(earlier, test);
        Some(self.found)
    }

    fn shows(&mut self, first: &[String], then: &[String]) -> bool {
        (self.rerun)(&[first, then].concat()).is_present()
    }

    /// `tests` together showed `records` records.
    fn halve(&mut self, tests: &[String], records: u64) {
        if tests.len() < 2 {
            self.found
                .add(Culprits::named(tests.to_vec(), TestEvidence::Rerun));
            return;
        }
        let (left, right) = tests.split_at(tests.len() / 2);
        let of_left = (self.rerun)(left);
        self.follow(left, of_left);
        if matches!(of_left, RerunResult::Present { records: shown } if shown >= records) {
            return;
        }
        let of_right = (self.rerun)(right);
        self.follow(right, of_right);
        if of_left == RerunResult::Absent && of_right == RerunResult::Absent {
            self.search_across(left, right);
        }
    }

    fn follow(&mut self, half: &[String], result: RerunResult) {
        match result {
            RerunResult::Present { records } => self.halve(half, records),
            RerunResult::Absent => {}
            RerunResult::Unknown => self.found.add(Culprits::among(half.to_vec())),
        }
    }

    /// Neither half shows it alone: a test of the right needs one of the left, or it does not always happen.
    fn search_across(&mut self, left: &[String], right: &[String]) {
        if !self.shows(left, right) {
            self.found.add(Culprits::among([left, right].concat()));
            return;
        }
        // After the left half, the first `enough` tests show it, and the first `too_few` do not.
        let mut too_few = 0;
        let mut enough = right.len();
        while enough - too_few > 1 {
            let middle = (too_few + enough) / 2;
            match (self.rerun)(&[left, &right[..middle]].concat()) {
                RerunResult::Present { .. } => enough = middle,
                RerunResult::Absent => too_few = middle,
                RerunResult::Unknown => {
                    self.found
                        .add(Culprits::among(right[too_few..enough].to_vec()));
                    return;
                }
            }
        }
        self.name_with_earlier(&[left, &right[..too_few]].concat(), &right[too_few]);
    }

    /// `test` shows it after `earlier`, and not alone. This keeps as few of `earlier` as halving can.
    fn name_with_earlier(&mut self, mut earlier: &[String], test: &str) {
        let alone = [test.to_owned()];
        while earlier.len() > 1 {
            let (left, right) = earlier.split_at(earlier.len() / 2);
            if self.shows(right, &alone) {
                earlier = right;
            } else if self.shows(left, &alone) {
                earlier = left;
            } else {
                break;
            }
        }
        let mut culprits = Culprits::named(alone.into(), TestEvidence::Rerun);
        culprits.needs_earlier_tests = earlier.to_vec();
        self.found.add(culprits);
    }
}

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
        Some(diagnose::read_process(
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

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    fn numbered(count: usize) -> Vec<String> {
        (0..count).map(|number| number.to_string()).collect()
    }

    fn result(records: usize) -> RerunResult {
        match records {
            0 => RerunResult::Absent,
            records => RerunResult::Present {
                records: records as u64,
            },
        }
    }

    fn has(tests: &[String], number: usize) -> bool {
        tests.contains(&number.to_string())
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn every_guilty_test_is_found_and_no_other(guilty in prop::collection::btree_set(0usize..200, 1..4)) {
            let mut rerun = |tests: &[String]| result(guilty.iter().filter(|number| has(tests, **number)).count());
            let found = CulpritSearch::new(&mut rerun).among(&numbered(200), &[], guilty.len() as u64);
            prop_assert_eq!(found.tests, guilty.iter().map(usize::to_string).collect::<Vec<_>>());
        }

        #[test]
        fn one_test_in_200_takes_at_most_16_reruns(guilty in 0usize..200) {
            let mut reruns = 0;
            let mut rerun = |tests: &[String]| {
                reruns += 1;
                result(has(tests, guilty).into())
            };
            CulpritSearch::new(&mut rerun).among(&numbered(200), &[], 1);
            prop_assert!(reruns <= 16);
        }

        #[test]
        fn a_test_that_needs_an_earlier_one_is_found_with_it(earlier in 0usize..100, gap in 1usize..100) {
            let mut rerun = |tests: &[String]| result((has(tests, earlier) && has(tests, earlier + gap)).into());
            let found = CulpritSearch::new(&mut rerun).among(&numbered(200), &[], 1);
            prop_assert_eq!(found.to_rerun(), [earlier.to_string(), (earlier + gap).to_string()]);
        }

        #[test]
        fn a_spent_budget_leaves_the_guilty_test_among_the_candidates(guilty in 0usize..200, budget in 0u32..6) {
            let mut reruns = 0;
            let mut rerun = |tests: &[String]| {
                reruns += 1;
                if reruns > budget { RerunResult::Unknown } else { result(has(tests, guilty).into()) }
            };
            let found = CulpritSearch::new(&mut rerun).among(&numbered(200), &[], 1);
            prop_assert!(found.tests.is_empty() && has(&found.candidate_tests, guilty));
        }
    }

    #[test]
    fn a_finding_that_does_not_come_back_accuses_no_test() {
        let found = CulpritSearch::new(&mut |_| RerunResult::Absent).among(&numbered(8), &[], 1);
        assert_eq!((found.tests.len(), found.candidate_tests.len()), (0, 8));
    }

    #[test]
    fn a_finding_that_needs_no_test_accuses_none() {
        let found = CulpritSearch::new(&mut |_| result(1)).among(&numbered(8), &[], 1);
        assert!(found.tests.is_empty());
    }

    #[test]
    fn an_error_that_surfaced_late_goes_to_the_test_that_launched_the_kernel() {
        let mut rerun = |tests: &[String]| result(has(tests, 3).into());
        let found = CulpritSearch::new(&mut rerun).confirm(&numbered(8), "8");
        assert_eq!(found.unwrap().to_rerun(), ["3"]);
    }

    #[test]
    fn a_test_that_faults_only_after_another_is_confirmed_with_it() {
        let mut rerun = |tests: &[String]| result((has(tests, 3) && has(tests, 8)).into());
        let found = CulpritSearch::new(&mut rerun).confirm(&numbered(8), "8");
        assert_eq!(found.unwrap().to_rerun(), ["3", "8"]);
    }
}
