//! Running a batch's tasks as Slurm job arrays.

mod array;
mod commands;
mod wait;

pub use array::{COMMAND, plan_arrays, run_task};
pub(super) use wait::run;
