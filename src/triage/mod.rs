//! From records to findings: folding, cause and aftermath, suppressions, baselines and advice.

pub mod advice;
mod attribute;
pub mod baseline;
mod cause;
mod caveats;
mod checks;
mod describe;
mod finding_set;
pub mod fingerprint;
mod generated;
mod group;
mod history;
mod kernel_owner;
mod link;
mod minor;
mod nvidia_rule;
mod patterns;
mod resuppress;
mod suppress;
mod tally;
mod timeline;
mod unit;
mod variant;

pub use baseline::Baseline;
pub use cause::mark_faulted_ranks;
pub use caveats::add_caveats;
pub use checks::{CheckSubject, Checks, is_complete};
pub use describe::attach_snippets;
pub use finding_set::FindingSet;
pub use history::History;
pub use resuppress::apply_rules;
pub use tally::{Tally, TallyResult, UnitResult};
pub use unit::{Unit, UnitSource};
