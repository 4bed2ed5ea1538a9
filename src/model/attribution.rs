//! Whose kernel a finding is in, and how the job came to call it.

use super::frame::Frame;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum KernelOwner {
    /// Nothing shows it to be anyone else's.
    User,
    /// A compiler such as Inductor wrote it.
    Generated,
    Library,
}

/// Each part is null where the evidence does not give it.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Attribution {
    pub owner: Option<KernelOwner>,
    /// The library that the kernel is from, or the compiler that wrote it.
    pub library: Option<String>,
    /// The name on PyPI of the package that a bug in it would be filed against.
    pub package: Option<String>,
    /// The outermost operator or library call, such as `aten::embedding` or `cublasSgemm_v2`.
    pub library_call: Option<String>,
    /// The innermost Python frame outside PyTorch, where that is in another installed package.
    pub package_caller: Option<Frame>,
    /// The file that a generated kernel is in, where that is on this machine.
    pub generated_file: Option<String>,
    /// The operators that were fused into it.
    pub fused: Vec<String>,
}
