//! The exit code for `git bisect run`, which asks about one finding only.

use crate::model::{Finding, Report, TestEnding};
use crate::triage;

const GOOD: i32 = 0;
const BAD: i32 = 1;
/// git tries a neighbouring commit instead.
pub const CANNOT_TELL: i32 = 125;

/// `id` is a finding's id, or its start.
pub fn bisect_code(report: &Report, id: &str) -> i32 {
    let mut findings = report.all_findings().flat_map(Finding::family);
    if findings.any(|finding| finding.id.starts_with(id)) {
        return BAD;
    }
    for run in report.runs() {
        let ran_no_test = !run.tests.is_empty()
            && !run
                .tests
                .iter()
                .any(|test| test.ending == TestEnding::Passed);
        if ran_no_test {
            return CANNOT_TELL;
        }
    }
    if triage::is_complete(report) {
        GOOD
    } else {
        CANNOT_TELL
    }
}
