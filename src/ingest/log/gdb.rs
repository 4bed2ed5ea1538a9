//! What cuda-gdb prints at a stop, live or from a core dump.

use super::line::{Line, LineWriter, LinesAbove};
use super::parser::{LineClaim, LineParser, ParsedLog};
use crate::base::text::regex;
use crate::ingest::{limits, wording};
use crate::model::{Address, Dim3, Frame, Launch, Origin, Record, Snapshot, Source, symbol};
use regex::Captures;

/// A stop's lines are followed until this many in a row were not the debugger's.
const LINES_FOLLOWED: u32 = 60;

const ILLEGAL_ACCESS: &str = "Illegal access to address ";
const EXCEPTION: &str = "CUDA Exception: ";
const SIGNAL: &str = "received signal ";
const FOCUS: &str = "to CUDA kernel ";
const KERNEL_TABLE: &str = "Invocation";

/// A line that can start a stop.
enum StopHeading<'a> {
    /// From the memory checker that cuda-gdb had before CUDA 12.
    IllegalAccess(Option<Address>),
    Exception(&'a str),
    Signal {
        name: &'a str,
        description: &'a str,
    },
    Focus {
        block: Option<Dim3>,
        thread: Option<Dim3>,
    },
    KernelTable,
}

fn stop_heading(text: &str) -> Option<StopHeading<'_>> {
    if let Some((_, rest)) = text.split_once(ILLEGAL_ACCESS) {
        let address = regex!("0x[0-9a-fA-F]+").find(rest)?;
        return Some(StopHeading::IllegalAccess(Address::parse(address.as_str())));
    }
    if let Some((_, name)) = text.split_once(EXCEPTION) {
        return Some(StopHeading::Exception(name));
    }
    if text.contains(SIGNAL) {
        let signal =
            regex!(r#"(?:Program|Thread [0-9.]+(?: ".*")?) received signal ([A-Z_0-9]+), ([^.]*)"#);
        let (_, [name, description]) = signal.captures(text)?.extract();
        return Some(StopHeading::Signal { name, description });
    }
    if text.contains(FOCUS) {
        let focus = regex!(
            r"\[(?:Current focus set|Switching focus) to CUDA kernel .*block (\([0-9,]+\)), thread (\([0-9,]+\))"
        );
        let found = focus.captures(text)?;
        return Some(StopHeading::Focus {
            block: Dim3::parse(&found[1]),
            thread: Dim3::parse(&found[2]),
        });
    }
    if text.contains(KERNEL_TABLE) && text.contains("Kernel ") && text.contains("GridDim") {
        return Some(StopHeading::KernelTable);
    }
    None
}

/// All that the debugger has said since the program stopped.
#[derive(Default)]
struct DebuggerStop {
    /// Set once there is a GPU exception.
    record: Option<Record>,
    /// The signal of a stop that is not one.
    host_signal: Option<String>,
    said_exception: bool,
    said_signal: bool,
    /// The faulting instruction's function and line, then those that it is inlined into.
    trigger: Vec<Frame>,
    frames: Vec<Frame>,
    block: Option<Dim3>,
    thread: Option<Dim3>,
    launch: Option<Launch>,
    address: Option<Address>,
    running: Vec<Snapshot>,
}

impl DebuggerStop {
    /// Each of these is said once, so a second belongs to the next stop.
    fn has_said(&self, heading: &StopHeading) -> bool {
        match heading {
            StopHeading::Exception(_) => self.said_exception,
            StopHeading::Signal { .. } => self.said_signal,
            _ => false,
        }
    }

    fn add_heading(&mut self, heading: StopHeading, line: &Line) {
        match heading {
            StopHeading::IllegalAccess(address) => self.address = address,
            StopHeading::Exception(name) => {
                self.said_exception = true;
                self.add_exception(name, line);
            }
            StopHeading::Signal { name, description } => {
                self.said_signal = true;
                if name.starts_with("CUDA_EXCEPTION") {
                    self.add_exception(description, line);
                } else {
                    self.host_signal = Some(name.to_owned());
                }
            }
            // A later focus, after frames, is the user looking around.
            StopHeading::Focus { block, thread }
                if self.thread.is_none() || self.frames.is_empty() =>
            {
                self.block = block;
                self.thread = thread;
            }
            StopHeading::Focus { .. } | StopHeading::KernelTable => {}
        }
    }

    fn add_exception(&mut self, name: &str, line: &Line) {
        let mut record = wording::exception_record(Origin::CudaGdb, name, name);
        record.rank = line.writer.rank;
        record.offset = line.offset;
        self.record.get_or_insert(record);
    }

    fn add_frame(&mut self, text: &str) {
        if let Some(trigger) = trigger(text) {
            self.trigger = trigger;
        } else if let Some(line) = backtrace_line(text) {
            if line.is_innermost {
                self.frames.clear();
            }
            self.launch = self.launch.or(line.launch);
            self.frames.extend(line.frames);
            self.frames.truncate(limits::FRAMES);
        }
    }

