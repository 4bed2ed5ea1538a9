//! What the Python probe left in a rank's folder. `docs/explain.md` describes the files.

mod call;
mod notes;
mod process;

pub use call::*;
pub use notes::*;
pub use process::*;
