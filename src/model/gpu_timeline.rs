//! What the kernel log says about each GPU over time.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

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
