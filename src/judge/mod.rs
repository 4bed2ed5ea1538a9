//! The one place that excuses anything, and that decides how a check went. Exit codes and formats only show what it says.

mod baseline;
mod bisect;
mod checks;
mod conclude;
mod gaps;
mod history;
mod jobs;
mod judgement;
mod shards;
mod standing;
mod test_states;
#[cfg(test)]
mod tests;
mod timeline;

pub use baseline::Baseline;
pub use bisect::{CANNOT_TELL, bisect_code};
pub use conclude::{Judged, Piece, conclude, job_state};
pub use gaps::{Gaps, leaves_it_checked};
pub use judgement::judge;
