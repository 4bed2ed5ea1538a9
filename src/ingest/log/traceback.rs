//! The Python traceback above an error line.

use super::line::{Line, LinesAbove};
use super::location;
use crate::base::text::regex;
use crate::ingest::limits;
use crate::knowledge::users_frame;
use crate::model::Frame;

/// IPython shows this many lines of code for a frame, at the most.
const CODE_LINES: usize = 16;
/// The standard form shows fewer, so an error further down than this is not that traceback's.
const STANDARD_GAP: usize = 6;
/// Other ranks' lines count too.
const LINES_SEARCHED: usize = 2000;

pub const HEADING: &str = "Traceback (most recent";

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
    frames_above(error, above, frame)
}

/// See `Record::frame_for_id`.
pub fn frame_for_id(error: &Line, above: LinesAbove) -> Option<Frame> {
    let with_faulthandlers = |text: &str, arrow| {
        let form = regex!(r#"File "(?P<file>[^"]+)", line (?P<line>[0-9]+) in (?P<function>\S+)"#);
        match form.captures(text) {
            Some(found) => Some(location::captured_frame(
                &found,
                found["line"].parse().ok()?,
            )),
            None => frame(text, arrow),
        }
    };
    users_frame(&frames_above(error, above, with_faulthandlers).frames).cloned()
}

fn frames_above(
    error: &Line,
    above: LinesAbove,
    frame: fn(&str, Option<u32>) -> Option<Frame>,
) -> PlaceAbove {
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

/// A frame as Python itself prints it. faulthandler's, which have no second comma, are no part of a traceback.
pub fn standard_frame(text: &str) -> Option<Frame> {
    let form = regex!(
        r#"File "(?P<file>[^"]+)", line (?P<line>[0-9]+)(?:(?P<comma>,)? in (?P<function>\S+))?"#
    );
    let found = form.captures(text)?;
    if found.name("function").is_some() && found.name("comma").is_none() {
        return None;
    }
    Some(location::captured_frame(
        &found,
        found["line"].parse().ok()?,
    ))
}

/// `arrow` is the marked line below it, which old IPython gives in place of a number.
fn frame(text: &str, arrow: Option<u32>) -> Option<Frame> {
    if let Some(frame) = standard_frame(text) {
        return Some(frame);
    }
    let forms = [
        regex!(r"^\s*File (?P<file>[^ :]+):(?P<line>[0-9]+)(?:, in (?P<function>[^ (]+))?"),
        regex!(
            r"^\s*(?P<file>Cell In ?\[[0-9]+\]), line (?P<line>[0-9]+)(?:, in (?P<function>[^ (]+))?"
        ),
        regex!(r"^(?P<file>[^ :]+\.py):(?P<line>[0-9]+): in (?P<function>\S+)$"),
        // Copied from Colab, the path is a Markdown link.
        regex!(concat!(
            r"^\[?(?P<file>[^ :]+\.py|<ipython-input[^>]*>)(?:\]\([^)]*\))?",
            r" in (?P<function><cell line: [0-9]+>|[^ (]+)"
        )),
    ];
    let found = forms.iter().find_map(|form| form.captures(text))?;
    let line = match found.name("line") {
        Some(line) => line.as_str().parse().ok()?,
        None => arrow?,
    };
    Some(location::captured_frame(&found, line))
}
