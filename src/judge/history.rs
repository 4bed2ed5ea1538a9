//! What one report hands on to the next: when each finding was first seen, and when each test was last checked.

use crate::model::{
    BugKey, Culprits, Finding, FirstSeen, JobRef, NoteCode, ReportData, Run, date_of,
};
use std::collections::{HashMap, HashSet};

#[derive(Clone, Default)]
pub struct History {
    first_seen: HashMap<BugKey, Option<FirstSeen>>,
    checks: Checks,
}

impl History {
    pub fn of(earlier: &ReportData) -> History {
        let mut history = History::default();
        let that_night = first_seen_in(earlier);
        for finding in earlier.all_findings() {
            // An older cutriage kept no dates.
            let first_seen = finding.first_seen.clone().or(that_night.clone());
            history.first_seen.insert(finding.key(), first_seen);
        }
        for finding in &earlier.not_rechecked {
            history
                .first_seen
                .insert(finding.key(), finding.first_seen.clone());
        }
        // A report on several nights does not say at which commit each job was checked.
        if earlier.timeline.is_none() {
            history.checks = Checks::of(earlier);
        }
        history
    }

    /// What earlier reports had handed on to `saved`, for reading the same folder again.
    pub fn remembered_by(saved: &ReportData) -> History {
        let mut history = History::of(saved);
        // What the folder says of itself is worked out again, since the report may have been an early one.
        let own = first_seen_in(saved);
        history
            .first_seen
            .retain(|_, first_seen| *first_seen != own);
        history.checks.keep_only_handed_on();
        history
    }

    /// Adds what only `other` knows.
    pub fn fill_in(&mut self, other: History) {
        for (key, first_seen) in other.first_seen {
            self.first_seen.entry(key).or_insert(first_seen);
        }
        self.checks.fill_in(other.checks);
    }

    /// Gives the findings of the next report their past. Its tests must have been judged.
    pub fn hand_on(&self, report: &mut ReportData) {
        let tonight = first_seen_in(report);
        let mut first_seen = Vec::new();
        for finding in report.all_findings() {
            first_seen.push(self.first_seen_of(finding, report, tonight.as_ref()));
        }
        for (finding, first_seen) in report.observed.all_findings_mut().zip(first_seen) {
            finding.first_seen = first_seen;
        }
        for job in report.observed.jobs.iter_mut().flatten() {
            let subject = CheckSubject::Job(job.id.clone());
            if !job.complete && job.last_checked_commit.is_none() {
                job.last_checked_commit = self.checks.last_commit(&subject, None);
            }
            if let Some(run) = &mut job.run {
                self.hand_on_to_tests(&subject, run);
            }
        }
        if let Some(run) = &mut report.observed.run {
            self.hand_on_to_tests(&CheckSubject::of_run(run), run);
        }
    }

    fn first_seen_of(
        &self,
        finding: &Finding,
        report: &ReportData,
        tonight: Option<&FirstSeen>,
    ) -> Option<FirstSeen> {
        if let Some(earlier) = self.first_seen.get(&finding.key()) {
            return earlier.clone();
        }
        let mut first_seen = finding.first_seen.clone().or(tonight.cloned())?;
        // The baseline may know it under another variant.
        if first_seen.last_good_commit.is_none() && !finding.known {
            let test = finding.culprits.tests.first();
            for subject in CheckSubject::of_finding(finding, report) {
                if first_seen.last_good_commit.is_none() && has_test(report, &subject, test) {
                    first_seen.last_good_commit = self.checks.last_commit(&subject, test);
                }
            }
        }
        Some(first_seen)
    }

    fn hand_on_to_tests(&self, subject: &CheckSubject, run: &mut Run) {
        for test in &mut run.tests {
            if !test.was_checked_to_its_end() && test.last_checked_commit.is_none() {
                test.last_checked_commit = self.checks.last_commit(subject, Some(&test.name));
            }
        }
    }
}

fn has_test(report: &ReportData, subject: &CheckSubject, test: Option<&String>) -> bool {
    let (CheckSubject::Job(id), Some(name)) = (subject, test) else {
        return true;
    };
    let job = report.jobs().iter().find(|job| job.id == *id);
    job.is_some_and(|job| {
        job.tests().is_empty() || job.tests().iter().any(|test| test.name == *name)
    })
}

/// For a finding that no earlier report has. A log that cutriage did not make has no date that can be trusted.
fn first_seen_in(report: &ReportData) -> Option<FirstSeen> {
    Some(FirstSeen {
        date: Some(date_of(report.started()?).into()),
        commit: report.commit().map(String::from),
        last_good_commit: None,
    })
}

/// What is the same from one night to the next.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum CheckSubject {
    Job(JobRef),
    Command { profile: String, words: Vec<String> },
}

impl CheckSubject {
    pub fn of_run(run: &Run) -> CheckSubject {
        CheckSubject::Command {
            profile: run.profile.clone(),
            words: run.command.clone(),
        }
    }

    /// Where `report` saw one of its findings.
    pub fn of_finding(finding: &Finding, report: &ReportData) -> Vec<CheckSubject> {
        if finding.jobs.is_empty() {
            return report.runs().map(CheckSubject::of_run).collect();
        }
        finding
            .jobs
            .iter()
            .cloned()
            .map(CheckSubject::Job)
            .collect()
    }
}

#[derive(Clone, Default)]
struct LastCheck {
    is_in_this_report: bool,
    commit: Option<String>,
}

#[derive(Clone, Default)]
struct SubjectChecks {
    whole: LastCheck,
    tests: HashMap<String, LastCheck>,
}

