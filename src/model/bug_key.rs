//! What makes two findings the same bug.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Two findings with the same key are the same bug.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct BugKey {
    pub id: String,
    pub variant: Option<String>,
}
