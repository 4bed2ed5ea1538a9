//! From a batch file to its tasks: one for each command or collected test, and each profile.

use super::collect::{self, JobCommand};
use super::digests::{self, Sources};
use super::file::{self, JobSpec, Suite};
use super::task::Task;
use crate::model::JobRef;
use crate::profile::{Config, Profile};
use crate::rundir::{self, RosterEntry};
use anyhow::{Context, Result};
use std::ffi::OsString;
use std::path::Path;

pub struct TaskList {
    pub tasks: Vec<Task>,
    /// Tells this batch from others whose file has the same name.
    pub digest: String,
}

pub fn read_tasks(path: &Path, config: &Config) -> Result<TaskList> {
    // Taken first, so that an edit made while we read counts as an edit.
    let sources = Sources::of(path, config);
    // The whole file is checked before the first suite is collected, since that runs the suite's code.
    let jobs = file::read_jobs(path, config)?;
    let mut tasks = Vec::new();
    for job in &jobs {
        let commands = commands_of(job).with_context(|| job.position.clone())?;
        let first = tasks.len();
        for command in &commands {
            for name in &job.profiles {
                let mut task = task_for(job, command, name);
                let profile = Profile::load(name, config)?;
                task.entry.digest = digests::of_task(&task, job, &profile, &sources);
                tasks.push(task);
            }
        }
        // A fixture is set up and cleaned up under one profile before the next begins.
        if commands.iter().any(|command| command.ties.chain.is_some()) {
            let rank_of = |task: &Task| {
                let profile = &task.entry.id.profile;
                job.profiles.iter().position(|name| name == profile)
            };
            tasks[first..].sort_by_key(rank_of);
        }
    }
    Ok(TaskList {
        digest: digests::of_batch(path, &jobs, &tasks),
        tasks,
    })
}

fn commands_of(job: &JobSpec) -> Result<Vec<JobCommand>> {
    match &job.suite {
        Some(Suite::Pytest { paths }) => collect::pytest(job, paths),
        Some(Suite::Ctest { build }) => collect::ctest(job, build),
        None => {
            let words = [job.command.as_slice(), &job.args].concat();
            Ok(vec![JobCommand {
                name: job.name.clone(),
                words: words.into_iter().map(OsString::from).collect(),
                ..JobCommand::default()
            }])
        }
    }
}

fn task_for(job: &JobSpec, command: &JobCommand, profile: &str) -> Task {
    let mut env = job.env.clone();
    env.extend(command.env.clone());
    let timeout = match (job.timeout, command.timeout) {
        (Some(of_job), Some(of_test)) => Some(of_job.min(of_test)),
        (of_job, of_test) => of_job.or(of_test),
    };
    Task {
        entry: RosterEntry {
            id: JobRef {
                name: command.name.clone(),
                profile: profile.into(),
            },
            folder: rundir::file_name(&format!("{}.{profile}", command.name)),
            digest: String::new(),
            collected: job.suite.is_some(),
            expected: command.expected.clone(),
        },
        command: command.words.clone(),
        cwd: command.cwd.clone().unwrap_or_else(|| job.cwd.clone()),
        env,
        timeout,
        gpus: job.gpus,
        nodes: job.nodes,
        sanitizer_args: job.sanitizer_args.clone(),
        blocking: job.blocking,
        reruns: job.reruns,
        is_from_pytest_suite: matches!(job.suite, Some(Suite::Pytest { .. })),
        ties: command.ties.clone(),
    }
}
