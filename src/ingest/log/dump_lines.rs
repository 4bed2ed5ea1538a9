//! The `coredump:` lines that the driver prints while it writes a dump.

use super::line::{Line, LineWriter, LinesAbove};
use super::parser::{LineClaim, LineParser, ParsedLog};
use crate::base::text::regex;
use crate::ingest::{limits, wording};
use crate::model::{Frame, Origin, Record, symbol};
use std::collections::BTreeMap;

const MARKER: &str = "coredump: ";

#[derive(Default)]
pub struct DumpLineParser {
    open: BTreeMap<LineWriter, Record>,
}

impl DumpLineParser {
    /// `exception` starts with a name such as `CUDBG_EXCEPTION_WARP_ILLEGAL_ADDRESS`.
    fn open_record(&mut self, line: &Line, exception: &str, parsed: &mut ParsedLog) {
        let name = exception.split(' ').next().unwrap_or_default();
        let words = name
            .trim_start_matches("CUDBG_EXCEPTION_")
            .replace('_', " ")
            .to_lowercase();
        let message = format!("GPU exception: {words}");
        let mut record = wording::exception_record(Origin::DumpLog, name, &message);
        record.rank = line.writer.rank;
        record.offset = line.offset;
        if self.open.len() >= limits::NOTES {
            self.end(parsed);
        }
        if let Some(earlier) = self.open.insert(line.writer, record) {
            parsed.push(earlier);
        }
    }

    fn add_frame(&mut self, line: &Line, number: &str, function: &str) {
        let Some(record) = self.open.get_mut(&line.writer) else {
            return;
        };
        let stack = &mut record.device_stack;
        // A stack that starts again is another warp's.
        if number.parse() == Ok(stack.len()) && stack.len() < limits::FRAMES {
            stack.push(Frame::new(&symbol::demangle(function.trim()), None));
        }
    }
}

impl LineParser for DumpLineParser {
    fn phrases(&self) -> Vec<&'static str> {
        vec![MARKER]
    }

    fn read(&mut self, line: &Line, _: LinesAbove, parsed: &mut ParsedLog) -> LineClaim {
        let Some((before, text)) = line.whole.split_once(MARKER) else {
            return LineClaim::Passed;
        };
        // cuda-gdb says "Opening GPU coredump: ".
        if before.ends_with("GPU ") {
            return LineClaim::Passed;
        }
        if let Some((_, exception)) = text.split_once("Detected an exception of type ") {
            self.open_record(line, exception, parsed);
        } else if let Some(frame) = regex!(r"^\s*#([0-9]+)\s+0x[0-9a-fA-F]+\s+(.+)$").captures(text)
        {
            self.add_frame(line, &frame[1], &frame[2]);
        } else if let Some(path) = text.strip_prefix("Writing ELF file to ")
            && parsed.facts.dumps.len() < limits::NOTES
        {
            parsed.facts.dumps.push(path.trim().to_owned());
        }
        LineClaim::Taken
    }

    fn end(&mut self, parsed: &mut ParsedLog) {
        for record in std::mem::take(&mut self.open).into_values() {
            parsed.push(record);
        }
    }
}
