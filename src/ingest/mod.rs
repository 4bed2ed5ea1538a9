//! Readers that turn a file of any supported kind into a stream of records.

pub mod core;
mod decode;
mod facts;
mod input;
mod join;
pub mod limits;
mod log;
mod notebook;
mod pickle;
pub mod probe;
mod recorder_dump;
mod test_account;
mod test_journal;
mod unreadable;
mod wording;
pub mod xml;
mod xml_then_log;

pub use facts::{Facts, MentionedMachine, Records, SeenSymptom};
pub use input::{Content, Input};
pub use join::Joined;
pub use log::{Line, LineWriter, is_error_line, parse_xid, split_line, starts_fault};
pub use test_account::{AccountSource, TestAccount};
pub use test_journal::read_test_journal;

#[cfg(test)]
mod tests;
