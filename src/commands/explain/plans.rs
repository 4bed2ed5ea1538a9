//! The plans of an `explain`'s runs, and the probe's settings for each.

use crate::base::os;
use crate::commands::runner;
use crate::ingest::probe::PythonProcess;
use crate::knowledge::{ERRORS, INDEX_RULES, IndexRule};
use crate::launch::plan::{Planned, Request};
use crate::launch::profile::Config;
use crate::model::{CheckOptions, LAUNCH_BLOCKING};
use crate::python::PROBE_VARIABLE;
use crate::rundir;
use crate::rundir::{Change, Engine, Plan, Variable};
use anyhow::{Result, bail};
use serde::Serialize;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

const NO_SANITIZER: &str = "coredump";
const PROBE_SETTINGS: &str = "probe.json";

/// When the job itself is given to the sanitizer.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SanitizerUse {
    Never,
    /// The sanitizer saw a fault in the last run, which may be one that only it can see.
    IfNothingFails,
    FromTheStart,
}

pub struct ExplainPlans<'a> {
    /// Its profile and kernels are those of a run under the sanitizer.
    pub request: &'a Request,
    pub config: &'a Config,
    pub sanitizer_use: SanitizerUse,
    /// In the first run, the probe sleeps until this many optimizer steps have finished.
    pub from_step: u64,
}

impl ExplainPlans<'_> {
    pub fn first_job(&self) -> Result<Planned> {
        match self.sanitizer_use {
            SanitizerUse::FromTheStart => self.job_under_sanitizer(),
            SanitizerUse::Never | SanitizerUse::IfNothingFails => self.job_at_full_speed(),
        }
    }

    /// A core dump costs nothing until a fault, and then names the kernel.
    fn job_at_full_speed(&self) -> Result<Planned> {
        let mut planned = runner::plan(&without_sanitizer(self.request), self.config)?;
        let sanitized = self.job_under_sanitizer()?.plan;
        // That profile leaves launches alone, but here they block wherever they would under the sanitizer.
        let blocking_of = |plan: &Plan| {
            let mut variables = plan.variables.iter();
            variables
                .find(|variable| variable.name == LAUNCH_BLOCKING)
                .cloned()
        };
        if blocking_of(&planned.plan).is_none() {
            planned.plan.variables.extend(blocking_of(&sanitized));
        }
        planned.plan.check = CheckOptions {
            profile: None,
            kernels: Vec::new(),
            ..sanitized.check
        };
        Ok(planned)
    }

    pub fn job_under_sanitizer(&self) -> Result<Planned> {
        let planned = runner::plan(self.request, self.config)?;
        if planned.plan.engine != Engine::Sanitizer {
            bail!(
                "the profile `{}` runs no sanitizer, and `explain` needs one for its reproducer. Leave out --profile",
                planned.plan.profile
            );
        }
        Ok(planned)
    }

    /// A script runs under the sanitizer with no filter, or without one if none works here.
    pub fn script(&self, command: Vec<OsString>) -> Result<Planned> {
        let mut request = Request {
            command,
            ..self.request.clone()
        };
        request.check.kernels.clear();
        // A script is no server.
        request.check.ready = None;
        request.check.client = None;
        let mut planned = runner::plan(&request, self.config)?;
        if planned.prove_tool().is_ok() {
            return Ok(planned);
        }
        runner::plan(&without_sanitizer(&request), self.config)
    }
}

fn without_sanitizer(request: &Request) -> Request {
    let check = CheckOptions {
        profile: Some(NO_SANITIZER.into()),
        sanitizer_args: Vec::new(),
        kernels: Vec::new(),
        ..request.check.clone()
    };
    Request {
        check,
        ..request.clone()
    }
}

/// Gives a script the libraries and GPUs that the job's own start-up chose.
pub fn copy_variables(process: &PythonProcess, planned: &mut Planned) {
    for (name, value) in &process.variables {
        if os::variable(name).as_ref() != Some(value) {
            planned.plan.variables.push(Variable {
                name: name.clone(),
                change: Change::Force(value.clone()),
                why: "as the job had it".into(),
            });
        }
    }
}

#[derive(Serialize)]
pub struct ProbeSettings {
    rules: &'static [IndexRule],
    /// The text of each CUDA error that ends a context.
    lasting_errors: Vec<&'static str>,
    pub capture: Option<Capture>,
    pub replay: Option<Replay>,
    /// Sleep until this many optimizer steps have finished.
    pub from_step: u64,
    /// Follow values, so as to say where a bad one came from.
    pub lineage: bool,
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
            from_step: 0,
            lineage: false,
        }
    }
}

impl ProbeSettings {
    pub fn write(&self, folder: &Path) -> Result<()> {
        rundir::write_json(&folder.join(PROBE_SETTINGS), self)
    }
}

/// Lineage reads each result whole, and initcheck would report the parts that a kernel rightly left unwritten.
pub fn allows_lineage(planned: &Planned) -> bool {
    let mut flags = planned.plan.flags.iter();
    !flags.any(|flag| flag.name == "tool" && flag.value == "initcheck")
}

pub fn add_probe(planned: &mut Planned, folder: &Path) {
    let variables = &mut planned.plan.variables;
    variables.retain(|other| other.name != PROBE_VARIABLE);
    variables.push(Variable {
        name: PROBE_VARIABLE.into(),
        change: Change::Force(folder.join(PROBE_SETTINGS).to_string_lossy().into_owned()),
        why: "loads the probe, which records each PyTorch operation and checks its indices".into(),
    });
}
