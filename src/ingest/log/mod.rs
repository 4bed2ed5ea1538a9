//! Text of any kind. One pass serves every format, since one file may mix them all.

mod after_error;
mod asserts;
mod commands;
mod dump_lines;
mod error_lines;
mod error_wording;
mod exceptions;
mod gdb;
mod gdb_frames;
mod googletest;
mod julia;
mod launcher_blame;
mod line;
mod location;
mod machine;
mod parser;
mod parsers;
mod pasted_xml;
mod prose;
mod pytest_output;
mod quick;
mod reader;
mod sanitizer;
mod sanitizer_record;
mod sanitizer_totals;
mod sanitizer_usage;
mod scan;
mod search;
mod symptom_lines;
mod traceback;
mod watchdog_lines;
mod xid;
mod xid_line;

pub use quick::{is_error_line, starts_fault};
pub use reader::LogReader;
pub use xid_line::parse as parse_xid;
