//! How one rank fared.

use super::frame::Frame;
use super::json_strings::marks;
use super::record::Launch;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum RankState {
    Fault,
    Clean,
    /// It was checked until it was killed, stopped or cut short, and had no new fault until then.
    Stopped,
    #[default]
    Unchecked,
    /// Left out by `--ranks`.
    Skipped,
}

impl RankState {
    pub fn word(self) -> &'static str {
        match self {
            RankState::Fault => "fault",
            RankState::Clean => "clean",
            RankState::Stopped => "stopped",
            RankState::Unchecked => "unchecked",
            RankState::Skipped => "skipped",
        }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Rank {
    pub rank: u32,
    /// The sanitizer's library was seen in this rank.
    pub injected: bool,
    /// The sanitizer attached and finished its report.
    pub checked: bool,
    /// 128+N if signal N killed it.
    pub exit_code: Option<i32>,
    pub state: RankState,
    pub host: Option<String>,
    pub restarts: u32,
    /// Why it was not checked.
    pub reason: Option<String>,
    /// The last line that it printed, if we had to end the job.
    pub last_output: Option<String>,
}

/// Where a process was when it was stopped or dumped.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Snapshot {
    pub rank: Option<u32>,
    /// A kernel that was running.
    #[serde(serialize_with = "marks::identifier")]
    pub kernel: Option<String>,
    pub launch: Option<Launch>,
    /// The signal that stopped the host code.
    pub signal: Option<String>,
    pub stack: Vec<Frame>,
}
