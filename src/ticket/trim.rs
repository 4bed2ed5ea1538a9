//! Shortening a log or XML file by dropping its repeats, and then its middle.

use crate::ingest::{self, limits};
use std::collections::{HashMap, VecDeque};
use std::hash::{DefaultHasher, Hasher};
use std::io::{self, BufRead, BufReader, Read};

const MOST_SHAPES: usize = 1 << 20;
const LONGEST_TAIL: usize = 64 << 10;

/// How much of one file to keep.
#[derive(Clone, Copy)]
pub struct Allowance {
    /// Of records or lines that differ only in their numbers.
    pub repeats: u32,
    pub bytes: usize,
}

pub struct Trimmed {
    pub kept: Vec<u8>,
    pub dropped_bytes: u64,
    /// Why the file could not be read to its end.
    pub failure: Option<io::Error>,
}

/// A record is kept or dropped whole.
pub fn trim(input: impl Read, allowance: Allowance) -> Trimmed {
    let mut trimmer = Trimmer::new(allowance);
    let mut input = BufReader::new(input);
    let mut block = Vec::new();
    let mut line = Vec::new();
    let mut in_xml_record = false;
    let failure = loop {
        let mut limited = input.by_ref().take(limits::XML_RECORD as u64);
        match limited.read_until(b'\n', &mut line) {
            Ok(0) => break None,
            Ok(_) => {}
            Err(error) => break Some(error),
        }
        let continues_block = in_xml_record || continues_text_record(&line);
        if !block.is_empty() && (!continues_block || block.len() > limits::XML_RECORD) {
            trimmer.add(std::mem::take(&mut block));
        }
        match line.trim_ascii() {
            b"<record>" => in_xml_record = true,
            b"</record>" => in_xml_record = false,
            _ => {}
        }
        block.append(&mut line);
    };
    trimmer.add(block);
    let mut kept = trimmer.head;
    kept.extend(trimmer.tail.into_iter().flatten());
    Trimmed {
        kept,
        dropped_bytes: trimmer.dropped_bytes,
        failure,
    }
}

fn continues_text_record(line: &[u8]) -> bool {
    line.starts_with(b"=========  ") || line.trim_ascii() == b"========="
}

/// The same for two blocks that differ only in their numbers.
pub fn shape_of(block: &[u8]) -> u64 {
    let mut without_numbers = block.to_vec();
    without_numbers.retain(|byte| !byte.is_ascii_hexdigit());
    let mut hasher = DefaultHasher::new();
    hasher.write(&without_numbers);
    hasher.finish()
}

struct Trimmer {
    allowance: Allowance,
    head: Vec<u8>,
    /// The latest blocks that had no room in the head. They stay if they turn out to be the end.
    tail: VecDeque<Vec<u8>>,
    tail_bytes: usize,
    times_seen: HashMap<u64, u32>,
    dropped_bytes: u64,
}

impl Trimmer {
    fn new(allowance: Allowance) -> Self {
        Trimmer {
            allowance,
            head: Vec::new(),
            tail: VecDeque::new(),
            tail_bytes: 0,
            times_seen: HashMap::new(),
            dropped_bytes: 0,
        }
    }

    /// Half of the room is for the start, a quarter for errors of a new shape, and a quarter for the end.
    fn add(&mut self, block: Vec<u8>) {
        let times = self.count(&block);
        let Allowance { repeats, bytes } = self.allowance;
        let size_with_it = self.head.len() + block.len();
        let fits_at_start = times <= repeats && size_with_it <= bytes / 2;
        if fits_at_start || (times == 1 && size_with_it <= bytes / 4 * 3 && is_error(&block)) {
            // Everything held back came before this, and would now be out of order.
            self.shorten_tail_to(0);
            self.head.extend(block);
        } else {
            self.tail_bytes += block.len();
            self.tail.push_back(block);
            self.shorten_tail_to(LONGEST_TAIL.min(bytes / 4));
        }
    }

    /// How many blocks of this one's shape there have been, with it.
    fn count(&mut self, block: &[u8]) -> u32 {
        let shape = shape_of(block);
        if self.times_seen.len() >= MOST_SHAPES && !self.times_seen.contains_key(&shape) {
            return 1;
        }
        let times = self.times_seen.entry(shape).or_default();
        *times = times.saturating_add(1);
        *times
    }

    fn shorten_tail_to(&mut self, bytes: usize) {
        while self.tail_bytes > bytes
            && let Some(oldest) = self.tail.pop_front()
        {
            self.tail_bytes -= oldest.len();
            self.dropped_bytes += oldest.len() as u64;
        }
    }
}

fn is_error(block: &[u8]) -> bool {
    block.trim_ascii_start().starts_with(b"<record") || ingest::is_error_line(block)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_log_keeps_its_start_its_end_and_an_error_in_its_middle() {
        let steps = |numbers: std::ops::Range<u32>| -> String {
            numbers.map(|step| format!("step {step}\n")).collect()
        };
        let log = steps(0..500) + "CUDA error: misaligned address\n" + &steps(500..1000);
        let allowance = Allowance {
            repeats: 2,
            bytes: 100,
        };
        let trimmed = trim(log.as_bytes(), allowance);
        let kept = "step 0\nstep 1\nCUDA error: misaligned address\nstep 998\nstep 999\n";
        assert_eq!(String::from_utf8(trimmed.kept).unwrap(), kept);
        assert_eq!(trimmed.dropped_bytes as usize, log.len() - kept.len());
    }
}
