//! One run of a job whose files are guarded, from before it starts until its changes are undone.

use super::life::AttemptLife;
use super::marker::UnfinishedMark;
use super::stores::{ListedStore, STORE_LIST, UndoneChanges};
use crate::base::{console, os, text};
use crate::knowledge::table;
use crate::model::Note;
use crate::rundir;
use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use std::ffi::OsString;
use std::fs;
use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

// Only the hook reads inside it.
table!(KEEPING_RULES: serde_json::Value = "keeping.toml");

/// In the attempt's folder. Whoever has it locked is running the attempt, or undoing it.
const PLACES: &str = "attempt.json";
/// The job of a cutriage that was killed is ended well within this time.
const JOB_ENDS_WITHIN: Duration = Duration::from_secs(30);

/// Paths are kept as bytes, since they need not be text.
#[derive(Serialize, Deserialize)]
struct AttemptPlaces {
    run_folder: OsString,
    working_folder: OsString,
}

/// What the hook reads in the run folder.
#[derive(Serialize)]
struct KeepingSettings<'a> {
    rules: &'a serde_json::Value,
    working_folder: String,
    folder: String,
    /// A store on another file system has this path, from a folder that the hook chooses.
    folder_elsewhere: String,
    /// The job may not change these: the folder of all attempts, and then this attempt's mark.
    guarded: Vec<String>,
}

pub struct GuardedAttempt {
    run_folder: PathBuf,
    working_folder: PathBuf,
    mark: UnfinishedMark,
    _lock: File,
}

/// Why another attempt should not follow.
#[derive(Debug, PartialEq)]
pub enum RerunObstacle {
    /// The next attempt would start from this one's files.
    NotPutBack,
    /// The file system of this store has less room left than the attempt took.
    NoRoom(PathBuf),
}

impl GuardedAttempt {
    /// `name` tells this run from the others of the series.
    pub fn begin(series_folder: &Path, name: &str, run_folder: &Path) -> Result<GuardedAttempt> {
        let working_folder = std::env::current_dir().context("cannot find the working folder")?;
        let kept = series_folder.canonicalize()?.join(rundir::KEPT);
        let folder = rundir::make_fresh(&kept, name)?;
        rundir::make_private(&folder.join(STORE_LIST))?;
        let places = AttemptPlaces {
            run_folder: run_folder.into(),
            working_folder: working_folder.clone().into(),
        };
        rundir::write_json(&folder.join(PLACES), &places)?;
        let lock = rundir::append(&folder.join(PLACES))?;
        // Without locks, the ranks' signs of life keep another cutriage off.
        let _ = lock.lock();
        let attempt = GuardedAttempt {
            run_folder: run_folder.to_owned(),
            mark: UnfinishedMark::make(&working_folder, &folder)?,
            working_folder,
            _lock: lock,
        };
        attempt.write_settings(series_folder, &kept)?;
        Ok(attempt)
    }

    fn write_settings(&self, series_folder: &Path, kept: &Path) -> Result<()> {
        let folder = &self.mark.attempt_folder;
        let created = rundir::Manifest::read(series_folder)?.created;
        let series = text::digest([python_text(kept), created]);
        let settings = KeepingSettings {
            rules: &KEEPING_RULES,
            working_folder: python_text(&self.working_folder),
            folder: python_text(folder),
            folder_elsewhere: format!(".cutriage-kept-{series}/{}", rundir::name_of(folder)),
            guarded: vec![python_text(kept), python_text(&self.mark.file)],
        };
        rundir::write_json(&self.run_folder.join(rundir::KEEPING), &settings)
    }

    /// Undoes the job's changes. No process of the job may be left.
    pub fn finish(self) -> Option<RerunObstacle> {
        self.undo(None)
    }

