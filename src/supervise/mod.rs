//! Running a job: processes, signals, the terminal and time-outs.
//!
//! ```text
//! cutriage (supervisor) -> launcher -> cutriage (wrapper) -> compute-sanitizer -> cutriage (keeper) -> program
//! ```
//!
//! `job` is the supervisor, `rank` the wrapper and `keeper` the keeper.

mod client;
pub mod debug_log;
pub mod debugger;
pub mod dumps;
pub mod early_report;
pub mod empty_variables;
mod ending;
pub mod events;
mod heartbeat;
pub mod job;
pub mod keeper;
mod known_processes;
mod link;
mod part;
pub mod rank;
mod relay;
mod saved;
pub mod silence;
mod step_limit;
pub mod traffic;
mod tree_watch;

pub use ending::STACK_ANSWER;
pub use part::PartFolder;
