//! Finding the few lines of a log that matter, without splitting the rest into lines.

use super::search::PhraseSearch;
use crate::ingest::limits;
use memchr::{memchr, memrchr};
use std::io;
use std::io::{ErrorKind, Read};
use std::ops::Range;
use std::sync::LazyLock;
use std::sync::mpsc::{Receiver, Sender, channel};

/// How much stays in the buffer behind a line, for the traceback above an error.
const HISTORY: usize = 32 << 10;
/// The buffer starts small, since a run folder has thousands of tiny logs.
const SMALLEST_READ: usize = 4 << 10;
const LARGEST_READ: usize = 128 << 10;
/// The kernel copies a file into the buffer several times faster when both are at the same place in a page.
const PAGE: usize = 4096;
/// A log that goes on past this is worth a thread of its own.
const READ_AHEAD_AFTER: u64 = 4 << 20;
/// The pieces of an overlong line overlap by this much, so that a cut splits no message.
const OVERLAP: usize = 512;

/// Each chunk has this much room in front, so that its reader can put the end of the last one there.
const HEADROOM: usize = 64 << 10;
/// Waking the other thread costs more than searching a smaller chunk.
const CHUNK: usize = 1 << 20;
const CHUNKS_AHEAD: usize = 2;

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
    input: Box<dyn Read + Send>,
    /// Once this is set, it has the input.
    ahead: Option<ReadAhead>,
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
    pub error: Option<io::Error>,
}

