//! Tying one run's tests and findings to each other, once the findings' culprits are settled.

use super::rerun::rerun_of;
use crate::model::{Note, NoteCode, Report, TestEnding, TestResult};
use crate::text;
use std::collections::HashSet;

const MOST_NAMED: usize = 3;

/// `assignments` are the variables of the run's job.
pub fn link_tests(report: &mut Report, assignments: &[String]) {
    let Some(run) = &mut report.run else { return };
    for test in &mut run.tests {
        test.findings.clear();
    }
    for finding in report.findings.iter_mut().chain(&mut report.suppressed) {
        let named: HashSet<&String> = finding.culprits.tests.iter().collect();
        let candidates: HashSet<&String> = finding.culprits.candidate_tests.iter().collect();
        for test in &mut run.tests {
            // It is not known which of several faults each such test met, but it did meet one.
            let met_one = test.ending == TestEnding::CudaError && finding.record.ended_context();
            if named.contains(&test.name) || (met_one && candidates.contains(&test.name)) {
                test.findings.push(finding.key());
            }
        }
        if !named.is_empty() || !assignments.is_empty() {
            finding.rerun = Some(rerun_of(finding, run, assignments));
        }
    }
}

/// The gap for the tests that never had a healthy context.
pub fn unchecked_tests(tests: &[TestResult]) -> Option<Note> {
    let mut names = Vec::new();
    for test in tests {
        if test.ending.needs_another_try() {
            names.push(test.name.clone());
        }
    }
    let count = names.len();
    if count == 0 {
        return None;
    }
    if count > MOST_NAMED {
        names.truncate(MOST_NAMED);
        names.push(format!("{} more", count - MOST_NAMED));
    }
    let message = format!(
        "{} never ran with a working GPU: {}",
        text::count(count, "test"),
        text::and_list(&names)
    );
    let fix = "`cutriage batch` runs the remaining tests of pytest or a GoogleTest program in a fresh process.";
    Some(Note::new(NoteCode::TestsUnchecked, message).with_fix(fix))
}
