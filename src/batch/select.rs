//! Choosing some of a batch's tasks: by name, or by shard.

use super::task::Task;
use crate::model::{JobRef, Shard};
use crate::text;
use anyhow::{Result, bail};
use std::collections::HashSet;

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
