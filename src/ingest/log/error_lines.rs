//! A CUDA error that a program reports in its own words, with the place that the lines around it give.

use super::julia::JuliaStack;
use super::line::{Line, LineWriter, LinesAbove, captured};
use super::parser::{LineClaim, LineParser, ParsedLog};
use super::traceback::PlaceAbove;
use super::{error_wording, julia, location, traceback};
use crate::base::text::regex;
use crate::knowledge::table::mentions;
use crate::knowledge::{ERRORS, is_secondary_exception};
use crate::model::{Frame, Record, Source};
use std::collections::{BTreeMap, BTreeSet};

/// Only the first errors need their places, and a dead context can print millions.
const ERRORS_PLACED: u32 = 64;

/// The fields of a runtime's error report start within this many lines of the error.
const FIELD_LINES: usize = 8;
/// pytest prints the whole source of each function on the stack.
const PYTEST_LINES: usize = 400;

/// A place below an error starts within this many of the writer's own lines.
const OWN_LINES: u32 = 4;
/// A traceback may be long, and other ranks' lines may come between.
const ALL_LINES: u32 = 2000;

#[derive(Default)]
pub struct ErrorLineParser {
    errors_placed: u32,
    /// Errors with no traceback above them, whose place may still come.
    waiting: BTreeMap<LineWriter, AfterError>,
    /// The error on the line above, if that gave only its name or number.
    undescribed: Option<UndescribedError>,
    /// The errors that some process has printed as its own.
    own_codes: BTreeSet<Option<u32>>,
    /// An error that one process passed on from another.
    relayed: Option<Record>,
}

#[derive(PartialEq)]
struct UndescribedError {
    writer: LineWriter,
    rank: Option<u32>,
    code: Option<u32>,
}

impl ErrorLineParser {
    fn place(
        &mut self,
        mut record: Record,
        line: &Line,
        above: LinesAbove,
        parsed: &mut ParsedLog,
    ) {
        let traceback = traceback::above(line, above);
        record.host_stack = traceback.frames;
        record.rank = record.rank.or(traceback.rank);
        record.kernel = checked_launch(line, above);
        if record.host_stack.is_empty() {
            record.frame_for_id = traceback::frame_for_id(line, above).map(Box::new);
            let place = place_of(line, above);
            record.nearby_stack = place.frames;
            record.rank = record.rank.or(place.rank);
            self.waiting
                .insert(line.writer, AfterError::new(record, line.writer));
        } else {
            parsed.push(record);
        }
    }

    /// Keeps the first, in case the log lacks the line of the process that had the error.
    fn keep_relayed(&mut self, mut record: Record, line: &Line, above: LinesAbove) {
        if self.relayed.is_none() {
            record.host_stack = traceback::above(line, above).frames;
            self.relayed = Some(record);
        }
    }

    fn follow(&mut self, line: &Line, above: LinesAbove, parsed: &mut ParsedLog) {
        let ended = self
            .waiting
            .extract_if(.., |_, error| error.read(line, above) == Waiting::Over);
        for (_, error) in ended {
            parsed.push(error.record);
        }
    }
}

