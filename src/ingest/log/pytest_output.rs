//! The first test that hit a CUDA error, from pytest's own words. A run has the journal instead.

use super::line::{Line, LinesAbove};
use super::parser::{LineClaim, LineParser, ParsedLog};
use crate::base::text::regex;
use crate::ingest::test_journal::{AccountSource, TestAccount, tells_of_dead_context};
use crate::model::{TestEnding, TestResult};

const FAILURES: &str = "= FAILURES =";
const ERRORS: &str = "== ERRORS ==";
const SUMMARY: &str = "= short test summary info =";
const IN_SETUP: &str = "ERROR at setup of ";
const IN_TEARDOWN: &str = "ERROR at teardown of ";

#[derive(Clone, Copy, Default, PartialEq)]
enum PytestSection {
    #[default]
    Other,
    /// A traceback under a heading for each test, in the order in which they ran.
    Tracebacks,
    Summary,
}

#[derive(Default)]
pub struct PytestOutputParser {
    section: PytestSection,
    heading: Option<String>,
    /// The heading of the first traceback with the error.
    first_hit: Option<String>,
    /// That test's whole id, which only the summary has.
    id: Option<String>,
}

impl PytestOutputParser {
    fn read_traceback_line(&mut self, text: &str) {
        if let Some(found) = regex!(r"^_+ (\S.*) _+$").captures(text) {
            // A row of `_ _ _` only parts two frames.
            if !found[1].starts_with("_ ") {
                self.heading = Some(found[1].into());
            }
            return;
        }
        // Source lines are quoted too, and may name the error without meeting it.
        let is_source = text.starts_with([' ', '>']);
        if is_source || !tells_of_dead_context(text) {
            return;
        }
        // Errors are printed before failures, but a fixture that cannot be set up usually follows a failure.
        let is_better = self
            .first_hit
            .as_ref()
            .is_none_or(|hit| hit.starts_with(IN_SETUP));
        if is_better && self.heading.is_some() {
            self.first_hit = self.heading.take();
            self.section = PytestSection::Other;
        }
    }

    fn read_summary_line(&mut self, text: &str) {
        let Some(found) =
            regex!(r"^(?:FAILED|ERROR) (\S+?::[^\[ ]+(?:\[.*?\])?)(?: - .*)?$").captures(text)
        else {
            return;
        };
        let id = &found[1];
        let is_it = match &self.first_hit {
            Some(heading) => id.ends_with(&format!("::{}", name_in(heading))),
            None => tells_of_dead_context(text),
        };
        if is_it {
            self.id = Some(id.into());
            self.section = PytestSection::Other;
        }
    }
}

/// A heading has a dot after a class's name, where an id has `::`.
fn name_in(heading: &str) -> String {
    let name = heading
        .trim_start_matches(IN_SETUP)
        .trim_start_matches(IN_TEARDOWN);
    let (function, parameters) = name.split_at(name.find('[').unwrap_or(name.len()));
    function.replace('.', "::") + parameters
}

impl LineParser for PytestOutputParser {
    fn phrases(&self) -> Vec<&'static str> {
        vec![FAILURES, ERRORS, SUMMARY]
    }

    fn is_following(&self) -> bool {
        self.section != PytestSection::Other
    }

    fn read(&mut self, line: &Line, _: LinesAbove, _: &mut ParsedLog) -> LineClaim {
        let text = line.text().trim_end();
        if self.id.is_some() {
            return LineClaim::Passed;
        }
        if text.contains(FAILURES) || text.contains(ERRORS) {
            self.section = PytestSection::Tracebacks;
        } else if text.contains(SUMMARY) {
            self.section = PytestSection::Summary;
        } else if text.starts_with("= ") || (text.starts_with("==") && text.ends_with("==")) {
            self.section = PytestSection::Other;
        } else if self.section == PytestSection::Tracebacks {
            self.read_traceback_line(text);
        } else if self.section == PytestSection::Summary {
            self.read_summary_line(text);
        }
        LineClaim::Passed
    }

    fn end(&mut self, parsed: &mut ParsedLog) {
        let name = self.id.take().or(self.first_hit.as_deref().map(name_in));
        if let Some(name) = name {
            let test = TestResult {
                ending: TestEnding::CudaError,
                ..TestResult::not_run(&name)
            };
            TestAccount::new(AccountSource::PytestOutput, vec![test])
                .add_to(&mut parsed.facts.tests);
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::ingest::tests::read_log;
    use proptest::prelude::*;

    const ERROR: &str = "RuntimeError: CUDA error: an illegal memory access was encountered";

    fn first_hit(log: String) -> Option<String> {
        let (_, facts) = read_log(&log);
        Some(facts.tests?.tests.remove(0).name)
    }

    #[test]
    fn the_first_failure_with_the_error_is_named_by_its_whole_id() {
        let log = format!(
            "==== ERRORS ====
__ ERROR at setup of test_late __
E   {ERROR}
=== FAILURES ===
____ test_plain ____
    expect('{ERROR}')
E   assert 0
_ TestMoe.test_forward[1.5 - a] _
_ _ _ _ _ _
E   {ERROR}
____ test_next ____
E   {ERROR}
=== short test summary info ===
FAILED tests/a.py::test_plain - assert 0
FAILED tests/a.py::TestMoe::test_forward[1.5 - a] - Runtime...
FAILED tests/a.py::test_next - {ERROR}
"
        );
        assert_eq!(
            first_hit(log).unwrap(),
            "tests/a.py::TestMoe::test_forward[1.5 - a]"
        );
    }

    #[test]
    fn the_summary_is_enough_where_tracebacks_are_off() {
        let log = format!(
            "== short test summary info ==\nFAILED a.py::x - no\nFAILED a.py::y[2] - {ERROR}\n"
        );
        assert_eq!(first_hit(log).unwrap(), "a.py::y[2]");
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn no_test_is_named_without_an_error(log in r"(== FAILURES ==|= short test summary info =|_ |test_a| _|FAILED a::|\[|é|\n){0,20}") {
            prop_assert_eq!(first_hit(log), None);
        }
    }
}
