//! The `coredump:` lines that the driver prints while it writes a dump.

use super::Found;
use super::line::{Line, Stream};
use crate::ingest::{limits, wording};
use crate::model::{Frame, Kind, Origin, Record, symbol};
use crate::text::regex;
use std::collections::BTreeMap;

#[derive(Default)]
pub struct Parser {
    open: BTreeMap<Stream, Record>,
}

impl Parser {
    /// Returns whether the line was the driver's.
    pub fn read(&mut self, line: &Line, found: &mut Found) -> bool {
        let Some((_, text)) = line
            .whole
            .split_once("coredump: ")
            .filter(|(before, _)| !before.ends_with("GPU "))
        else {
            return false;
        };
        if let Some((_, name)) = text.split_once("Detected an exception of type ") {
            let name = name.split(' ').next().unwrap_or(name);
            let kind = wording::exception_kind(name).unwrap_or(Kind::HardwareException);
            let words = name
                .trim_start_matches("CUDBG_EXCEPTION_")
                .replace('_', " ")
                .to_lowercase();
            let record = Record {
                rank: line.rank,
                offset: line.offset,
                ..Record::new(Origin::DumpLog, kind, &format!("GPU exception: {words}"))
            };
            if self.open.len() >= limits::NOTES {
                self.end(found);
            }
            self.open
                .insert(line.stream(), record)
                .into_iter()
                .for_each(|earlier| found.push(earlier));
        } else if let Some(frame) = regex!(r"^\s*#([0-9]+)\s+0x[0-9a-fA-F]+\s+(.+)$").captures(text)
        {
            // A stack that starts again is another warp's.
            let stack = self
                .open
                .get_mut(&line.stream())
                .map(|record| &mut record.device_stack);
            if let Some(stack) = stack
                .filter(|stack| frame[1].parse() == Ok(stack.len()) && stack.len() < limits::FRAMES)
            {
                stack.push(Frame::new(&symbol::demangle(frame[2].trim()), None));
            }
        } else if let Some(path) = text
            .strip_prefix("Writing ELF file to ")
            .filter(|_| found.facts.dumps.len() < limits::NOTES)
        {
            found.facts.dumps.push(path.trim().to_owned());
        }
        true
    }

    pub fn end(&mut self, found: &mut Found) {
        std::mem::take(&mut self.open)
            .into_values()
            .for_each(|record| found.push(record));
    }
}
