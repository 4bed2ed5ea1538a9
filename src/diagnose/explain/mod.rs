//! An `explain`'s folder: the runs of the job under the probe, and the trials of its reproducer.

mod finding;
mod origin;
mod probed_run;
mod report;
mod trials;
mod unexplained;

pub use probed_run::ProbedRun;
pub use report::read;
