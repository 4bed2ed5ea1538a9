//! From a command and the user's options to each rank's flags and variables.

pub mod launcher;
pub mod notebook;
pub mod plan;
pub mod profile;
#[allow(dead_code)]
pub mod switches;
pub mod toolkit;
