//! The finished report, with its advice and the commands that it offers.

mod advise;
mod finished;
mod placeholders;
mod situation;

pub use finished::Report;
