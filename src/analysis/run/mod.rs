//! Run folders: each rank's evidence, and what the supervisor saw.

mod ending;
mod evidence;
mod failure;
mod folder;
mod launches;
mod ranks;
mod report;
mod summary;

pub use launches::group_by_job;
pub use report::{RunRequest, read};
