//! Running a batch's tasks as Slurm job arrays.

use super::{Progress, Task, local, write_result};
use crate::supervise::events::{ENDING, Event, Events};
use crate::toolkit::escape_macros;
use crate::{os, rundir, text};
use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

/// The hidden command that an array's task runs: `cutriage __task FILE`.
pub const COMMAND: &str = "__task";
const FOLDER: &str = "slurm";
/// Slurm's default MaxArraySize.
const LARGEST_ARRAY: usize = 1000;
/// Our own time-out must fire first, so that there is a report.
const SPARE_MINUTES: u64 = 2;
const PATIENCE: Duration = Duration::from_secs(120);
/// Reasons for which a pending task will never start.
const NEVER: &[&str] = &[
    "DependencyNeverSatisfied",
    "PartitionConfig",
    "PartitionTimeLimit",
    "PartitionNodeLimit",
    "BadConstraints",
    "InvalidAccount",
    "InvalidQOS",
    "launch failed",
];

#[derive(Serialize, Deserialize)]
struct Array {
    batch: PathBuf,
    shared: Vec<String>,
    tasks: Vec<Task>,
}

pub fn run_task(file: &Path) -> Result<i32> {
    let array: Array =
        rundir::read_json(file).context("the batch's folder must be visible on every node")?;
    let task = os::variable("SLURM_ARRAY_TASK_ID")
        .and_then(|index| array.tasks.get(index.parse::<usize>().ok()?))
        .context("this is not a task of a Slurm array")?;
    let signal = local::run(
        std::slice::from_ref(task),
        &array.batch,
        &array.shared,
        local::Pool::unmanaged(),
        None,
    )?;
    Ok(signal.map_or(0, |signal| 128 + signal))
}

/// The tasks of one array share their GPUs and time limit. Each array comes with its options for sbatch.
pub fn arrays(tasks: &[Task], users: &[String]) -> Vec<(Vec<String>, Vec<Task>)> {
    let mut groups = BTreeMap::<_, Vec<Task>>::new();
    tasks.iter().for_each(|task| {
        groups
            .entry((
                task.gpus_wanted(),
                task.timeout.map(|limit| limit.as_secs().div_ceil(60)),
            ))
            .or_default()
            .push(task.clone())
    });
    let options = |(gpus, minutes): (u32, Option<u64>), size: usize| {
        let ours = [
            Some("--job-name=cutriage".into()),
            Some(format!("--array=0-{}", size - 1)),
            (gpus > 0).then(|| format!("--gres=gpu:{gpus}")),
        ];
        ours.into_iter()
            .chain([minutes.map(|minutes| format!("--time={}", minutes + SPARE_MINUTES))])
            .flatten()
            .chain(users.iter().cloned())
            .collect()
    };
    groups
        .iter()
        .flat_map(|(needs, tasks)| {
            tasks
                .chunks(LARGEST_ARRAY)
                .map(|chunk| (options(*needs, chunk.len()), chunk.to_vec()))
        })
        .collect()
}

fn submit(array: &Array, options: &[String], file: &Path) -> Result<String> {
    rundir::write_json(file, array)?;
    let script = file.with_extension("sh");
    rundir::write(
        &script,
        format!(
            "#!/bin/sh\nexec {} {COMMAND} {}\n",
            text::quote(os::own_path()?),
            text::quote(file)
        ),
    )?;
    let mut log = OsString::from("--output=");
    log.extend([
        escape_macros(&array.batch.join(FOLDER)),
        "/%A_%a.log".into(),
    ]);
    let words = ["--parsable".into(), "--no-requeue".into(), log]
        .into_iter()
        .chain(options.iter().map(Into::into))
        .chain([script.into_os_string()]);
    let output = os::capture(&duct::cmd("sbatch", words), PATIENCE)
        .context("cannot run sbatch. Use --slurm on a login node")?
        .context("sbatch did not answer")?;
    let id = String::from_utf8_lossy(&output.stdout)
        .lines()
        .last()
        .and_then(|line| line.split(';').next()?.trim().parse::<u64>().ok());
    match id.filter(|_| output.status.success()) {
        Some(id) => Ok(id.to_string()),
        None => bail!(
            "Slurm refused `sbatch {}`: {}\nPass a partition or account with --sbatch-arg; a job with gpus = 0 asks for no GPU",
            text::shell_line(options),
            String::from_utf8_lossy(&output.stderr).trim()
        ),
    }
}

