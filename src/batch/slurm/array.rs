//! Grouping tasks into job arrays, submitting one, and running one of its elements on a node.

use super::allocation::SlurmRequest;
use super::commands::{self, SlurmId};
use crate::batch::gpus::GpuPool;
use crate::batch::local;
use crate::batch::process::JobSettings;
use crate::batch::task::Task;
use crate::toolkit::escape_macros;
use crate::{os, rundir};
use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::path::Path;

/// The hidden command that an array's element runs: `cutriage __task FILE`.
pub const COMMAND: &str = "__task";
/// In the batch's folder: Slurm's logs.
pub const FOLDER: &str = "slurm";
/// Slurm's default MaxArraySize.
const LARGEST_ARRAY: usize = 1000;

/// Elements that need the same allocation.
pub struct JobArray {
    pub sbatch_options: Vec<String>,
    /// An element is one task, or the tasks of one chain.
    pub elements: Vec<Vec<Task>>,
}

/// What the nodes read.
#[derive(Serialize, Deserialize)]
struct JobArrayFile {
    settings: JobSettings,
    elements: Vec<Vec<Task>>,
}

pub fn plan_arrays(tasks: &[Task], users_options: &[String]) -> Vec<JobArray> {
    let mut by_allocation = BTreeMap::<SlurmRequest, Vec<Vec<Task>>>::new();
    for element in elements_of(tasks) {
        let allocation = SlurmRequest::for_sequence(&element);
        by_allocation.entry(allocation).or_default().push(element);
    }
    let mut arrays = Vec::new();
    for (allocation, elements) in by_allocation {
        for chunk in elements.chunks(LARGEST_ARRAY) {
            let mut sbatch_options = vec![
                "--job-name=cutriage".into(),
                format!("--array=0-{}", chunk.len() - 1),
            ];
            sbatch_options.extend(allocation.sbatch_options());
            // sbatch takes the last of two values.
            sbatch_options.extend_from_slice(users_options);
            arrays.push(JobArray {
                sbatch_options,
                elements: chunk.to_vec(),
            });
        }
    }
    arrays
}

fn elements_of(tasks: &[Task]) -> Vec<Vec<Task>> {
    let mut elements = Vec::new();
    let mut chains = BTreeMap::<&str, Vec<Task>>::new();
    for task in tasks {
        match &task.ties.chain {
            Some(chain) => chains.entry(chain).or_default().push(task.clone()),
            None => elements.push(vec![task.clone()]),
        }
    }
    elements.extend(chains.into_values());
    elements
}

impl JobArray {
    pub fn task_count(&self) -> usize {
        self.elements.iter().map(Vec::len).sum()
    }

    /// `file` is where the nodes will find their tasks.
    pub(super) fn submit(&self, settings: &JobSettings, file: &Path) -> Result<SlurmId> {
        let content = JobArrayFile {
            settings: settings.clone(),
            elements: self.elements.clone(),
        };
        rundir::write_json(file, &content)?;
        // The command goes in the script's arguments, where no byte of a path needs quoting.
        let script = file.with_extension("sh");
        rundir::write(&script, "#!/bin/sh\nexec \"$@\"\n")?;
        let words = vec![
            script.into(),
            os::own_path()?.into(),
            COMMAND.into(),
            file.into(),
        ];
        let mut log = escape_macros(&settings.batch.join(FOLDER));
        log.push("/%A_%a.log");
        commands::submit(log, &self.sbatch_options, words)
    }
}

pub fn run_task(file: &Path) -> Result<i32> {
    let array: JobArrayFile =
        rundir::read_json(file).context("the batch's folder must be visible on every node")?;
    let index = os::variable("SLURM_ARRAY_TASK_ID").unwrap_or_default();
    let tasks = match index.parse::<usize>() {
        Ok(index) => array.elements.get(index),
        Err(_) => None,
    };
    let tasks = tasks.context("this is not a task of a Slurm array")?;
    match local::run(tasks, &array.settings, GpuPool::unmanaged(), None)? {
        Some(signal) => Ok(128 + signal),
        None => Ok(0),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_array_is_larger_than_slurm_allows() {
        let tasks = vec![Task::example("a", "x"); LARGEST_ARRAY + 1];
        let arrays = plan_arrays(&tasks, &[]);
        let sizes: Vec<usize> = arrays.iter().map(JobArray::task_count).collect();
        assert_eq!(sizes, [LARGEST_ARRAY, 1]);
    }

    #[test]
    fn a_chain_is_one_element() {
        let mut tasks = vec![Task::example("a", "x"); 3];
        tasks[0].ties.chain = Some("a".into());
        tasks[2].ties.chain = Some("a".into());
        let sizes: Vec<usize> = elements_of(&tasks).iter().map(Vec::len).collect();
        assert_eq!(sizes, [1, 2]);
    }
}
