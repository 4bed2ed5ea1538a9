//! What a report comes to. Only `judge` decides it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// What the evidence says about the GPU code.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Fault,
    Clean,
    #[default]
    Inconclusive,
}

/// How the check as a whole went. Where several apply, it is the first of them.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "kebab-case")]
pub enum Outcome {
    /// cutriage itself could not do its job.
    OwnError,
    /// The command cannot be run, or was not found.
    NotStarted,
    /// There is a fault that no baseline or suppression has.
    NewFault,
    TimedOut,
    /// A signal stopped cutriage.
    Interrupted,
    /// The command, or a job of the batch, failed, and no known fault accounts for that.
    Failed,
    /// The profile checks no memory, and caught no fault.
    NoMemoryCheck,
    /// Something that should have been checked was not.
    #[default]
    Unchecked,
    /// A known or suppressed fault ended the CUDA context, and nothing is checked past it.
    CutShort,
    /// Everything was checked, and every fault is in the baseline.
    KnownFaults,
    Clean,
}

impl Outcome {
    /// Whether a CI job should pass.
    pub fn passes(self) -> bool {
        matches!(
            self,
            Outcome::CutShort | Outcome::KnownFaults | Outcome::Clean
        )
    }
}