    fn undo(self, ended: Option<SystemTime>) -> Option<RerunObstacle> {
        // A process that is left on another machine may then change nothing more.
        let _ = fs::remove_file(self.run_folder.join(rundir::KEEPING));
        let folder = &self.mark.attempt_folder;
        let mut undone = UndoneChanges::default();
        let mut obstacle = None;
        let mut is_finished = true;
        let mut stores = ListedStore::all_of(folder);
        stores.retain(|store| !store.is_done());
        for store in &stores {
            let Some(journal) = store.journal() else {
                is_finished &= !store.is_used();
                // The series has said so already, and only that machine can act on it.
                if ended.is_none() || store.host == os::host_name() {
                    warn_of(store.problem(None));
                }
                continue;
            };
            let outcome = store.undo(&journal, &self.working_folder, ended);
            undone.add(store, &outcome);
            warn_of(store.problem(Some(&outcome)));
            is_finished &= store.record(&outcome).is_ok() && outcome.error.is_none();
            if outcome.error.is_some() {
                obstacle = Some(RerunObstacle::NotPutBack);
            } else if free_bytes(&store.folder).is_some_and(|free| free < outcome.set_aside.bytes) {
                obstacle.get_or_insert(RerunObstacle::NoRoom(store.folder.clone()));
            }
        }
        // Otherwise the report says it, once for all attempts.
        if let (Some(words), Some(_)) = (undone.words(), ended) {
            console::say(format!(
                "an earlier cutriage could not finish with the job's files. Now {words}."
            ));
        }
        if is_finished {
            self.mark.remove();
            remove_if_unused(folder);
        }
        obstacle
    }
}

/// One character for each byte, which Python turns back into the bytes.
fn python_text(path: &Path) -> String {
    let bytes = path.as_os_str().as_encoded_bytes();
    bytes.iter().copied().map(char::from).collect()
}

fn warn_of(problem: Option<Note>) {
    if let Some(note) = problem {
        let fix = note.fix.unwrap_or_default();
        console::warn(format!("{}. {fix}", note.message));
    }
}

fn free_bytes(folder: &Path) -> Option<u64> {
    let status = rustix::fs::statvfs(folder).ok()?;
    // Some file systems give no size at all.
    (status.f_blocks > 0).then(|| status.f_bavail.saturating_mul(status.f_frsize))
}

fn remove_if_unused(attempt_folder: &Path) {
    let stores = ListedStore::all_of(attempt_folder);
    if stores.iter().any(ListedStore::is_used) {
        return;
    }
    // What stays is only litter.
    let _ = fs::remove_dir_all(attempt_folder.join(STORE_LIST));
    let _ = fs::remove_file(attempt_folder.join(PLACES));
    if fs::remove_dir(attempt_folder).is_ok()
        && let Some(kept) = attempt_folder.parent()
    {
        let _ = fs::remove_dir(kept);
    }
}

/// Undoes each attempt that was made from the working folder, and whose cutriage was killed.
pub fn finish_earlier_attempts() {
    let Ok(working_folder) = std::env::current_dir() else {
        return;
    };
    for mark in UnfinishedMark::all_in(&working_folder) {
        let (file, folder) = (mark.file.clone(), mark.attempt_folder.clone());
        if let Err(error) = finish_earlier(mark) {
            console::warn(format!(
                "an earlier cutriage may have left the job's original files in {}, but {error:#}. \
                 Delete {} to hear no more of it.",
                text::quote(folder),
                text::quote(file)
            ));
        }
    }
}

fn finish_earlier(mark: UnfinishedMark) -> Result<()> {
    let folder = &mark.attempt_folder;
    anyhow::ensure!(mark.is_own(), "that folder is gone, or is not yours");
    let places: AttemptPlaces = rundir::read_json(&folder.join(PLACES))?;
    let lock = rundir::append(&folder.join(PLACES))?;
    if matches!(lock.try_lock(), Err(TryLockError::WouldBlock)) {
        return Ok(());
    }
    let run_folder = PathBuf::from(places.run_folder);
    let ended = wait_for_the_end(folder, &run_folder)?;
    let attempt = GuardedAttempt {
        run_folder,
        working_folder: places.working_folder.into(),
        mark,
        _lock: lock,
    };
    attempt.undo(Some(ended));
    Ok(())
}

fn wait_for_the_end(attempt_folder: &Path, run_folder: &Path) -> Result<SystemTime> {
    let started = Instant::now();
    let mut has_said = false;
    loop {
        let stores = ListedStore::all_of(attempt_folder);
        let last_entry = stores.iter().filter_map(ListedStore::last_entry_time).max();
        let life = AttemptLife::read(run_folder, last_entry);
        if !life.may_be_running {
            return Ok(life.ended);
        }
        if !has_said {
            console::say("waiting for the job of an earlier cutriage to end");
            has_said = true;
        }
        anyhow::ensure!(
            started.elapsed() < JOB_ENDS_WITHIN,
            "that job is still running"
        );
        std::thread::sleep(Duration::from_millis(100));
    }
}
