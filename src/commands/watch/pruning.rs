//! Removing the folders of earlier watches, so that any number of runs takes bounded disk.

use super::lease::{self, WatchEnd};
use crate::rundir;
use std::cmp::Reverse;
use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

/// How many of the newest stay. Faults are counted apart, so that a loop of other failures does not push them out.
const KEPT: [(WatchEnd, usize); 3] = [
    (WatchEnd::Healthy, 1),
    (WatchEnd::Failed, 5),
    (WatchEnd::Faulted, 5),
];
/// It holds the folder's name, so a folder that the user has renamed or copied stays.
const MARK: &str = ".removable";
const BEING_REMOVED: &str = ".removing-";

/// Lets later watches remove this folder. Of the watches that share one, only the first gets `true`.
pub fn mark(folder: &Path) -> bool {
    let name = rundir::name_of(folder);
    File::create_new(folder.join(MARK))
        .and_then(|mut file| file.write_all(name.as_bytes()))
        .is_ok()
}

pub fn unmark(folder: &Path) {
    let _ = fs::remove_file(folder.join(MARK));
}

fn is_removable(folder: &Path) -> bool {
    let is_ours = |path: &Path| rundir::RUN_ENTRIES.contains(&rundir::name_of(path).as_str());
    fs::read_to_string(folder.join(MARK)).is_ok_and(|name| name == rundir::name_of(folder))
        && rundir::list(folder).iter().all(|path| is_ours(path))
}

/// Whatever cannot be removed is left for the next watch.
pub fn prune(home: &Path) {
    let mut ended = Vec::new();
    for folder in rundir::list(home) {
        if is_removable(&folder) {
            ended.extend(lease::ended(&folder).map(|watch| (watch, folder)));
        }
    }
    ended.sort_by_key(|(watch, _)| Reverse(watch.at));
    for (end, kept) in KEPT {
        let alike = ended.iter().filter(|(watch, _)| watch.end == end);
        for (_, folder) in alike.skip(kept) {
            // In one step, so that no reader meets half a run, and a watch that is killed here leaves none.
            let doomed = home.join(format!("{BEING_REMOVED}{}", rundir::name_of(folder)));
            let _ = fs::rename(folder, doomed);
        }
    }
    for entry in fs::read_dir(home).into_iter().flatten().flatten() {
        if rundir::name_of(&entry.path()).starts_with(BEING_REMOVED) {
            let _ = fs::remove_dir_all(entry.path());
        }
    }
}