#[derive(Clone, Default)]
pub struct Checks(HashMap<CheckSubject, SubjectChecks>);

impl Checks {
    pub fn of(report: &ReportData) -> Checks {
        let now = LastCheck {
            is_in_this_report: true,
            commit: report.commit().map(String::from),
        };
        let earlier = |commit: &Option<String>| LastCheck {
            is_in_this_report: false,
            commit: commit.clone(),
        };
        let tests_of = |run: &Run| {
            let mut tests = HashMap::new();
            for test in &run.tests {
                let is_proof =
                    test.was_checked_to_its_end() && !report.has_warning(NoteCode::Narrowed);
                let check = if is_proof {
                    now.clone()
                } else {
                    earlier(&test.last_checked_commit)
                };
                tests.insert(test.name.clone(), check);
            }
            tests
        };
        let mut checks = HashMap::new();
        for job in report.jobs() {
            let whole = if job.complete {
                now.clone()
            } else {
                earlier(&job.last_checked_commit)
            };
            let tests = job.run.as_ref().map(tests_of).unwrap_or_default();
            checks.insert(
                CheckSubject::Job(job.id.clone()),
                SubjectChecks { whole, tests },
            );
        }
        for run in report.runs() {
            let whole = if report.is_complete(&report.gaps) {
                now.clone()
            } else {
                LastCheck::default()
            };
            checks.insert(
                CheckSubject::of_run(run),
                SubjectChecks {
                    whole,
                    tests: tests_of(run),
                },
            );
        }
        Checks(checks)
    }

    /// Forgets the report's own checks, and keeps those that a baseline had told it of.
    fn keep_only_handed_on(&mut self) {
        for checks in self.0.values_mut() {
            checks.tests.retain(|_, check| !check.is_in_this_report);
            if checks.whole.is_in_this_report {
                checks.whole = LastCheck::default();
            }
        }
    }

    /// Adds the subjects that only `other` has.
    pub fn fill_in(&mut self, other: Checks) {
        for (subject, checks) in other.0 {
            self.0.entry(subject).or_insert(checks);
        }
    }

    /// Whether a finding that `subjects` had, with these culprits, would have been seen again.
    pub fn cover(&self, subjects: &[CheckSubject], culprits: &Culprits) -> bool {
        let suspects: Vec<&String> = culprits
            .tests
            .iter()
            .chain(&culprits.candidate_tests)
            .collect();
        let mut rechecked = HashSet::new();
        for subject in subjects {
            let Some(checks) = self.0.get(subject) else {
                return false;
            };
            let mut own = suspects.clone();
            own.retain(|name| checks.tests.contains_key(*name));
            // With no test of its own to go by, it may have been any test's.
            let is_covered = if own.is_empty() {
                let mut tests = checks.tests.values();
                checks.whole.is_in_this_report && tests.all(|check| check.is_in_this_report)
            } else {
                own.iter().all(|name| checks.tests[*name].is_in_this_report)
            };
            if !is_covered {
                return false;
            }
            rechecked.extend(own);
        }
        suspects.iter().all(|name| rechecked.contains(name))
    }

    /// The last commit at which `test`, or with none the whole subject, was checked to its end.
    fn last_commit(&self, subject: &CheckSubject, test: Option<&String>) -> Option<String> {
        let checks = self.0.get(subject)?;
        match test {
            // A test that is not among the others did not exist yet.
            Some(test) if !checks.tests.is_empty() => checks.tests.get(test)?.commit.clone(),
            _ => checks.whole.commit.clone(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Culprits, Environment, Job, TestEnding, TestEvidence, TestResult};

    /// A night at commit `day`, whose one job has the test `t`.
    fn night(day: u32, ending: TestEnding) -> ReportData {
        let test = TestResult {
            ending,
            checked: true,
            ..TestResult::not_run("t")
        };
        let started = Some(format!("2030-01-0{day}T02:00:00Z"));
        let run = Some(Run {
            started,
            tests: vec![test],
            ..Run::default()
        });
        let mut report = ReportData::default();
        report.observed.jobs = Some(vec![Job {
            run,
            ..Job::default()
        }]);
        report.observed.environment = Some(Environment {
            git_commit: Some(day.to_string()),
            ..Environment::default()
        });
        if ending == TestEnding::CudaError {
            let culprits = Culprits::named(vec!["t".into()], TestEvidence::Rerun);
            report.observed.findings.push(Finding {
                culprits,
                jobs: vec![Default::default()],
                ..Finding::default()
            });
        }
        report
    }

    fn first_seen_after(endings: &[TestEnding]) -> FirstSeen {
        let mut last = ReportData::default();
        for (day, ending) in (1..).zip(endings) {
            let mut report = night(day, *ending);
            History::of(&last).hand_on(&mut report);
            last = report;
        }
        last.observed.findings.remove(0).first_seen.unwrap()
    }

    #[test]
    fn a_finding_keeps_its_first_night_and_the_last_good_one() {
        use TestEnding::{CudaError, Passed};
        let expected = FirstSeen {
            date: Some("2030-01-03".into()),
            commit: Some("3".into()),
            last_good_commit: Some("2".into()),
        };
        assert_eq!(
            first_seen_after(&[Passed, Passed, CudaError, CudaError, CudaError]),
            expected
        );
    }

    #[test]
    fn a_night_on_which_the_test_was_not_checked_is_not_a_good_one() {
        use TestEnding::{CudaError, Failed, NotRun, Passed, Skipped};
        let first_seen = first_seen_after(&[Passed, NotRun, Skipped, Failed, CudaError]);
        assert_eq!(first_seen.last_good_commit.as_deref(), Some("1"));
    }
}
