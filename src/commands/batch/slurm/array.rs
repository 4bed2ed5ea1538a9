//! Grouping tasks into job arrays by what they ask of Slurm, submitting one, and running one of its elements on a node.

use super::commands;
use super::commands::SlurmId;
use crate::base::os;
use crate::commands::batch::local;
use crate::commands::batch::local::GpuPool;
use crate::commands::batch::process::JobSettings;
use crate::commands::batch::task::{MOST_TIMEOUTS, Task};
use crate::knowledge::HookStyle;
use crate::launch::launcher::LauncherSize;
use crate::launch::toolkit::escape_macros;
use crate::rundir;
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
/// Our own time-out must fire first, so that there is a report.
const SPARE_MINUTES: u64 = 2;

/// Elements that need the same allocation.
pub struct JobArray {
    pub sbatch_options: Vec<String>,
    /// An element is one task, or tasks that must take turns.
    pub elements: Vec<Vec<Task>>,
    /// It holds the tasks that run alone, so it starts when all the others have ended.
    pub runs_last: bool,
}

/// What the nodes read.
#[derive(Serialize, Deserialize)]
struct JobArrayFile {
    settings: JobSettings,
    elements: Vec<Vec<Task>>,
}

pub fn plan_arrays(tasks: &[Task], users_options: &[String]) -> Vec<JobArray> {
    let mut by_allocation = BTreeMap::<(bool, SlurmRequest), Vec<Vec<Task>>>::new();
    for element in elements_of(tasks) {
        let allocation = SlurmRequest::for_sequence(&element);
        let runs_last = element.iter().any(|task| task.ties.runs_alone);
        by_allocation
            .entry((runs_last, allocation))
            .or_default()
            .push(element);
    }
    let mut arrays = Vec::new();
    for ((runs_last, allocation), elements) in by_allocation {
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
                runs_last,
            });
        }
    }
    arrays
}

/// Slurm may run any two elements at once, so tasks that must take turns, however indirectly, are one element.
fn elements_of(tasks: &[Task]) -> Vec<Vec<Task>> {
    let mut elements = Vec::new();
    let mut tied: Vec<Vec<usize>> = Vec::new();
    for (index, task) in tasks.iter().enumerate() {
        let ties = &task.ties;
        if ties.chain.is_none() && ties.locks.is_empty() && !ties.runs_alone {
            elements.push(vec![task.clone()]);
            continue;
        }
        let takes_turns_with = |other: &Task| {
            task.shares_chain_with(other)
                || task.shares_lock_with(other)
                || (ties.runs_alone && other.ties.runs_alone)
        };
        let joined = tied.extract_if(.., |group| {
            group.iter().any(|other| takes_turns_with(&tasks[*other]))
        });
        let mut group: Vec<usize> = joined.flatten().chain([index]).collect();
        group.sort_unstable();
        tied.push(group);
    }
    for group in tied {
        elements.push(group.iter().map(|index| tasks[*index].clone()).collect());
    }
    elements
}

impl JobArray {
    pub fn task_count(&self) -> usize {
        self.elements.iter().map(Vec::len).sum()
    }

