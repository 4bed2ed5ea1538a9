//! What the Python probe left in a rank's folder. `docs/explain.md` describes the files.

mod call;
mod overrun;
mod process;

pub use call::*;
pub use overrun::*;
pub use process::*;
