//! From a command and the user's options to each rank's flags and variables.

pub mod launcher;
pub mod notebook;
pub mod plan;
pub mod profile;
pub mod switches;
pub mod toolkit;
