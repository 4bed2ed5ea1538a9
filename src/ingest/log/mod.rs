//! Text of any kind. One pass serves every format, since one file may mix them all.

mod asserts;
mod ctest;
mod dump_lines;
mod error_lines;
mod error_wording;
mod exceptions;
mod faulthandler;
mod fr_trace;
mod gdb;
mod googletest;
mod julia;
mod launcher_lines;
mod line;
mod location;
mod mentions;
mod nccl_ras;
mod network;
mod parser;
mod pasted_xml;
mod pytest_output;
mod reader;
mod sanitizer;
mod scan;
mod search;
mod symptom_lines;
mod traceback;
mod watchdog_lines;
mod xid;

pub use line::{Line, LineWriter, json_entry, split as split_line};
pub use reader::{LogReader, is_error_line, starts_fault};
pub use xid::parse_xid;
