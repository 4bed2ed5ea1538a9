//! The one place that decides how a check went. Exit codes and output formats only show what it says.

mod bisect;
mod jobs;
mod judgement;
mod standing;
mod test_states;
#[cfg(test)]
mod tests;

pub use bisect::{CANNOT_TELL, bisect_code};
pub use jobs::judge_jobs;
pub use judgement::{judge, stamp};
pub use test_states::judge_tests;
