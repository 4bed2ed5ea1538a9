//! Shortening a log or XML file by dropping its repeats.

use crate::ingest::{self, limits};
use std::collections::{HashMap, VecDeque};
use std::hash::{DefaultHasher, Hasher};
use std::io::{self, BufRead, BufReader, Read};

/// How much of one file to keep.
#[derive(Clone, Copy)]
pub struct Allowance {
    /// Of records or lines that differ only in their numbers.
    pub repeats: u32,
    pub bytes: usize,
}

struct Kept {
    allowance: Allowance,
    head: Vec<u8>,
    tail: VecDeque<Vec<u8>>,
    tail_bytes: usize,
    shapes: HashMap<u64, u32>,
    dropped: u64,
}

impl Kept {
    fn add(&mut self, block: Vec<u8>) {
        let mut shape = DefaultHasher::new();
        shape.write(
            &block
                .iter()
                .copied()
                .filter(|byte| !byte.is_ascii_hexdigit())
                .collect::<Vec<u8>>(),
        );
        let has_room = self.shapes.len() < 1 << 20;
        let seen = if has_room {
            Some(self.shapes.entry(shape.finish()).or_default())
        } else {
            self.shapes.get_mut(&shape.finish())
        };
        let seen = seen.map_or(1, |seen| {
            std::mem::replace(seen, seen.saturating_add(1)).saturating_add(1)
        });
        let Allowance { repeats, bytes } = self.allowance;
        // Half of the room is for the start, a quarter for errors of a new shape, and a quarter for the end.
        let is_new_error = || {
            seen == 1
                && (block.trim_ascii_start().starts_with(b"<record")
                    || ingest::is_error_line(&block))
        };
        let after = self.head.len() + block.len();
        if (seen <= repeats && after <= bytes / 2) || (after <= bytes / 4 * 3 && is_new_error()) {
            // Everything held back came before this, and would now be out of order.
            self.dropped += std::mem::take(&mut self.tail_bytes) as u64;
            self.tail.clear();
            return self.head.extend(block);
        }
        self.tail_bytes += block.len();
        self.tail.push_back(block);
        while let Some(oldest) = self
            .tail
            .pop_front_if(|_| self.tail_bytes > (bytes / 4).min(64 << 10))
        {
            (self.tail_bytes, self.dropped) = (
                self.tail_bytes - oldest.len(),
                self.dropped + oldest.len() as u64,
            );
        }
    }
}

/// What is kept of `input`, and how many bytes were dropped. A record is kept or dropped whole.
pub fn trim(input: impl Read, allowance: Allowance) -> io::Result<(Vec<u8>, u64)> {
    let mut kept = Kept {
        allowance,
        head: Vec::new(),
        tail: VecDeque::new(),
        tail_bytes: 0,
        shapes: HashMap::new(),
        dropped: 0,
    };
    let (mut input, mut block, mut line, mut in_record) =
        (BufReader::new(input), Vec::new(), Vec::new(), false);
    while input
        .by_ref()
        .take(limits::XML_RECORD as u64)
        .read_until(b'\n', &mut line)?
        > 0
    {
        let is_body = line.starts_with(b"=========  ") || line.trim_ascii() == b"=========";
        if !block.is_empty() && (!(in_record || is_body) || block.len() > limits::XML_RECORD) {
            kept.add(std::mem::take(&mut block));
        }
        in_record =
            (in_record || line.trim_ascii() == b"<record>") && line.trim_ascii() != b"</record>";
        block.append(&mut line);
    }
    kept.add(block);
    kept.head.extend(kept.tail.into_iter().flatten());
    Ok((kept.head, kept.dropped))
}
