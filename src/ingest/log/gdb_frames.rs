//! A frame as cuda-gdb prints it.

use crate::model::{Dim3, Frame, Launch, Source, symbol};
use crate::text::regex;
use regex::Captures;

/// One line of a backtrace.
pub struct BacktraceLine {
    /// It is frame 0, or the frame of a stop, which has no number.
    pub is_innermost: bool,
    /// Two where a function is inlined, the innermost first.
    pub frames: Vec<Frame>,
    /// Only a kernel's frame has one.
    pub launch: Option<Launch>,
}

fn group<'a>(found: &Captures<'a>, name: &str) -> &'a str {
    found.name(name).map_or("", |group| group.as_str())
}

pub fn launch(grid: &str, block: &str) -> Option<Launch> {
    Some(Launch {
        grid: Dim3::parse(grid)?,
        block: Dim3::parse(block)?,
    })
}

/// The faulting instruction's function and line, then those that it is inlined into.
pub fn trigger(text: &str) -> Option<Vec<Frame>> {
    let sentence = regex!(r"^The exception was triggered at PC 0x[0-9a-fA-F]+ *(.*)$");
    let rest = sentence.captures(text)?.get(1)?.as_str();
    let place = regex!(r"\((?<source>[^()]+?:[0-9]+)(?<inlined> in .* inlined from .*)?\)$");
    let Some(found) = place.captures(rest) else {
        return Some(vec![Frame::new(rest, None)]);
    };
    let function = &rest[..found.get_match().start()];
    Some(with_inlining(function, &found))
}

pub fn backtrace_line(text: &str) -> Option<BacktraceLine> {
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
pub fn is_whole(frame: &str) -> bool {
    let balanced =
        |open: char, close: char| frame.matches(open).count() <= frame.matches(close).count();
    let ends_well = frame.ends_with([')', '.'])
        || regex!(r":[0-9]+$| from /\S+$|PC 0x[0-9a-f]+$").is_match(frame);
    ends_well && balanced('(', ')') && balanced('<', '>') && balanced('{', '}')
}
