//! What the Python probe left in a rank's folder. `docs/explain.md` describes the files.

mod call;
mod process;

pub use call::*;
pub use process::*;
