//! Private temporary folders. They can hold a job's logs, so not even a signal may leave one behind.

use super::raw;
use anyhow::{Context, Result};
use std::fs::{DirBuilder, File, Permissions};
use std::io;
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

const NO_TEMPORARY_FOLDER: &str =
    "cannot make a temporary folder or file. Point TMPDIR at a writable folder";

/// The folders that exist. Whoever adds to one holds the lock, so that nothing appears while they are being removed.
fn lock_folders() -> MutexGuard<'static, Vec<PathBuf>> {
    static FOLDERS: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());
    FOLDERS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// It goes when it is dropped.
pub struct TemporaryFolder(PathBuf);

pub fn temporary_folder() -> Result<TemporaryFolder> {
    let mut folders = lock_folders();
    let path = tempfile::Builder::new()
        .permissions(Permissions::from_mode(0o700))
        .tempdir()
        .context(NO_TEMPORARY_FOLDER)?
        .keep();
    folders.push(path.clone());
    Ok(TemporaryFolder(path))
}

impl TemporaryFolder {
    pub fn path(&self) -> &Path {
        &self.0
    }

    /// Makes a file, and the folders on the way to it.
    pub fn create(&self, relative: &Path) -> io::Result<File> {
        let _folders = lock_folders();
        let path = self.0.join(relative);
        let parent = path.parent().unwrap_or(&self.0);
        DirBuilder::new().recursive(true).create(parent)?;
        File::create(path)
    }
}

impl Drop for TemporaryFolder {
    fn drop(&mut self) {
        let mut folders = lock_folders();
        let _ = std::fs::remove_dir_all(&self.0);
        folders.retain(|path| *path != self.0);
    }
}

/// A copy of what can be read only once. It goes when it is dropped.
pub struct TemporaryCopy {
    pub path: PathBuf,
    _folder: TemporaryFolder,
}

/// `name` is for messages.
pub fn temporary_copy(name: &str, mut reader: impl Read) -> Result<TemporaryCopy> {
    let folder = temporary_folder()?;
    let relative = Path::new("input");
    let mut copy = folder.create(relative).context(NO_TEMPORARY_FOLDER)?;
    io::copy(&mut reader, &mut copy).with_context(|| format!("cannot read {name}"))?;
    Ok(TemporaryCopy {
        path: folder.path().join(relative),
        _folder: folder,
    })
}

/// For a command that has no other use for signals. One still ends it, but only after the folders have gone.
pub fn remove_temporary_folders_at_a_signal() -> Result<()> {
    let mut fatal = raw::SHIELDED.to_vec();
    fatal.retain(|signal| !raw::is_ignored(*signal));
    let mut signals = signal_hook::iterator::Signals::new(fatal)?;
    std::thread::Builder::new().spawn(move || {
        if let Some(signal) = signals.forever().next() {
            let folders = lock_folders();
            for folder in folders.iter() {
                let _ = std::fs::remove_dir_all(folder);
            }
            raw::raise_with_default_action(signal);
            // A container's first process survives that.
            std::process::exit(128 + signal);
        }
    })?;
    Ok(())
}
