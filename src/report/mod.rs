//! The finished report, with its advice and the commands that it offers.

mod advise;
mod commands;
mod finished;
mod placeholders;
mod situation;
mod typed_command;

pub use finished::Report;
