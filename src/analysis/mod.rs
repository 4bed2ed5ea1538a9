//! From what is on disk to a report. A run ends by calling this, so all of it also works later and elsewhere.
//!
//! Each input becomes a report of its own, `conclude` judges each by itself, and `merge` joins them.

mod account;
mod batch;
mod bundle;
mod commands;
mod conclude;
mod expected;
mod explain;
mod hunt;
mod inputs;
mod loose;
mod merge;
mod options;
mod read;
mod rerun;
mod restarts;
mod run;
mod saved_report;
mod shards;
mod test_links;
#[cfg(test)]
mod tests;
mod timeline;
mod upgrade;

pub use explain::ProbedRun;
pub use hunt::guilty_kernel;
pub use inputs::Inputs;
pub use options::ReadOptions;
pub use read::{job_state, read, read_batch, read_part};
pub use restarts::{apply_search, read_process, tests_of_job};
pub use run::is_pytest;
pub use saved_report::read_baseline;