impl Scanner {
    pub fn new(input: Box<dyn Read + Send>) -> Self {
        Scanner {
            input,
            ahead: None,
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
            let read_before = self.bytes_read;
            if let Err(error) = self.read_more() {
                self.at_end = true;
                self.error = Some(error);
            }
            let new_bytes = self.filled - (self.bytes_read - read_before) as usize;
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

    fn read_more(&mut self) -> io::Result<()> {
        if self.ahead.is_none() && self.bytes_read >= READ_AHEAD_AFTER && *HAS_SECOND_CORE {
            let input = std::mem::replace(&mut self.input, Box::new(io::empty()));
            self.ahead = Some(ReadAhead::start(input)?);
        }
        let Some(ahead) = self.ahead.take() else {
            return self.read_directly();
        };
        match ahead.next_chunk()? {
            Some(chunk) => ahead.give_back(self.take_chunk(chunk)),
            None => self.at_end = true,
        }
        self.ahead = Some(ahead);
        Ok(())
    }

    fn read_directly(&mut self) -> io::Result<()> {
        self.make_room();
        match self.input.read(&mut self.buffer[self.filled..]) {
            Ok(0) => self.at_end = true,
            Ok(length) => {
                self.filled += length;
                self.bytes_read += length as u64;
            }
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
        Ok(())
    }

    /// Makes the chunk's buffer ours, with the bytes that we still need in front. Returns the old buffer.
    fn take_chunk(&mut self, mut chunk: Chunk) -> Vec<u8> {
        let kept = self.still_needed();
        let length = chunk.end - HEADROOM;
        let first = HEADROOM.saturating_sub(kept.len());
        // The chunk's own bytes move only if a long line does not fit in front of them.
        let kept_bytes = self.buffer[kept.clone()].iter().copied();
        chunk.buffer.splice(first..HEADROOM, kept_bytes);
        self.first = first;
        self.position = first + (self.position - kept.start);
        self.filled = first + kept.len() + length;
        self.bytes_read += length as u64;
        std::mem::replace(&mut self.buffer, chunk.buffer)
    }

    fn still_needed(&self) -> Range<usize> {
        self.position.saturating_sub(HISTORY).max(self.first)..self.filled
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
        let kept = self.still_needed();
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

/// On one core a second thread is slower, since its chunks do not stay in the cache.
static HAS_SECOND_CORE: LazyLock<bool> =
    LazyLock::new(|| std::thread::available_parallelism().is_ok_and(|cores| cores.get() > 1));

struct Chunk {
    /// The log's bytes are in `HEADROOM..end`.
    buffer: Vec<u8>,
    end: usize,
}

struct ReadAhead {
    chunks: Receiver<io::Result<Option<Chunk>>>,
    spare_buffers: Sender<Vec<u8>>,
}

impl ReadAhead {
    /// The thread ends with the input, or once this is dropped.
    fn start(input: Box<dyn Read + Send>) -> io::Result<ReadAhead> {
        let (chunk_sender, chunks) = channel();
        let (spare_buffers, spare_receiver) = channel();
        std::thread::Builder::new()
            .spawn(move || read_chunks(input, &spare_receiver, &chunk_sender))?;
        let ahead = ReadAhead {
            chunks,
            spare_buffers,
        };
        for _ in 0..CHUNKS_AHEAD {
            ahead.give_back(Vec::new());
        }
        Ok(ahead)
    }

    /// Nothing once the input has ended. The caller must give a buffer back for each chunk.
    fn next_chunk(&self) -> io::Result<Option<Chunk>> {
        match self.chunks.recv() {
            Ok(next) => next,
            // A thread that died must not pass for the end of the log.
            Err(_) => Err(io::Error::other("the thread that read it stopped")),
        }
    }

    fn give_back(&self, buffer: Vec<u8>) {
        // After the end of the input, nobody needs it.
        let _ = self.spare_buffers.send(buffer);
    }
}

fn read_chunks(
    mut input: Box<dyn Read + Send>,
    spare_buffers: &Receiver<Vec<u8>>,
    chunks: &Sender<io::Result<Option<Chunk>>>,
) {
    for mut buffer in spare_buffers {
        buffer.resize(HEADROOM + CHUNK, 0);
        let mut end = HEADROOM;
        let outcome = fill(&mut input, &mut buffer, &mut end);
        let is_last = end < buffer.len();
        let _ = chunks.send(Ok(Some(Chunk { buffer, end })));
        if is_last {
            let _ = chunks.send(outcome.map(|()| None));
            return;
        }
    }
}

/// `end` is right even after an error, so that what came before that is still searched.
fn fill(input: &mut dyn Read, buffer: &mut [u8], end: &mut usize) -> io::Result<()> {
    while *end < buffer.len() {
        match input.read(&mut buffer[*end..]) {
            Ok(0) => break,
            Ok(length) => *end += length,
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::io::Cursor;

    /// Numbered lines of many lengths, some longer than a chunk's headroom, well past the start of reading ahead.
    fn long_log() -> Vec<u8> {
        let mut log = Vec::new();
        for number in 0..6000 {
            let padding = if number % 90 == 0 {
                100_000
            } else {
                number % 700
            };
            log.extend(format!("{number} {}\n", ".".repeat(padding)).bytes());
        }
        assert!(log.len() as u64 > 2 * READ_AHEAD_AFTER);
        log
    }

    #[test]
    fn every_line_of_a_long_log_comes_whole_with_its_offset_and_history() {
        let log = long_log();
        let mut scanner = Scanner::new(Box::new(Cursor::new(log.clone())));
        let mut start: usize = 0;
        for expected in log.split_inclusive(|byte| *byte == b'\n') {
            let scanned = scanner.next_line(WantedLine::Next).unwrap();
            assert_eq!(scanned.offset, start as u64);
            assert!(scanned.line == &expected[..expected.len() - 1]);
            assert!(scanned.before == &log[start.saturating_sub(HISTORY)..start]);
            start += expected.len();
        }
        assert!(scanner.next_line(WantedLine::Next).is_none());
        assert!(scanner.error.is_none() && !scanner.cut_lines);
    }

    struct PanickingDecoder;

    impl Read for PanickingDecoder {
        fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
            panic!("a bug in a decoder")
        }
    }

    #[test]
    fn a_reading_thread_that_dies_is_not_the_end_of_the_log() {
        let ahead = ReadAhead::start(Box::new(PanickingDecoder)).unwrap();
        assert!(ahead.next_chunk().is_err());
    }

    struct FailingDisk;

    impl Read for FailingDisk {
        fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
            Err(io::Error::other("the disk failed"))
        }
    }

    #[test]
    fn an_error_late_in_a_long_log_is_kept_and_so_is_every_line_before_it() {
        let mut scanner = Scanner::new(Box::new(Cursor::new(long_log()).chain(FailingDisk)));
        let mut lines = 0;
        while scanner.next_line(WantedLine::Next).is_some() {
            lines += 1;
        }
        assert_eq!(lines, 6000);
        assert_eq!(scanner.error.unwrap().to_string(), "the disk failed");
    }
}
