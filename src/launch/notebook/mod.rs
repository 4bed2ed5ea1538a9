//! Jupyter notebooks: running one as a job, and the kernel that checks each cell.

pub mod kernel;
pub mod run;

pub use run::{NotebookFile, is_notebook};
