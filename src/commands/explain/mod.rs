//! `cutriage explain`: the job under the probe, then a script that repeats the operation that failed.

pub mod command;
mod fast_forward;
mod inputs;
mod plans;
mod script;
mod workflow;

pub use script::write_trial;
