//! From a batch file to its tasks: one for each command or collected test, and each profile.

use super::collect::JobCommand;
use super::digests::Sources;
use super::file::{JobSpec, Suite};
use super::task::Task;
use super::{collect, digests, file};
use crate::base::text;
use crate::launch::profile::{Config, Profile};
use crate::model::{JobRef, Shard};
use crate::rundir;
use crate::rundir::RosterEntry;
use anyhow::{Context, Result, bail};
use std::collections::HashSet;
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
            earlier_tries: Vec::new(),
            digest: String::new(),
            collected: job.suite.is_some(),
            skipped_at_import: command.skipped_at_import,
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

/// A suite's name stands for all of its tests.
fn is_named_by(pattern: &str, name: &str) -> bool {
    text::fits(pattern, name) || text::fits(&format!("{pattern}/*"), name)
}

/// Keeps the tasks that `patterns` name, and returns the others. With no pattern, all are kept.
pub fn pick(tasks: &mut Vec<Task>, patterns: &[String]) -> Result<Vec<JobRef>> {
    if patterns.is_empty() {
        return Ok(Vec::new());
    }
    let mut picked = HashSet::new();
    for pattern in patterns {
        let mut names = Vec::new();
        for task in tasks.iter() {
            if is_named_by(pattern, &task.entry.id.name) {
                names.push(task.entry.id.name.clone());
            }
        }
        if names.is_empty() {
            let known = tasks.iter().map(|task| task.entry.id.name.as_str());
            let close = text::suggestion(pattern, known);
            bail!("no job is named `{pattern}`.{close} --dry-run lists them");
        }
        picked.extend(names);
    }
    add_fixtures(&mut picked, tasks);
    let mut others = Vec::new();
    for task in std::mem::take(tasks) {
        if picked.contains(&task.entry.id.name) {
            tasks.push(task);
        } else {
            others.push(task.entry.id);
        }
    }
    Ok(others)
}

/// Adds the tests that set up and clean up the fixtures of those in `names`, as ctest does.
pub fn add_fixtures(names: &mut HashSet<String>, tasks: &[Task]) {
    loop {
        let before = names.len();
        for task in tasks {
            if names.contains(&task.entry.id.name) {
                names.extend(task.ties.setups.clone());
                names.extend(task.ties.cleanups.clone());
            }
        }
        if names.len() == before {
            return;
        }
    }
}

pub fn keep_shard(tasks: &mut Vec<Task>, shard: &Shard) {
    tasks.retain(|task| shard_index(task, shard.count) == shard.index);
}

/// A job's shard depends on its name alone, so adding a job moves no other.
fn shard_index(task: &Task, count: u32) -> u32 {
    let name = task.ties.chain.as_ref().unwrap_or(&task.entry.id.name);
    let hash = u64::from_str_radix(&text::digest([name]), 16).unwrap_or_default();
    (hash % u64::from(count)) as u32 + 1
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tasks(names: &[&str]) -> Vec<Task> {
        names.iter().map(|name| Task::example(name, "x")).collect()
    }

    fn picked(mut tasks: Vec<Task>, pattern: &str) -> Vec<String> {
        pick(&mut tasks, &[pattern.into()]).unwrap();
        tasks.into_iter().map(|task| task.entry.id.name).collect()
    }

    #[test]
    fn a_suites_name_picks_its_tests_and_no_longer_name() {
        let all = tasks(&["unit/a.py", "unit/b.py", "units"]);
        assert_eq!(picked(all, "unit"), ["unit/a.py", "unit/b.py"]);
    }

    #[test]
    fn a_star_stands_for_anything_and_a_dot_for_itself() {
        assert_eq!(picked(tasks(&["u/a.py", "u/a_py"]), "*a.py"), ["u/a.py"]);
    }

    #[test]
    fn a_misspelt_name_gets_a_suggestion() {
        let error = pick(&mut tasks(&["attention"]), &["atention".into()]).unwrap_err();
        assert!(error.to_string().contains("Did you mean `attention`?"));
    }

    #[test]
    fn a_picked_test_brings_its_fixtures_and_theirs() {
        let mut all = tasks(&["disk", "db", "test", "other", "clean"]);
        all[1].ties.setups.push("disk".into());
        all[2].ties.setups.push("db".into());
        all[2].ties.cleanups.push("clean".into());
        assert_eq!(picked(all, "test"), ["disk", "db", "test", "clean"]);
    }

    #[test]
    fn the_tasks_of_a_chain_are_in_one_shard() {
        let mut shards = HashSet::new();
        for mut task in tasks(&["a", "b", "c", "d", "e"]) {
            task.ties.chain = Some("a".into());
            shards.insert(shard_index(&task, 7));
        }
        assert_eq!(shards.len(), 1);
    }
}
