//! `probe.json`: what the probe is asked to do in the next run. `cutriage_probe/settings.py` reads it.

use crate::knowledge::{ERRORS, INDEX_RULES, IndexRule};
use crate::rundir::{self, Change, Variable};
use anyhow::Result;
use serde::Serialize;
use std::path::{Path, PathBuf};

const FILE: &str = "probe.json";

#[derive(Serialize)]
pub struct ProbeSettings {
    rules: &'static [IndexRule],
    /// The text of each CUDA error that ends a context.
    lasting_errors: Vec<&'static str>,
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
        let lasting = ERRORS
            .error
            .iter()
            .filter(|error| error.kind.kills_context());
        ProbeSettings {
            rules: &INDEX_RULES.rules,
            lasting_errors: lasting.map(|error| error.text.as_str()).collect(),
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
