//! Every limit on input. Each is well above what a real tool writes.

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
/// A notebook or report, which is read whole.
pub const JSON: u64 = 256 << 20;
/// gzip may expand to this much, plus `EXPANSION` times its own size.
pub const UNPACKED: u64 = 1 << 30;
pub const EXPANSION: u64 = 100;
