//! The machine and software that a job ran on, and what its kernel log says of each GPU.

use super::json_strings::marks;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// What a maintainer asks for first. Whatever could not be read is null or empty.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Environment {
    pub os: Option<String>,
    #[serde(serialize_with = "marks::identifier")]
    pub kernel: Option<String>,
    pub cpu: Option<String>,
    pub libc: Option<String>,
    pub driver: Option<String>,
    pub gpus: Vec<Gpu>,
    pub git_commit: Option<String>,
    pub git_dirty: Option<bool>,
    pub python: Option<Python>,
    /// Only variables on the allow-list.
    pub variables: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Gpu {
    pub index: u32,
    pub name: String,
    pub uuid: Option<String>,
    /// Such as `9.0`.
    pub compute_capability: Option<String>,
    pub memory_mib: Option<u64>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Python {
    pub path: String,
    #[serde(serialize_with = "marks::identifier")]
    pub version: Option<String>,
    /// The CUDA version that torch was built with.
    #[serde(serialize_with = "marks::identifier")]
    pub torch_cuda: Option<String>,
    /// Versions of the installed packages that matter to GPU work.
    #[serde(serialize_with = "marks::identifier")]
    pub packages: BTreeMap<String, String>,
}

/// One crash or hardware error, however many lines it took.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct GpuEvent {
    /// The GPU's PCI address.
    pub gpu: String,
    /// As the log writes it.
    pub time: Option<String>,
    pub xids: Vec<u32>,
    pub pid: Option<u32>,
    pub process: Option<String>,
    /// One of its Xids cannot come from a bug in a kernel.
    pub suspects_the_card: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct GpuTimeline {
    pub gpu: String,
    /// The oldest first.
    pub events: Vec<GpuEvent>,
    /// Why the pattern points at the hardware, if it does.
    pub suspicion: Option<String>,
}
