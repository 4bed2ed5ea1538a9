//! Naming the jobs and tests that the baseline checked, and that a later report did not.

use super::shards;
use crate::base::text;
use crate::model::{JobRef, Note, NoteCode, ReportData, Run, TestEnding, TestResult};
use indexmap::{IndexMap, IndexSet};
use std::collections::HashMap;

const MOST_NAMED: usize = 20;

/// The tests that were checked in each job that was. A run that is no job has no name.
#[derive(Clone, Default)]
pub struct CheckedTests(IndexMap<Option<JobRef>, IndexSet<String>>);

fn was_checked(test: &TestResult) -> bool {
    test.checked && test.ending != TestEnding::Skipped && !test.ending.needs_another_try()
}

fn runs_by_job(report: &ReportData) -> HashMap<Option<&JobRef>, Vec<&Run>> {
    let mut runs: HashMap<_, Vec<&Run>> = HashMap::new();
    for run in report.runs() {
        runs.entry(None).or_default().push(run);
    }
    for job in report.jobs() {
        runs.entry(Some(&job.id)).or_default().extend(&job.run);
    }
    runs
}

impl CheckedTests {
    pub fn add(&mut self, report: &ReportData) {
        for run in report.runs() {
            self.add_tests(None, &run.tests);
        }
        for job in report.jobs().iter().filter(|job| job.checked) {
            self.add_tests(Some(job.id.clone()), job.tests());
        }
    }

    fn add_tests(&mut self, job: Option<JobRef>, tests: &[TestResult]) {
        let checked = tests.iter().filter(|test| was_checked(test));
        let names = self.0.entry(job).or_default();
        names.extend(checked.map(|test| test.name.clone()));
    }

    pub fn left_out_of(&self, report: &ReportData) -> Vec<Note> {
        let runs = runs_by_job(report);
        let mut notes = Vec::new();
        let mut absent_jobs = Vec::new();
        for (job, names) in &self.0 {
            match runs.get(&job.as_ref()) {
                Some(runs) => notes.extend(left_out_tests(job.as_ref(), names, runs)),
                None => absent_jobs.extend(job),
            }
        }
        // A shard does not know which jobs the others have.
        if !absent_jobs.is_empty() && report.jobs.is_some() && shards::is_whole(report) {
            let message = format!(
                "the baseline checked {} that this batch does not have: {}",
                text::count(absent_jobs.len(), "job"),
                text::some_of(absent_jobs, MOST_NAMED)
            );
            notes.push(Note::new(NoteCode::LeftOut, message));
        }
        notes
    }
}

fn left_out_tests(job: Option<&JobRef>, names: &IndexSet<String>, runs: &[&Run]) -> Option<Note> {
    let mut results: HashMap<&String, &TestResult> = HashMap::new();
    for test in runs.iter().flat_map(|run| &run.tests) {
        let result = results.entry(&test.name).or_insert(test);
        if was_checked(test) {
            *result = test;
        }
    }
    let mut left_out = Vec::new();
    for name in names {
        let why = match results.get(name) {
            Some(test) if was_checked(test) => continue,
            Some(test) if test.ending == TestEnding::Skipped => "skipped",
            Some(test) if test.ending == TestEnding::NotRun => "not run",
            Some(test) if test.ending == TestEnding::AfterDeadContext => "after a dead context",
            Some(_) => "no sanitizer saw it",
            None => "not collected",
        };
        left_out.push(format!("{name} ({why})"));
    }
    if left_out.is_empty() {
        return None;
    }
    let message = format!(
        "{}the baseline checked {} that this run did not: {}",
        job.map(|job| format!("{job}: ")).unwrap_or_default(),
        text::count(left_out.len(), "test"),
        text::some_of(left_out, MOST_NAMED)
    );
    Some(Note::new(NoteCode::LeftOut, message))
}
