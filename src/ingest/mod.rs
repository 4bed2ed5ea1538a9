//! Readers that turn a file of any supported kind into a stream of records.

pub mod core;
mod input;
mod join;
mod log;
mod notebook;
mod wording;
pub mod xml;

pub use input::{Content, Input};
pub use join::Joined;
pub use log::{is_error_line, parse_xid, starts_fault};

use crate::knowledge::Symptom;
use crate::model::{CountedError, Note, Record, Snapshot, extend_unique};

/// Every limit on input. Each is well above what a real tool writes.
pub mod limits {
    /// A longer line is read in pieces.
    pub const LINE: usize = 256 << 10;
    pub const XML_DEPTH: usize = 64;
    /// One XML record, tag or text.
    pub const XML_RECORD: usize = 4 << 20;
    /// XML that is pasted inside a log.
    pub const EMBEDDED_XML: usize = 16 << 20;
    pub const FRAMES: usize = 256;
    pub const FINDINGS: usize = 1000;
    /// Notes, snapshots and the like from one file.
    pub const NOTES: usize = 100;
    /// A notebook or report, which is read whole.
    pub const JSON: u64 = 256 << 20;
    /// gzip may expand to this much, plus `EXPANSION` times its own size.
    pub const UNPACKED: u64 = 1 << 30;
    pub const EXPANSION: u64 = 100;
}

pub trait Records {
    fn next_record(&mut self) -> Option<Record>;
    /// Meaningful once the records have run out.
    fn finish(self: Box<Self>) -> Facts;
}

/// What a file says besides its records.
#[derive(Debug, Default)]
pub struct Facts {
    /// How many sanitizers started, and how many gave their summary.
    pub banners: u32,
    pub summaries: u32,
    /// The same by rank, where the lines say.
    pub started_ranks: Vec<u32>,
    pub finished_ranks: Vec<u32>,
    /// The sanitizer's own count.
    pub total: Option<u64>,
    pub unprinted: u64,
    pub text_records: u64,
    pub xml_records: u64,
    /// Whether the XML, if there was any, reached its end.
    pub xml_whole: Option<bool>,
    /// Reasons why something went unchecked or unread.
    pub problems: Vec<Note>,
    pub warnings: Vec<Note>,
    pub symptoms: Vec<(&'static Symptom, CountedError)>,
    /// The rank that the launcher says failed first, and how far to trust that.
    pub blamed: Option<(u8, u32)>,
    pub snapshots: Vec<Snapshot>,
    /// Core dumps that the driver says it wrote.
    pub dumps: Vec<String>,
    /// The launch command, or its start, as far as the log shows it.
    pub command: Vec<String>,
}

impl Facts {
    fn problem(&mut self, note: Note, rank: Option<u32>) {
        if self.problems.len() < limits::NOTES {
            note.add_to(&mut self.problems, rank);
        }
    }

    fn warning(&mut self, note: Note) {
        if self.warnings.len() < limits::NOTES {
            note.add_to(&mut self.warnings, None);
        }
    }

    fn snapshot(&mut self, snapshot: Snapshot) {
        if self.snapshots.len() < limits::NOTES {
            self.snapshots.push(snapshot);
        }
    }

    fn blame(&mut self, trust: u8, rank: u32) {
        if self.blamed.is_none_or(|(best, _)| trust > best) {
            self.blamed = Some((trust, rank));
        }
    }

    pub fn has_sanitizer_output(&self) -> bool {
        self.banners + self.summaries > 0 || self.text_records > 0 || self.xml_whole.is_some()
    }

    pub fn absorb(&mut self, other: Facts) {
        self.banners += other.banners;
        self.summaries += other.summaries;
        extend_unique(&mut self.started_ranks, other.started_ranks);
        extend_unique(&mut self.finished_ranks, other.finished_ranks);
        self.total = self
            .total
            .into_iter()
            .chain(other.total)
            .reduce(u64::saturating_add);
        self.unprinted = self.unprinted.saturating_add(other.unprinted);
        self.text_records += other.text_records;
        self.xml_records += other.xml_records;
        self.xml_whole = self
            .xml_whole
            .into_iter()
            .chain(other.xml_whole)
            .reduce(|a, b| a && b);
        other
            .problems
            .into_iter()
            .for_each(|note| self.problem(note, None));
        other
            .warnings
            .into_iter()
            .for_each(|note| self.warning(note));
        other
            .snapshots
            .into_iter()
            .for_each(|snapshot| self.snapshot(snapshot));
        other
            .blamed
            .into_iter()
            .for_each(|(trust, rank)| self.blame(trust, rank));
        self.symptoms.extend(other.symptoms);
        self.dumps.extend(other.dumps);
        if other.command.len() > self.command.len() {
            self.command = other.command;
        }
    }
}

#[cfg(test)]
mod tests;
