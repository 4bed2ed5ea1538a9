//! Finding the few lines of a log that matter, without splitting the rest into lines.

use super::search::PhraseSearch;
use crate::ingest::limits;
use memchr::{memchr, memrchr};
use std::io::{ErrorKind, Read};

/// How much stays in the buffer behind a line, for the traceback above an error.
const HISTORY: usize = 32 << 10;
/// The buffer starts small, since a run folder has thousands of tiny logs.
const SMALLEST_READ: usize = 4 << 10;
const LARGEST_READ: usize = 128 << 10;
/// The kernel copies a file into the buffer several times faster when both are at the same place in a page.
const PAGE: usize = 4096;
/// The pieces of an overlong line overlap by this much, so that a cut splits no message.
const OVERLAP: usize = 512;

#[derive(Clone, Copy)]
pub enum WantedLine<'a> {
    Next,
    WithPhrase(&'a PhraseSearch),
}

pub struct ScannedLine<'a> {
    pub line: &'a [u8],
    pub before: &'a [u8],
    pub offset: u64,
}

pub struct Scanner {
    input: Box<dyn Read>,
    buffer: Vec<u8>,
    /// `position..whole` holds whole lines that are still to be scanned, and `whole..filled` the start of another.
    position: usize,
    whole: usize,
    filled: usize,
    /// Where the file's bytes start in the buffer.
    first: usize,
    /// The file offset of `filled`.
    bytes_read: u64,
    overlap: usize,
    at_end: bool,
    pub cut_lines: bool,
    pub error: Option<std::io::Error>,
}

impl Scanner {
    pub fn new(input: Box<dyn Read>) -> Self {
        Scanner {
            input,
            buffer: Vec::new(),
            position: 0,
            whole: 0,
            filled: 0,
            first: 0,
            bytes_read: 0,
            overlap: 0,
            at_end: false,
            cut_lines: false,
            error: None,
        }
    }

    pub fn offset(&self) -> u64 {
        self.offset_of(self.position)
    }

    fn offset_of(&self, at: usize) -> u64 {
        self.bytes_read - (self.filled - at) as u64
    }

    pub fn next_line(&mut self, wanted: WantedLine) -> Option<ScannedLine<'_>> {
        loop {
            if self.position == self.whole && !self.refill() {
                return None;
            }
            let found = match wanted {
                WantedLine::Next => Some(0),
                WantedLine::WithPhrase(search) => {
                    search.find(&self.buffer[self.position..self.whole])
                }
            };
            match found {
                Some(at) => return Some(self.take_line_around(self.position + at)),
                None => self.position = self.whole,
            }
        }
    }

    fn take_line_around(&mut self, at: usize) -> ScannedLine<'_> {
        let start = match memrchr(b'\n', &self.buffer[self.position..at]) {
            Some(newline) => self.position + newline + 1,
            None => self.position,
        };
        let end = match memchr(b'\n', &self.buffer[at..self.whole]) {
            Some(newline) => at + newline,
            None => self.whole,
        };
        self.position = (end + 1).min(self.whole);
        ScannedLine {
            line: &self.buffer[start..end],
            before: &self.buffer[start.saturating_sub(HISTORY).max(self.first)..start],
            offset: self.offset_of(start),
        }
    }

    /// Reads on until there is something to scan, and returns whether there is.
    fn refill(&mut self) -> bool {
        self.position -= std::mem::take(&mut self.overlap);
        while !self.at_end {
            self.make_room();
            let new_bytes = self.filled;
            self.read_more();
            if let Some(newline) = memrchr(b'\n', &self.buffer[new_bytes..self.filled]) {
                self.whole = new_bytes + newline + 1;
                return true;
            }
            if self.filled - self.position > limits::LINE {
                self.cut_long_line();
                return true;
            }
        }
        self.whole = self.filled;
        self.position < self.whole
    }

    fn read_more(&mut self) {
        match self.input.read(&mut self.buffer[self.filled..]) {
            Ok(0) => self.at_end = true,
            Ok(length) => {
                self.filled += length;
                self.bytes_read += length as u64;
            }
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(error) => {
                self.at_end = true;
                self.error = Some(error);
            }
        }
    }

    /// A progress bar is one endless line, but each of its updates ends in a carriage return, where a cut loses nothing.
    fn cut_long_line(&mut self) {
        if let Some(update_end) = memrchr(b'\r', &self.buffer[self.position..self.filled]) {
            self.whole = self.position + update_end + 1;
        } else {
            self.whole = self.filled;
            self.overlap = OVERLAP;
            self.cut_lines = true;
        }
    }

    fn make_room(&mut self) {
        if self.buffer.len() - self.filled >= SMALLEST_READ {
            return;
        }
        let kept = self.position.saturating_sub(HISTORY).max(self.first)..self.filled;
        let room = (self.buffer.len() * 4).clamp(2 * SMALLEST_READ, LARGEST_READ);
        let needed = PAGE + kept.len() + room;
        if self.buffer.len() < needed {
            self.buffer.resize(needed, 0);
        }
        let kept_offset = self.offset_of(kept.start) as usize;
        self.first = kept_offset.wrapping_sub(self.buffer.as_ptr().addr()) % PAGE;
        self.position = self.first + (self.position - kept.start);
        self.filled = self.first + kept.len();
        self.buffer.copy_within(kept, self.first);
    }
}
