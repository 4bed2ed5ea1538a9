//! Jupyter notebooks: running one, and telling which cell a line of a stack is in.

pub mod kernel;
pub mod run;

pub use crate::diagnose::cells::KnownCells;
pub use run::{NotebookFile, is_notebook};
