//! Where a job's ranks were when it was ended, and which of them the others were waiting for.

use super::frame::Frame;
use super::json_strings::marks;
use crate::base::text;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// What the evidence shows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum HangKind {
    /// The suspects have not reached a collective that others wait in.
    Missing,
    /// The suspects called another collective, or the same with another size or dtype.
    Mismatch,
    /// The suspects have faulted or exited.
    Ended,
    /// Ranks disagree or wait for each other, and nothing says which side is wrong.
    Tie,
    /// Every rank is in the same collective, or on the same line.
    SamePlace,
    /// The job was still moving.
    Progress,
    #[default]
    #[serde(other)]
    Unexplained,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Hang {
    pub kind: HangKind,
    pub summary: String,
    /// The ranks that the others wait for. Only evidence puts a rank here.
    pub suspects: Vec<u32>,
    /// Ranks that differ from most, where there is no evidence against them.
    pub odd_ones_out: Vec<u32>,
    /// Ranks that are in the same place, the suspects first.
    pub groups: Vec<HangGroup>,
    /// Ranks that gave no answer.
    pub unknown: Vec<u32>,
    /// Whether a process of the job had a GPU open.
    pub uses_gpu: Option<bool>,
    /// In a batch's report: the job that this is about.
    pub job: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct HangGroup {
    pub ranks: Vec<u32>,
    /// The name of the collective that they wait in.
    pub waits_in: Option<String>,
    /// What the flight recorder or the watchdog says of it.
    pub collective: Option<Collective>,
    /// The Python stack, innermost first.
    pub stack: Vec<Frame>,
    /// Set if they are in one of PyTorch's DataLoaders.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub loader: Option<LoaderWait>,
    /// The kernel that a core dump shows them running.
    #[serde(serialize_with = "marks::identifier")]
    pub kernel: Option<String>,
    /// They let no other Python thread run, so their flight recorder could not be read.
    pub holds_gil: bool,
    pub faulted: bool,
    /// Set if they had exited.
    pub exit_code: Option<i32>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct LoaderWait {
    /// What a busy worker of the loader is doing, innermost first. It is empty if the loader has none.
    pub worker_stack: Vec<Frame>,
}

impl HangGroup {
    pub fn worker_stack(&self) -> &[Frame] {
        self.loader.as_ref().map_or(&[], |it| &it.worker_stack)
    }
}

/// One rank's call of a collective.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Collective {
    pub name: Option<String>,
    /// Counts the process group's collectives from 1.
    pub number: u64,
    /// The process group's name; null for the default group.
    pub group: Option<String>,
    /// Such as `nccl` or `gloo`.
    pub backend: Option<String>,
    pub elements: Option<u64>,
    pub dtype: Option<String>,
}

impl Collective {
    /// Such as `all_reduce #41`, or `all_reduce #3 in group 2`.
    pub fn title(&self) -> String {
        let name = self.name.as_deref().unwrap_or("collective");
        match &self.group {
            Some(group) => format!("{name} #{} in group {group}", self.number),
            None => format!("{name} #{}", self.number),
        }
    }

    /// NCCL has no barrier, so PyTorch reduces one element in its place.
    pub fn may_be_a_barrier(&self) -> bool {
        match self.name.as_deref() {
            Some("barrier") => true,
            Some("all_reduce") => self.elements == Some(1),
            _ => false,
        }
    }

    /// Such as `all_reduce #41 of 1,024 float32`.
    pub fn title_with_size(&self) -> String {
        let title = self.title();
        match (self.elements, &self.dtype) {
            (None, _) => title,
            (Some(elements), None) => format!("{title} of {}", text::count(elements, "element")),
            (Some(elements), Some(dtype)) => {
                format!("{title} of {} {dtype}", text::thousands(elements))
            }
        }
    }
}

impl Hang {
    /// Whether anything shows that ranks wait for each other, or for a worker. One process on one line may only be slow.
    pub fn shows_waiting(&self) -> bool {
        let waits =
            |group: &HangGroup| group.waits_in.is_some() || !group.worker_stack().is_empty();
        let anyone_waits = self.groups.iter().any(waits);
        let stands_out = !self.suspects.is_empty() || !self.odd_ones_out.is_empty();
        match self.kind {
            HangKind::Progress => false,
            HangKind::SamePlace | HangKind::Unexplained => anyone_waits || stands_out,
            HangKind::Missing | HangKind::Mismatch | HangKind::Ended | HangKind::Tie => true,
        }
    }

    /// Whether the ranks wait in collectives, and none of those is NCCL's or of an unknown backend.
    pub fn waits_only_in_gloo(&self) -> bool {
        let mut backends = Vec::new();
        for group in &self.groups {
            if let Some(collective) = &group.collective {
                backends.push(collective.backend.as_deref());
            }
        }
        !backends.is_empty() && backends.iter().all(|backend| *backend == Some("gloo"))
    }
}
