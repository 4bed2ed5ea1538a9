//! Why a job hangs: which ranks wait in which collective, and for whom.
//!
//! The evidence is a sample that each wrapper takes of its rank (`sample`), a flight recorder's dump
//! (`recorder`), or the watchdog's lines in a log. Each becomes a `SeenRank`. `waits` finds who holds
//! up each collective, and `diagnose` follows that to the suspects. `analysers` repeats what other tools have found.

pub mod analysers;
pub mod collectives;
pub mod diagnose;
pub mod loaders;
pub mod recorder;
pub mod sample;
mod seen;
mod sources;
#[cfg(test)]
mod tests;
mod waits;
mod wording;

pub use sample::RankSample;
pub use sources::{JobContext, from_dumps, from_log, from_samples, from_watchdog};

pub use diagnose::{blocking_could_be_the_cause, is_stalled, may_be_in_a_kernel};
