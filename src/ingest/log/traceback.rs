//! Python's stacks: the traceback above an error line, and those that faulthandler prints at an abort.

use super::line::{Line, LineWriter, LinesAbove};
use super::location;
use super::parser::{LineClaim, LineParser, ParsedLog};
use crate::base::text::regex;
use crate::diagnose::hang::sample;
use crate::ingest::limits;
use crate::model::Frame;

/// IPython shows this many lines of code for a frame, at the most.
const CODE_LINES: usize = 16;
/// The standard form shows fewer, so an error further down than this is not that traceback's.
const STANDARD_GAP: usize = 6;
/// Other ranks' lines count too.
const LINES_SEARCHED: usize = 2000;

pub const HEADING: &str = "Traceback (most recent";

const ABORT_HEADING: &str = "Fatal Python error: Aborted";
const THREAD_HEADING: &str = "(most recent call first):";
/// faulthandler prints at most 100 frames of each of 100 threads.
const MOST_ABORT_LINES: usize = 10_200;

/// Whether this is the line that ends a traceback, by naming its exception. The lines before it are indented.
pub fn names_exception(text: &str) -> bool {
    regex!(r"^[A-Za-z_][A-Za-z0-9_.]*(?:: |:?$)").is_match(text)
}

/// Where the lines above an error say that it was met.
#[derive(Default)]
pub struct PlaceAbove {
    /// Innermost first.
    pub frames: Vec<Frame>,
    /// The rank that those lines name, as a logger does on the first line of a traceback.
    pub rank: Option<u32>,
}

pub fn above(error: &Line, above: LinesAbove) -> PlaceAbove {
    let mut traceback = PlaceAbove::default();
    let mut lines_since_frame = 0;
    let mut arrow = None;
    for line in above.upwards().take(LINES_SEARCHED) {
        let is_heading = line.whole.contains(HEADING);
        // A logger puts its prefix only on the first line of a message.
        if line.writer != error.writer && !(is_heading && error.writer.is_unknown()) {
            continue;
        }
        let text = line.text();
        if let Some(found) = regex!(r"^\s*-+> *([0-9]+) ").captures(text) {
            arrow = found[1].parse().ok();
        }
        if let Some(frame) = frame(text, arrow) {
            let is_far = traceback.frames.is_empty() && lines_since_frame > STANDARD_GAP;
            if is_far && text.contains("File \"") {
                break;
            }
            traceback.frames.push(frame);
            lines_since_frame = 0;
            arrow = None;
        } else {
            lines_since_frame += 1;
        }
        if is_heading && !traceback.frames.is_empty() {
            traceback.rank = line.any_rank();
        }
        if is_heading || lines_since_frame > CODE_LINES || traceback.frames.len() == limits::FRAMES
        {
            break;
        }
    }
    traceback
}

/// `arrow` is the marked line below it, which old IPython gives in place of a number.
fn frame(text: &str, arrow: Option<u32>) -> Option<Frame> {
    let forms = [
        regex!(r#"File "(?P<file>[^"]+)", line (?P<line>[0-9]+)(?:,? in (?P<function>\S+))?"#),
        regex!(r"^\s*File (?P<file>[^ :]+):(?P<line>[0-9]+)(?:, in (?P<function>[^ (]+))?"),
        regex!(
            r"^\s*(?P<file>Cell In ?\[[0-9]+\]), line (?P<line>[0-9]+)(?:, in (?P<function>[^ (]+))?"
        ),
        regex!(r"^(?P<file>[^ :]+\.py):(?P<line>[0-9]+): in (?P<function>\S+)$"),
        regex!(r"^(?P<file>[^ :]+\.py|<ipython-input[^>]*>) in (?P<function>[^ (]+)"),
    ];
    let found = forms.iter().find_map(|form| form.captures(text))?;
    let line = match found.name("line") {
        Some(line) => line.as_str().parse().ok()?,
        None => arrow?,
    };
    Some(location::captured_frame(&found, line))
}

#[derive(Default)]
pub struct PythonAbortParser {
    open: Option<PrintedStacks>,
}

struct PrintedStacks {
    writer: LineWriter,
    lines_read: usize,
    /// The text of each thread's stack. The main thread's comes last.
    threads: Vec<String>,
}

impl PrintedStacks {
    /// Returns whether the stacks may go on after this line.
    fn add(&mut self, line: &Line) -> bool {
        self.lines_read += 1;
        let text = line.text();
        if line.writer != self.writer || text.is_empty() {
            // Another process's line, or the gap between two threads.
        } else if text.ends_with(THREAD_HEADING) {
            self.threads.push(format!("{text}\n"));
        } else if let Some(thread) = self.threads.last_mut()
            && text.starts_with("  ")
        {
            *thread += &format!("{text}\n");
        } else {
            return false;
        }
        self.lines_read < MOST_ABORT_LINES
    }
}

impl LineParser for PythonAbortParser {
    fn phrases(&self) -> Vec<&'static str> {
        vec![ABORT_HEADING]
    }

    fn is_following(&self) -> bool {
        self.open.is_some()
    }

    fn read(&mut self, line: &Line, _: LinesAbove, parsed: &mut ParsedLog) -> LineClaim {
        if line.text().ends_with(ABORT_HEADING) {
            self.end(parsed);
            self.open = Some(PrintedStacks {
                writer: line.writer,
                lines_read: 0,
                threads: Vec::new(),
            });
        } else if self.open.as_mut().is_some_and(|open| !open.add(line)) {
            self.end(parsed);
        }
        LineClaim::Passed
    }

    fn end(&mut self, parsed: &mut ParsedLog) {
        let Some(open) = self.open.take() else { return };
        let aborting = open
            .threads
            .iter()
            .find(|thread| thread.starts_with("Current thread"));
        let mut stack = sample::main_stack(aborting.map_or("", String::as_str));
        // Autograd's threads and the driver's run no Python. The main thread is then in the call that they work for.
        if stack.is_empty() {
            stack = sample::main_stack(open.threads.last().map_or("", String::as_str));
        }
        parsed.facts.abort_stack(stack);
    }
}