    /// `file` is where the nodes will find their tasks, and `earlier` are the arrays that have been submitted.
    pub(super) fn submit(
        &self,
        settings: &JobSettings,
        file: &Path,
        earlier: &[SlurmId],
    ) -> Result<SlurmId> {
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
        let mut options = self.sbatch_options.clone();
        if self.runs_last && !earlier.is_empty() {
            let numbers: Vec<&str> = earlier.iter().map(|id| id.number.as_str()).collect();
            options.push(format!("--dependency=afterany:{}", numbers.join(":")));
        }
        commands::submit(log, &options, words)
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

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct SlurmRequest {
    gpus_per_node: u32,
    minutes: Option<u64>,
    /// A pytest suite may need its time-out again for each restart, and once for its reruns.
    may_restart: bool,
    nodes: u32,
    /// Slurm's tasks, which are the slots of mpirun and srun.
    slots: u32,
    cpus_per_slot: u32,
}

impl SlurmRequest {
    /// For tasks that run one after another.
    fn for_sequence(tasks: &[Task]) -> SlurmRequest {
        let mut all = SlurmRequest::for_task(&tasks[0]);
        for task in &tasks[1..] {
            let next = SlurmRequest::for_task(task);
            all = SlurmRequest {
                gpus_per_node: all.gpus_per_node.max(next.gpus_per_node),
                minutes: match (all.minutes, next.minutes) {
                    (Some(before), Some(more)) => Some(before + more),
                    _ => None,
                },
                may_restart: all.may_restart || next.may_restart,
                nodes: all.nodes.max(next.nodes),
                slots: all.slots.max(next.slots),
                cpus_per_slot: all.cpus_per_slot.max(next.cpus_per_slot),
            };
        }
        all
    }

    fn for_task(task: &Task) -> SlurmRequest {
        // mpirun and srun take a slot for each program that they start. torchrun and its like are
        // one such program, and start their ranks inside that slot.
        let mut segments = task.launchers().sizes;
        let inner = segments.pop_if(|size| size.launcher_hook != HookStyle::BeforeProgram);

        let nodes = task.nodes.unwrap_or_else(|| nodes_asked(&segments, inner));
        let mut slots = 0u32;
        let mut cpus_per_slot = 1;
        for segment in &segments {
            let on_each_node = segment.ranks_per_node.unwrap_or(1);
            let by_nodes = on_each_node.saturating_mul(segment.nodes.unwrap_or(nodes));
            slots = slots.saturating_add(segment.ranks.unwrap_or(by_nodes));
            cpus_per_slot = cpus_per_slot.max(segment.cpus_per_rank.unwrap_or(1));
        }
        let slots = slots.max(nodes);
        let ranks_per_slot = match inner {
            None => 1,
            Some(size) => ranks_on_one_node(size)
                .or(task.gpus.map(|gpus| gpus.div_ceil(slots)))
                .unwrap_or(1),
        };
        let gpus_per_node = match task.gpus {
            Some(gpus) => gpus.div_ceil(nodes),
            None => {
                let for_ranks = slots.div_ceil(nodes).saturating_mul(ranks_per_slot);
                for_ranks.max(task.ties.gpus.div_ceil(nodes))
            }
        };
        SlurmRequest {
            gpus_per_node,
            minutes: task.timeout.map(|limit| limit.as_secs().div_ceil(60)),
            may_restart: task.runs_pytest(),
            nodes,
            slots,
            cpus_per_slot: cpus_per_slot.max(ranks_per_slot),
        }
    }

    fn sbatch_options(&self) -> Vec<String> {
        let mut options = Vec::new();
        // Lightning takes any SLURM_NTASKS, even 1, to mean that srun starts its ranks.
        if self.slots > 1 {
            options.push(format!("--nodes={}", self.nodes));
            options.push(format!("--ntasks={}", self.slots));
        }
        // --gres gives every node the same number, so the ranks must be spread evenly.
        if self.nodes > 1 {
            let most = self.slots.div_ceil(self.nodes);
            options.push(format!("--ntasks-per-node={most}"));
        }
        if self.cpus_per_slot > 1 {
            options.push(format!("--cpus-per-task={}", self.cpus_per_slot));
        }
        if self.gpus_per_node > 0 {
            options.push(format!("--gres=gpu:{}", self.gpus_per_node));
        }
        match self.minutes {
            // With --time-min, Slurm shortens the limit to what the partition allows.
            Some(minutes) if self.may_restart => {
                let most = minutes * (MOST_TIMEOUTS as u64 + 1);
                options.push(format!("--time={}", most + SPARE_MINUTES));
                options.push(format!("--time-min={}", minutes + SPARE_MINUTES));
            }
            Some(minutes) => options.push(format!("--time={}", minutes + SPARE_MINUTES)),
            None => {}
        }
        options
    }
}

fn nodes_asked(segments: &[LauncherSize], inner: Option<LauncherSize>) -> u32 {
    let mut nodes = 0u32;
    for segment in segments {
        let implied = match (segment.ranks, segment.ranks_per_node) {
            (Some(ranks), Some(on_each)) => ranks.div_ceil(on_each.max(1)),
            _ => 0,
        };
        nodes = nodes.saturating_add(segment.nodes.unwrap_or(implied));
    }
    // torchrun's --nnodes counts copies of itself, which only an outer launcher can start.
    if let Some(inner) = inner
        && (!segments.is_empty() || inner.launcher_hook != HookStyle::PythonExec)
    {
        nodes = nodes.max(inner.nodes.unwrap_or(1));
    }
    nodes.max(1)
}

fn ranks_on_one_node(size: LauncherSize) -> Option<u32> {
    if size.ranks_per_node.is_some() {
        return size.ranks_per_node;
    }
    // torchrun is told the ranks of its own node, and accelerate those of all nodes.
    if size.launcher_hook == HookStyle::PythonExec {
        return size.ranks;
    }
    Some(size.ranks?.div_ceil(size.nodes.unwrap_or(1).max(1)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::time::Duration;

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

    #[test]
    fn tasks_that_must_not_overlap_are_one_element_and_those_that_run_alone_come_last() {
        let mut tasks = ["a", "b", "c", "d", "e", "f", "g"].map(|name| Task::example(name, "x"));
        tasks[0].ties.runs_alone = true;
        tasks[1].ties.locks = vec!["db".into()];
        tasks[2].ties.locks = vec!["disk".into()];
        tasks[4].ties.locks = vec!["disk".into(), "db".into()];
        tasks[5].ties.runs_alone = true;
        tasks[6].ties.gpus = 2;
        let mut shown = Vec::new();
        for array in plan_arrays(&tasks, &[]) {
            for element in &array.elements {
                let names: String = element
                    .iter()
                    .map(|task| task.entry.id.name.as_str())
                    .collect();
                shown.push(format!(
                    "{names} {} {}",
                    array.sbatch_options[2], array.runs_last
                ));
            }
        }
        let expected = [
            "d --gres=gpu:1 false",
            "bce --gres=gpu:1 false",
            "g --gres=gpu:2 false",
            "af --gres=gpu:1 true",
        ];
        assert_eq!(shown, expected);
    }

    fn options(tasks: &[Task]) -> String {
        SlurmRequest::for_sequence(tasks).sbatch_options().join(" ")
    }

    #[test]
    fn each_launcher_gets_what_its_options_ask_for() {
        let two_by_four = "--nodes=2 --ntasks=8 --ntasks-per-node=4 --gres=gpu:4";
        let nested = "--nodes=2 --ntasks=2 --ntasks-per-node=1 --cpus-per-task=4 --gres=gpu:4";
        let in_one_slot = "--cpus-per-task=4 --gres=gpu:4";
        let cases = [
            ("./app", "--gres=gpu:1"),
            ("mpirun -n 2 ./a", "--nodes=1 --ntasks=2 --gres=gpu:2"),
            (
                "mpirun -n 1 ./a : -n 2 ./b",
                "--nodes=1 --ntasks=3 --gres=gpu:3",
            ),
            ("horovodrun -np 2 ./a", "--nodes=1 --ntasks=2 --gres=gpu:2"),
            ("srun -c 8 ./a", "--cpus-per-task=8 --gres=gpu:1"),
            ("mpirun -n 8 -N 4 ./a", two_by_four),
            ("srun -N 2 -n 8 ./a", two_by_four),
            ("srun -N 2 --ntasks-per-node 4 ./a", two_by_four),
            ("torchrun --nproc-per-node 4 a.py", in_one_slot),
            ("accelerate launch --num_processes 4 a.py", in_one_slot),
            ("deepspeed --num_gpus 4 a.py", in_one_slot),
            (
                "srun -N 2 torchrun --nnodes 2 --nproc-per-node 4 a.py",
                nested,
            ),
            ("srun torchrun --nnodes 2 --nproc-per-node 4 a.py", nested),
            (
                "srun accelerate launch --num_machines 2 --num_processes 8 a.py",
                nested,
            ),
        ];
        for (command, expected) in cases {
            assert_eq!(
                options(&[Task::example("a", command)]),
                expected,
                "{command}"
            );
        }
    }

    #[test]
    fn a_jobs_gpus_are_spread_over_its_nodes() {
        let mut task = Task::example("a", "mpirun -n 16 ./a");
        task.nodes = Some(2);
        task.gpus = Some(8);
        let expected = "--nodes=2 --ntasks=16 --ntasks-per-node=8 --gres=gpu:4";
        assert_eq!(options(&[task]), expected);
    }

    #[test]
    fn a_launcher_with_a_rank_for_each_gpu_gets_a_cpu_for_each() {
        let mut task = Task::example("a", "torchrun --nproc-per-node gpu a.py");
        task.gpus = Some(8);
        assert_eq!(options(&[task]), "--cpus-per-task=8 --gres=gpu:8");
    }

    #[test]
    fn a_pytest_suite_gets_time_for_its_restarts_where_the_partition_has_it() {
        let mut task = Task::example("a", "pytest tests");
        task.timeout = Some(Duration::from_secs(600));
        assert_eq!(options(&[task]), "--gres=gpu:1 --time=42 --time-min=12");
    }

    #[test]
    fn a_sequence_gets_the_time_of_all_its_tasks() {
        let mut task = Task::example("a", "x");
        task.gpus = Some(0);
        task.timeout = Some(Duration::from_secs(600));
        assert_eq!(options(&[task.clone(), task]), "--time=22");
    }
}
