//! `profiles/index-rules.toml`: the values that operators accept. The probe applies them.

use super::table::table;
use serde::{Deserialize, Serialize};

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
