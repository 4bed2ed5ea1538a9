//! What it costs to lose a part of the Python hook or probe.

use super::table::table;
use serde::Deserialize;
use std::collections::HashMap;

table!(pub PYTHON_PARTS: PythonParts = "python-parts.toml");

/// Each cost, by the name of its part.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PythonParts {
    pub probe: HashMap<String, String>,
    pub hook: HashMap<String, String>,
}
