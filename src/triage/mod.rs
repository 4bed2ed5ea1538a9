//! From records to findings: folding, cause and aftermath, and suppressions.

mod attribute;
mod cause;
mod caveats;
mod describe;
mod evidence;
mod finding_set;
pub mod fingerprint;
mod generated;
mod group;
mod kernel_owner;
mod link;
mod minor;
pub mod misfits;
mod nvidia_rule;
mod patterns;
mod resuppress;
mod suppress;
mod symptoms;
mod tally;
mod timeline;
mod unit;
mod variant;

pub use cause::release_from_excused;
pub use caveats::add_caveats;
pub use describe::{attach_snippet, is_near_null, is_pool_block};
pub use evidence::{Clues, Evidence, GivenAdvice, merge_observed};
pub use finding_set::FindingSet;
pub use resuppress::apply_rules;
pub use symptoms::{cause_of_death, died_of_its_own_error, explain_symptoms};
pub use tally::{Tally, TallyResult, UnitResult};
pub use unit::{Unit, UnitSource};
pub use variant::is_only_namespaces;
