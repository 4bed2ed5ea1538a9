//! The tables under `profiles/`, embedded in the binary and parsed on first use.

mod advice;
mod circumstance;
mod errors;
mod gpus;
mod harmless;
mod index_rules;
mod launchers;
mod libraries;
mod option_syntax;
mod python_parts;
mod sanitizer_bugs;
mod sanitizer_flags;
mod stacks;
mod suspect;
mod symptoms;
mod table;
mod tool_messages;
mod xids;

pub use advice::*;
pub use circumstance::*;
pub use errors::*;
pub use gpus::*;
pub use harmless::*;
pub use index_rules::*;
pub use launchers::*;
pub use libraries::*;
pub use option_syntax::*;
pub use python_parts::*;
pub use sanitizer_bugs::*;
pub use sanitizer_flags::*;
pub use stacks::*;
pub use suspect::*;
pub use symptoms::*;
pub(crate) use table::table;
pub use tool_messages::*;
pub use xids::*;
