//! Putting a unit's findings down to its tests. The sanitizer's log may be written late, so where a
//! record stands in it counts for nothing.

use crate::base::text;
use crate::ingest::{AccountSource, TestAccount};
use crate::model::{ContextAfterTest, Culprits, Finding, TestEnding, TestEvidence, TestResult};
use std::collections::HashSet;

pub fn attribute(findings: &mut [Finding], account: &TestAccount) {
    let mut fatal_kernels = HashSet::new();
    for finding in findings.iter() {
        if finding.record.ended_context() {
            fatal_kernels.insert(finding.record.kernel.clone());
        }
    }
    let mut ran: Vec<&TestResult> = account.tests.iter().collect();
    ran.retain(|test| test.ending != TestEnding::NotRun);
    for finding in findings {
        if !finding.culprits.tests.is_empty() {
            continue;
        }
        if finding.record.ended_context() {
            finding.culprits = of_fatal_finding(finding, &ran, fatal_kernels.len());
        } else if account.source != AccountSource::PytestOutput {
            finding.culprits = by_elimination(finding, &ran);
        }
        let is_ctest = account.source == AccountSource::CtestOutput;
        match finding.culprits.test_evidence {
            // Each has a context of its own, so the error cannot be an earlier test's.
            Some(TestEvidence::FirstToHit) if is_ctest => {
                finding.culprits.test_evidence = Some(TestEvidence::Output)
            }
            Some(TestEvidence::OnlyTest) | None if account.lacks_tests => {
                finding.culprits = Culprits::default()
            }
            _ => {}
        }
    }
}

fn names(tests: &[&TestResult]) -> Vec<String> {
    tests.iter().map(|test| test.name.clone()).collect()
}

fn with_ending<'a>(tests: &[&'a TestResult], ending: TestEnding) -> Vec<&'a TestResult> {
    let mut found = tests.to_vec();
    found.retain(|test| test.ending == ending);
    found
}

/// `kernels` is how many different kernels ended a context in this unit.
fn of_fatal_finding(finding: &Finding, ran: &[&TestResult], kernels: usize) -> Culprits {
    // A crash is no evidence: the fault may have been that of an earlier test's child process.
    let stricken = with_ending(ran, TestEnding::CudaError);
    let in_backtrace = on_the_stack(finding, ran);
    if !in_backtrace.is_empty() {
        let mut of_that_function = on_the_stack(finding, &stricken);
        // With PyTorch's cache off, the error aborts the test.
        if stricken.is_empty() {
            of_that_function = with_ending(&in_backtrace, TestEnding::Crashed);
        }
        // The backtrace is that of the first record only, and has no parameters.
        return match of_that_function[..] {
            [] => by_elimination(finding, ran),
            _ if kernels == 1 && (1..=finding.count).contains(&(stricken.len() as u64)) => {
                by_error(&stricken)
            }
            [only] => Culprits::named(vec![only.name.clone()], TestEvidence::Backtrace),
            _ => Culprits::among(names(&of_that_function)),
        };
    }
    if stricken.len() < kernels {
        by_elimination(finding, ran)
    } else if kernels == 1 && finding.count >= stricken.len() as u64 {
        by_error(&stricken)
    } else {
        Culprits::among(names(&stricken))
    }
}

fn by_error(stricken: &[&TestResult]) -> Culprits {
    let evidence = match stricken[0].context {
        ContextAfterTest::Dead => TestEvidence::ContextDied,
        _ => TestEvidence::FirstToHit,
    };
    Culprits::named(names(stricken), evidence)
}

/// For a finding that no test's failure points to.
fn by_elimination(finding: &Finding, ran: &[&TestResult]) -> Culprits {
    let in_backtrace = on_the_stack(finding, ran);
    match (&in_backtrace[..], ran) {
        ([only], _) => Culprits::named(vec![only.name.clone()], TestEvidence::Backtrace),
        ([_, _, ..], _) => Culprits::among(names(&in_backtrace)),
        ([], [only]) if only.ending != TestEnding::CudaError => {
            Culprits::named(vec![only.name.clone()], TestEvidence::OnlyTest)
        }
        ([], _) => {
            let mut candidates = ran.to_vec();
            candidates.retain(|test| test.ending != TestEnding::Skipped);
            Culprits::among(names(&candidates))
        }
    }
}

/// The tests whose function is in the finding's host backtrace.
fn on_the_stack<'a>(finding: &Finding, tests: &[&'a TestResult]) -> Vec<&'a TestResult> {
    // Outermost first, since one test may call another.
    let record = &finding.record;
    for frame in record.nearby_stack.iter().chain(&record.host_stack).rev() {
        let Some(function) = &frame.function else {
            continue;
        };
        let file = frame
            .source
            .as_ref()
            .map(|source| text::base_name(&source.file));
        let mut found = tests.to_vec();
        found.retain(|test| is_function_of(&test.name, function, file));
        if !found.is_empty() {
            return found;
        }
    }
    Vec::new()
}

