//! Text of any kind. One pass serves every format, since one file may mix them all.

mod dump_lines;
mod gdb;
mod line;
mod location;
mod needles;
mod program;
mod sanitizer;
mod scan;
mod traceback;
mod xid;

pub use xid::parse as parse_xid;

use super::xml::XmlReader;
use super::{Facts, Records, limits, wording};
use crate::model::{Kind, Note, NoteCode, Origin, Record};
use line::Line;
use scan::Scanner;
use std::collections::VecDeque;
use std::io::{Cursor, Read};

/// What the parsers produce.
#[derive(Default)]
struct Found {
    records: VecDeque<Record>,
    facts: Facts,
}

impl Found {
    fn push(&mut self, record: Record) {
        self.records.push_back(record.settled());
    }
}

pub struct LogReader {
    name: String,
    scanner: Scanner,
    found: Found,
    sanitizer: sanitizer::Parser,
    gdb: gdb::Parser,
    dump_lines: dump_lines::Parser,
    program: program::Parser,
    /// XML that was pasted into the log, as far as it has come.
    pasted: Option<String>,
    xml: Option<XmlReader>,
    ended: bool,
}

impl LogReader {
    pub fn new(name: &str, input: Box<dyn Read>) -> Self {
        LogReader {
            name: name.into(),
            scanner: Scanner::new(input),
            found: Found::default(),
            sanitizer: Default::default(),
            gdb: Default::default(),
            dump_lines: Default::default(),
            program: Default::default(),
            pasted: None,
            xml: None,
            ended: false,
        }
    }

    fn advance(&mut self) {
        let every_line =
            self.pasted.is_some() || self.gdb.is_following() || self.program.is_following();
        let Some(hit) = self.scanner.next_line(every_line) else {
            return self.end();
        };
        let mut xml_ended = false;
        let lines = line::split(hit.line, hit.offset);
        for (at, line) in lines.iter().enumerate() {
            if let Some(start) = line
                .text()
                .find("<ComputeSanitizerOutput")
                .filter(|_| self.pasted.is_none())
            {
                let opens =
                    line.text()[..start].trim().is_empty() || line.text()[..start].ends_with("?>");
                self.pasted = opens.then(String::new);
            }
            if let Some(pasted) = &mut self.pasted {
                pasted.extend([line.text(), "\n"]);
                let closes = [
                    "</ComputeSanitizerOutput",
                    "<ComputeSanitizerOutput/>",
                    "========= ",
                    "```",
                ];
                xml_ended = pasted.len() > limits::EMBEDDED_XML
                    || closes.iter().any(|end| line.text().contains(end));
            } else if !(self.sanitizer.read(line, &mut self.found)
                || xid::read(line, &mut self.found)
                || self.dump_lines.read(line, &mut self.found)
                || self.gdb.read(line, &mut self.found))
            {
                self.program
                    .read(line, line::above(&lines[..at], hit.before), &mut self.found);
            }
        }
        if xml_ended {
            self.read_pasted();
        }
    }

    fn read_pasted(&mut self) {
        self.xml = self
            .pasted
            .take()
            .map(|text| XmlReader::without_tail(&self.name, Box::new(Cursor::new(text))));
    }

    fn end(&mut self) {
        self.ended = true;
        self.read_pasted();
        self.sanitizer.end(&mut self.found);
        self.dump_lines.end(&mut self.found);
        self.gdb.end(&mut self.found);
        let facts = &mut self.found.facts;
        if self.scanner.cut_lines {
            facts.warning(Note::new(
                NoteCode::LongLine,
                format!(
                    "{} has a line longer than the limit of 256 KiB, which was read in pieces",
                    self.name
                ),
            ));
        }
        if let Some(error) = &self.scanner.error {
            facts.problem(
                Note::new(
                    NoteCode::Unreadable,
                    format!("{} could not be read to its end: {error}", self.name),
                ),
                None,
            );
        }
    }
}

impl Records for LogReader {
    fn next_record(&mut self) -> Option<Record> {
        loop {
            if let Some(record) = self.found.records.pop_front() {
                return Some(record);
            }
            if let Some(mut xml) = self.xml.take() {
                let Some(record) = xml.next_record() else {
                    self.found.facts.absorb(Box::new(xml).finish());
                    continue;
                };
                self.xml = Some(xml);
                return Some(Record {
                    offset: self.scanner.offset(),
                    ..record
                });
            }
            if self.ended {
                return None;
            }
            self.advance();
        }
    }

    fn finish(self: Box<Self>) -> Facts {
        self.found.facts
    }
}

/// Whether a line of output may say something about a GPU error, and so must be kept.
pub fn is_error_line(line: &[u8]) -> bool {
    needles::find(line).is_some()
}

/// Whether some line of `text` may open a fault. It is quick, and knows nothing of suppressions.
pub fn starts_fault(text: &[u8]) -> bool {
    let opens = |line: Line| match sanitizer::after_marker(&line.whole) {
        Some((_, rest)) => {
            !sanitizer::is_body(rest)
                && !matches!(
                    wording::opening(Origin::SanitizerText, rest.trim()).kind,
                    Kind::ApiError | Kind::Unknown
                )
        }
        None => {
            program::fault(&line).is_some()
                || [
                    "Detected an exception",
                    "CUDA Exception",
                    "signal CUDA_EXCEPTION",
                ]
                .iter()
                .any(|words| line.whole.contains(words))
        }
    };
    is_error_line(text)
        && text
            .split(|byte| *byte == b'\n')
            .filter(|line| is_error_line(line))
            .flat_map(|line| line::split(line, 0))
            .any(opens)
}
