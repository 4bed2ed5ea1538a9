//! Run folders: each rank's evidence, and what the supervisor saw.

mod banner;
mod cache;

mod ending;
mod evidence;
mod failure;
mod folder;
mod hang;
mod inner_ranks;
mod launches;
mod ranks;
mod report;
mod summary;
mod test_results;
mod workers;

pub use folder::RunFolder;
pub use launches::group_by_job;
pub use report::{RunRequest, place_findings, read};
pub use test_results::is_pytest;
