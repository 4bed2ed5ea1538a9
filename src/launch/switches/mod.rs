//! The switches of `cutriage isolate`: which of them apply to a job, and the plan for a run with some of them on.
//!
//! They are data, in `profiles/switches.toml` and the user's `cutriage.toml`. `python/cutriage_switches` is the part
//! that runs inside the job.

mod apply;
mod arguments;
mod choose;
mod job;
#[cfg(test)]
mod tests;

pub use apply::{not_in_effect, plan};
pub use choose::candidates;
