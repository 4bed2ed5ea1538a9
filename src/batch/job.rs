//! Running one task to its end.

use super::child::ChildRuns;
use super::gpus;
use super::results::JobError;
use super::task::{Task, path_as_bytes};
use crate::os;
use serde::{Deserialize, Serialize};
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
}

pub struct JobRunner<'a> {
    pub task: &'a Task,
    pub settings: &'a JobSettings,
    /// Without a list, the job sees the GPUs that we see.
    pub gpus: Option<Vec<String>>,
    pub children: &'a ChildRuns,
}

impl JobRunner<'_> {
    pub fn run(&self) -> Result<(), JobError> {
        let out = self.task.folder(&self.settings.batch);
        let cutriage = os::own_path().map_err(|error| JobError::new(format!("{error:#}")))?;
        let command = self.in_environment(duct::cmd(cutriage, self.run_words(&out)));
        self.children.run(&command, &out)
    }

    fn run_words(&self, out: &Path) -> Vec<OsString> {
        let mut words: Vec<OsString> = vec!["run".into(), "--batch-job".into()];
        words.extend(["--out".into(), out.into()]);
        words.extend(self.settings.run_options.clone());
        for option in self.task.request().options() {
            words.push(option.into());
        }
        if let Some(limit) = self.task.timeout {
            words.push(format!("--timeout={}", limit.as_secs_f64()).into());
        }
        words.push("--".into());
        words.extend(self.task.command.clone());
        words
    }

    fn in_environment(&self, command: duct::Expression) -> duct::Expression {
        // In duct the first setting of a variable wins.
        let mut command = command.dir(&self.task.cwd);
        if let Some(gpus) = &self.gpus {
            command = command.env(gpus::VISIBLE, gpus.join(","));
        }
        for (name, value) in &self.task.env {
            command = command.env(name, value);
        }
        command.env("PWD", &self.task.cwd)
    }
}
