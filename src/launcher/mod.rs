//! Recognising a launch command, and getting in front of each of its ranks.
//!
//! `walk` goes through a command from the outermost launcher inwards. For each launcher in `profiles/launchers.toml`
//! it calls the file for that launcher's hook style, which says where the words of the ranks start.

mod before_program;
mod container;
mod instead_of_script;
mod invocation;
mod line;
mod options;
mod place;
mod prefix;
mod python_exec;
mod raw_command;
mod recognised;
mod refuse;
mod script;
mod size;
mod takeover;
mod walk;

pub use container::{ContainerCommand, Mount};
pub use line::{LOCAL_RANK_ARGUMENT, Word};
pub use place::{WORKER_VARIABLE, place};
pub use raw_command::with_prefix;
pub use recognised::{LauncherSize, Recognised};
pub use script::with_interpreter;
pub use walk::recognise;

#[cfg(test)]
mod tests;
