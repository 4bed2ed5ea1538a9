//! Run folders: each rank's evidence, and what the supervisor saw.

mod ending;
mod evidence;
mod failure;
mod folder;
mod in_flight;
mod inner_ranks;
mod lost_files;
mod ranks;
mod report;
mod test_results;
mod traffic;
mod workers;

pub use folder::{RunFolder, group_by_job};
pub use report::{RunRequest, place_findings, read};
pub use test_results::is_pytest;
