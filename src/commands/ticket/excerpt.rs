//! The part of a job's output that a maintainer asks for: the traceback, its error, and the lines before it.

use super::bundle::shape_of;
use crate::base::text::printable;
use crate::ingest;
use crate::ingest::{Line, LineWriter};
use crate::knowledge::is_cutriages_own;
use std::collections::VecDeque;
use std::io::{BufRead, BufReader, Read};

const TRACEBACK_START: &str = "Traceback (most recent call last):";
const LINES_BEFORE: usize = 15;
/// PyTorch adds several lines of advice to its error.
const MOST_ERROR_LINES: usize = 10;
const MOST_TRACEBACK_LINES: usize = 2000;
const LONGEST_LINE: u64 = 64 << 10;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Excerpt {
    /// The last lines before the traceback. Without one, the lines up to the GPU error or the end.
    pub output: Vec<String>,
    /// With the error's text.
    pub traceback: Vec<String>,
    /// How many of its last lines are that text.
    pub error_lines: usize,
    pub shows_gpu_error: bool,
}

impl Excerpt {
    pub fn title_of_output(&self) -> &'static str {
        if self.shows_gpu_error && self.traceback.is_empty() {
            "The output up to the error"
        } else if self.traceback.is_empty() {
            "The last output"
        } else {
            "The last output before the traceback"
        }
    }
}

/// The first traceback that ends in a GPU error. Failing that, the first one after a GPU error,
/// then the GPU error itself, and then the way that the output ends.
pub fn of(output: impl Read) -> Excerpt {
    let mut reader = ExcerptReader::default();
    let mut output = BufReader::new(output);
    let mut bytes = Vec::new();
    while let Ok(1..) = output
        .by_ref()
        .take(LONGEST_LINE)
        .read_until(b'\n', &mut bytes)
    {
        let line = String::from_utf8_lossy(&bytes);
        // Of a progress bar, only the last state was left on the screen.
        let visible = line.trim_end().rsplit('\r').next().unwrap_or_default();
        reader.add(&printable(visible));
        if reader.is_done() {
            break;
        }
        bytes.clear();
    }
    reader.finish()
}

/// A traceback that is being read.
struct OpenTraceback {
    writer: LineWriter,
    excerpt: Excerpt,
    /// The latest frame is one of cutriage's own, which says nothing about the bug.
    is_in_our_frame: bool,
}

#[derive(Default)]
struct ExcerptReader {
    recent: VecDeque<String>,
    /// How many lines like the last of `recent` were left out.
    repeats: usize,
    open: Option<OpenTraceback>,
    at_first_gpu_error: Option<Excerpt>,
    best_traceback: Option<Excerpt>,
    /// `best_traceback` came after the first GPU error, and so may follow from it.
    best_follows_error: bool,
}

impl ExcerptReader {
    fn is_done(&self) -> bool {
        self.best_traceback
            .as_ref()
            .is_some_and(|best| best.shows_gpu_error)
    }

    fn add(&mut self, text: &str) {
        // Reading a line's prefixes is slow, and only a traceback needs them.
        if self.open.is_none() && !text.contains(TRACEBACK_START) {
            return self.remember(text);
        }
        for line in ingest::split_line(text.as_bytes(), 0) {
            if self.open.as_mut().is_some_and(|open| open.takes(&line)) {
                continue;
            }
            self.close_traceback();
            if line.whole.contains(TRACEBACK_START) {
                self.open_traceback(line);
            } else {
                self.remember(&line.whole);
            }
        }
    }

    fn remember(&mut self, line: &str) {
        // The sanitizer's records are in the ticket already.
        if line.trim().is_empty() || line.starts_with("========= ") || line == "=========" {
            return;
        }
        let is_gpu_error = ingest::is_error_line(line.as_bytes());
        // One failed assert prints a line for each of thousands of threads.
        let is_like = |last: &String| shape_of(last.as_bytes()) == shape_of(line.as_bytes());
        if is_gpu_error && self.recent.back().is_some_and(is_like) {
            self.repeats += 1;
            return;
        }
        self.note_repeats();
        self.push_recent(line.to_owned());
        if is_gpu_error && self.at_first_gpu_error.is_none() {
            self.at_first_gpu_error = Some(Excerpt {
                shows_gpu_error: true,
                ..self.so_far()
            });
        }
    }

    fn note_repeats(&mut self) {
        if self.repeats > 0 {
            let lines = crate::base::text::count(std::mem::take(&mut self.repeats), "more line");
            self.push_recent(format!("... and {lines} like that one ..."));
        }
    }

    fn push_recent(&mut self, line: String) {
        if self.recent.len() == LINES_BEFORE {
            self.recent.pop_front();
        }
        self.recent.push_back(line);
    }

    fn so_far(&mut self) -> Excerpt {
        self.note_repeats();
        Excerpt {
            output: self.recent.iter().cloned().collect(),
            ..Excerpt::default()
        }
    }

    fn open_traceback(&mut self, mut line: Line) {
        // A progress bar that was not finished can stand in front.
        if !line.text().trim_start().starts_with(TRACEBACK_START)
            && let Some(start) = line.whole.find(TRACEBACK_START)
        {
            self.remember(line.whole.drain(..start).as_str());
        }
        let mut excerpt = self.so_far();
        excerpt.traceback.push(line.whole);
        self.open = Some(OpenTraceback {
            writer: line.writer,
            excerpt,
            is_in_our_frame: false,
        });
    }

