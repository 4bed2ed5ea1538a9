//! The one place that excuses anything, and that decides how a check went. Exit codes and formats only show what it says.

mod baseline;
mod conclude;
mod gaps;
mod history;
mod jobs;
mod judgement;
#[cfg(test)]
mod tests;
mod timeline;

pub use baseline::Baseline;
pub use conclude::{Judged, Piece, conclude, job_state};
pub use gaps::{Gaps, leaves_it_checked};
pub use judgement::{CANNOT_TELL, bisect_code, judge};
