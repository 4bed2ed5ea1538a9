//! CUDA.jl: an exception in a kernel, which is its form of a device assert, and Julia's stack traces.

use super::line::{Line, LineWriter, LinesAbove};
use super::parser::{LineClaim, LineParser, ParsedLog};
use crate::base::text::{clip, regex};
use crate::ingest::limits;
use crate::model::{ApiError, Dim3, Frame, Kind, Origin, Record, Source};

const DEVICE_EXCEPTION: &str = "was thrown during kernel execution";
pub const HOST_EXCEPTION: &str = "KernelException: exception thrown during kernel execution";
/// The reason, and then the heading of the stack.
const LINES_BEFORE_STACK: u32 = 2;

/// What the device prints, with the first thread to throw.
pub fn device_exception(text: &str) -> Option<Record> {
    if !text.contains(DEVICE_EXCEPTION) {
        return None;
    }
    let sentence = regex!(concat!(
        r"^\s*ERROR: an? (?<name>[A-Za-z ]+) was thrown during kernel execution",
        r"(?: on thread (?<thread>\([0-9, ]+\)) in block (?<block>\([0-9, ]+\)))?"
    ));
    let found = sentence.captures(text)?;
    let message = format!("A kernel threw: {}", &found["name"]);
    let mut record = Record::new(Origin::ProgramOutput, Kind::Assert, &message);
    if let (Some(thread), Some(block)) = (found.name("thread"), found.name("block")) {
        record.thread = counted_from_zero(thread.as_str());
        record.block = counted_from_zero(block.as_str());
        let (thread, block) = (thread.as_str(), block.as_str());
        record.details.push(format!(
            "Counting from 1, as Julia does, that is block {block}, thread {thread}."
        ));
    }
    Some(record)
}

fn counted_from_zero(index: &str) -> Option<Dim3> {
    Some(Dim3(
        Dim3::parse(index)?.0.map(|axis| axis.saturating_sub(1)),
    ))
}

/// What the host raises when it next waits for the device.
pub fn host_exception(text: &str) -> Option<Record> {
    if !text.contains(HOST_EXCEPTION) {
        return None;
    }
    let mut record = Record::new(
        Origin::ProgramOutput,
        Kind::Assert,
        "A kernel threw an exception",
    );
    record.api = Some(ApiError {
        error: Some("KernelException".into()),
        ..ApiError::default()
    });
    record.details.push(clip(text.trim(), 300).into_owned());
    Some(record)
}

#[derive(Default)]
pub struct JuliaStack {
    /// Innermost first.
    pub frames: Vec<Frame>,
}

impl JuliaStack {
    /// Returns whether the line was part of the stack. A frame's place is on its own line, or on the next.
    pub fn extend(&mut self, text: &str) -> bool {
        let numbered = regex!(
            r"^\s*\[[0-9]+\] (?<call>.*?)(?: at (?<place>\S+:[0-9]+))?(?: \[inlined\])?\s*$"
        );
        if let Some(found) = numbered.captures(text) {
            let function = found["call"].split('(').next().unwrap_or_default();
            let function = if function == "top-level scope" {
                ""
            } else {
                function
            };
            let source = found
                .name("place")
                .and_then(|place| Source::parse(place.as_str()));
            self.frames.push(Frame::new(function, source));
            return self.frames.len() < limits::FRAMES;
        }
        let place = regex!(r"^\s*@ (?:[A-Za-z][A-Za-z0-9_.]* )?(.+:[0-9]+)(?: \[inlined\])?\s*$")
            .captures(text);
        let (Some(place), Some(frame)) = (place, self.frames.last_mut()) else {
            return false;
        };
        frame.source = Source::parse(&place[1]);
        true
    }
}

struct OpenException {
    record: Record,
    writer: LineWriter,
    lines_read: u32,
    stack: Option<JuliaStack>,
}

impl OpenException {
    /// Returns whether the line was part of it.
    fn extend(&mut self, text: &str) -> bool {
        if let Some(stack) = &mut self.stack {
            return stack.extend(text);
        }
        self.lines_read += 1;
        let text = text.trim();
        if text == "Stacktrace:" {
            self.stack = Some(JuliaStack::default());
        } else if text.is_empty()
            || text.starts_with("ERROR")
            || self.lines_read >= LINES_BEFORE_STACK
        {
            return false;
        } else {
            self.record.details.push(clip(text, 300).into_owned());
        }
        true
    }

    fn close(mut self) -> Record {
        let mut frames = self.stack.unwrap_or_default().frames;
        // The compiler merged the callers, so the stack stops short of the kernel.
        let is_cut = frames
            .iter()
            .any(|frame| frame.function.as_deref() == Some("multiple call sites"));
        if !is_cut {
            frames.retain(|frame| {
                !frame
                    .function
                    .as_ref()
                    .is_some_and(|name| name.starts_with("throw_"))
            });
            self.record.device_stack = frames;
        }
        self.record
    }
}

#[derive(Default)]
pub struct JuliaParser {
    open: Option<OpenException>,
}

impl LineParser for JuliaParser {
    fn phrases(&self) -> Vec<&'static str> {
        vec![DEVICE_EXCEPTION]
    }

    fn is_following(&self) -> bool {
        self.open.is_some()
    }

    fn read(&mut self, line: &Line, _: LinesAbove, parsed: &mut ParsedLog) -> LineClaim {
        if let Some(open) = &mut self.open
            && open.writer == line.writer
            && open.extend(line.text())
        {
            return LineClaim::Passed;
        }
        self.end(parsed);
        let Some(mut record) = device_exception(line.text()) else {
            return LineClaim::Passed;
        };
        record.rank = line.writer.rank;
        record.offset = line.offset;
        self.open = Some(OpenException {
            record,
            writer: line.writer,
            lines_read: 0,
            stack: None,
        });
        LineClaim::Taken
    }

    fn end(&mut self, parsed: &mut ParsedLog) {
        if let Some(open) = self.open.take() {
            parsed.push(open.close());
        }
    }
}
