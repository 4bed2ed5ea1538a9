//! Whether this machine can check a job, and what to do if it cannot.

pub mod command;
mod diagnosis;
mod install;
mod machine;
mod observation;
mod sample;
pub mod selftest;
mod torch;