impl LineParser for ErrorLineParser {
    fn phrases(&self) -> Vec<&'static str> {
        let mut phrases = error_wording::phrases();
        phrases.push(julia::HOST_EXCEPTION);
        phrases
    }

    fn is_following(&self) -> bool {
        !self.waiting.is_empty() || self.undescribed.is_some()
    }

    fn read(&mut self, line: &Line, above: LinesAbove, parsed: &mut ParsedLog) -> LineClaim {
        self.follow(line, above, parsed);
        let error_above = self.undescribed.take();
        let text = line.text();
        let Some(mut record) =
            error_wording::cuda_error(text).or_else(|| julia::host_exception(text))
        else {
            return LineClaim::Passed;
        };
        record.rank = line.any_rank();
        record.offset = line.offset;
        if mentions(text, &ERRORS.relays) {
            self.keep_relayed(record, line, above);
            return LineClaim::Taken;
        }
        // Many a check macro prints an error's name on one line, and its description on the next.
        let error = UndescribedError {
            writer: line.writer,
            rank: record.rank,
            code: record.error_code(),
        };
        if !text.contains(&record.message) {
            self.undescribed = Some(error);
        } else if error_above == Some(error) {
            return LineClaim::Taken;
        }
        self.own_codes.insert(record.error_code());
        if let Some(earlier) = self.waiting.remove(&line.writer) {
            parsed.push(earlier.record);
        }
        if self.errors_placed < ERRORS_PLACED {
            self.errors_placed += 1;
            self.place(record, line, above, parsed);
        } else {
            parsed.push(record);
        }
        LineClaim::Taken
    }

    fn end(&mut self, parsed: &mut ParsedLog) {
        for error in std::mem::take(&mut self.waiting).into_values() {
            parsed.push(error.record);
        }
        if let Some(relayed) = self.relayed.take()
            && !self.own_codes.contains(&relayed.error_code())
        {
            parsed.push(relayed);
        }
    }
}

/// Warp names a kernel only when it has waited for that launch and found the error, so the kernel is the guilty one.
/// Other runtimes name the launch that merely met an earlier kernel's error.
fn checked_launch(error: &Line, above: LinesAbove) -> Option<String> {
    let launch = regex!(r"^Error launching kernel: (\S+) on device ");
    for line in above.upwards().take(2) {
        if line.writer == error.writer
            && let Some(found) = launch.captures(line.text())
        {
            return Some(found[1].to_owned());
        }
    }
    None
}

fn place_of(error: &Line, above: LinesAbove) -> PlaceAbove {
    let own_lines = above.upwards().filter(|line| line.writer == error.writer);
    if is_pytests_error_line(error.text()) {
        return pytest_frames(own_lines);
    }
    let mut place = fields(own_lines);
    if let Some(frame) = place_in(error.text()) {
        place.frames = vec![frame];
    }
    place
}

fn is_pytests_error_line(text: &str) -> bool {
    text.starts_with("E   ")
}

/// pytest ends each frame with its place. It adds the exception's name to the innermost, which follows the error.
fn pytest_frame(text: &str) -> Option<Frame> {
    let found =
        regex!(r"^([^ :]+\.py:[0-9]+):(?: [A-Za-z]*(?:Error|Exception))? *$").captures(text)?;
    Some(Frame::new("", Source::parse(&found[1])))
}

fn pytest_frames(lines: impl Iterator<Item = Line>) -> PlaceAbove {
    let mut place = PlaceAbove::default();
    for line in lines.take(PYTEST_LINES) {
        let text = line.text();
        let is_the_tests_heading = text.starts_with("___");
        if is_the_tests_heading || is_pytests_error_line(text) {
            break;
        }
        place.frames.extend(pytest_frame(text));
    }
    place
}

/// GROMACS's `Source file:` and `MPI rank:`, and the `File:` and `Line:` of many a check macro.
fn fields(lines: impl Iterator<Item = Line>) -> PlaceAbove {
    let mut place = PlaceAbove::default();
    let mut line_number: Option<u32> = None;
    for (distance, line) in lines.take(FIELD_LINES).enumerate() {
        let text = line.text().trim();
        if let Some(found) = regex!(r"^Source file: +(\S+) \(line ([0-9]+)\)").captures(text) {
            let source = Source::parse(&format!("{}:{}", &found[1], &found[2]));
            place.frames.push(Frame::new("", source));
            break;
        }
        if let Some(number) = line_number.take()
            && let Some(file) = text.strip_prefix("File:")
        {
            let source = Source::parse(&format!("{}:{number}", file.trim()));
            place.frames.push(Frame::new("", source));
            break;
        }
        // Further up, these two would be the end of an earlier error's report.
        if distance <= 1 {
            line_number = captured(regex!(r"^Line: +([0-9]+)$"), text);
        }
        place.rank = place
            .rank
            .or(captured(regex!(r"^MPI rank: +([0-9]+)"), text));
    }
    place
}

