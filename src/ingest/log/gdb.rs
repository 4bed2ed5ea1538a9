//! What cuda-gdb prints at a stop, live or from a core dump.

use super::Found;
use super::line::{Line, Stream};
use crate::ingest::{limits, wording};
use crate::model::{Address, Dim3, Frame, Kind, Launch, Origin, Record, Snapshot, Source, symbol};
use crate::text::regex;

/// A stop's lines are followed until this many in a row were not the debugger's.
const PATIENCE: u32 = 60;

#[derive(Default)]
struct Stop {
    /// Set once there is a GPU exception.
    record: Option<Record>,
    /// The signal of a stop that is not one.
    signal: Option<String>,
    said_exception: bool,
    said_signal: bool,
    /// The faulting instruction's function and line, then those that it is inlined into.
    trigger: Vec<Frame>,
    frames: Vec<Frame>,
    focus: Option<(Dim3, Dim3)>,
    launch: Option<Launch>,
    /// From the memory checker that cuda-gdb had before CUDA 12.
    address: Option<Address>,
    running: Vec<Snapshot>,
}

#[derive(Default)]
pub struct Parser {
    stop: Stop,
    stream: Stream,
    /// A frame that the terminal may have wrapped.
    pending: String,
    /// The next line may be the frame of the stop, which has no number.
    frame_follows: bool,
    in_kernel_table: bool,
    patience: u32,
}

impl Parser {
    pub fn is_following(&self) -> bool {
        self.patience > 0
    }

    /// Returns whether the line was cuda-gdb's.
    pub fn read(&mut self, line: &Line, found: &mut Found) -> bool {
        let is_ours = self.opening(line, found)
            || (self.is_following()
                && line.stream() == self.stream
                && self.continuation(line.text()));
        if is_ours {
            self.patience = PATIENCE;
        } else if self.is_following() {
            self.patience -= 1;
            if self.patience == 0 {
                self.end(found);
            }
        }
        is_ours
    }

