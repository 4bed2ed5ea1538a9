//! The Python traceback above an error line.

use super::line::Line;
use crate::ingest::limits;
use crate::model::{Frame, Source};
use crate::text::regex;

/// IPython shows this many lines of code for a frame, at the most.
const CODE_LINES: usize = 16;
/// The standard form shows fewer, so an error further down than this is not that traceback's.
const STANDARD_GAP: usize = 6;
/// Other ranks' lines count too.
const LINES_SEARCHED: usize = 2000;

/// The frames, innermost first, and the rank that a logger put on the traceback's first line.
/// `earlier` runs upwards from `error`.
pub fn above(error: &Line, earlier: impl Iterator<Item = Line>) -> (Vec<Frame>, Option<u32>) {
    let (mut frames, mut gap, mut arrow) = (Vec::new(), 0, None);
    // A logger puts its prefix only on the first line of a message.
    let is_header = |line: &Line| {
        error.stream() == (None, None) && line.whole.contains("Traceback (most recent")
    };
    for line in earlier
        .take(LINES_SEARCHED)
        .filter(|line| line.stream() == error.stream() || is_header(line))
    {
        let text = line.text();
        if let Some(found) = regex!(r"^\s*-+> *([0-9]+) ").captures(text) {
            arrow = found[1].parse().ok();
        }
        match frame(text, arrow) {
            Some(_) if frames.is_empty() && gap > STANDARD_GAP && text.contains("File \"") => break,
            Some(frame) => {
                frames.push(frame);
                (gap, arrow) = (0, None);
            }
            None => gap += 1,
        }
        if text.contains("Traceback (most recent") {
            let rank = line.any_rank().filter(|_| !frames.is_empty());
            return (frames, rank);
        } else if gap > CODE_LINES || frames.len() == limits::FRAMES {
            break;
        }
    }
    (frames, None)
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
    let line = found
        .name("line")
        .and_then(|line| line.as_str().parse().ok())
        .or(arrow)?;
    Some(Frame::new(
        found
            .name("function")
            .map_or("", |function| function.as_str()),
        Some(Source {
            file: found["file"].to_owned(),
            line,
        }),
    ))
}
