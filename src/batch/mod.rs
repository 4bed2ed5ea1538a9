//! Many jobs, one answer. Each job is a `cutriage run` of its own, so that no crash or hang reaches the others.

mod child;
mod collect;
mod digests;
mod enrol;
mod expand;
mod file;
mod gpus;
mod job;
mod local;
mod night;
mod process;
mod progress;
mod reruns;
mod results;
mod search;
mod select;
pub mod slurm;
mod task;
mod test_suite;

pub use expand::{TaskList, read_tasks};
pub use night::{Batch, BatchStart, Scheduler};
pub use select::{keep_shard, pick};
pub use task::Task;
