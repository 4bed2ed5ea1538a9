//! The one place that excuses anything, and that decides how a check went. Exit codes and formats only show what it says.

mod baseline;
mod conclude;
mod crashes;
mod gaps;
mod growth;
mod history;
mod jobs;
mod judgement;
mod left_out;
mod shards;
#[cfg(test)]
mod tests;
mod timeline;

pub use baseline::{Baseline, Earlier};
pub use conclude::{Judged, Piece, conclude, job_state};
pub use gaps::{Gaps, leaves_it_checked};
pub use judgement::{CANNOT_TELL, bisect_code, judge};
