//! The stacks that Python's faulthandler prints when a signal ends the process.

use super::line::{Line, LineWriter, LinesAbove};
use super::parser::{LineClaim, LineParser, ParsedLog};
use crate::diagnose::hang::sample;
use crate::ingest::facts::FatalStack;
use crate::knowledge::signal_called;

const HEADING: &str = "Fatal Python error: ";
const THREAD_HEADING: &str = "(most recent call first):";
/// faulthandler prints at most 100 frames of each of 100 threads.
const MOST_LINES: usize = 10_200;

#[derive(Default)]
pub struct FaulthandlerParser {
    open: Option<PrintedStacks>,
}

struct PrintedStacks {
    writer: LineWriter,
    offset: u64,
    signal: i32,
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
        self.lines_read < MOST_LINES
    }
}

impl LineParser for FaulthandlerParser {
    fn phrases(&self) -> Vec<&'static str> {
        vec![HEADING]
    }

    fn is_following(&self) -> bool {
        self.open.is_some()
    }

    fn read(&mut self, line: &Line, _: LinesAbove, parsed: &mut ParsedLog) -> LineClaim {
        let words = line.text().rsplit_once(HEADING);
        if let Some(signal) = words.and_then(|(_, words)| signal_called(words.trim_end())) {
            self.end(parsed);
            self.open = Some(PrintedStacks {
                writer: line.writer,
                offset: line.offset,
                signal,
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
        let dying = open
            .threads
            .iter()
            .find(|thread| thread.starts_with("Current thread"));
        let mut stack = sample::main_stack(dying.map_or("", String::as_str));
        // Autograd's threads and the driver's run no Python. The main thread is then in the call that they work for.
        if stack.is_empty() {
            stack = sample::main_stack(open.threads.last().map_or("", String::as_str));
        }
        parsed.facts.fatal_stack(FatalStack {
            offset: open.offset,
            rank: open.writer.rank,
            signal: open.signal,
            frames: stack,
        });
    }
}
