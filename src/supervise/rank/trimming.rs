//! Keeping a watched rank's files bounded over weeks of new processes and restarts. `saved` does that for its output.
//!
//! The first fault stays, since the later ones may follow from it.

use super::state::WrappedRank;
use crate::base::os::process::Process;
use crate::rundir;
use crate::supervise::part::StartedRank;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

const KEPT_STARTS: usize = 3;
const KEPT_DUMPS: usize = 8;
/// Enough for every rank of one node.
const KEPT_OF_ENDED_PROCESSES: usize = 16;
const MOST_NOTE_BYTES: usize = 1 << 20;

fn modified(path: &Path) -> Option<SystemTime> {
    path.metadata().ok()?.modified().ok()
}

/// All but the last `kept`.
fn older<T>(oldest_first: &[T], kept: usize) -> &[T] {
    &oldest_first[..oldest_first.len().saturating_sub(kept)]
}

/// Removes the folders of this rank's earlier starts, but for the newest and the first that faulted.
pub fn remove_old_starts(rank: &WrappedRank) {
    let rank_of = |folder: &Path| rundir::name_of(folder).split('-').next().map(String::from);
    let mut folders = rundir::list(&rank.part.run_folder().join(rundir::RANKS));
    folders.retain(|folder| *folder != rank.folder && rank_of(folder) == rank_of(&rank.folder));
    folders.sort_by_cached_key(|folder| modified(&folder.join(rundir::STATUS)));
    let mut starts: Vec<StartedRank> = folders
        .iter()
        .flat_map(|it| StartedRank::read(it))
        .collect();
    starts.retain(|start| {
        start.status.finished || start.status.place.restart < rank.status.place.restart
    });
    starts.retain(|start| start.status.part == rank.status.part);
    starts.sort_by_key(|start| start.status.place.restart);
    let has_faulted = |start: &StartedRank| {
        start.status.first_fault_at.is_some() || !rundir::dumps(&start.folder).is_empty()
    };
    if let Some(first) = starts.iter().position(has_faulted) {
        starts.remove(first);
    }
    for start in older(&starts, KEPT_STARTS) {
        let _ = fs::remove_dir_all(&start.folder);
    }
}

/// Removes most of what the rank's ended processes have left.
pub fn trim(rank_folder: &Path) {
    let mut files = rundir::list(rank_folder);
    files.sort_by_cached_key(|file| modified(file));
    let is_a_dump = |file: &&PathBuf| rundir::name_of(file).contains(rundir::DUMP_ENDING);
    let later_dumps: Vec<&PathBuf> = files.iter().filter(is_a_dump).skip(1).collect();
    let mut doomed = older(&later_dumps, KEPT_DUMPS).to_vec();
    for prefix in [rundir::STEPS_PREFIX, rundir::PIPE_PREFIX] {
        let is_left_over = |file: &&PathBuf| {
            let name = rundir::name_of(file);
            name.strip_prefix(prefix)
                .is_some_and(|pid| !is_running(pid))
        };
        let left_over: Vec<&PathBuf> = files.iter().filter(is_left_over).collect();
        doomed.extend(older(&left_over, KEPT_OF_ENDED_PROCESSES));
    }
    for file in doomed {
        let _ = fs::remove_file(file);
    }
    trim_notes(&rank_folder.join(rundir::PYTHON_NOTES));
}

fn is_running(pid: &str) -> bool {
    pid.parse().ok().and_then(Process::read).is_some()
}

/// Of the older lines, only those of running processes stay, and each only once.
fn trim_notes(path: &Path) {
    if !path
        .metadata()
        .is_ok_and(|about| about.len() > MOST_NOTE_BYTES as u64)
    {
        return;
    }
    let Ok(text) = fs::read_to_string(path) else {
        return;
    };
    let lines: Vec<&str> = text.split_inclusive('\n').collect();
    let (old, new) = lines.split_at(lines.len() - lines.len() / 8);
    let mut kept: indexmap::IndexSet<&str> = old.iter().copied().collect();
    kept.retain(|line| is_running(line.split('\t').next().unwrap_or_default()));
    let _ = rundir::write(path, String::from_iter(kept) + &new.concat());
}
