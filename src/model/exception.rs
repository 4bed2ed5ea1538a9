//! A failure of the program's own, which is no GPU fault.

use super::frame::Frame;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The exception, or the lack of memory, that a program died of.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ProgramException {
    /// Its first line, in the program's words.
    pub message: String,
    pub rank: Option<u32>,
    /// The user's innermost frame, or else anyone's.
    pub caller: Option<Frame>,
}
