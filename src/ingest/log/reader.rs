//! Reading a log: the scanner finds the lines that matter, and each is offered to the parsers in turn.

use super::asserts::AssertParser;
use super::ctest::CtestReader;
use super::dump_lines::DumpLineParser;
use super::error_lines::ErrorLineParser;
use super::exceptions::ExceptionParser;
use super::faulthandler::FaulthandlerParser;
use super::fr_trace::FrTraceParser;
use super::gdb::GdbParser;
use super::googletest::GoogleTestParser;
use super::julia::JuliaParser;
use super::launcher_lines::LauncherParser;
use super::line::{Line, LinesAbove};
use super::mentions::{CommandParser, MachineParser};
use super::nccl_ras::RasParser;
use super::network::NetworkParser;
use super::parser::{LineClaim, LineParser, ParsedLog};
use super::pasted_xml::PastedXmlParser;
use super::pytest_output::PytestOutputParser;
use super::sanitizer::{SanitizerParser, UsageParser};
use super::scan::{Scanner, WantedLine};
use super::search::{PhraseGroups, PhraseSearch};
use super::symptom_lines::SymptomParser;
use super::watchdog_lines::WatchdogParser;
use super::xid::XidParser;
use super::{asserts, ctest, error_wording, julia, line, sanitizer};
use crate::ingest::facts::{Facts, Records};
use crate::ingest::xml::XmlReader;
use crate::model::{Note, NoteCode, Record};
use std::io::{Cursor, Read};
use std::sync::LazyLock;

pub struct LogReader {
    name: String,
    scanner: Scanner,
    parsers: Vec<Box<dyn LineParser>>,
    ctest: CtestReader,
    parsed: ParsedLog,
    /// The pasted XML that is being read.
    xml: Option<XmlReader>,
    ended: bool,
}

impl LogReader {
    pub fn new(name: &str, input: Box<dyn Read + Send>) -> Self {
        LogReader {
            name: name.into(),
            scanner: Scanner::new(input),
            parsers: all_parsers(),
            ctest: CtestReader::default(),
            parsed: ParsedLog::default(),
            xml: None,
            ended: false,
        }
    }

    fn read_next_line(&mut self) {
        let wanted = if self.parsers.iter().any(|parser| parser.is_following()) {
            WantedLine::Next
        } else {
            WantedLine::WithPhrase(&SEARCH)
        };
        let Some(scanned) = self.scanner.next_line(wanted) else {
            self.end();
            return;
        };
        let test_number_at = self.ctest.number_at;
        let mut lines = line::split(scanned.line, scanned.offset);
        line::mark_test_number(&mut lines, test_number_at);
        for (at, line) in lines.iter().enumerate() {
            let above = LinesAbove {
                beside: &lines[..at],
                before: scanned.before,
                test_number_at,
            };
            let groups = SEARCH.groups_in(line.whole.as_bytes());
            if groups.has(self.parsers.len()) && self.ctest.read_own_line(line) == LineClaim::Taken
            {
                continue;
            }
            self.ctest.note_writer(line);
            offer(line, groups, above, &mut self.parsers, &mut self.parsed);
        }
    }

    fn next_pasted_record(&mut self) -> Option<Record> {
        loop {
            if let Some(mut xml) = self.xml.take() {
                if let Some(mut record) = xml.next_record() {
                    self.xml = Some(xml);
                    record.offset = self.scanner.offset();
                    return Some(record);
                }
                self.parsed.facts.absorb(xml.finish().facts);
            }
            let text = self.parsed.xml.pop_front()?;
            self.xml = Some(XmlReader::new(&self.name, Box::new(Cursor::new(text))));
        }
    }

    fn end(&mut self) {
        self.ended = true;
        for parser in &mut self.parsers {
            parser.end(&mut self.parsed);
        }
        let name = &self.name;
        let facts = &mut self.parsed.facts;
        if self.scanner.cut_lines {
            let message = format!(
                "{name} has a line longer than the limit of 256 KiB, which was read in pieces"
            );
            facts.warning(Note::new(NoteCode::LongLine, message));
        }
        if let Some(error) = &self.scanner.error {
            let message = format!("{name} could not be read to its end: {error}");
            facts.problem(Note::new(NoteCode::Unreadable, message), None);
        }
    }
}

/// A parser never sees a line for the sake of another's phrase, so it cannot come to rely on one.
fn offer(
    line: &Line,
    groups: PhraseGroups,
    above: LinesAbove,
    parsers: &mut [Box<dyn LineParser>],
    parsed: &mut ParsedLog,
) {
    for (group, parser) in parsers.iter_mut().enumerate() {
        let wants_line = groups.has(group) || parser.is_following();
        if wants_line && parser.read(line, above, parsed) == LineClaim::Taken {
            return;
        }
    }
}

impl Records for LogReader {
    fn next_record(&mut self) -> Option<Record> {
        loop {
            if let Some(mut record) = self.parsed.records.pop_front() {
                self.ctest.claim(&mut record);
                return Some(record);
            }
            if let Some(record) = self.next_pasted_record() {
                return Some(record);
            }
            if self.ended {
                return None;
            }
            self.read_next_line();
        }
    }

