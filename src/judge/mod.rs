//! The one place that decides how a check went. Exit codes and output formats only show what it says.

mod jobs;
mod judgement;
mod standing;
#[cfg(test)]
mod tests;

pub use jobs::judge_jobs;
pub use judgement::{judge, stamp};
