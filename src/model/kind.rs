//! The kinds of fault.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// What went wrong. More kinds may be added.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    OutOfBounds,
    Misaligned,
    InvalidAccess,
    IllegalAddress,
    IllegalInstruction,
    StackOverflow,
    HardwareException,
    Assert,
    UseAfterFree,
    UseBeforeAlloc,
    InvalidFree,
    Race,
    Uninitialized,
    Barrier,
    Leak,
    UnusedMemory,
    KernelFailure,
    LaunchFailure,
    ApiError,
    GpuHardware,
    GpuDriver,
    BadValue,
    Crash,
    #[default]
    #[serde(other)]
    Unknown,
}

impl Kind {
    /// The name in JSON and in suppression rules.
    pub fn name(self) -> String {
        match serde_json::to_value(self) {
            Ok(serde_json::Value::String(name)) => name,
            _ => String::new(),
        }
    }

    pub fn names() -> Vec<String> {
        let schema = schemars::schema_for!(Kind);
        let names = schema.get("enum").cloned().unwrap_or_default();
        serde_json::from_value(names).unwrap_or_default()
    }

    /// Whether this can end the CUDA context, so that every later call fails too.
    pub fn kills_context(self) -> bool {
        use Kind::*;
        !matches!(
            self,
            Race | Uninitialized
                | Leak
                | UnusedMemory
                | LaunchFailure
                | ApiError
                | BadValue
                | Crash
        )
    }

    /// The word in front of "read" or "write", for a kind that is a bad access.
    pub(super) fn access_phrase(self) -> Option<&'static str> {
        Some(match self {
            Kind::OutOfBounds => "Out-of-bounds",
            Kind::Misaligned => "Misaligned",
            Kind::InvalidAccess => "Invalid",
            Kind::IllegalAddress => "Illegal memory",
            Kind::Uninitialized => "Uninitialised",
            _ => return None,
        })
    }
}