fn is_function_of(test: &str, function: &str, file: Option<&str>) -> bool {
    let without_parameters = test.split('[').next().unwrap_or(test);
    if let Some((path, _)) = without_parameters.split_once("::") {
        let name = without_parameters.rsplit("::").next();
        return name == function.rsplit('.').next() && file == Some(text::base_name(path));
    }
    // GoogleTest's `Prefix/Suite.Name/3` runs `Suite_Name_Test::TestBody`, and a typed test is `Suite/0.Name`.
    let Some((suite, name)) = test.split_once('.') else {
        return false;
    };
    let is_number = |part: &&str| part.parse::<u32>().is_ok();
    let suite = suite
        .rsplit('/')
        .find(|part| !is_number(part))
        .unwrap_or(suite);
    let class = format!("{suite}_{}_Test", name.split('/').next().unwrap_or(name));
    function.contains("::TestBody") && function.split([':', '<', ' ']).any(|word| word == class)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Frame, Kind, Source};
    use TestEnding::*;

    fn test(name: &str, ending: TestEnding, process: u32) -> TestResult {
        TestResult {
            ending,
            process,
            ..TestResult::not_run(name)
        }
    }

    fn finding(kind: Kind, kernel: &str) -> Finding {
        Finding::sample(kind, Some(kernel))
    }

    fn called_from(mut finding: Finding, function: &str) -> Finding {
        let frame = Frame::new(function, Source::parse("/p/t.py:1"));
        finding.record.host_stack.push(frame);
        finding
    }

    fn culprits_of_first(mut findings: Vec<Finding>, tests: Vec<TestResult>) -> Culprits {
        attribute(
            &mut findings,
            &TestAccount::new(AccountSource::PytestJournal, tests),
        );
        findings.remove(0).culprits
    }

    fn two_dead_workers() -> Vec<TestResult> {
        vec![
            test("t.py::ok", Passed, 1),
            test("t.py::a[1]", CudaError, 1),
            test("t.py::b", CudaError, 2),
        ]
    }

    #[test]
    fn the_test_in_which_the_context_died_caused_the_fault() {
        let tests = vec![
            test("a", Failed, 1),
            test("b", CudaError, 1),
            test("c", CudaError, 1),
        ];
        assert_eq!(
            culprits_of_first(vec![finding(Kind::Assert, "k")], tests).tests,
            ["b"]
        );
    }

    #[test]
    fn two_faults_in_two_workers_have_only_candidates() {
        let findings = vec![finding(Kind::Assert, "one"), finding(Kind::Assert, "two")];
        let culprits = culprits_of_first(findings, two_dead_workers());
        assert!(culprits.tests.is_empty());
        assert_eq!(culprits.candidate_tests, ["t.py::a[1]", "t.py::b"]);
    }

    #[test]
    fn a_backtrace_tells_two_workers_faults_apart() {
        let findings = vec![
            called_from(finding(Kind::Assert, "one"), "a"),
            finding(Kind::Assert, "two"),
        ];
        assert_eq!(
            culprits_of_first(findings, two_dead_workers()).tests,
            ["t.py::a[1]"]
        );
    }

    #[test]
    fn a_race_is_not_put_down_to_a_test_that_failed() {
        let tests = vec![
            test("a", Passed, 1),
            test("b", CudaError, 1),
            test("c", NotRun, 0),
        ];
        let culprits = culprits_of_first(vec![finding(Kind::Race, "k")], tests);
        assert_eq!(culprits.candidate_tests, ["a", "b"]);
    }

    #[test]
    fn a_backtrace_leaves_a_functions_parameters_as_candidates() {
        let tests =
            ["t.py::a[1]", "t.py::a[2]", "u.py::a", "t.py::b"].map(|name| test(name, Passed, 1));
        let culprits = culprits_of_first(
            vec![called_from(finding(Kind::Race, "k"), "a")],
            tests.into(),
        );
        assert_eq!(culprits.candidate_tests, ["t.py::a[1]", "t.py::a[2]"]);
    }

    #[test]
    fn a_plain_failure_or_a_crash_is_not_taken_for_the_faults_test() {
        let tests = vec![
            test("a", Passed, 1),
            test("b", Failed, 1),
            test("c", Crashed, 1),
        ];
        assert!(
            culprits_of_first(vec![finding(Kind::Assert, "k")], tests)
                .tests
                .is_empty()
        );
    }

    #[test]
    fn a_googletest_is_known_by_its_class() {
        for name in ["Moe.Forward", "Sizes/Moe.Forward/3", "Moe/0.Forward"] {
            assert!(
                is_function_of(name, "ns::Moe_Forward_Test<float>::TestBody()", None),
                "{name}"
            );
        }
        assert!(!is_function_of(
            "Moe.Forward",
            "BigMoe_Forward_Test::TestBody()",
            None
        ));
    }
}
