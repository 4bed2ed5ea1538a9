//! The ordinary exception that a program died of, which is no GPU fault but is the first thing to fix.

use super::error_lines::{AfterError, Waiting};
use super::line::{Line, LineWriter, LinesAbove};
use super::parser::{LineClaim, LineParser, ParsedLog};
use super::{error_wording, traceback};
use crate::base::text::{clip, regex};
use crate::ingest::limits;
use crate::knowledge::{caller_in, is_secondary_exception};
use crate::model::{ProgramException, Record};
use std::collections::{BTreeMap, BTreeSet};

const UNCAUGHT_CPP: &str = "terminate called after throwing";
/// Python gives these with no traceback, since the program never started.
const NEVER_STARTED: &[&str] = &[
    "SyntaxError: ",
    "IndentationError: ",
    ": can't open file ",
    ": No module named ",
];
/// The last words of Julia and of OpenACC, which give the place on the lines that follow.
const FATAL_LINES: &[&str] = &[
    "ERROR: LoadError: ",
    "FATAL ERROR: data in ",
    "FATAL ERROR: variable in data clause",
];
/// A traceback that has not ended after this many lines was cut.
const LINES_FOLLOWED: u32 = 2000;

struct PlacedException {
    offset: u64,
    exception: ProgramException,
}

#[derive(Default)]
pub struct ExceptionParser {
    /// The writers that are in the middle of a traceback.
    raising: BTreeSet<LineWriter>,
    lines_left: u32,
    /// A process may have caught its earlier exceptions, so only its last one counts.
    last: BTreeMap<LineWriter, PlacedException>,
    /// A fatal line whose place may still come.
    unplaced: Option<AfterError>,
}

impl ExceptionParser {
    fn look_for_place(&mut self, line: &Line, above: LinesAbove) {
        let Some(after) = &mut self.unplaced else {
            return;
        };
        let waiting = after.read(line, above);
        if let Some(placed) = self.last.get_mut(&after.writer) {
            placed.exception.caller = caller_in(&after.record.nearby_stack).cloned();
        }
        if waiting == Waiting::Over {
            self.unplaced = None;
        }
    }

    fn keep(&mut self, line: &Line, above: LinesAbove) {
        let text = line.text().trim();
        let is_full = self.last.len() >= limits::WRITERS && !self.last.contains_key(&line.writer);
        if error_wording::cuda_error(text).is_some() {
            self.last.remove(&line.writer);
            return;
        }
        if is_full || is_secondary_exception(text) {
            return;
        }
        let mut frames = Vec::new();
        self.unplaced = None;
        if is_fatal_line(text) {
            self.unplaced = Some(AfterError::new(Record::default(), line.writer));
        } else {
            frames = traceback::above(line, above).frames;
        }
        let exception = ProgramException {
            message: clip(text.trim_start_matches("what():").trim(), 300).into_owned(),
            rank: line.writer.rank,
            caller: caller_in(&frames).or(frames.first()).cloned(),
        };
        self.last.insert(
            line.writer,
            PlacedException {
                offset: line.offset,
                exception,
            },
        );
    }
}

fn is_fatal_line(text: &str) -> bool {
    FATAL_LINES.iter().any(|start| text.starts_with(start))
}

/// Python prints some tracebacks and goes on.
fn is_ignored(above: LinesAbove) -> bool {
    let Some(line) = above.upwards().next() else {
        return false;
    };
    regex!(r"^(?:Exception ignored|Exception in thread|--- Logging error)").is_match(line.text())
}

impl LineParser for ExceptionParser {
    fn phrases(&self) -> Vec<&'static str> {
        [
            &[traceback::HEADING, UNCAUGHT_CPP],
            NEVER_STARTED,
            FATAL_LINES,
        ]
        .concat()
    }

    fn is_following(&self) -> bool {
        !self.raising.is_empty() || self.unplaced.is_some()
    }

    fn read(&mut self, line: &Line, above: LinesAbove, _: &mut ParsedLog) -> LineClaim {
        self.look_for_place(line, above);
        let text = line.text();
        let never_started = regex!(
            r"^(?:Syntax|Indentation)Error: |^\S*python[0-9.]*: (?:can't open file|No module named) "
        );
        let is_last_line =
            traceback::names_exception(text) || text.trim_start().starts_with("what():");
        if text.contains(traceback::HEADING) || text.contains(UNCAUGHT_CPP) {
            if !is_ignored(above) && self.raising.len() < limits::WRITERS {
                self.raising.insert(line.writer);
                self.lines_left = LINES_FOLLOWED;
            }
        } else if (is_last_line && self.raising.remove(&line.writer))
            || never_started.is_match(text)
            || is_fatal_line(text)
        {
            self.keep(line, above);
        }
        self.lines_left = self.lines_left.saturating_sub(1);
        if self.lines_left == 0 {
            self.raising.clear();
        }
        LineClaim::Passed
    }

    /// The first process to die takes the others with it.
    fn end(&mut self, parsed: &mut ParsedLog) {
        let exceptions = std::mem::take(&mut self.last).into_values();
        let first = exceptions.min_by_key(|placed| placed.offset);
        parsed.facts.exception = first.map(|placed| placed.exception);
    }
}