    fn close(mut self, rank: Option<u32>, parsed: &mut ParsedLog) {
        if let Some(record) = self.record.take() {
            parsed.push(self.complete(record));
            return;
        }
        if self.host_signal.is_some() {
            parsed.facts.snapshot(Snapshot {
                rank,
                signal: self.host_signal,
                stack: self.frames,
                ..Snapshot::default()
            });
        }
        for kernel in self.running {
            parsed.facts.snapshot(Snapshot { rank, ..kernel });
        }
    }

    fn complete(self, mut record: Record) -> Record {
        record.block = self.block;
        record.thread = self.thread;
        record.launch = self.launch;
        record.address = self.address;
        // The warp runs on past the fault, so frame 0 counts only where the exception's own line says less.
        record.source = self.trigger.first().and_then(|frame| frame.source.clone());
        if record.source.is_none() && self.frames.iter().any(|frame| frame.source.is_some()) {
            let caveat = "The line is where the warp stopped, which can be a little past the faulting instruction.";
            record.details.push(caveat.into());
        }
        let mut callers = self.frames.iter().skip(1).rev();
        let outermost_caller = callers.find_map(|frame| frame.function.clone());
        let triggering_function = self.trigger.last().and_then(|frame| frame.function.clone());
        let mut trigger_says_more = self.frames.is_empty();
        if outermost_caller.is_some() {
            record.kernel = outermost_caller;
        } else if triggering_function.is_some() {
            record.kernel = triggering_function;
            trigger_says_more |= record.source.is_some();
        } else if self.launch.is_none() {
            // A lone frame with no launch shape may be any device function. An empty name keeps it from being blamed.
            record.kernel = Some(String::new());
        }
        record.device_stack = if trigger_says_more {
            self.trigger
        } else {
            self.frames
        };
        record
    }
}

/// What the line after a heading may be, besides a numbered frame.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum GdbExpects {
    #[default]
    Nothing,
    /// The frame of the stop, which has no number.
    BareFrame,
    KernelRow,
}

#[derive(Default)]
pub struct GdbParser {
    stop: DebuggerStop,
    writer: LineWriter,
    /// A frame that the terminal may have wrapped.
    pending_frame: String,
    expects: GdbExpects,
    lines_left: u32,
}

impl GdbParser {
    fn read_heading(&mut self, heading: StopHeading, line: &Line, parsed: &mut ParsedLog) {
        self.flush_frame();
        if line.writer != self.writer || self.stop.has_said(&heading) {
            self.end(parsed);
        }
        self.writer = line.writer;
        self.expects = match heading {
            StopHeading::IllegalAccess(_) | StopHeading::Exception(_) => GdbExpects::Nothing,
            StopHeading::Signal { .. } | StopHeading::Focus { .. } => GdbExpects::BareFrame,
            StopHeading::KernelTable => GdbExpects::KernelRow,
        };
        self.stop.add_heading(heading, line);
    }

    fn read_continuation(&mut self, text: &str) -> LineClaim {
        let trimmed = text.trim();
        if self.expects == GdbExpects::KernelRow {
            if let Some(kernel) = kernel_row(trimmed) {
                self.stop.running.push(kernel);
                self.stop.running.truncate(limits::NOTES);
                return LineClaim::Taken;
            }
            self.expects = GdbExpects::Nothing;
        }
        if self.starts_frame(trimmed) {
            self.flush_frame();
            self.pending_frame = trimmed.to_owned();
            self.expects = GdbExpects::Nothing;
            return LineClaim::Taken;
        }
        if self.continues_frame(text) {
            if text.starts_with(' ') || self.pending_frame.ends_with(',') {
                self.pending_frame.push(' ');
            }
            self.pending_frame.push_str(trimmed);
            return LineClaim::Taken;
        }
        self.flush_frame();
        // Notices in brackets come between a signal and its frame.
        if !trimmed.starts_with('[') {
            self.expects = GdbExpects::Nothing;
        }
        LineClaim::Passed
    }

    fn starts_frame(&self, text: &str) -> bool {
        if regex!(r"^#[0-9]+ ").is_match(text) || text.starts_with("The exception was triggered") {
            return true;
        }
        let looks_like_frame = text.starts_with("0x") || (text.contains('(') && !ends_frame(text));
        self.expects == GdbExpects::BareFrame && looks_like_frame
    }

    /// A frame is whole once it has its arguments, unless its place is wrapped onto the next line.
    fn continues_frame(&self, text: &str) -> bool {
        let pending = &self.pending_frame;
        if pending.is_empty() || pending.len() >= limits::LINE || ends_frame(text.trim()) {
            return false;
        }
        text.starts_with("   ") || !is_whole(pending)
    }

    fn flush_frame(&mut self) {
        if !self.pending_frame.is_empty() {
            self.stop.add_frame(&self.pending_frame);
            self.pending_frame.clear();
        }
    }
}

/// A blank line, a prompt, a notice or a line of source.
fn ends_frame(text: &str) -> bool {
    let other_line = regex!(
        r"^(?:$|\(cuda-gdb\)|\[(?:New|Thread|Switching|Inferior|Detaching)|```|[0-9]+(?:\t| {2})|No |Warning|warning)"
    );
    other_line.is_match(text)
}

