//! Rules that set findings aside.

use super::json_strings::marks;
use super::record::Access;
use serde::{Deserialize, Serialize};

/// Every field that is given must match.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Suppression {
    pub reason: String,
    /// The last day on which it applies.
    #[serde(serialize_with = "marks::verbatim")]
    pub expires: Option<jiff::civil::Date>,
    #[serde(serialize_with = "marks::verbatim")]
    pub id: Option<String>,
    #[serde(serialize_with = "marks::verbatim")]
    pub kind: Option<String>,
    #[serde(serialize_with = "marks::identifier")]
    pub kernel: Option<String>,
    pub file: Option<String>,
    pub frame: Option<String>,
    pub nvidia: Option<NvidiaRule>,
}

/// A record of one of NVIDIA's XML suppression files. Its strings are regular expressions.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct NvidiaRule {
    pub kind: String,
    pub text: Option<String>,
    pub api: Option<String>,
    pub error: Option<String>,
    pub result: Option<u64>,
    pub size: Option<u64>,
    pub address: Option<u64>,
    pub at: Option<FramePattern>,
    pub race: Vec<RaceSidePattern>,
    pub device_stack: Vec<FramePattern>,
    pub host_stack: Vec<FramePattern>,
}

/// A direction and a place. It is a pair because run folders hold it as one.
pub type RaceSidePattern = (Option<Access>, FramePattern);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct FramePattern {
    #[serde(serialize_with = "marks::identifier")]
    pub function: Option<String>,
    pub path: Option<String>,
    pub module: Option<String>,
    pub line: Option<u64>,
}

impl Suppression {
    /// How to find the rule again.
    pub fn label(&self) -> String {
        let fields = [
            ("id", &self.id),
            ("kind", &self.kind),
            ("kernel", &self.kernel),
            ("file", &self.file),
            ("frame", &self.frame),
        ];
        let mut given = Vec::new();
        for (name, value) in fields {
            if let Some(value) = value {
                given.push(format!("{name} {value}"));
            }
        }
        if given.is_empty() {
            self.reason.clone()
        } else {
            format!("{} ({})", given.join(", "), self.reason)
        }
    }
}
