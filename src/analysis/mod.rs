//! From what is on disk to a report. A run ends by calling this, so all of it also works later and elsewhere.
//!
//! Each input becomes `Evidence`. The judge takes all of those, and the report is made of what it decides.

mod account;
mod batch;
mod bundle;
mod expected;
mod explain;
mod hunt;
mod inputs;
mod loose;
mod options;
mod read;
mod rerun;
mod restarts;
mod run;
mod saved_report;
mod series;
mod test_links;
#[cfg(test)]
mod tests;
mod upgrade;

pub use explain::ProbedRun;
pub use hunt::guilty_kernel;
pub use inputs::Inputs;
pub use options::ReadOptions;
pub use read::{job_state, read, read_batch, read_part};
pub use rerun::bisect_command;
pub use restarts::{apply_search, read_process, tests_of_job};
pub use run::is_pytest;
pub use saved_report::read_baseline;
