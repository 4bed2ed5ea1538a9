//! Undoing what one store's journal lists.
//!
//! It removes a file only where the same bytes remain, and each step can be taken again after a KILL.

use super::journal::{ChangeJournal, PathWas};
use anyhow::{Context, Result};
use std::fs;
use std::fs::{File, Metadata};
use std::io::{BufRead, BufReader, ErrorKind};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

/// In a store. Each original is under its whole path.
pub const ORIGINALS: &str = "originals";
/// In a store. Each file that the attempt wrote is under its path from the working folder.
pub const WRITTEN: &str = "written";
/// The same for those outside the working folder, under their whole paths.
pub const WRITTEN_ELSEWHERE: &str = "written-elsewhere";

pub struct Restorer<'a> {
    pub journal: &'a ChangeJournal,
    pub store: &'a Path,
    pub working_folder: &'a Path,
    /// When the attempt ended, if that was a while ago. A file that is newer is someone else's, and stays.
    pub ended: Option<SystemTime>,
}

impl Restorer<'_> {
    /// Returns the errors. One path's does not keep the others from being put back.
    pub fn restore_all(&self) -> Vec<anyhow::Error> {
        let mut errors = Vec::new();
        for (path, was) in &self.journal.paths {
            let restored = self.restore(path, *was);
            let context = || format!("cannot put {} back as it was", path.display());
            errors.extend(restored.with_context(context).err());
        }
        self.restore_folders_modes_and_times();
        errors
    }

    fn restore(&self, path: &Path, was: PathWas) -> Result<()> {
        let parent = path.parent().unwrap_or(path);
        // Someone has put a link in a folder's place, so the path now means another file.
        if parent.canonicalize().is_ok_and(|real| real != parent) {
            return Ok(());
        }
        match was {
            PathWas::AbsentAndStays => Ok(()),
            PathWas::Absent => self.set_aside_all_but_logs(path),
            PathWas::File => self.put_file_back(path),
            PathWas::Log => self.put_log_back_unless_it_only_grew(path),
            PathWas::Folder { .. } => self.put_folder_back(path),
        }
    }

    fn put_log_back_unless_it_only_grew(&self, path: &Path) -> Result<()> {
        let original = under(&self.store.join(ORIGINALS), path);
        if original.is_file() && path.is_file() && begins_with(path, &original)? {
            return Ok(fs::remove_file(original)?);
        }
        self.put_file_back(path)
    }

    fn put_file_back(&self, path: &Path) -> Result<()> {
        let original = under(&self.store.join(ORIGINALS), path);
        // It is back already, or the job was killed before it could touch it.
        let Some(kept) = status_of(&original)? else {
            return Ok(());
        };
        if let Some(now) = status_of(path)? {
            if (now.dev(), now.ino()) == (kept.dev(), kept.ino()) {
                return Ok(fs::remove_file(original)?);
            }
            if self.has_changed_since_the_end(path)? {
                return Ok(());
            }
            let is_an_unchanged_copy = is_a_copy(path, &now, &original, &kept)?;
            if !is_an_unchanged_copy {
                self.copy_or_move_aside(path)?;
            }
        }
        if let Some(parent) = path.parent() {
            fs::create_dir_all(parent)?;
        }
        match fs::rename(&original, path) {
            // Its folder is read-only, or it is a mount by itself, so the job wrote it in place.
            Err(_) if kept.is_file() && !path.is_symlink() => {
                let mut file = File::create(path)?;
                std::io::copy(&mut File::open(&original)?, &mut file)?;
                file.sync_all()?;
                // Only its owner may set the time.
                let _ = file.set_modified(kept.modified()?);
                Ok(fs::remove_file(original)?)
            }
            renamed => Ok(renamed?),
        }
    }

    fn put_folder_back(&self, path: &Path) -> Result<()> {
        if status_of(path)?.is_some_and(|now| !now.is_dir()) {
            if self.has_changed_since_the_end(path)? {
                return Ok(());
            }
            self.copy_or_move_aside(path)?;
        }
        fs::create_dir_all(path)?;
        for entry in entries_of(path)? {
            if !self.journal.paths.contains_key(&entry) {
                self.set_aside_all_but_logs(&entry)?;
            }
        }
        Ok(())
    }

    fn set_aside_all_but_logs(&self, path: &Path) -> Result<()> {
        let stays = Some(&PathWas::AbsentAndStays);
        let Some(status) = status_of(path)? else {
            return Ok(());
        };
        if self.journal.paths.get(path) == stays {
            return Ok(());
        }
        if status.is_dir() && self.holds_something_that_stays(path)? {
            for entry in entries_of(path)? {
                self.set_aside_all_but_logs(&entry)?;
            }
            return Ok(());
        }
        if self.has_changed_since_the_end(path)? {
            return Ok(());
        }
        if self.copy_or_move_aside(path)? == SetAsideBy::Copy {
            fs::remove_file(path)?;
        }
        Ok(())
    }

    fn holds_something_that_stays(&self, folder: &Path) -> Result<bool> {
        let later = self.journal.paths.range(folder.to_owned()..);
        for (path, was) in later.take_while(|(path, _)| path.starts_with(folder)) {
            if *was == PathWas::AbsentAndStays && status_of(path)?.is_some() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn copy_or_move_aside(&self, path: &Path) -> Result<SetAsideBy> {
        let aside = self.free_place_for(path)?;
        if let Some(parent) = aside.parent() {
            fs::create_dir_all(parent)?;
        }
        match fs::rename(path, &aside) {
            Ok(()) => Ok(SetAsideBy::Rename),
            Err(_) if path.symlink_metadata()?.is_file() => {
                fs::copy(path, &aside)?;
                Ok(SetAsideBy::Copy)
            }
            Err(error) => Err(error.into()),
        }
    }

    /// Its usual place is taken only if an earlier try was cut short.
    fn free_place_for(&self, path: &Path) -> Result<PathBuf> {
        let mut aside = match path.strip_prefix(self.working_folder) {
            Ok(relative) => self.store.join(WRITTEN).join(relative),
            Err(_) => under(&self.store.join(WRITTEN_ELSEWHERE), path),
        };
        while status_of(&aside)?.is_some() {
            aside.as_mut_os_string().push("~");
        }
        Ok(aside)
    }

    /// For a folder, whether any file in it has. Half a checkpoint would be worse than a whole one.
    fn has_changed_since_the_end(&self, path: &Path) -> Result<bool> {
        let (Some(ended), Some(status)) = (self.ended, status_of(path)?) else {
            return Ok(false);
        };
        if !status.is_dir() {
            return Ok(status.modified()? > ended);
        }
        for entry in entries_of(path)? {
            if self.has_changed_since_the_end(&entry)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// The newest checkpoint is often chosen by its folder's time. Only a folder's owner may set these.
    fn restore_folders_modes_and_times(&self) {
        let set_time = |folder: &Path, time| {
            if self.has_changed_since_the_end(folder).is_ok_and(|has| !has) {
                let _ = File::open(folder).and_then(|open| open.set_modified(time));
            }
        };
        for (path, was) in &self.journal.paths {
            if let PathWas::Folder { modified, mode } = *was
                && path.is_dir()
                && !path.is_symlink()
            {
                set_time(path, modified);
                let _ = fs::set_permissions(path, fs::Permissions::from_mode(mode));
            }
        }
        for (path, was) in &self.journal.parents {
            // Nobody chooses by the time of a folder above the job's, which can hold a great deal.
            if !self.working_folder.starts_with(path)
                && entries_of(path).is_ok_and(|entries| entries.len() == was.entries)
            {
                set_time(path, was.modified);
            }
        }
    }
}

#[derive(PartialEq)]
enum SetAsideBy {
    Rename,
    Copy,
}

fn under(folder: &Path, absolute: &Path) -> PathBuf {
    folder.join(absolute.strip_prefix("/").unwrap_or(absolute))
}

/// Only a file that is surely not there gives nothing.
fn status_of(path: &Path) -> std::io::Result<Option<Metadata>> {
    match path.symlink_metadata() {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            Ok(None)
        }
        status => status.map(Some),
    }
}

pub fn entries_of(folder: &Path) -> std::io::Result<Vec<PathBuf>> {
    let entries = fs::read_dir(folder)?;
    entries.map(|entry| Ok(entry?.path())).collect()
}

/// A job that opens a file for updates gets a copy, and often only reads it.
fn is_a_copy(path: &Path, now: &Metadata, original: &Path, kept: &Metadata) -> Result<bool> {
    let are_alike = now.len() == kept.len() && now.modified()? == kept.modified()?;
    Ok(now.is_file() && kept.is_file() && are_alike && begins_with(path, original)?)
}

fn begins_with(path: &Path, original: &Path) -> Result<bool> {
    let mut one = BufReader::with_capacity(1 << 20, File::open(path)?);
    let mut other = BufReader::with_capacity(1 << 20, File::open(original)?);
    loop {
        let (ones, others) = (one.fill_buf()?, other.fill_buf()?);
        let length = ones.len().min(others.len());
        if length == 0 || ones[..length] != others[..length] {
            return Ok(others.is_empty());
        }
        one.consume(length);
        other.consume(length);
    }
}
