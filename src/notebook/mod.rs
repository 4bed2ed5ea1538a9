//! Jupyter notebooks: running one, and telling which cell a line of a stack is in.

mod cells;
mod document;
pub mod kernel;
pub mod run;

pub use cells::KnownCells;
pub use document::{NotebookFile, is_notebook};
