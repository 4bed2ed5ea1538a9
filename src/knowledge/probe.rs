//! The probe's tables: the values that operators accept, and what it costs to lose a part.

use super::table::table;
use serde::{Deserialize, Serialize};
use std::collections::HashMap;

table!(pub INDEX_RULES: IndexRules = "index-rules.toml");

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct IndexRules {
    /// Only the probe reads inside a rule.
    #[serde(rename = "rule")]
    pub rules: Vec<IndexRule>,
}

#[derive(Serialize, Deserialize)]
pub struct IndexRule(serde_json::Value);

table!(pub PYTHON_PARTS: PythonParts = "python-parts.toml");

/// Each cost, by the name of its part.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PythonParts {
    pub probe: HashMap<String, String>,
    pub hook: HashMap<String, String>,
}
