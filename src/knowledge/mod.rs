//! The tables under `profiles/`, embedded in the binary and parsed on first use.

mod advice;
mod endings;
mod errors;
mod gpus;
mod launchers;
mod libraries;
mod probe;
mod retry;
mod sanitizer;
mod sanitizer_bugs;
mod servers;
mod stacks;
mod switches;
pub mod table;
mod xids;

pub use advice::*;
pub use endings::*;
pub use errors::*;
pub use gpus::*;
pub use launchers::*;
pub use libraries::*;
pub use probe::*;
pub use retry::*;
pub use sanitizer::*;
pub use sanitizer_bugs::*;
pub use servers::*;
pub use stacks::*;
pub use switches::*;
pub(crate) use table::table;
pub use xids::*;
