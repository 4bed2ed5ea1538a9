//! Giving each task a folder, and telling which of them an earlier try of the batch has finished.

use super::expand::add_fixtures;
use super::task::Task;
use crate::base::console;
use crate::model::{JobRef, Shard};
use crate::rundir;
use crate::rundir::{JobResult, Roster, RosterEntry};
use anyhow::{Result, ensure};
use std::collections::{HashMap, HashSet};
use std::path::Path;

pub struct Enrolment<'a> {
    pub folder: &'a Path,
    /// Jobs of the file that were not picked. A resumed folder keeps what it has of them.
    pub not_picked: &'a [JobRef],
}

impl Enrolment<'_> {
    /// Writes `roster` with its jobs, and returns the tasks that are still to run.
    pub fn enrol(&self, tasks: &[Task], mut roster: Roster) -> Result<Vec<Task>> {
        let earlier = self.earlier_roster(&roster)?;
        if let Some(shard) = &mut roster.shard {
            self.mark_if_partial(shard, earlier.shard.as_ref());
        }
        let mut finished = self.finished_entries(tasks, &earlier);
        repeat_fixtures(tasks, &mut finished);

        for entry in &earlier.jobs {
            if self.not_picked.contains(&entry.id) {
                roster.jobs.push(entry.clone());
            }
        }
        let jobs_folder = self.folder.join(rundir::JOBS);
        rundir::make_private(&jobs_folder)?;
        let mut pending = Vec::new();
        for (index, task) in tasks.iter().enumerate() {
            let mut task = task.clone();
            if let Some(entry) = finished.remove(&index) {
                task.entry.folder = entry.folder;
                task.entry.digest = entry.digest;
                task.entry.earlier_tries = entry.earlier_tries;
                roster.jobs.push(task.entry);
            } else {
                // An earlier try keeps its folder: it is evidence, and may still be being written.
                if let Some(old) = earlier.jobs.iter().find(|old| old.id == task.entry.id) {
                    task.entry.earlier_tries.clone_from(&old.earlier_tries);
                    task.entry.earlier_tries.push(old.folder.clone());
                }
                let fresh = rundir::make_fresh(&jobs_folder, &task.entry.folder)?;
                task.entry.folder = rundir::name_of(&fresh);
                roster.jobs.push(task.entry.clone());
                pending.push(task);
            }
        }
        rundir::write_json(&self.folder.join(rundir::BATCH), &roster)?;
        Ok(pending)
    }

    /// A shard of some jobs cannot stand in for that of all, unless its folder has the others already.
    fn mark_if_partial(&self, shard: &mut Shard, earlier: Option<&Shard>) {
        let has_the_others = earlier.is_some_and(|earlier| earlier.batch == shard.batch);
        if self.not_picked.is_empty() || has_the_others {
            return;
        }
        let mut parts: Vec<String> = self.not_picked.iter().map(JobRef::to_string).collect();
        parts.sort();
        parts.extend(shard.batch.clone());
        shard.batch = Some(crate::base::text::digest(parts));
    }

    fn earlier_roster(&self, now: &Roster) -> Result<Roster> {
        let path = self.folder.join(rundir::BATCH);
        if !path.exists() {
            return Ok(Roster::default());
        }
        let earlier = Roster::read(self.folder)?;
        let is_same_shard = match (&earlier.shard, &now.shard) {
            (Some(one), Some(other)) => is_same_part(one, other),
            (one, other) => one.is_none() && other.is_none(),
        };
        ensure!(
            is_same_shard || earlier.jobs.is_empty(),
            "{} holds another shard. Give the same --shard as before, or another --out",
            self.folder.display()
        );
        if earlier.commit != now.commit {
            console::say("the earlier try was at another commit, so none of its results count");
            return Ok(Roster::default());
        }
        if earlier.edits != now.edits {
            console::say("the code was edited since the earlier try, so none of its results count");
            return Ok(Roster::default());
        }
        Ok(earlier)
    }

    /// The earlier entry of each task that need not run again, by the task's index.
    fn finished_entries(&self, tasks: &[Task], earlier: &Roster) -> HashMap<usize, RosterEntry> {
        let mut finished = HashMap::new();
        for (index, task) in tasks.iter().enumerate() {
            let Some(entry) = earlier.jobs.iter().find(|old| old.id == task.entry.id) else {
                continue;
            };
            let folder = self.folder.join(rundir::JOBS).join(&entry.folder);
            let Ok(result) = rundir::read_json::<JobResult>(&folder.join(rundir::JOB_RESULT))
            else {
                continue;
            };
            let is_unedited = result.digest == task.entry.digest;
            if is_unedited && result.digest == entry.digest && result.error.is_none() {
                finished.insert(index, entry.clone());
            }
        }
        finished
    }
}

fn is_same_part(one: &Shard, other: &Shard) -> bool {
    one.index == other.index && one.count == other.count
}

/// A test that runs again needs its fixtures set up and cleaned up again, under its profile.
fn repeat_fixtures(tasks: &[Task], finished: &mut HashMap<usize, RosterEntry>) {
    let mut pending_by_profile = HashMap::<&str, HashSet<String>>::new();
    for (index, task) in tasks.iter().enumerate() {
        if !finished.contains_key(&index) {
            let id = &task.entry.id;
            let names = pending_by_profile.entry(&id.profile).or_default();
            names.insert(id.name.clone());
        }
    }
    for (profile, mut names) in pending_by_profile {
        add_fixtures(&mut names, tasks);
        finished.retain(|_, entry| entry.id.profile != profile || !names.contains(&entry.id.name));
    }
}
