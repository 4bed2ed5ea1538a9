//! What `isolate` tried, and what that showed.

use super::json_strings::marks;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Isolation {
    /// The switches that together make the fault go away. It is empty if none was shown to help.
    #[serde(serialize_with = "marks::identifier")]
    pub cure: Vec<String>,
    /// How many times the job was started.
    pub runs: u32,
    pub ending: SearchEnding,
    /// How likely it is that luck alone would make one of the switches look as good as the cure.
    pub chance: Option<f64>,
    /// The switches with which the fault still came.
    #[serde(serialize_with = "marks::identifier")]
    pub ruled_out: Vec<String>,
    /// The step at which a run was stopped, as being well past the failure.
    pub last_step: Option<u64>,
    /// The switches that apply to the job, in the order of the search.
    pub switches: Vec<SwitchDescription>,
    /// Each run, in order.
    pub history: Vec<TriedRun>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum SearchEnding {
    Cured,
    NoSwitchHelped,
    /// The job never failed.
    NoFailure,
    /// It failed, and then stopped failing with no switch on.
    DidNotComeBack,
    /// The fault is the hardware's or the driver's, so no switch was tried.
    MachinesFault,
    /// `--timeout` ended the search.
    OutOfTime,
    /// A signal or an error ended it, or it is still going on.
    #[default]
    Unfinished,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct SwitchDescription {
    #[serde(serialize_with = "marks::identifier")]
    pub name: String,
    /// Such as `cudnn.benchmark off`.
    pub change: String,
    /// The line, variable or flag that makes the same change without cutriage.
    pub usage: String,
    pub cost: Option<String>,
    /// The part of the software that it avoids.
    pub component: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct TriedRun {
    /// The switches that were on. With none, the job ran as it is.
    #[serde(serialize_with = "marks::identifier")]
    pub switches: Vec<String>,
    pub result: RunResult,
    /// What happened, in a few words.
    pub detail: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum RunResult {
    /// It failed as the job does.
    Fault,
    /// It got past the point of failure.
    Passed,
    /// It did not start, ended early, or failed in another way.
    Broke,
    /// The search was ended during it, so it shows nothing.
    #[default]
    CutOff,
}

/// All the runs that had the same switches on.
pub struct TriedSet<'a> {
    pub switches: &'a [String],
    pub faults: usize,
    pub passes: usize,
    /// What happened in each run that did neither.
    pub breaks: Vec<&'a str>,
}

impl Isolation {
    /// In the order in which they were first tried, so the job as it is comes first.
    pub fn sets(&self) -> Vec<TriedSet<'_>> {
        let mut sets = indexmap::IndexMap::new();
        for run in &self.history {
            if run.result == RunResult::CutOff {
                continue;
            }
            let set = sets.entry(&run.switches).or_insert(TriedSet {
                switches: &run.switches,
                faults: 0,
                passes: 0,
                breaks: Vec::new(),
            });
            match run.result {
                RunResult::Fault => set.faults += 1,
                RunResult::Passed => set.passes += 1,
                RunResult::Broke | RunResult::CutOff => set.breaks.push(&run.detail),
            }
        }
        sets.into_values().collect()
    }

    pub fn described(&self, names: &[String]) -> Vec<&SwitchDescription> {
        let is_named = |switch: &&SwitchDescription| names.contains(&switch.name);
        self.switches.iter().filter(is_named).collect()
    }
}
