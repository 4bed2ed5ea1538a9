//! The labelled lines that every format shows, so that none of them words a report by itself.

mod context;
mod environment;
mod finding;
mod hang;
mod headline;
mod isolation;
mod operation;
mod origin;
mod retry;
mod row;
mod summary;
mod test_rows;

pub use context::{
    Commands, FrameRun, RankGroup, commands, device_stack_runs, host_stack_runs, rank_groups,
    run_of,
};
pub use environment::environment_rows;
pub use finding::finding_rows;
pub use hang::{HangStanding, hang_facts};
pub use headline::{CUT_SHORT, Headline, Tag, exit_message, headline, title};
pub use isolation::{IsolationFacts, TRIED_HEADER, isolation_facts};
pub use retry::retry_rows;
pub use row::{Row, RowStyle, columns};
pub use summary::summary_rows;
pub use test_rows::test_sentence;