fn kernel_row(text: &str) -> Option<Snapshot> {
    let row = regex!(r"(\([0-9,]+\)) +(\([0-9,]+\)) +(.+)$").captures(text)?;
    Some(Snapshot {
        kernel: symbol::kernel(&row[3]),
        launch: launch(&row[1], &row[2]),
        ..Snapshot::default()
    })
}

impl LineParser for GdbParser {
    fn phrases(&self) -> Vec<&'static str> {
        vec![ILLEGAL_ACCESS, EXCEPTION, SIGNAL, FOCUS, KERNEL_TABLE]
    }

    fn is_following(&self) -> bool {
        self.lines_left > 0
    }

    fn read(&mut self, line: &Line, _: LinesAbove, parsed: &mut ParsedLog) -> LineClaim {
        let mut claim = LineClaim::Passed;
        if let Some(heading) = stop_heading(line.text()) {
            self.read_heading(heading, line, parsed);
            claim = LineClaim::Taken;
        } else if self.is_following() && line.writer == self.writer {
            claim = self.read_continuation(line.text());
        }
        if claim == LineClaim::Taken {
            self.lines_left = LINES_FOLLOWED;
        } else if self.is_following() {
            self.lines_left -= 1;
            if self.lines_left == 0 {
                self.end(parsed);
            }
        }
        claim
    }

    fn end(&mut self, parsed: &mut ParsedLog) {
        self.flush_frame();
        std::mem::take(&mut self.stop).close(self.writer.rank, parsed);
    }
}

/// One line of a backtrace.
struct BacktraceLine {
    /// It is frame 0, or the frame of a stop, which has no number.
    is_innermost: bool,
    /// Two where a function is inlined, the innermost first.
    frames: Vec<Frame>,
    /// Only a kernel's frame has one.
    launch: Option<Launch>,
}

fn group<'a>(found: &Captures<'a>, name: &str) -> &'a str {
    found.name(name).map_or("", |group| group.as_str())
}

fn launch(grid: &str, block: &str) -> Option<Launch> {
    Some(Launch {
        grid: Dim3::parse(grid)?,
        block: Dim3::parse(block)?,
    })
}

/// The faulting instruction's function and line, then those that it is inlined into.
fn trigger(text: &str) -> Option<Vec<Frame>> {
    let sentence = regex!(r"^The exception was triggered at PC 0x[0-9a-fA-F]+ *(.*)$");
    let rest = sentence.captures(text)?.get(1)?.as_str();
    let place = regex!(r"\((?<source>[^()]+?:[0-9]+)(?<inlined> in .* inlined from .*)?\)$");
    let Some(found) = place.captures(rest) else {
        return Some(vec![Frame::new(rest, None)]);
    };
    let function = &rest[..found.get_match().start()];
    Some(with_inlining(function, &found))
}

fn backtrace_line(text: &str) -> Option<BacktraceLine> {
    let layout = regex!(concat!(
        r"^(?:#(?<number>[0-9]+) +)?(?:0x[0-9a-fA-F]+ in )?(?<call>.+?)",
        r"(?: at (?<source>(?:[A-Z]:)?[^:]+:[0-9]+)(?<inlined> in .*)?| from (?<module>/\S+))?$"
    ));
    let found = layout.captures(text)?;
    let mut function = group(&found, "call");
    let mut shape = None;
    if let Some(chevrons) = regex!(r"<<<(\([0-9,]+\)),(\([0-9,]+\))>>>").captures(function) {
        shape = launch(&chevrons[1], &chevrons[2]);
        function = &function[..chevrons.get_match().start()];
    } else if let Some(values) =
        regex!(r" \((?:\)|\.\.\.\)|[A-Za-z_][A-Za-z0-9_#@]*=)").find(function)
    {
        function = &function[..values.start()];
    }
    let mut frames = with_inlining(function, &found);
    frames[0].module = found
        .name("module")
        .map(|module| module.as_str().to_owned());
    Some(BacktraceLine {
        is_innermost: matches!(group(&found, "number"), "" | "0"),
        frames,
        launch: shape,
    })
}

/// gdb names the outer function, then the innermost line, then ` in INLINED inlined from FILE:LINE`.
fn with_inlining(function: &str, found: &Captures) -> Vec<Frame> {
    let source = Source::parse(group(found, "source"));
    if let Some(inlined) = group(found, "inlined").strip_prefix(" in ")
        && let Some((inner, call_site)) = inlined.rsplit_once(" inlined from ")
    {
        return vec![
            Frame::new(&symbol::demangle(inner), source),
            Frame::new(function, Source::parse(call_site)),
        ];
    }
    vec![Frame::new(function, source)]
}

/// Whether a frame has its arguments, and so was not wrapped in the middle of them.
fn is_whole(frame: &str) -> bool {
    let balanced =
        |open: char, close: char| frame.matches(open).count() <= frame.matches(close).count();
    let ends_well = frame.ends_with([')', '.'])
        || regex!(r":[0-9]+$| from /\S+$|PC 0x[0-9a-f]+$").is_match(frame);
    ends_well && balanced('(', ')') && balanced('<', '>') && balanced('{', '}')
}
