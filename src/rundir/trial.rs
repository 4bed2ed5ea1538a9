//! `trial.json`: one reproducer that `explain` wrote. The run of it, if there was one, is in the same folder.

use serde::{Deserialize, Serialize};

/// What a script's tensors hold.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ScriptValues {
    /// Zeros, and the bad value if there is one.
    #[default]
    MadeUp,
    /// Integers from the job's lowest to its highest.
    Ranges,
    Real,
}

impl ScriptValues {
    pub fn words(self) -> &'static str {
        match self {
            ScriptValues::MadeUp => "made-up values",
            ScriptValues::Ranges => "the job's integer ranges",
            ScriptValues::Real => "the job's real inputs",
        }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Trial {
    /// The name of the operator that the script calls.
    pub operator: String,
    pub values: ScriptValues,
    pub script: String,
    /// What the script could not make. With any, it was not run.
    pub missing: Vec<String>,
}
