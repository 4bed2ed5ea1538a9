//! A job's Python and its packages, read from files so that nothing is imported.

mod interpreter;
mod packages;

pub use interpreter::{active, behind, of_process, prefix_of, site_folders};
pub use packages::describe;
