//! Starting one `cutriage run` for a task: its first process, a restart or a rerun.

use super::child::ChildRuns;
use super::results::JobError;
use super::task::{Task, path_as_bytes};
use super::test_suite::ProcessExtras;
use crate::model::{BugKey, CheckOptions};
use crate::os;
use crate::toolkit::gpu;
use serde::{Deserialize, Serialize};
use std::cell::Cell;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

/// What all jobs of a batch have in common.
#[derive(Clone, Serialize, Deserialize)]
pub struct JobSettings {
    /// The batch's folder.
    #[serde(with = "path_as_bytes")]
    pub batch: PathBuf,
    /// Options that every job's `cutriage run` gets.
    pub run_options: Vec<OsString>,
    pub known_culprits: Vec<KnownCulprits>,
}

/// The tests that the baseline has for a finding. Trying them first spares a search each night.
#[derive(Clone, Serialize, Deserialize)]
pub struct KnownCulprits {
    pub finding: BugKey,
    pub tests: Vec<String>,
}

pub struct ProcessStarter<'a> {
    pub task: &'a Task,
    pub settings: &'a JobSettings,
    /// Without a list, the job sees the GPUs that we see.
    pub gpus: Option<Vec<String>>,
    pub children: &'a ChildRuns,
    /// Set once a process of the job has failed for lack of PyTorch's cache.
    pub keeps_cache: Cell<bool>,
}

impl ProcessStarter<'_> {
    /// Runs the task's command to its end, with its evidence in `out`.
    pub fn run(&self, out: &Path, extras: &ProcessExtras) -> Result<(), JobError> {
        // In duct the first setting of a variable wins.
        let mut command = duct::cmd(os::own_path()?, self.run_words(out, extras));
        if let Some(gpus) = &self.gpus {
            command = command.env(gpu::VISIBLE_DEVICES, gpus.join(","));
        }
        if let Some(variable) = &extras.variable {
            command = command.env(variable.name, &variable.value);
        }
        self.children.run(&self.task.in_environment(command), out)
    }

    fn run_words(&self, out: &Path, extras: &ProcessExtras) -> Vec<OsString> {
        let mut words: Vec<OsString> = vec!["run".into(), "--batch-job".into()];
        words.extend(["--out".into(), out.into()]);
        words.extend(self.settings.run_options.clone());
        let check = CheckOptions {
            keep_cache: self.keeps_cache.get(),
            ..self.task.request().check
        };
        for option in [check.words(), extras.options.clone()].concat() {
            words.push(option.into());
        }

        if let Some(limit) = self.task.timeout {
            words.push(format!("--timeout={}", limit.as_secs_f64()).into());
        }
        words.push("--".into());
        words.extend(self.task.command.clone());
        words.extend(extras.arguments.clone());
        words
    }
}
