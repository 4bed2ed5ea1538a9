//! The line that a failed assert prints from the device.

use super::line::{Line, LinesAbove};
use super::parser::{LineClaim, LineParser, ParsedLog};
use crate::base::text::{clip, regex};
use crate::ingest::limits;
use crate::model::{Dim3, Frame, Kind, Origin, Record, Source};

const ASSERTION: &str = "] Assertion";

const PADDLE_ASSERTION: &str = " Assertion `";

/// The device prints an assert in pieces, so the lines of two processes tear each other. A torn line would pass for
/// another kernel's, and is counted instead with a whole one of the same condition.
#[derive(Default)]
pub struct AssertParser {
    /// The first whole line of each condition.
    whole: Vec<Record>,
    /// Lines that may be torn, and for which no whole one has come yet.
    doubtful: Vec<Record>,
}

impl AssertParser {
    fn as_repeat(&self, torn: &Record) -> Option<Record> {
        let ours = condition_of(torn);
        let whole = self.whole.iter().find(|whole| {
            let theirs = condition_of(whole);
            ours.contains(theirs) || theirs.contains(ours)
        })?;
        Some(Record {
            rank: torn.rank,
            offset: torn.offset.max(whole.offset),
            ..whole.clone()
        })
    }
}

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
        if is_whole(line.text()) {
            let is_new = self
                .whole
                .iter()
                .all(|known| known.message != record.message);
            if is_new && self.whole.len() < limits::NOTES {
                self.whole.push(record.clone());
            }
            parsed.push(record);
        } else if let Some(repeat) = self.as_repeat(&record) {
            parsed.push(repeat);
        } else if self.doubtful.len() < limits::NOTES {
            self.doubtful.push(record);
        } else {
            parsed.push(record);
        }
        LineClaim::Taken
    }

    fn end(&mut self, parsed: &mut ParsedLog) {
        for record in std::mem::take(&mut self.doubtful) {
            parsed.push(self.as_repeat(&record).unwrap_or(record));
        }
    }
}

fn condition_of(record: &Record) -> &str {
    record.message.split('`').nth(1).unwrap_or_default()
}

/// Whether a line has each piece of an assert once, in order.
fn is_whole(text: &str) -> bool {
    let Some((place, _)) = text.split_once(" block: [") else {
        // Paddle prints its own in one piece.
        return true;
    };
    // The function is a bare name or a whole signature.
    let start = regex!(r"(?-u:\.\w+:[0-9]+: )(?:[A-Za-z0-9_]+|(?:[^:]|::)*(?:[)\]>]|const)):$");
    let end = regex!(r"^ block: \[[0-9,]+\], thread: \[[0-9,]+\] Assertion `[^`]*` failed");
    let has_one_line_number = regex!(r"\.[A-Za-z]+:[0-9]").find_iter(place).count() == 1;
    has_one_line_number && start.is_match(place) && end.is_match(&text[place.len()..])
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

#[cfg(test)]
mod tests {
    use crate::ingest::tests::read_log;
    use proptest::prelude::*;

    /// The pieces in which the device prints one line.
    const PIECES: [&str; 9] = [
        "/src/lookup.cu",
        ":31",
        ": gather",
        ": block: [4",
        ",0,0",
        "], thread: [7",
        ",0,0",
        "] Assertion `row < rows",
        "` failed.\n",
    ];

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn two_writers_that_tear_each_others_lines_give_one_kernel_and_file(turns in prop::collection::vec(0..2usize, 60)) {
            let mut next = [0, 0];
            let mut log = String::new();
            for writer in turns {
                log += PIECES[next[writer] % PIECES.len()];
                next[writer] += 1;
            }
            for record in read_log(&format!("{log}\n{}", PIECES.concat())).0 {
                prop_assert_eq!(record.kernel.as_deref(), Some("gather"), "{}", log);
                prop_assert!(record.source.unwrap().file.ends_with("/lookup.cu"), "{}", log);
            }
        }
    }
}
