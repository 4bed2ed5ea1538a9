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
    /// A cluster's driver, and each of its workers that used a GPU.
    DriverAndWorkers,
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
    /// The ranks that a process tree started by itself.
    pub ranks_seen: Option<RanksSeen>,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct RanksSeen {
    /// Those that had the sanitizer's library.
    pub injected: u32,
    pub total: u32,
}

impl Coverage {
    pub fn words(&self) -> String {
        if let Some(wording) = &self.wording {
            return wording.clone();
        }
        let mut words = self.count_words();
        if let Some(RanksSeen { injected, total }) = self.ranks_seen {
            words += &format!(", with the sanitizer in {injected} of the {total} ranks seen");
        }
        if let Some(remark) = &self.remark {
            words += &format!(" ({remark})");
        }
        words
    }

    /// Whether the numbers of its ranks are the job's own. A process tree gets one only so that it can be listed.
    pub fn has_real_ranks(&self) -> bool {
        match self.unit {
            CoverageUnit::Ranks | CoverageUnit::SanitizerRuns => true,
            CoverageUnit::ProcessTrees => self.ranks_seen.is_some(),
            CoverageUnit::DriverAndWorkers => false,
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
            CoverageUnit::DriverAndWorkers if checked == total => {
                format!("the driver and {}", text::count(total - 1, "worker"))
            }
            CoverageUnit::DriverAndWorkers => {
                format!("{checked} of {total} processes, which are the driver and its workers")
            }
            CoverageUnit::ProcessTrees if checked == total => text::count(total, "process tree"),
            CoverageUnit::ProcessTrees => {
                format!("{checked} of {}", text::count(total, "process tree"))
            }
        }
    }
}
