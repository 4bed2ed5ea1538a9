//! A profile as it is written: one file of `profiles/`, or one `[profile.NAME]` of the user's.

use crate::rundir::Engine;
use anyhow::{Context, Result};
use serde::Deserialize;
use std::collections::BTreeMap;

struct BuiltInProfile {
    name: &'static str,
    source: &'static str,
}

macro_rules! built_in {
    ($($name:literal),*) => {
        &[$(BuiltInProfile {
            name: $name,
            source: include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/profiles/", $name, ".toml")),
        }),*]
    };
}

const BUILT_IN: &[BuiltInProfile] = built_in!(
    "memcheck",
    "cached",
    "racecheck",
    "initcheck",
    "synccheck",
    "leaks",
    "coredump",
    "gdb",
    "unpooled",
    "sanitizer",
    "frameworks"
);

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Layer {
    pub description: Option<String>,
    /// It is only there to be extended.
    #[serde(rename = "abstract")]
    pub is_abstract: bool,
    pub extends: Option<String>,
    pub engine: Option<Engine>,
    pub flags: BTreeMap<String, LayerEntry>,
    pub env: BTreeMap<String, LayerEntry>,
    pub leave_out: BTreeMap<String, LeaveOutEntry>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(
    untagged,
    expecting = "expected a string, a number, true, false, or { value = ..., why = \"...\" }"
)]
pub enum LayerEntry {
    Plain(LayerValue),
    Explained {
        value: LayerValue,
        why: Option<String>,
    },
    Without {
        without: String,
        why: Option<String>,
    },
    Append {
        append: String,
        why: Option<String>,
    },
}

#[derive(Clone, Debug, Deserialize)]
#[serde(untagged)]
pub enum LayerValue {
    Text(String),
    Number(i64),
    Switch(bool),
}

#[derive(Clone, Debug, Deserialize)]
#[serde(
    untagged,
    expecting = "expected false, or { library = \"...\", kernels = [...], why = \"...\" }"
)]
pub enum LeaveOutEntry {
    Kernels(LeftOutKernels),
    /// `false` puts back what an earlier layer left out.
    Switch(bool),
}

/// A library's kernels that the sanitizer is told not to check.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LeftOutKernels {
    pub library: String,
    /// Parts of their mangled names.
    pub kernels: Vec<String>,
    /// Other text that occurs in their names.
    #[serde(default)]
    name_parts: String,
    /// They are left out only under this tool of the sanitizer's.
    pub tool: Option<String>,
    pub why: String,
}

impl LeftOutKernels {
    /// Whether a filter for this part of a name is meant for them.
    pub fn is_named_by(&self, part: &str) -> bool {
        part.to_lowercase().contains(&self.library.to_lowercase())
    }

    /// Whether such a filter may take one of them in. A pattern may match anything.
    pub fn may_match(&self, part: &str) -> bool {
        let is_a_pattern = part.contains(|c: char| !c.is_alphanumeric() && c != '_');
        is_a_pattern
            || self.name_parts.contains(part)
            || self.kernels.iter().any(|name| name.contains(part))
    }
}

impl Layer {
    pub fn built_in(name: &str) -> Result<Option<Layer>> {
        let Some(profile) = BUILT_IN.iter().find(|profile| profile.name == name) else {
            return Ok(None);
        };
        let layer = toml::from_str(profile.source);
        layer
            .with_context(|| format!("the built-in profile {name} is damaged"))
            .map(Some)
    }

    pub fn built_in_names() -> impl Iterator<Item = &'static str> {
        BUILT_IN.iter().map(|profile| profile.name)
    }
}

impl LayerEntry {
    pub fn why(&self) -> Option<&str> {
        match self {
            LayerEntry::Plain(_) => None,
            LayerEntry::Explained { why, .. }
            | LayerEntry::Without { why, .. }
            | LayerEntry::Append { why, .. } => why.as_deref(),
        }
    }
}

impl LayerValue {
    pub fn for_a_flag(&self) -> String {
        match self {
            LayerValue::Text(text) => text.clone(),
            LayerValue::Number(number) => number.to_string(),
            LayerValue::Switch(true) => "yes".into(),
            LayerValue::Switch(false) => "no".into(),
        }
    }

    /// There is none for `false`, which leaves the variable alone.
    pub fn for_a_variable(&self) -> Option<String> {
        match self {
            LayerValue::Text(text) => Some(text.clone()),
            LayerValue::Number(number) => Some(number.to_string()),
            LayerValue::Switch(true) => Some("1".into()),
            LayerValue::Switch(false) => None,
        }
    }
}
