//! Which jobs and tests a report checked to their end, so that a finding's absence there means something.

use crate::model::{Culprits, Finding, JobRef, NoteCode, ReportData, Run};
use std::collections::HashMap;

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
    pub fn keep_only_handed_on(&mut self) {
        for checks in self.0.values_mut() {
            checks.tests.retain(|_, check| !check.is_in_this_report);
            if checks.whole.is_in_this_report {
                checks.whole = LastCheck::default();
            }
        }
    }

    /// Whether a finding with these culprits would have been seen in `subject`.
    pub fn covers(&self, subject: &CheckSubject, culprits: &Culprits) -> bool {
        let Some(checks) = self.0.get(subject) else {
            return false;
        };
        let mut has_its_test = false;
        for name in culprits.tests.iter().chain(&culprits.candidate_tests) {
            match checks.tests.get(name) {
                // A job may be complete with a test skipped.
                Some(check) if !check.is_in_this_report && culprits.tests.contains(name) => {
                    return false;
                }
                Some(check) if !check.is_in_this_report => return checks.whole.is_in_this_report,
                Some(_) => has_its_test = true,
                None => {}
            }
        }
        has_its_test || checks.whole.is_in_this_report
    }

    /// The last commit at which `test`, or with none the whole subject, was checked to its end.
    pub fn last_commit(&self, subject: &CheckSubject, test: Option<&String>) -> Option<String> {
        let checks = self.0.get(subject)?;
        match test {
            // A test that is not among the others did not exist yet.
            Some(test) if !checks.tests.is_empty() => checks.tests.get(test)?.commit.clone(),
            _ => checks.whole.commit.clone(),
        }
    }
}
