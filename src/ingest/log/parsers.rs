//! The list of log formats, and the one search for all their phrases.

use super::asserts::AssertParser;
use super::commands::CommandParser;
use super::dump_lines::DumpLineParser;
use super::error_lines::ErrorLineParser;
use super::exceptions::ExceptionParser;
use super::gdb::GdbParser;
use super::googletest::GoogleTestParser;
use super::julia::JuliaParser;
use super::launcher_blame::BlameParser;
use super::machine::MachineParser;
use super::parser::LineParser;
use super::pasted_xml::PastedXmlParser;
use super::pytest_output::PytestOutputParser;
use super::python_abort::PythonAbortParser;
use super::sanitizer::SanitizerParser;
use super::sanitizer_usage::UsageParser;
use super::search::PhraseSearch;
use super::symptom_lines::SymptomParser;
use super::watchdog_lines::WatchdogParser;
use super::xid::XidParser;
use std::sync::LazyLock;

/// In the order in which they are offered a line: the tools' own formats, and then whatever a program may print.
pub fn all() -> Vec<Box<dyn LineParser>> {
    vec![
        // These three take no line away from the others.
        Box::new(PythonAbortParser::default()),
        Box::new(GoogleTestParser::default()),
        Box::new(PytestOutputParser::default()),
        Box::new(PastedXmlParser::default()),
        Box::new(SanitizerParser::default()),
        Box::new(UsageParser),
        Box::new(XidParser::default()),
        Box::new(DumpLineParser::default()),
        Box::new(GdbParser::default()),
        Box::new(BlameParser::default()),
        Box::new(CommandParser),
        Box::new(WatchdogParser),
        Box::new(MachineParser),
        Box::new(SymptomParser),
        Box::new(ExceptionParser::default()),
        Box::new(JuliaParser::default()),
        Box::new(AssertParser),
        Box::new(ErrorLineParser::default()),
    ]
}

/// Each parser's phrases are one group, whose number is its place in `all`.
pub static SEARCH: LazyLock<PhraseSearch> = LazyLock::new(|| {
    let groups: Vec<_> = all().iter().map(|parser| parser.phrases()).collect();
    PhraseSearch::new(&groups)
});

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_phrase_is_found_for_its_parser_wherever_it_stands() {
        for (group, parser) in all().iter().enumerate() {
            for phrase in parser.phrases() {
                for before in 0..45 {
                    for after in [0, 50] {
                        let text = format!("{}{phrase}{}", ".".repeat(before), ".".repeat(after));
                        assert!(SEARCH.find(text.as_bytes()).is_some(), "{text}");
                        assert!(SEARCH.groups_in(text.as_bytes()).has(group), "{text}");
                    }
                }
            }
        }
    }

    #[test]
    fn an_ordinary_line_holds_no_phrase() {
        let line = b"epoch 3: mean error 0.1 on cuda:0, NCCL INFO [=========>....]";
        assert_eq!(SEARCH.find(line), None);
    }
}
