//! An attempt's list of its stores, what became of each, and what a report says of them.

use super::journal::{ChangeJournal, JOURNAL, PathWas};
use super::restore::{ORIGINALS, Restorer, WRITTEN, WRITTEN_ELSEWHERE, entries_of};
use crate::base::text;
use crate::model::{Note, NoteCode};
use crate::rundir;
use anyhow::Result;
use serde::{Deserialize, Serialize};
use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

/// In an attempt's folder. For each store it has `NAME`, then `NAME.used` once there is something to undo, and
/// `NAME.json` once that was tried.
pub const STORE_LIST: &str = "stores";
/// In a store: space that is given up so that the files can be moved even on a full disk.
const RESERVE: &str = "reserve";
const MOST_FOLDERS: usize = 3;

pub struct ListedStore {
    listing: PathBuf,
    /// A machine that has it.
    pub host: String,
    pub folder: PathBuf,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct StoreOutcome {
    pub put_back: u64,
    pub set_aside: FileCount,
    /// Originals that are still in the store.
    pub left: u64,
    /// The first error, which a later cutriage may not meet.
    pub error: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct FileCount {
    pub files: u64,
    pub bytes: u64,
}

impl FileCount {
    fn add_all_in(&mut self, folder: &Path) {
        for entry in entries_of(folder).unwrap_or_default() {
            match entry.symlink_metadata() {
                Ok(status) if status.is_dir() => self.add_all_in(&entry),
                status => {
                    self.files += 1;
                    self.bytes += status.map_or(0, |status| status.len());
                }
            }
        }
    }
}

impl ListedStore {
    pub fn all_of(attempt_folder: &Path) -> Vec<ListedStore> {
        let mut stores = Vec::new();
        for listing in rundir::list(&attempt_folder.join(STORE_LIST)) {
            if listing.extension().is_none()
                && let Ok(bytes) = fs::read(&listing)
                && let Some(at) = memchr::memchr(0, &bytes)
            {
                stores.push(ListedStore {
                    listing,
                    host: String::from_utf8_lossy(&bytes[..at]).into_owned(),
                    folder: OsStr::from_bytes(&bytes[at + 1..]).into(),
                });
            }
        }
        stores
    }

    pub fn is_used(&self) -> bool {
        self.listing.with_extension("used").exists()
    }

    pub fn outcome(&self) -> Option<StoreOutcome> {
        rundir::read_json(&self.listing.with_extension("json")).ok()
    }

    pub fn is_done(&self) -> bool {
        self.outcome().is_some_and(|it| it.error.is_none())
    }

    pub fn last_entry_time(&self) -> Option<SystemTime> {
        self.folder.join(JOURNAL).metadata().ok()?.modified().ok()
    }

    /// Nothing if the store is on a disk that this machine does not have.
    pub fn journal(&self) -> Option<ChangeJournal> {
        let journal = ChangeJournal::parse(&fs::read(self.folder.join(JOURNAL)).ok()?);
        (journal.name == Some(rundir::name_of(&self.listing))).then_some(journal)
    }

    pub fn undo(
        &self,
        journal: &ChangeJournal,
        working_folder: &Path,
        ended: Option<SystemTime>,
    ) -> StoreOutcome {
        let _ = fs::remove_file(self.folder.join(RESERVE));
        let restorer = Restorer {
            journal,
            store: &self.folder,
            working_folder,
            ended,
        };
        let errors = restorer.restore_all();
        let mut left = FileCount::default();
        left.add_all_in(&self.folder.join(ORIGINALS));
        let kept = journal.paths.values().filter(|was| **was == PathWas::File);
        let mut outcome = StoreOutcome {
            put_back: (kept.count() as u64).saturating_sub(left.files),
            set_aside: FileCount::default(),
            left: left.files,
            error: errors.first().map(|error| format!("{error:#}")),
        };
        for name in [WRITTEN, WRITTEN_ELSEWHERE] {
            outcome.set_aside.add_all_in(&self.folder.join(name));
        }
        outcome
    }

    pub fn record(&self, outcome: &StoreOutcome) -> Result<()> {
        rundir::write_json(&self.listing.with_extension("json"), outcome)?;
        if outcome.error.is_none() {
            self.tidy();
        }
        Ok(())
    }

    /// What cannot be removed is only litter.
    fn tidy(&self) {
        for entry in entries_of(&self.folder).unwrap_or_default() {
            let name = rundir::name_of(&entry);
            if name == JOURNAL || name.starts_with("partial-") {
                let _ = fs::remove_file(entry);
            }
        }
        remove_empty_folders(&self.folder.join(ORIGINALS));
        if fs::remove_dir(&self.folder).is_ok()
            && let Some(parent) = self.folder.parent()
        {
            let _ = fs::remove_dir(parent);
        }
    }

    /// Says where the originals are, if some are not back.
    pub fn problem(&self, outcome: Option<&StoreOutcome>) -> Option<Note> {
        let originals = text::quote(self.folder.join(ORIGINALS));
        let note = |message: String| Note::new(NoteCode::FilesNotPutBack, message);
        let Some(outcome) = outcome else {
            let message = format!(
                "the files that a run changed are not put back yet. The originals are in {originals} on {}",
                self.host
            );
            let fix = "Once the job has ended, any cutriage command in the job's working folder on that machine puts them back.";
            return self.is_used().then(|| note(message).with_fix(fix));
        };
        if let Some(error) = &outcome.error {
            let message = format!("{error}. The originals that are not back are in {originals}");
            let fix =
                "Mend that, and the next cutriage command in the job's working folder tries again.";
            return Some(note(message).with_fix(fix));
        }
        let message = format!(
            "something else has written {} since cutriage was killed. Those stay, and their originals are in {originals}",
            text::count(outcome.left, "file")
        );
        (outcome.left > 0).then(|| note(message))
    }
}

fn remove_empty_folders(folder: &Path) {
    for entry in entries_of(folder).unwrap_or_default() {
        if entry.symlink_metadata().is_ok_and(|status| status.is_dir()) {
            remove_empty_folders(&entry);
        }
    }
    let _ = fs::remove_dir(folder);
}

/// What was put back and set aside, summed over stores.
#[derive(Default)]
pub struct UndoneChanges {
    has_put_back: bool,
    set_aside: u64,
    folders: Vec<String>,
}

impl UndoneChanges {
    pub fn add(&mut self, store: &ListedStore, outcome: &StoreOutcome) {
        self.has_put_back |= outcome.put_back > 0;
        self.set_aside += outcome.set_aside.files;
        if outcome.set_aside.files > 0 {
            self.folders.push(text::quote(&store.folder));
        }
    }

    pub fn words(&self) -> Option<String> {
        let mut parts = Vec::new();
        if self.has_put_back {
            parts.push("the files that the job overwrote or removed are back as they were".into());
        }
        if self.set_aside > 0 {
            parts.push(format!(
                "what the job wrote ({}) is set aside in {}",
                text::count(self.set_aside, "file"),
                text::some_of(&self.folders, MOST_FOLDERS)
            ));
        }
        (!parts.is_empty()).then(|| parts.join(", and "))
    }
}

/// For the report on a series.
pub fn notes(series_folder: &Path) -> Vec<Note> {
    let mut notes = Vec::new();
    let mut undone = UndoneChanges::default();
    let mut attempts = rundir::list(&series_folder.join(rundir::KEPT));
    // So that the first attempt, which may have been the user's real run, is named first.
    attempts.sort_by_key(|folder| {
        let name = rundir::name_of(folder);
        (!name.starts_with(rundir::ATTEMPTS), name.len())
    });
    for store in attempts.iter().flat_map(|it| ListedStore::all_of(it)) {
        let outcome = store.outcome();
        notes.extend(store.problem(outcome.as_ref()));
        if let Some(outcome) = &outcome {
            undone.add(&store, outcome);
        }
    }
    if let Some(words) = undone.words() {
        let mut note = Note::new(NoteCode::FilesSetAside, words);
        if undone.set_aside > 0 {
            note = note.with_fix(format!(
                "To go on from a run's checkpoints, copy them back from its `{WRITTEN}` folder. cutriage never deletes them."
            ));
        }
        notes.push(note);
    }
    notes
}
