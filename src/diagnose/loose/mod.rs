//! Files that the user already has: logs, XML, notebooks and core dumps.

mod file;
mod reading;
mod runs;

pub use file::{LooseFile, Naming};
pub use reading::LooseReading;
