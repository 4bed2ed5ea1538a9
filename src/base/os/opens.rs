//! Hearing at once when a file is opened, as a program's file is when it is run.

use rustix::fs::inotify;
use rustix::fs::inotify::{CreateFlags, WatchFlags};
use rustix::io::Errno;
use std::os::fd::OwnedFd;
use std::path::PathBuf;

pub struct OpenWatch(OwnedFd);

impl OpenWatch {
    /// Nothing if there is no file to watch, or the user has no inotify instance left.
    pub fn of(files: &[PathBuf]) -> Option<Self> {
        if files.is_empty() {
            return None;
        }
        let watch = inotify::init(CreateFlags::CLOEXEC).ok()?;
        for file in files {
            // One that cannot be watched must not cost us the others.
            let _ = inotify::add_watch(&watch, file, WatchFlags::OPEN);
        }
        Some(OpenWatch(watch))
    }

    /// Waits until any process of the machine opens one of the files. False if the watch has failed.
    pub fn wait(&self) -> bool {
        let mut events = [0; 4096];
        matches!(
            rustix::io::read(&self.0, &mut events),
            Ok(_) | Err(Errno::INTR)
        )
    }
}