/// The file and line of the failed check, where the message itself gives them.
fn place_in(text: &str) -> Option<Frame> {
    let place = regex!(concat!(
        r"(?:in function (?<function>\w+),? (?:at )?|\bat |\bin |[Ff]ile[ =:]+|encountered |^GPUassert: [a-z -]+ |[:\]] |\(|^)['\x22]?",
        r"(?<file>[^ '\x22(),;=\[]+\.(?i-u:cu[hf]?|c|cc|[ch]pp|cxx|h|f|f90|rs|go))['\x22]?",
        r"(?:(?::|,? (?:; |in |at )?[Ll]ine[ =:]+| ?\()(?<line>[0-9]+)(?<in_log_prefix>\])?| (?<last>[0-9]+)$)"
    ));
    for found in place.captures_iter(text) {
        let is_the_loggers_own =
            found.name("in_log_prefix").is_some() || found["file"].ends_with("/logging.h");
        if is_the_loggers_own {
            continue;
        }
        let line = found.name("line").or(found.name("last"))?;
        return Some(location::captured_frame(
            &found,
            line.as_str().parse().ok()?,
        ));
    }
    None
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Waiting {
    GoesOn,
    Over,
}

enum PlaceSoFar {
    Nothing,
    /// OpenACC's `File:`, `Function:` and `Line:`.
    Fields {
        file: String,
        function: String,
    },
    PythonTraceback,
    Julia(JuliaStack),
    /// PETSc's numbered frames.
    Petsc,
}

pub struct AfterError {
    pub record: Record,
    pub writer: LineWriter,
    place: PlaceSoFar,
    own_lines: u32,
    all_lines: u32,
}

impl AfterError {
    pub fn new(record: Record, writer: LineWriter) -> AfterError {
        AfterError {
            record,
            writer,
            place: PlaceSoFar::Nothing,
            own_lines: 0,
            all_lines: 0,
        }
    }

    fn count_line(&mut self) -> Waiting {
        self.all_lines += 1;
        if self.all_lines < ALL_LINES {
            Waiting::GoesOn
        } else {
            Waiting::Over
        }
    }

    pub fn read(&mut self, line: &Line, above: LinesAbove) -> Waiting {
        if line.writer != self.writer {
            return self.count_line();
        }
        let text = line.text();
        match &mut self.place {
            PlaceSoFar::Nothing => return self.look_for_start(text),
            PlaceSoFar::Fields { file, function } => {
                if let Some(name) = text.trim().strip_prefix("Function: ") {
                    // The number after the name is where the function starts.
                    *function = name.split(':').next().unwrap_or_default().to_owned();
                } else {
                    if let Some(number) = text.trim().strip_prefix("Line: ") {
                        let source = Source::parse(&format!("{file}:{number}"));
                        self.record.nearby_stack = vec![Frame::new(function, source)];
                    }
                    return Waiting::Over;
                }
            }
            PlaceSoFar::PythonTraceback if traceback::names_exception(text) => {
                let frames = traceback::above(line, above).frames;
                if !frames.is_empty() && !is_secondary_exception(text) {
                    self.record.nearby_stack = frames;
                }
                return Waiting::Over;
            }
            PlaceSoFar::PythonTraceback => {}
            PlaceSoFar::Petsc => match petsc_frame(text) {
                Some(frame) => self.record.nearby_stack.push(frame),
                None => return Waiting::Over,
            },
            PlaceSoFar::Julia(stack) => {
                if !stack.extend(text) {
                    return Waiting::Over;
                }
                self.record.nearby_stack.clone_from(&stack.frames);
            }
        }
        self.count_line()
    }

    fn look_for_start(&mut self, text: &str) -> Waiting {
        let trimmed = text.trim();
        if let Some(file) = trimmed.strip_prefix("File: ") {
            self.place = PlaceSoFar::Fields {
                file: file.to_owned(),
                function: String::new(),
            };
        } else if text.contains(traceback::HEADING) {
            self.place = PlaceSoFar::PythonTraceback;
        } else if trimmed == "Stacktrace:" {
            self.place = PlaceSoFar::Julia(JuliaStack::default());
        } else if let Some(frame) = petsc_frame(text) {
            self.record.nearby_stack = vec![frame];
            self.place = PlaceSoFar::Petsc;
        } else if let Some(frame) = pytest_frame(text) {
            self.record.nearby_stack.insert(0, frame);
            return Waiting::Over;
        } else if let Some(frame) = place_in_one_line(trimmed) {
            self.record.nearby_stack = vec![frame];
            return Waiting::Over;
        } else if !goes_on_with_the_message(text) {
            self.own_lines += 1;
        }
        // Python could not raise this one, so it comes from a clean-up, wherever that was.
        if self.own_lines == OWN_LINES || text.starts_with("Exception ignored") {
            return Waiting::Over;
        }
        self.count_line()
    }
}

/// These runtimes mark every line of a long message, so its lines need not be counted.
fn goes_on_with_the_message(text: &str) -> bool {
    is_pytests_error_line(text)
        || text.contains("]PETSC ERROR: ")
        || text.contains("omptarget error: ")
}

fn petsc_frame(text: &str) -> Option<Frame> {
    let found = regex!(r"PETSC ERROR: #[0-9]+ ([^ (]+)(?:\(\))? at (\S+:[0-9]+)").captures(text)?;
    Some(Frame::new(&found[1], Source::parse(&found[2])))
}

fn place_in_one_line(text: &str) -> Option<Frame> {
    let forms = [
        // llama.cpp.
        regex!(r"current device: .*in function (?<function>\S+) at (?<file>.+):(?<line>[0-9]+)$"),
        // The target region of OpenMP.
        regex!(r"^(?<file>\S+):(?<line>[0-9]+):[0-9]+: (?:Lib)?omptarget fatal error"),
        // The data clause of OpenACC.
        regex!(r"^file:(?<file>\S+) (?<function>\S+) line:(?<line>[0-9]+)$"),
    ];
    let found = forms.iter().find_map(|form| form.captures(text))?;
    Some(location::captured_frame(
        &found,
        found["line"].parse().ok()?,
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_way_of_giving_a_place_is_read() {
        for text in [
            "amrex::Abort::0::CUDA error 700 in file ../src/a.cpp line 49: it failed !!!",
            "CUDA error at ../src/a.cpp:49 code=700(cudaErrorIllegalAddress)",
            "Cuda driver error 700 in call at file '../src/a.cpp' in line 49.",
            "CUDA failure 700: x ; GPU=0 ; file=../src/a.cpp ; line=49 ; expr=f()",
            "error( cudaErrorIllegalAddress): an illegal memory access was encountered ../src/a.cpp:49",
            "Warp CUDA error 700: x (../src/a.cpp:49)",
            "GPUassert: misaligned address ../src/a.cpp 49",
            "[1:2:3] dmlc/logging.h:304: [1:2:3] ../src/a.cpp:49: Check failed: CUDA: misaligned address",
            "Uncaught exception: ../src/a.cpp:49 cudaDeviceSynchronize() failed",
            "../src/a.cpp (49) - Cuda Error in execute: 700",
        ] {
            assert_eq!(
                place_in(text).unwrap().to_string(),
                "../src/a.cpp:49",
                "{text}"
            );
        }
    }

    #[test]
    fn a_loggers_own_place_is_not_the_errors() {
        assert_eq!(
            place_in("[W CUDAGuardImpl.h:113] Warning: CUDA warning: misaligned address"),
            None
        );
    }
}