/// Each task that Slurm still has, with its state and reason; nothing if the controller does not answer.
fn queue(ids: &[String]) -> Option<BTreeMap<String, (String, String)>> {
    let command = duct::cmd!(
        "squeue",
        "--noheader",
        "--array",
        "--format=%i|%T|%r",
        format!("--jobs={}", ids.join(","))
    );
    let command = [
        "SQUEUE_STATES",
        "SQUEUE_PARTITION",
        "SQUEUE_USERS",
        "SQUEUE_NAMES",
    ]
    .iter()
    .fold(command, |command, filter| command.env_remove(filter));
    let output = os::capture(&command, Duration::from_secs(5)).ok()??;
    let row = |line: &str| {
        let mut fields = line.trim().splitn(3, '|').map(String::from);
        Some((fields.next()?, (fields.next()?, fields.next()?)))
    };
    let is_forgotten = String::from_utf8_lossy(&output.stderr).contains("Invalid job id");
    (output.status.success() || is_forgotten).then(|| {
        String::from_utf8_lossy(&output.stdout)
            .lines()
            .filter_map(row)
            .collect()
    })
}

fn cancel(ids: &[String]) {
    if !ids.is_empty() {
        let _ = os::capture(&duct::cmd("scancel", ids), PATIENCE);
    }
}

pub fn run(
    tasks: &[Task],
    batch: &Path,
    shared: &[String],
    users: &[String],
    progress: &mut Progress,
) -> Result<Option<i32>> {
    let events = Events::<()>::catching(&ENDING)?;
    let files = rundir::make_fresh(&batch.join(FOLDER), "arrays")?;
    let (mut ids, mut waiting) = (Vec::new(), BTreeMap::new());
    let submitted = arrays(tasks, users)
        .into_iter()
        .try_for_each(|(options, tasks)| {
            let array = Array {
                batch: batch.into(),
                shared: shared.into(),
                tasks,
            };
            let id = submit(&array, &options, &files.join(format!("{}.json", ids.len())))?;
            progress.say(format!(
                "submitted {} as Slurm array {id}",
                text::count(array.tasks.len(), "job")
            ));
            waiting.extend(
                array
                    .tasks
                    .into_iter()
                    .enumerate()
                    .map(|(index, task)| (format!("{id}_{index}"), task)),
            );
            ids.push(id);
            Ok(())
        });
    let result = submitted.and_then(|()| wait(&ids, waiting, batch, &events, progress));
    if result.is_err() {
        cancel(&ids);
    }
    // They hold the jobs' variables, which may be secret.
    let _ = std::fs::remove_dir_all(files);
    result
}

fn wait(
    ids: &[String],
    mut waiting: BTreeMap<String, Task>,
    batch: &Path,
    events: &Events<()>,
    progress: &mut Progress,
) -> Result<Option<i32>> {
    let (since, mut stopped) = (Instant::now(), None::<(i32, Instant)>);
    let (mut started, mut missing) = (
        std::collections::HashSet::new(),
        BTreeMap::<String, Instant>::new(),
    );
    while !waiting.is_empty() && stopped.is_none_or(|(_, at)| at.elapsed() < Duration::from_secs(7))
    {
        let pause = if stopped.is_some() {
            Duration::ZERO
        } else {
            since.elapsed() / 20
        };
        if let Some(Event::Signal { number, .. }) =
            events.next(pause.clamp(Duration::from_millis(300), Duration::from_secs(15)))
        {
            progress.say(format!(
                "{}: cancelling the Slurm array",
                os::signal_name(number)
            ));
            cancel(ids);
            stopped = stopped.or(Some((number, Instant::now())));
        }
        let Some(queue) = queue(ids) else { continue };
        for (id, task) in std::mem::take(&mut waiting) {
            let has_result = std::fs::read_dir(task.folder(batch)).is_ok()
                && task.folder(batch).join(rundir::JOB_RESULT).exists();
            let error = match queue.get(&id) {
                None if has_result || stopped.is_some() => None,
                Some((state, reason))
                    if state == "PENDING"
                        && NEVER.iter().any(|never| reason.starts_with(never)) =>
                {
                    cancel(std::slice::from_ref(&id));
                    Some(format!("Slurm would never start it ({reason})"))
                }
                // On a network file system the result may show a little later than the task's end.
                None if missing
                    .entry(id.clone())
                    .or_insert_with(Instant::now)
                    .elapsed()
                    > Duration::from_secs(2) =>
                {
                    let log = rundir::shown(&batch.join(FOLDER).join(format!("{id}.log")));
                    Some(format!(
                        "Slurm killed it or never started it (see {log}; cutriage and the batch's folder must be visible on every node)"
                    ))
                }
                state => {
                    if state.is_some_and(|(state, _)| state == "RUNNING")
                        && started.insert(id.clone())
                    {
                        progress.started(&task, &[]);
                    }
                    waiting.insert(id, task);
                    continue;
                }
            };
            error
                .into_iter()
                .try_for_each(|error| write_result(&task, batch, Some(error), None))?;
            progress.finished(&task)?;
        }
        progress.save_if_due()?;
    }
    Ok(stopped.map(|(signal, _)| signal))
}