    fn opening(&mut self, line: &Line, found: &mut Found) -> bool {
        let text = line.text();
        if let Some((_, rest)) = text.split_once("Illegal access to address ") {
            self.stop.address = regex!("0x[0-9a-fA-F]+")
                .find(rest)
                .and_then(|address| Address::parse(address.as_str()));
            self.stream = line.stream();
            return true;
        }
        if ![
            "CUDA Exception",
            "received signal ",
            "CUDA kernel ",
            "Invocation",
        ]
        .iter()
        .any(|words| text.contains(words))
        {
            return false;
        }
        let exception = text.split_once("CUDA Exception: ").map(|(_, name)| name);
        let signal =
            regex!(r#"(?:Program|Thread [0-9.]+(?: ".*")?) received signal ([A-Z_0-9]+), ([^.]*)"#)
                .captures(text);
        let focus = regex!(
            r"\[(?:Current focus set|Switching focus) to CUDA kernel .*block (\([0-9,]+\)), thread (\([0-9,]+\))"
        )
        .captures(text);
        let is_table =
            text.contains("Kernel ") && text.contains("GridDim") && text.contains("Invocation");
        if exception.is_none() && signal.is_none() && focus.is_none() && !is_table {
            return false;
        }
        self.flush_frame();
        if line.stream() != self.stream
            || (exception.is_some() && self.stop.said_exception)
            || (signal.is_some() && self.stop.said_signal)
        {
            self.end(found);
        }
        let stop = &mut self.stop;
        stop.said_exception |= exception.is_some();
        stop.said_signal |= signal.is_some();
        let gpu_signal = signal
            .as_ref()
            .filter(|signal| signal[1].starts_with("CUDA_EXCEPTION"))
            .map(|signal| &signal[2]);
        if let Some(name) = exception.or(gpu_signal) {
            let record = Record::new(
                Origin::CudaGdb,
                wording::exception_kind(name).unwrap_or(Kind::HardwareException),
                name,
            );
            stop.record.get_or_insert(Record {
                rank: line.rank,
                offset: line.offset,
                ..record
            });
        } else if let Some(signal) = &signal {
            stop.signal = Some(signal[1].to_owned());
        }
        // A later focus, after frames, is the user looking around.
        if let Some(focus) = focus.filter(|_| stop.focus.is_none() || stop.frames.is_empty()) {
            stop.focus = Dim3::parse(&focus[1]).zip(Dim3::parse(&focus[2]));
        }
        (self.stream, self.in_kernel_table, self.frame_follows) =
            (line.stream(), is_table, !is_table && exception.is_none());
        true
    }

    fn continuation(&mut self, text: &str) -> bool {
        let trimmed = text.trim();
        if self.in_kernel_table {
            let row = regex!(r"(\([0-9,]+\)) +(\([0-9,]+\)) +(.+)$").captures(trimmed);
            self.in_kernel_table = row.is_some();
            if let Some(row) = row {
                let launch = Dim3::parse(&row[1])
                    .zip(Dim3::parse(&row[2]))
                    .map(|(grid, block)| Launch { grid, block });
                self.stop
                    .running
                    .extend((self.stop.running.len() < limits::NOTES).then(|| Snapshot {
                        kernel: symbol::kernel(&row[3]),
                        launch,
                        ..Snapshot::default()
                    }));
                return true;
            }
        }
        let numbered = regex!(r"^#[0-9]+ ").is_match(trimmed);
        let ends_frame = regex!(r"^(?:$|\(cuda-gdb\)|\[(?:New|Thread|Switching|Inferior|Detaching)|```|[0-9]+(?:\t| {2})|No |Warning|warning)").is_match(trimmed);
        // A frame is whole once it has its arguments, unless its place is wrapped onto the next line.
        let continues = !self.pending.is_empty()
            && !ends_frame
            && (text.starts_with("   ") || !is_whole(&self.pending));
        if numbered
            || trimmed.starts_with("The exception was triggered")
            || (self.frame_follows && !ends_frame && trimmed.contains('(')
                || trimmed.starts_with("0x") && self.frame_follows)
        {
            self.flush_frame();
            self.pending = trimmed.to_owned();
        } else if continues && self.pending.len() < limits::LINE {
            self.pending.extend([
                if text.starts_with(' ') || self.pending.ends_with(',') {
                    " "
                } else {
                    ""
                },
                trimmed,
            ]);
            return true;
        } else {
            self.flush_frame();
            self.frame_follows &= trimmed.starts_with('[');
            return false;
        }
        self.frame_follows = false;
        true
    }

    fn flush_frame(&mut self) {
        let text = std::mem::take(&mut self.pending);
        let stop = &mut self.stop;
        if let Some(found) = regex!(r"^The exception was triggered at PC 0x[0-9a-fA-F]+ *(.*)$").captures(&text) {
            let place = regex!(r"\(([^()]+?:[0-9]+)( in .* inlined from .*)?\)$").captures(&found[1]);
            let function =
                place.as_ref().and_then(|place| place.get(0)).map_or(&found[1], |place| &found[1][..place.start()]);
            let inlined = place.as_ref().and_then(|place| place.get(2)).map_or("", |inlined| inlined.as_str());
            stop.trigger = with_inlining(function, place.as_ref().and_then(|place| Source::parse(&place[1])), inlined);
        } else if let Some(found) = regex!(
            r"^(?:#([0-9]+) +)?(?:0x[0-9a-fA-F]+ in )?(.+?)(?: at ((?:[A-Z]:)?[^:]+:[0-9]+)( in .*)?| from (/\S+))?$"
        )
        .captures(&text)
        {
            if found.get(1).is_none_or(|number| number.as_str() == "0") {
                stop.frames.clear();
            }
            let shape = regex!(r"<<<(\([0-9,]+\)),(\([0-9,]+\))>>>").captures(&found[2]);
            stop.launch = stop.launch.or(shape
                .as_ref()
                .and_then(|shape| Some(Launch { grid: Dim3::parse(&shape[1])?, block: Dim3::parse(&shape[2])? })));
            let end =
                shape.and_then(|shape| shape.get(0)).map(|shape| shape.start()).or_else(|| arguments_start(&found[2]));
            let group = |index: usize| found.get(index).map_or("", |group| group.as_str());
            let mut frames =
                with_inlining(&found[2][..end.unwrap_or(found[2].len())], Source::parse(group(3)), group(4));
            frames[0].module = found.get(5).map(|module| module.as_str().to_owned());
            stop.frames.extend(frames.into_iter().take(limits::FRAMES.saturating_sub(stop.frames.len())));
        }
    }

    pub fn end(&mut self, found: &mut Found) {
        self.flush_frame();
        let Stop {
            record,
            signal,
            trigger,
            frames,
            focus,
            launch,
            address,
            running,
            ..
        } = std::mem::take(&mut self.stop);
        let rank = self.stream.0;
        let Some(mut record) = record else {
            let host_stop = signal.map(|signal| Snapshot {
                signal: Some(signal),
                stack: frames,
                ..Snapshot::default()
            });
            return host_stop
                .into_iter()
                .chain(running)
                .for_each(|snapshot| found.facts.snapshot(Snapshot { rank, ..snapshot }));
        };
        (record.block, record.thread, record.launch) = (
            focus.map(|focus| focus.0),
            focus.map(|focus| focus.1),
            launch,
        );
        record.address = address;
        // The warp runs on past the fault, so frame 0 counts only where the exception's own line says less.
        let named = trigger.last().is_some_and(|frame| frame.function.is_some());
        record.source = trigger.first().and_then(|frame| frame.source.clone());
        if record.source.is_none() && frames.iter().any(|frame| frame.source.is_some()) {
            record.details.push(
                "The line is where the warp stopped, which can be a little past the faulting instruction.".into(),
            );
        }
        let outer = frames
            .iter()
            .rposition(|frame| frame.function.is_some())
            .filter(|at| *at > 0);
        record.kernel = match (outer, named) {
            (Some(at), _) => frames[at].function.clone(),
            (None, true) => trigger.last().and_then(|frame| frame.function.clone()),
            // Only a kernel's frame has a launch shape; a lone frame without one may be any device function.
            (None, false) => launch.is_none().then(String::new),
        };
        record.device_stack =
            if frames.is_empty() || (named && outer.is_none() && record.source.is_some()) {
                trigger
            } else {
                frames
            };
        found.push(record);
    }
}

fn is_whole(frame: &str) -> bool {
    let balanced =
        |open: char, close: char| frame.matches(open).count() <= frame.matches(close).count();
    let ends_well = frame.ends_with([')', '.'])
        || regex!(r":[0-9]+$| from /\S+$|PC 0x[0-9a-f]+$").is_match(frame);
    ends_well && balanced('(', ')') && balanced('<', '>') && balanced('{', '}')
}

/// Where the argument values of `name (a=1, b=2)` start.
fn arguments_start(frame: &str) -> Option<usize> {
    regex!(r" \((?:\)|\.\.\.\)|[A-Za-z_][A-Za-z0-9_#@]*=)")
        .find(frame)
        .map(|found| found.start())
}

/// gdb names the outer function, then ` in INLINED inlined from FILE:LINE`.
fn with_inlining(function: &str, source: Option<Source>, inlined: &str) -> Vec<Frame> {
    match inlined
        .strip_prefix(" in ")
        .and_then(|rest| rest.rsplit_once(" inlined from "))
    {
        Some((inner, call_site)) => {
            vec![
                Frame::new(&symbol::demangle(inner), source),
                Frame::new(function, Source::parse(call_site)),
            ]
        }
        None => vec![Frame::new(function, source)],
    }
}
