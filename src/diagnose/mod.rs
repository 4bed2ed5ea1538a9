//! From records to `Evidence`: findings, hangs, operations, tests and gaps. Each kind of folder has its reader here.

mod account;
pub mod batch;
pub mod blame;
mod cells;
pub mod expected;
pub mod explain;
pub mod hang;
pub mod hunt;
pub mod isolate;
pub mod loose;
pub mod options;
mod other_attempts;
mod restarts;
pub mod run;
mod series;
mod test_links;
pub mod triage;

pub use explain::ProbedRun;
pub use hunt::guilty_kernel;
pub use options::ReadOptions;
pub use restarts::{apply_search, read_process, tests_of_job};
pub use run::is_pytest;
pub use test_links::bisect_command;
