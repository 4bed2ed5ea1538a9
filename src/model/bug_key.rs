//! What makes two findings the same bug.

use super::json_strings::marks;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Two findings with the same key are the same bug.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct BugKey {
    #[serde(serialize_with = "marks::verbatim")]
    pub id: String,
    #[serde(serialize_with = "marks::identifier")]
    pub variant: Option<String>,
}
