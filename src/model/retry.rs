//! What a scheduler needs to know of a failed job: how far it got, and whether to start it again.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Whether starting the job again is likely to help.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Retry {
    No,
    Yes,
    /// On other machines.
    Elsewhere,
}

/// What a training job was working on when it failed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct InFlight {
    /// The optimizer steps that the process had finished since it started.
    pub step: u64,
    /// The rank that failed. Where the evidence names none, `step` is that of the rank that got least far.
    pub rank: Option<u32>,
    /// Indices into the loader's dataset, of the batches drawn for the unfinished step and the one before it.
    pub samples: Vec<i64>,
}
