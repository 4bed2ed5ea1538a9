//! Following what a tool adds to its log.

use crate::{ingest, os};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::time::SystemTime;

const LONGEST_READ: u64 = 4 << 20;
/// A line longer than this is passed without waiting for its end.
const LONGEST_LINE: usize = 1 << 20;

pub struct LogTail {
    pub path: PathBuf,
    offset: u64,
}

impl LogTail {
    pub fn new(path: PathBuf) -> Self {
        LogTail { path, offset: 0 }
    }

    /// When the log gained a fault, if it has since the last call.
    pub fn new_fault(&mut self) -> Option<f64> {
        let file = std::fs::File::open(&self.path).ok()?;
        let about = file.metadata().ok()?;
        if about.len() == self.offset {
            return None;
        }
        if about.len() < self.offset {
            self.offset = 0;
        }
        let mut bytes = vec![0; (about.len() - self.offset).min(LONGEST_READ) as usize];
        let length = file.read_at(&mut bytes, self.offset).ok()?;
        let whole_lines = match memchr::memrchr(b'\n', &bytes[..length]) {
            Some(line_end) => line_end + 1,
            None if length > LONGEST_LINE => length,
            None => 0,
        };
        self.offset += whole_lines as u64;
        if !ingest::starts_fault(&bytes[..whole_lines]) {
            return None;
        }
        let written = about.modified().unwrap_or(SystemTime::now());
        Some(os::epoch_seconds(written))
    }
}
