//! The exit code for `git bisect run`, which asks about one finding only.

use crate::model::{Finding, ReportData, TestEnding};

const GOOD: i32 = 0;
const BAD: i32 = 1;
/// git tries a neighbouring commit instead.
pub const CANNOT_TELL: i32 = 125;

/// `id` is a finding's id, or its start.
pub fn bisect_code(report: &ReportData, id: &str) -> i32 {
    let mut findings = report.all_findings().flat_map(Finding::family);
    if findings.any(|finding| finding.id.starts_with(id)) {
        return BAD;
    }
    for run in report.runs() {
        // The test in question comes last, after any that it needs.
        if run
            .tests
            .last()
            .is_some_and(|test| test.ending != TestEnding::Passed)
        {
            return CANNOT_TELL;
        }
    }
    if report.is_complete(&report.gaps) {
        GOOD
    } else {
        CANNOT_TELL
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Kind, Run, TestResult};

    fn report(ending: TestEnding) -> ReportData {
        let test = |ending| TestResult {
            ending,
            ..TestResult::default()
        };
        let tests = vec![test(TestEnding::Passed), test(ending)];
        let run = Run {
            exit_code: Some(0),
            tests,
            ..Run::default()
        };
        let mut report = ReportData::default();
        report.observed.run = Some(run);
        report
    }

    fn race(id: &str) -> Finding {
        let mut finding = Finding {
            id: id.into(),
            ..Finding::default()
        };
        finding.record.kind = Kind::Race;
        finding
    }

    #[test]
    fn a_commit_at_which_the_test_was_skipped_is_not_good() {
        assert_eq!(
            bisect_code(&report(TestEnding::Skipped), "abc123"),
            CANNOT_TELL
        );
    }

    #[test]
    fn another_race_does_not_make_a_commit_bad() {
        let mut report = report(TestEnding::Passed);
        report.observed.findings.push(race("def456"));
        assert_eq!(bisect_code(&report, "abc123"), GOOD);
    }

    #[test]
    fn a_commit_that_suppresses_the_finding_still_has_it() {
        let mut report = report(TestEnding::Passed);
        report.observed.suppressed.push(race("abc123def456"));
        assert_eq!(bisect_code(&report, "abc123"), BAD);
    }
}
