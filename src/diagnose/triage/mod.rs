//! From records to findings: folding, cause and aftermath, and suppressions.

mod attribute;
mod cause;
mod death;
mod describe;
mod evidence;
pub mod extent;
mod finding_set;
pub mod fingerprint;
mod hosts;
mod kernel_owner;
mod minor;
pub mod misfits;
mod network;
mod patterns;
mod suppress;
mod symptoms;
mod tally;
mod timeline;
mod unit;

pub use cause::release_from_excused;
pub use death::explain_failure_in_log;
pub use describe::{add_caveats, attach_snippet, is_near_null, is_pool_block};
pub use evidence::{Clues, Evidence, GivenAdvice, merge_observed};
pub use finding_set::FindingSet;
pub use network::{Peers, note_network_fault};
pub use suppress::apply_rules;
pub use symptoms::{cause_of_death, died_of_its_own_error, explain_symptoms, mentions_the_gpu};
pub use tally::{Tally, TallyResult, UnitResult};
pub use unit::{Unit, UnitSource};
