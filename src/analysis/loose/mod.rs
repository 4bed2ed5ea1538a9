//! Files that the user already has: logs, XML, notebooks and core dumps.

mod accounts;
mod file;
mod reading;
mod runs;
mod units;

pub use file::{LooseFile, Naming};
pub use reading::LooseReading;
