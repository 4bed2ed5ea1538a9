//! `probe.json`: what the probe is asked to do in the next run. `cutriage_probe/settings.py` reads it.

use crate::knowledge::{INDEX_RULES, IndexRule};
use crate::rundir::{self, Change, Variable};
use anyhow::Result;
use serde::Serialize;
use std::path::{Path, PathBuf};

const FILE: &str = "probe.json";

#[derive(Serialize)]
pub struct ProbeSettings {
    rules: &'static [IndexRule],
    pub capture: Option<Capture>,
    pub replay: Option<Replay>,
}

/// Measure this operator's integer ranges in each call.
#[derive(Serialize)]
pub struct Capture {
    pub operator: String,
    pub save_inputs: bool,
}

/// Run a script in place of the program of one rank, and end the others.
#[derive(Serialize)]
pub struct Replay {
    pub script: PathBuf,
    /// The name of that rank's folder.
    pub rank: String,
}

impl Default for ProbeSettings {
    fn default() -> Self {
        ProbeSettings {
            rules: &INDEX_RULES.rules,
            capture: None,
            replay: None,
        }
    }
}

impl ProbeSettings {
    pub fn write(&self, folder: &Path) -> Result<()> {
        rundir::write_json(&folder.join(FILE), self)
    }
}

pub fn probe_variable(folder: &Path) -> Variable {
    Variable {
        name: "CUTRIAGE_PROBE".into(),
        change: Change::Force(folder.join(FILE).to_string_lossy().into_owned()),
        why: "loads the probe, which records each PyTorch operation and checks its indices".into(),
    }
}
