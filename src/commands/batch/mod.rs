//! Many jobs, one answer. Each job is a `cutriage run` of its own, so that no crash or hang reaches the others.

mod collect;
pub mod command;
mod digests;
mod enrol;
mod expand;
mod file;
mod job;
mod local;
mod process;
mod progress;
mod search;
pub mod slurm;
mod task;
mod test_suite;
mod words;
