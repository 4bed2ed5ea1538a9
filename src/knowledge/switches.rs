//! `profiles/switches.toml`, which describes the fields.

use super::table::table;
use crate::model::JobEdits;
use serde::Deserialize;
use std::collections::BTreeMap;

table!(pub SWITCHES: KnownSwitches = "switches.toml");

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct KnownSwitches {
    pub list_variables: Vec<String>,
    pub json_flags: Vec<Vec<String>>,
    pub shells: Vec<String>,
    pub servers: BTreeMap<String, Vec<String>>,
    pub switch: Vec<KnownSwitch>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct KnownSwitch {
    pub name: String,
    pub change: String,
    pub usage: Option<String>,
    pub cost: String,
    pub component: String,
    pub does: JobEdits,
    pub server: Option<String>,
    /// Only the check against the real parsers reads it.
    #[allow(dead_code)]
    checked_on: Vec<String>,
    pub when: Vec<String>,
    pub unless: Vec<String>,
    pub words: Vec<String>,
    pub clues: Vec<String>,
    pub covers: Vec<String>,
    pub last: bool,
}
