//! Recognising a launch command, and getting in front of each of its ranks.
//!
//! `walk` goes through a command from the outermost launcher inwards. For each launcher in `profiles/launchers.toml`
//! it calls the function for that launcher's hook style, which says where the words of the ranks start.

mod container;
mod hook_styles;
mod invocation;
mod line;
mod options;
mod raw_command;
mod recognised;
mod refuse;
#[cfg(test)]
mod tests;
mod walk;

pub use container::{ContainerCommand, Mount};
pub use line::{LOCAL_RANK_ARGUMENT, Word};
pub use raw_command::with_prefix;
pub use recognised::{LauncherSize, Recognised, WORKER_VARIABLE, place};
pub use walk::{recognise, with_interpreter};