    fn finish(self: Box<Self>) -> Facts {
        let mut facts = self.parsed.facts;
        if let Some(account) = self.ctest.into_account() {
            account.add_to(&mut facts.tests);
        }
        facts
    }
}

/// In the order in which they are offered a line: the tools' own formats, and then whatever a program may print.
fn all_parsers() -> Vec<Box<dyn LineParser>> {
    vec![
        // These four take no line away from the others.
        Box::new(NetworkParser::default()),
        Box::new(FaulthandlerParser::default()),
        Box::new(GoogleTestParser::default()),
        Box::new(PytestOutputParser::default()),
        Box::new(PastedXmlParser::default()),
        Box::new(SanitizerParser::default()),
        Box::new(UsageParser),
        Box::new(XidParser::default()),
        Box::new(DumpLineParser::default()),
        Box::new(GdbParser::default()),
        Box::new(LauncherParser::default()),
        Box::new(CommandParser),
        Box::new(WatchdogParser::default()),
        Box::new(FrTraceParser::default()),
        Box::new(RasParser::default()),
        Box::new(MachineParser),
        Box::new(SymptomParser),
        Box::new(ExceptionParser::default()),
        Box::new(JuliaParser::default()),
        Box::new(AssertParser::default()),
        Box::new(ErrorLineParser::default()),
    ]
}

/// Each parser's phrases are one group, whose number is its place in `all_parsers`. ctest's come last.
static SEARCH: LazyLock<PhraseSearch> = LazyLock::new(|| {
    let mut groups: Vec<_> = all_parsers()
        .iter()
        .map(|parser| parser.phrases())
        .collect();
    groups.push(ctest::PHRASES.into());
    PhraseSearch::new(&groups)
});

/// Whether a line of output may say something about a GPU error, and so must be kept.
pub fn is_error_line(line: &[u8]) -> bool {
    SEARCH.find(line).is_some()
}

/// Whether some line of `text` may open a fault. It is quick, and knows nothing of suppressions.
pub fn starts_fault(text: &[u8]) -> bool {
    if !is_error_line(text) {
        return false;
    }
    for bytes in text.split(|byte| *byte == b'\n') {
        if is_error_line(bytes) && line::split(bytes, 0).iter().any(opens_fault) {
            return true;
        }
    }
    false
}

fn opens_fault(line: &Line) -> bool {
    const GPU_EXCEPTIONS: &[&str] = &[
        "Detected an exception",
        "CUDA Exception",
        "signal CUDA_EXCEPTION",
    ];
    if let Some(text) = sanitizer::after_marker(&line.whole) {
        return sanitizer::opens_fault(text);
    }
    asserts::device_assert(line.text()).is_some()
        || error_wording::cuda_error(line.text()).is_some()
        || julia::device_exception(line.text()).is_some()
        || GPU_EXCEPTIONS
            .iter()
            .any(|words| line.whole.contains(words))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ingest::tests::fixtures;

    /// What the parsers make of a log when each is offered every line.
    fn read_without_searching(log: &[u8]) -> ParsedLog {
        let mut parsers = all_parsers();
        let mut parsed = ParsedLog::default();
        let mut start = 0;
        for bytes in log.split_inclusive(|byte| *byte == b'\n') {
            let lines = line::split(bytes, start as u64);
            for (at, line) in lines.iter().enumerate() {
                let above = LinesAbove {
                    beside: &lines[..at],
                    before: &log[..start],
                    test_number_at: None,
                };
                for parser in &mut parsers {
                    if parser.read(line, above, &mut parsed) == LineClaim::Taken {
                        break;
                    }
                }
            }
            start += bytes.len();
        }
        for parser in &mut parsers {
            parser.end(&mut parsed);
        }
        parsed
    }

    fn read_by_searching(log: &[u8]) -> ParsedLog {
        let mut reader = LogReader::new("log", Box::new(Cursor::new(log.to_vec())));
        while !reader.ended {
            reader.read_next_line();
        }
        reader.parsed
    }

    fn assert_search_misses_nothing(log: &[u8]) {
        let shown = |parsed: ParsedLog| format!("{:?}", (parsed.records, parsed.xml, parsed.facts));
        assert_eq!(
            shown(read_by_searching(log)),
            shown(read_without_searching(log)),
            "{}",
            String::from_utf8_lossy(log)
        );
    }

    #[test]
    fn the_search_misses_no_line_of_a_fixture_that_a_parser_would_read() {
        for (_, log) in fixtures() {
            assert_search_misses_nothing(&log);
            for line in log.split(|byte| *byte == b'\n') {
                assert_search_misses_nothing(line);
            }
        }
    }

    proptest::proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn the_search_misses_no_spelling_of_an_error_by_number(
            line in "((CUDA|Cuda|cuda)( | runtime | driver )[Ee]rror|CudaAPIError)( code)?[ :=(\\[]{1,3}700",
        ) {
            assert_eq!(read_by_searching(line.as_bytes()).records.len(), 1, "{line}");
        }
    }

    #[test]
    fn every_phrase_is_found_for_its_parser_wherever_it_stands() {
        for (group, parser) in all_parsers().iter().enumerate() {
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
