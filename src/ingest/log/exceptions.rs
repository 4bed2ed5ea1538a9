//! The ordinary exception that a program died of, which is no GPU fault but is the first thing to fix.

use super::error_lines::{AfterError, Waiting};
use super::line::{Line, LineWriter, LinesAbove};
use super::parser::{LineClaim, LineParser, ParsedLog};
use super::{error_wording, traceback, watchdog_lines};
use crate::base::text::{clip, regex};
use crate::ingest::limits;
use crate::knowledge::{caller_in, is_about_peers, is_secondary_exception, is_users_own};
use crate::model::{CountedError, Frame, ProgramException, Record};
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
/// A traceback that has not ended this many lines after its last frame was cut.
const LINES_FOLLOWED: u32 = 2000;

struct PlacedException {
    offset: u64,
    exception: ProgramException,
}

#[derive(Clone, Default)]
struct UnendedTraceback {
    rank: Option<u32>,
    /// The user's innermost frame so far. In a long traceback it is too far up to look back for.
    caller: Option<Frame>,
    /// Its writer's last line was a frame, or a frame's code.
    is_in_frame: bool,
    /// A line that may name its exception has come.
    has_ending: bool,
}

/// How sure it is that a line names an exception, and is not other output that got in between.
#[derive(PartialEq, Eq)]
enum ExceptionName {
    Sure,
    /// A class may have any name, but `Epoch: 3` looks like one too.
    Possible,
    No,
}

fn exception_name(text: &str) -> ExceptionName {
    let sure = regex!(concat!(
        r"(?-u)^(?:(?:\w+\.)*\w*(?:[a-zA-Z]Error|Exception|Warning|Interrupt|Exit)",
        r"|(?:(?:\w+|<locals>)\.)+(?:_?[A-Z]\w*|[a-z]*error|timeout))(?:: |:?$)|^\s*what\(\):"
    ));
    if sure.is_match(text) && !text.starts_with("Warning") {
        ExceptionName::Sure
    } else if regex!(r"(?-u)^_?[A-Z]\w*[a-z]\w*(?:: |:?$)").is_match(text) {
        ExceptionName::Possible
    } else {
        ExceptionName::No
    }
}

#[derive(Default)]
pub struct ExceptionParser {
    /// The writers that are in the middle of a traceback.
    raising: BTreeMap<LineWriter, UnendedTraceback>,
    /// The writer of the line above, if that was a traceback's heading.
    just_opened: Option<LineWriter>,
    /// The ranks whose collectives have timed out.
    timed_out: BTreeSet<u32>,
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

    fn open(&mut self, line: &Line) {
        if self.raising.len() < limits::WRITERS {
            let traceback = UnendedTraceback {
                rank: line.writer.rank,
                ..UnendedTraceback::default()
            };
            self.raising.insert(line.writer, traceback);
            self.just_opened = Some(line.writer);
            self.lines_left = LINES_FOLLOWED;
        }
    }

    /// A logger such as SGLang's puts its prefix on the heading alone, so the rest seems to have another writer.
    fn pass_to_writer_of(&mut self, line: &Line) {
        if let Some(opener) = self.just_opened.take()
            && line.writer.rank.is_none()
            && !self.raising.contains_key(&line.writer)
            && line.text().starts_with("  File ")
            && let Some(traceback) = self.raising.remove(&opener)
        {
            self.raising.insert(line.writer, traceback);
        }
    }

    /// Returns the traceback that this line ends, if it does.
    fn follow(&mut self, line: &Line) -> Option<UnendedTraceback> {
        let traceback = self.raising.get_mut(&line.writer)?;
        let text = line.text();
        let was_in_frame = traceback.is_in_frame;
        traceback.is_in_frame = text.is_empty() || text.starts_with([' ', '-']);
        if let Some(frame) = traceback::standard_frame(text) {
            self.lines_left = LINES_FOLLOWED;
            traceback.has_ending = false;
            if is_users_own(&frame) {
                traceback.caller = Some(frame);
            }
        }
        match exception_name(text) {
            ExceptionName::Sure => self.raising.remove(&line.writer),
            // It stays open, in case a surer line is still to come.
            ExceptionName::Possible if was_in_frame && !traceback.has_ending => {
                traceback.has_ending = true;
                Some(traceback.clone())
            }
            ExceptionName::Possible | ExceptionName::No => None,
        }
    }

    /// A rank whose collective has timed out goes on without its result, and fails of whatever it meets next.
    fn follows_a_time_out(&self, rank: Option<u32>, text: &str) -> bool {
        let has_timed_out = match rank {
            Some(rank) => self.timed_out.contains(&rank),
            None => !self.timed_out.is_empty(),
        };
        has_timed_out && !watchdog_lines::is_time_out(text)
    }

    fn keep(
        &mut self,
        line: &Line,
        above: LinesAbove,
        traceback: UnendedTraceback,
        parsed: &mut ParsedLog,
    ) {
        let text = line.text().trim();
        let is_full = self.last.len() >= limits::WRITERS && !self.last.contains_key(&line.writer);
        if error_wording::cuda_error(text).is_some() {
            self.last.remove(&line.writer);
            return;
        }
        if is_full || is_secondary_exception(text) {
            return;
        }
        let message = clip(text.trim_start_matches("what():").trim(), 300).into_owned();
        let rank = line.writer.rank.or(traceback.rank);
        if self.follows_a_time_out(rank, text) {
            add_late_exception(message, rank, &mut parsed.facts.late_exceptions);
            return;
        }
        parsed.facts.network.has_other_failure |= !is_about_peers(text);
        let mut frames = Vec::new();
        self.unplaced = None;
        if is_fatal_line(text) {
            self.unplaced = Some(AfterError::new(Record::default(), line.writer));
        } else {
            frames = traceback::above(line, above).frames;
        }
        let own_frame = caller_in(&frames).or(traceback.caller.as_ref());
        let exception = ProgramException {
            message,
            rank,
            caller: own_frame.or(frames.first()).cloned(),
            is_only_an_ending: false,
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

fn add_late_exception(message: String, rank: Option<u32>, list: &mut Vec<CountedError>) {
    let name = message.split(':').next().unwrap_or_default();
    let error = CountedError {
        summary: format!("{} followed the time-out", clip(name, 80)),
        count: 1,
        ranks: Vec::from_iter(rank),
        example: message,
    };
    if list.len() < limits::NOTES {
        error.add_to(list);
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
            watchdog_lines::TIME_OUTS,
        ]
        .concat()
    }

    fn is_following(&self) -> bool {
        !self.raising.is_empty() || self.unplaced.is_some()
    }

    fn read(&mut self, line: &Line, above: LinesAbove, parsed: &mut ParsedLog) -> LineClaim {
        self.look_for_place(line, above);
        self.pass_to_writer_of(line);
        let text = line.text();
        let never_started = regex!(
            r"^(?:Syntax|Indentation)Error: |^\S*python[0-9.]*: (?:can't open file|No module named) "
        );
        if text.contains(traceback::HEADING) || text.contains(UNCAUGHT_CPP) {
            if !is_ignored(above) {
                self.open(line);
            }
        } else if let Some(traceback) = self.follow(line) {
            self.keep(line, above, traceback, parsed);
        } else if never_started.is_match(text) || is_fatal_line(text) {
            self.keep(line, above, UnendedTraceback::default(), parsed);
        }
        if watchdog_lines::is_time_out(text) && self.timed_out.len() < limits::WRITERS {
            self.timed_out.extend(line.any_rank());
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
