//! Readers that turn a file of any supported kind into a stream of records.

mod compression;
pub mod core;
mod decorations;
mod export;
mod facts;
mod input;
mod join;
pub mod limits;
mod log;
mod notebook;
mod peeked;
mod pickle;
pub mod printed_steps;
pub mod probe;
mod recorder_dump;
pub mod steps;
mod test_journal;
#[cfg(test)]
mod tests;
mod unreadable;
mod wording;
pub mod xml;

pub use compression::ExpansionLimit;
pub use facts::{Facts, FatalStack, MentionedMachine, ProcessDeath, Records, SeenSymptom};
pub use input::{Content, Input};
pub use join::Joined;
pub use log::{Line, LineWriter, is_error_line, parse_xid, split_line, starts_fault};
pub use test_journal::{AccountSource, TestAccount, read_test_journal};
