//! The folder of an `isolate`: the record of its search, and the runs in which the job failed as it is.

use super::options::ReadOptions;
use super::run::{self, RunRequest};
use super::series;
use super::triage::Evidence;
use crate::base::text;
use crate::model::{Isolation, Note, NoteCode, RunResult, SearchEnding};
use crate::rundir;
use anyhow::Result;
use std::collections::HashSet;
use std::path::Path;

pub fn read(folder: &Path, options: &ReadOptions) -> Result<Evidence> {
    let isolation: Isolation = rundir::read_json(&folder.join(rundir::ISOLATION))?;
    let read_run = |number: usize| {
        let path = folder.join(rundir::ATTEMPTS).join(number.to_string());
        run::read(&RunRequest::whole(&[&path]), options)
    };

    let failures = distinct_failures(&isolation);
    let last = series::runs_of(folder, rundir::ATTEMPTS).len();
    let mut evidence = match failures.first() {
        Some(first) => read_run(*first),
        None if last > 0 => read_run(last),
        None => Evidence::default(),
    };
    for number in failures.iter().skip(1) {
        let mut findings = read_run(*number).findings.clone();
        findings.retain(|new| evidence.findings.iter().all(|old| old.key() != new.key()));
        evidence.add_findings(findings);
    }
    if failures.is_empty() {
        evidence.lead_with_gap(no_failure(&isolation));
    }

    let words = format!("{} with no sanitizer", text::count(isolation.runs, "run"));
    evidence.add_isolation(isolation, words);
    series::add_notes(folder, &mut evidence);
    Ok(evidence)
}

/// The numbers of the runs with no switch on that each failed in a new way. The first is the one that the search was about.
fn distinct_failures(isolation: &Isolation) -> Vec<usize> {
    let mut seen = HashSet::new();
    let mut numbers = Vec::new();
    for (number, run) in (1..).zip(&isolation.history) {
        let failed = matches!(run.result, RunResult::Fault | RunResult::Broke);
        if run.switches.is_empty() && failed && seen.insert(&run.detail) {
            numbers.push((run.result != RunResult::Fault, number));
        }
    }
    numbers.sort();
    numbers.into_iter().map(|(_, number)| number).collect()
}

fn no_failure(isolation: &Isolation) -> Note {
    let runs = text::count(isolation.runs, "run");
    let fix = match isolation.ending {
        SearchEnding::OutOfTime => {
            "If the job hangs, --silence-timeout makes that count as its failure."
        }
        _ => {
            "For a rare fault, raise --attempts. One that crashes nothing shows only under the sanitizer, with `cutriage run`."
        }
    };
    let message = format!("the job did not fail in {runs}, so no switch was tried");
    Note::new(NoteCode::NotCaught, message).with_fix(fix)
}
