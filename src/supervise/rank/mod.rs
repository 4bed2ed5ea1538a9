//! The rank wrapper: it starts one rank's sanitizer, shields it from signals, and ends as the program did.

mod command;
mod hooked;
mod sampling;
mod state;
mod trimming;
mod variables;
mod watch;
mod wrapper;

pub use command::python_for;
pub use variables::FOLDER_VARIABLE;
pub use wrapper::{run, run_interactively, step_aside_if_inside};
