//! Finding the few lines of a log that matter, without splitting the rest into lines.

use super::needles;
use crate::ingest::limits;
use memchr::{memchr, memrchr};
use std::io::{ErrorKind, Read};

/// How much stays in the buffer behind a line, for the traceback above an error.
const HISTORY: usize = 32 << 10;
const CHUNK: usize = 256 << 10;
/// The pieces of an overlong line overlap by this much, so that a cut splits no message.
const OVERLAP: usize = 512;

pub struct Hit<'a> {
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
    /// The file offset of the buffer's first byte.
    base: u64,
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
            base: 0,
            overlap: 0,
            at_end: false,
            cut_lines: false,
            error: None,
        }
    }

    pub fn offset(&self) -> u64 {
        self.base + self.position as u64
    }

    /// The next line that holds a needle or, with `every_line`, simply the next line.
    pub fn next_line(&mut self, every_line: bool) -> Option<Hit<'_>> {
        loop {
            if self.position == self.whole && !self.refill() {
                return None;
            }
            let unread = &self.buffer[self.position..self.whole];
            let Some(at) = (if every_line {
                Some(0)
            } else {
                needles::find(unread)
            }) else {
                self.position = self.whole;
                continue;
            };
            let start =
                self.position + memrchr(b'\n', &unread[..at]).map_or(0, |newline| newline + 1);
            let end = memchr(b'\n', &unread[at..])
                .map_or(self.whole, |newline| self.position + at + newline);
            self.position = (end + 1).min(self.whole);
            return Some(Hit {
                line: &self.buffer[start..end],
                before: &self.buffer[start.saturating_sub(HISTORY)..start],
                offset: self.base + start as u64,
            });
        }
    }

    fn refill(&mut self) -> bool {
        self.position -= std::mem::take(&mut self.overlap);
        while !self.at_end {
            let read_from = self.make_room();
            match self.input.read(&mut self.buffer[read_from..]) {
                Ok(0) => self.at_end = true,
                Ok(length) => self.filled += length,
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => (self.at_end, self.error) = (true, Some(error)),
            }
            let pending = &self.buffer[self.position..self.filled];
            if let Some(newline) = memrchr(b'\n', &self.buffer[read_from..self.filled]) {
                self.whole = read_from + newline + 1;
                return true;
            } else if pending.len() > limits::LINE {
                // A progress bar is one endless line, but each of its updates ends in a carriage return.
                let update = memrchr(b'\r', pending).map(|at| self.position + at + 1);
                self.whole = update.unwrap_or(self.filled);
                self.overlap = if update.is_some() { 0 } else { OVERLAP };
                self.cut_lines |= update.is_none();
                return true;
            }
        }
        self.whole = self.filled;
        self.position < self.whole
    }

    /// Returns where the free space starts. The buffer starts small, since a run folder has thousands of tiny logs.
    fn make_room(&mut self) -> usize {
        if self.buffer.len() - self.filled < 4096 {
            let dropped = self.position.saturating_sub(HISTORY);
            self.buffer.copy_within(dropped..self.filled, 0);
            (self.position, self.filled, self.base) = (
                self.position - dropped,
                self.filled - dropped,
                self.base + dropped as u64,
            );
            self.buffer
                .resize(self.filled + (self.buffer.len() * 4).clamp(8192, CHUNK), 0);
        }
        self.filled
    }
}
