//! The line that a failed assert prints from the device.

use super::line::{Line, LinesAbove};
use super::parser::{LineClaim, LineParser, ParsedLog};
use crate::base::text::{clip, regex};
use crate::model::{Dim3, Frame, Kind, Origin, Record, Source};

const ASSERTION: &str = "] Assertion";

const PADDLE_ASSERTION: &str = " Assertion `";

pub struct AssertParser;

impl LineParser for AssertParser {
    fn phrases(&self) -> Vec<&'static str> {
        vec![ASSERTION, PADDLE_ASSERTION]
    }

    fn read(&mut self, line: &Line, _: LinesAbove, parsed: &mut ParsedLog) -> LineClaim {
        let Some(mut record) = device_assert(line.text()) else {
            return LineClaim::Passed;
        };
        record.rank = line.writer.rank;
        record.offset = line.offset;
        parsed.push(record);
        LineClaim::Taken
    }
}

pub fn device_assert(text: &str) -> Option<Record> {
    standard_assert(text).or_else(|| paddle_assert(text))
}

/// ``Error: FILE:LINE Assertion `CONDITION` failed. MESSAGE``, which a trap follows. It has no block or thread.
fn paddle_assert(text: &str) -> Option<Record> {
    if !text.contains(PADDLE_ASSERTION) {
        return None;
    }
    let layout = regex!(r"(?:Error|Exception): (\S+:[0-9]+) (Assertion `.*` failed)\.? *(.*)");
    let (_, [place, message, explanation]) = layout.captures(text)?.extract();
    let mut record = Record::new(Origin::ProgramOutput, Kind::Assert, message);
    record
        .device_stack
        .push(Frame::new("", Source::parse(place)));
    if !explanation.is_empty() {
        record.details.push(clip(explanation, 300).into_owned());
    }
    Some(record)
}

/// ``FILE:LINE: FUNCTION: block: [0,0,0], thread: [0,0,0] Assertion `CONDITION` failed.``
fn standard_assert(text: &str) -> Option<Record> {
    let (head, rest) = text.split_once(ASSERTION)?;
    let (head, thread) = head.rsplit_once("], thread: [")?;
    let (place, block) = head.rsplit_once(" block: [")?;
    let condition = rest.split(" failed").next().unwrap_or_default();
    let message = format!("Assertion{condition} failed");
    let mut record = Record::new(Origin::ProgramOutput, Kind::Assert, &message);
    record.device_stack.push(frame(place));
    record.block = Dim3::parse(block);
    record.thread = Dim3::parse(thread);
    Some(record)
}

fn frame(place: &str) -> Frame {
    let Some(line_number) = regex!(r":[0-9]+:(?: |$)").find(place) else {
        return Frame::default();
    };
    let (source, function) = place.split_at(line_number.end());
    // Triton gives a frame of Python's importer for a kernel that it has no source for.
    if source.contains("<frozen ") {
        return Frame::default();
    }
    let source = source.trim_end_matches([':', ' ']);
    let function = function.trim_end_matches(':');
    let function = function.split(" [with ").next().unwrap_or_default();
    let function = if function == "unknown" { "" } else { function };
    Frame::new(function, Source::parse(&source[path_start(source)..]))
}

/// Whatever was on the line before, such as a progress bar, is not part of the path. A whole path may have spaces.
fn path_start(text: &str) -> usize {
    if let Some(drive) = regex!(r"[A-Za-z]:[\\/]").find_iter(text).last() {
        return drive.start();
    }
    let with_spaces = regex!(r"(?:^|[ \]|])(/[^ \]|:]+(?: [^ \]|:./][^ \]|:]*)+):[0-9]+$");
    if let Some(path) = with_spaces.captures(text).and_then(|found| found.get(1)) {
        return path.start();
    }
    text.rfind([' ', ']', '|', '\t']).map_or(0, |at| at + 1)
}
