//! Whether this machine can check a job, and what to do if it cannot.

pub mod command;
mod diagnosis;
pub mod install;
mod machine;
mod observation;
pub mod sample;
pub mod selftest;
mod torch;

pub use diagnosis::{Diagnosis, diagnose};
pub use observation::Health;
