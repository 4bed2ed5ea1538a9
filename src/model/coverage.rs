//! How much of a job was checked.

use crate::text;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// What is being counted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum CoverageUnit {
    #[default]
    Ranks,
    /// No launcher gave ranks, so one sanitizer followed the command and all that it started.
    ProcessTrees,
    /// The logs do not say which ranks they are from.
    SanitizerRuns,
}

/// The coverage of one run, or of a set of loose files.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Coverage {
    pub unit: CoverageUnit,
    pub checked: u32,
    pub total: u32,
    /// What it was checked with, or why there is nothing to count.
    pub remark: Option<String>,
    /// Words to show in place of the count, as for a hunt.
    pub wording: Option<String>,
}

impl Coverage {
    pub fn words(&self) -> String {
        if let Some(wording) = &self.wording {
            return wording.clone();
        }
        match &self.remark {
            Some(remark) => format!("{} ({remark})", self.count_words()),
            None => self.count_words(),
        }
    }

    fn count_words(&self) -> String {
        let Coverage { checked, total, .. } = *self;
        match self.unit {
            _ if total == 0 => "0 ranks by a sanitizer".into(),
            CoverageUnit::Ranks => format!("{checked} of {total} ranks"),
            CoverageUnit::SanitizerRuns => {
                format!("{checked} of {total} ranks (one for each sanitizer run)")
            }
            CoverageUnit::ProcessTrees if checked == total => text::count(total, "process tree"),
            CoverageUnit::ProcessTrees => {
                format!("{checked} of {}", text::count(total, "process tree"))
            }
        }
    }
}
