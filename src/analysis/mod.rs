//! From what is on disk to a report. A run ends by calling this, so all of it also works later and elsewhere.
//!
//! Each input becomes `Evidence`. The judge takes all of those, and the report is made of what it decides.

mod archive;
mod inputs;
mod read;
mod saved_report;
#[cfg(test)]
mod tests;

pub use inputs::Inputs;
pub use read::{job_state, read, read_batch, read_part};
pub use saved_report::read_baseline;
