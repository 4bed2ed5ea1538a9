//! Searching logs of any size for what they say of the words in a report.
//!
//! A secret that one line names may stand with no name in an error. Only such a secret matters, so only
//! the lines that share an odd word with the report need a closer look.

use super::values::odd_pieces;
use aho_corasick::AhoCorasick;
use anyhow::Result;
use memchr::{memchr, memrchr};
use std::collections::BTreeSet;
use std::io::{BufRead, BufReader, Read};

const BLOCK: u64 = 1 << 20;

/// The words of a text that could be parts of secrets.
pub struct OddWords(AhoCorasick);

impl OddWords {
    pub fn of(text: &str) -> Result<OddWords> {
        let words: BTreeSet<&str> = odd_pieces(text).collect();
        Ok(OddWords(AhoCorasick::new(words)?))
    }

    /// Gives each line that has one of the words, under the line above, which may hold its name. If the log's start
    /// has one, that is given whole, since settings there can span many lines.
    pub fn search(&self, log: impl Read, mut take: impl FnMut(&str)) {
        if self.0.patterns_len() == 0 {
            return;
        }
        let mut log = BufReader::new(log);
        let mut block = Vec::new();
        loop {
            let kept = block.len();
            // What comes after an error is not in the report either.
            let read = log.by_ref().take(BLOCK).read_to_end(&mut block);
            let read = read.and_then(|_| log.by_ref().take(BLOCK).read_until(b'\n', &mut block));
            if kept == 0 && self.0.is_match(&block) {
                take(&String::from_utf8_lossy(&block));
            } else {
                self.search_block(&block, kept, &mut take);
            }
            if read.is_err() || block.len() == kept {
                return;
            }
            let last_line = start_of_line(&block, block.len() - 1);
            block.drain(..last_line.max(block.len().saturating_sub(BLOCK as usize)));
        }
    }

    fn search_block(&self, block: &[u8], mut from: usize, take: &mut impl FnMut(&str)) {
        while let Some(found) = self.0.find(&block[from..]) {
            let at = from + found.start();
            let above = start_of_line(block, start_of_line(block, at).saturating_sub(1));
            from = memchr(b'\n', &block[at..]).map_or(block.len(), |end| at + end);
            take(&String::from_utf8_lossy(&block[above..from]));
        }
    }
}

fn start_of_line(bytes: &[u8], at: usize) -> usize {
    memrchr(b'\n', &bytes[..at]).map_or(0, |end| end + 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_and_the_one_above_are_found_wherever_a_block_ends() {
        let words = OddWords::of("no access for q7Zk2Rw9Lx4T at 0x7f41c2600100").unwrap();
        for shift in 0..24 {
            let filler = "x".repeat(BLOCK as usize - shift);
            let log = format!("{filler}\napi_key:\n  q7Zk2Rw9Lx4T\nend\naccess at 0x7f41c2600100");
            let mut found = Vec::new();
            words.search(log.as_bytes(), |lines| found.push(lines.to_owned()));
            assert_eq!(found.len(), 1, "{shift}");
            assert!(found[0].contains("api_key:\n  q7Zk2Rw9Lx4T"), "{shift}");
        }
    }
}
