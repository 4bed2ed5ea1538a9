//! The mark in a working folder that tells the next cutriage of an attempt that is not yet undone.

use crate::base::{os, text};
use crate::rundir;
use anyhow::{Context, Result};
use std::ffi::OsString;
use std::fs;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

const FOLDER: &str = ".cutriage-unfinished";
const IGNORE_FILE: &str = ".gitignore";

pub struct UnfinishedMark {
    pub file: PathBuf,
    pub attempt_folder: PathBuf,
}

/// The working folder's own comes first, since a container's home may not outlive it. The other is for one that is read-only.
fn homes(working_folder: &Path) -> Vec<PathBuf> {
    let name = text::digest([working_folder.as_os_str().as_encoded_bytes()]);
    let mut homes = vec![working_folder.join(FOLDER)];
    homes.extend(os::cache_folder().map(|cache| cache.join("unfinished").join(name)));
    homes
}

impl UnfinishedMark {
    pub fn make(working_folder: &Path, attempt_folder: &Path) -> Result<UnfinishedMark> {
        let path = attempt_folder.as_os_str().as_encoded_bytes();
        let make_in = |home: PathBuf| -> Result<UnfinishedMark> {
            let file = home.join(text::digest([path]));
            rundir::make_private(&home)?;
            rundir::write(&file, path)?;
            rundir::write(&home.join(IGNORE_FILE), "*\n")?;
            Ok(UnfinishedMark {
                file,
                attempt_folder: attempt_folder.to_owned(),
            })
        };
        let mut made = homes(working_folder).into_iter().map(make_in);
        made.find_map(Result::ok).context(
            "neither the working folder nor ~/.cache can be written, so the job's files could not be put back after a kill. \
             Point XDG_CACHE_HOME at a writable folder",
        )
    }

    /// The newest first, since a later attempt took an earlier one's files for its originals.
    pub fn all_in(working_folder: &Path) -> Vec<UnfinishedMark> {
        let mut marks = Vec::new();
        for file in homes(working_folder).iter().flat_map(|it| rundir::list(it)) {
            let Ok(bytes) = fs::read(&file) else {
                continue;
            };
            let attempt_folder = PathBuf::from(OsString::from_vec(bytes));
            marks.push(UnfinishedMark {
                file,
                attempt_folder,
            });
        }
        marks.sort_by_cached_key(|mark| mark.file.metadata().and_then(|it| it.modified()).ok());
        marks.reverse();
        marks
    }

    /// A journal moves files, so one that someone else wrote, or that came with a download, must not be obeyed.
    pub fn is_own(&self) -> bool {
        let folder = &self.attempt_folder;
        let user = rustix::process::geteuid().as_raw();
        // Some network file systems give every file one owner, whatever user wrote it.
        let own_files_owner = || Some(tempfile::tempfile_in(folder).ok()?.metadata().ok()?.uid());
        let is_owned =
            |status: fs::Metadata| status.uid() == user || Some(status.uid()) == own_files_owner();
        folder.canonicalize().is_ok_and(|real| real == *folder)
            && folder.metadata().is_ok_and(is_owned)
    }

    pub fn remove(&self) {
        // A mark that stays costs the next cutriage only a look.
        let _ = fs::remove_file(&self.file);
        if let Some(home) = self.file.parent()
            && rundir::list(home).is_empty()
        {
            let _ = fs::remove_file(home.join(IGNORE_FILE));
            let _ = fs::remove_dir(home);
        }
    }
}
