//! Every limit on input. Each is well above what a real tool writes.

use crate::base::text::thousands;
use crate::model::{MOST_SITES, Note, NoteCode};

/// A longer line is read in pieces.
pub const LINE: usize = 256 << 10;
pub const XML_DEPTH: usize = 64;
/// One XML record, tag or text.
pub const XML_RECORD: usize = 4 << 20;
/// XML that is pasted inside a log.
pub const EMBEDDED_XML: usize = 16 << 20;
pub const FRAMES: usize = 256;
/// Further lines that are kept with one record.
pub const DETAILS: usize = 8;
pub const FINDINGS: usize = 1000;
/// Notes, snapshots and the like from one file.
pub const NOTES: usize = 100;
/// Processes whose lines are told apart in one log.
pub const WRITERS: usize = 4096;
/// The watchdog prints about three for each rank.
pub const WATCHDOG_LINES: usize = 100_000;
/// A notebook, a report or an export, which is read whole.
pub const JSON: u64 = 256 << 20;
/// A compressed file or an archive may expand to this much, plus `EXPANSION` times its own size.
pub const UNPACKED: u64 = 1 << 30;
pub const EXPANSION: u64 = 100;
/// More tests than any suite runs in one process. A longer log is not a suite's.
pub const TESTS: usize = 500_000;

/// A limit past which reading goes on, with something left out. A report names each one that was reached.
#[derive(Clone, Copy)]
pub enum InputLimit {
    Frames,
    Details,
    Sites,
    Notes,
    Writers,
    WatchdogLines,
    GpuEvents,
    Tests,
    EmbeddedXml,
}

impl InputLimit {
    /// The note on this limit, if `count` has come to it.
    pub fn reached_by(self, count: usize) -> Option<Note> {
        let (most, message) = match self {
            Self::Frames => (
                FRAMES,
                "a stack reached the limit of {} frames, and any outer ones are left out",
            ),
            Self::Details => (
                DETAILS,
                "a record reached the limit of {} lines of detail, and any more are left out",
            ),
            Self::Sites => (
                MOST_SITES,
                "a finding reached the limit of {} source lines, and any more are not listed",
            ),
            Self::Notes => (
                NOTES,
                "the input reached the limit of {} notes, stacks or commands of one kind, and any more are left out",
            ),
            Self::Writers => (
                WRITERS,
                "a log reached the limit of {} processes, and any more are not told apart",
            ),
            Self::WatchdogLines => (
                WATCHDOG_LINES,
                "the input reached the limit of {} lines from NCCL's watchdog, and any more are left out",
            ),
            Self::GpuEvents => (
                FINDINGS,
                "the kernel log reached the limit of {} events, and only the latest are listed",
            ),
            Self::Tests => (
                TESTS,
                "a process reached the limit of {} tests, and any more are left out",
            ),
            Self::EmbeddedXml => (
                EMBEDDED_XML,
                "XML inside a log reached the limit of {} bytes, and the rest of it is skipped",
            ),
        };
        let note = || {
            Note::new(
                NoteCode::InputLimit,
                message.replace("{}", &thousands(most as u64)),
            )
        };
        (count >= most).then(note)
    }
}