    fn close_traceback(&mut self) {
        let Some(OpenTraceback { excerpt, .. }) = self.open.take() else {
            return;
        };
        if !self.is_done() && (excerpt.shows_gpu_error || !self.best_follows_error) {
            self.best_follows_error = self.at_first_gpu_error.is_some();
            self.best_traceback = Some(excerpt);
        }
    }

    fn finish(mut self) -> Excerpt {
        self.close_traceback();
        if !self.is_done()
            && !self.best_follows_error
            && let Some(at_error) = self.at_first_gpu_error.take()
        {
            return at_error;
        }
        match self.best_traceback.take() {
            Some(traceback) => traceback,
            None => self.so_far(),
        }
    }
}

impl OpenTraceback {
    /// Whether the traceback goes on. Another rank's line in its middle is passed over.
    fn takes(&mut self, line: &Line) -> bool {
        if !self.writer.is_unknown() && line.writer != self.writer {
            return self.excerpt.error_lines == 0;
        }
        let own = line.text();
        let is_full = self.excerpt.error_lines == MOST_ERROR_LINES
            || self.excerpt.traceback.len() == MOST_TRACEBACK_LINES;
        if is_full
            || (self.excerpt.error_lines > 0 && (own.is_empty() || own.contains(TRACEBACK_START)))
        {
            return false;
        }
        // Frames are indented, and the first line that is not is the error.
        if self.excerpt.error_lines > 0 || !(own.is_empty() || own.starts_with(' ')) {
            self.excerpt.error_lines += 1;
            self.excerpt.shows_gpu_error |= ingest::is_error_line(own.as_bytes());
            self.is_in_our_frame = false;
        } else if own.trim_start().starts_with("File \"") {
            self.is_in_our_frame = is_cutriages_own(own);
        }
        if !self.is_in_our_frame {
            self.excerpt.traceback.push(line.whole.clone());
        }
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const GPU_ERROR: &str = "RuntimeError: CUDA error: an illegal memory access was encountered";

    fn traceback(error: &str) -> String {
        format!("{TRACEBACK_START}\n  File \"t.py\", line 1, in <module>\n{error}\n\n")
    }

    #[test]
    fn the_traceback_of_the_gpu_error_is_chosen_over_those_around_it() {
        let log = traceback("ImportError: x")
            + "step 1\n"
            + &traceback(GPU_ERROR)
            + &traceback("ChildFailedError");
        let excerpt = of(log.as_bytes());
        assert_eq!(excerpt.output, ["step 1"]);
        assert_eq!(
            excerpt.traceback.join("\n"),
            traceback(GPU_ERROR).trim_end()
        );
    }

    #[test]
    fn a_traceback_from_before_the_gpu_error_is_not_blamed() {
        let log = traceback("ImportError: x") + "CUDA error: misaligned address\nbye\n";
        let excerpt = of(log.as_bytes());
        assert_eq!(excerpt.output, ["CUDA error: misaligned address"]);
        assert!(excerpt.traceback.is_empty());
    }

    #[test]
    fn our_own_frames_are_left_out_with_their_code() {
        let ours = "  File \"/o/.python-0.2.0/cutriage_probe/recorder.py\", line 7, in run\n    function(*args)\n    ^^^^\n";
        let theirs = "  File \"t.py\", line 1, in <module>\n    step()\n";
        let log = format!("{TRACEBACK_START}\n{ours}{theirs}{ours}{GPU_ERROR}");
        assert_eq!(
            of(log.as_bytes()).traceback.join("\n"),
            format!("{TRACEBACK_START}\n{theirs}{GPU_ERROR}")
        );
    }

    #[test]
    fn another_ranks_lines_are_left_out_of_a_traceback() {
        let log = format!(
            " 5%|# | 1/20 [00:01<00:09][rank1]: {TRACEBACK_START}\n[rank0]: step 2\n[rank1]:   File \"t.py\"\n[rank1]: {GPU_ERROR}\n"
        );
        let own =
            [TRACEBACK_START, "  File \"t.py\"", GPU_ERROR].map(|line| format!("[rank1]: {line}"));
        assert_eq!(of(log.as_bytes()).traceback, own);
    }

    #[test]
    fn a_traceback_with_a_time_before_each_line_is_quoted_whole() {
        let mut lines = Vec::new();
        for (second, line) in traceback(GPU_ERROR).trim_end().lines().enumerate() {
            lines.push(format!("2030-01-05T04:12:0{second}Z {line}"));
        }
        assert_eq!(of(lines.join("\n").as_bytes()).traceback, lines);
    }

    #[test]
    fn progress_bars_and_repeated_asserts_do_not_crowd_out_the_output() {
        let assert = |thread| {
            format!("k.cu:1: k: block: [0,0,0], thread: [{thread},0,0] Assertion `i` failed.\n")
        };
        let log = "1%\r2%\r3%\n".to_owned()
            + &(0..100).map(assert).collect::<String>()
            + &traceback(GPU_ERROR);
        assert_eq!(
            of(log.as_bytes()).output,
            [
                "3%",
                assert(0).trim_end(),
                "... and 99 more lines like that one ..."
            ]
        );
    }
}
