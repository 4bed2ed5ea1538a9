//! From records to findings: folding, cause and aftermath, suppressions, baselines and advice.

pub mod advice;
pub mod baseline;
mod cause;
mod describe;
mod fingerprint;
mod suppress;
mod tally;
mod typed_command;

pub use describe::attach_snippets;
pub use tally::{Tally, Unit};
