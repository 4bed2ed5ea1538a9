//! Tying one run's tests and findings to each other, once the findings' culprits are settled.

use super::rerun::rerun_of;
use crate::model::{ContextAfterTest, Finding, Note, NoteCode, TestEnding, TestResult};
use crate::text;
use crate::triage::Evidence;
use std::collections::HashSet;

const MOST_NAMED: usize = 3;

/// `assignments` are the variables of the run's job.
pub fn link_tests(evidence: &mut Evidence, assignments: &[String]) {
    let Some(mut run) = evidence.run.clone() else {
        return;
    };
    let is_unplaced =
        |finding: &Finding| finding.record.ended_context() && finding.culprits.tests.is_empty();
    doubt_tests_after_unnoticed_fault(&mut run.tests, evidence.all_findings().any(is_unplaced));
    for test in &mut run.tests {
        test.findings.clear();
    }
    evidence.describe_findings(|finding| {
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
            finding.rerun = Some(rerun_of(finding, &run, assignments));
        }
    });
    evidence.describe_run(|described| described.tests = run.tests);
}

/// If the context died and no test is known to have noticed, any but the first may have run without it.
fn doubt_tests_after_unnoticed_fault(tests: &mut [TestResult], has_unplaced_fault: bool) {
    let has_noticed = |test: &TestResult| {
        matches!(
            test.ending,
            TestEnding::CudaError | TestEnding::AfterDeadContext
        )
    };
    let is_in_doubt = has_unplaced_fault && !tests.iter().any(has_noticed);
    // Taken from the first test each time, since reruns may since have placed the fault.
    let [first, later @ ..] = tests else {
        return;
    };
    for test in later {
        test.checked = first.checked && (!is_in_doubt || test.context == ContextAfterTest::Alive);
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
    let message = format!(
        "{} never ran with a working GPU: {}",
        text::count(count, "test"),
        text::some_of(&names, MOST_NAMED)
    );
    let fix = "`cutriage batch` runs the remaining tests of pytest or a GoogleTest program in a fresh process.";
    Some(Note::new(NoteCode::TestsUnchecked, message).with_fix(fix))
}
