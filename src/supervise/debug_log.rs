//! `CUTRIAGE_LOG=debug`: what the supervisor, each wrapper and each keeper did.
//!
//! A line goes to stderr and to `debug.log` in the part's or the rank's folder, so that it
//! survives a launcher that drops its ranks' output.

use crate::base::{console, os};
use crate::rundir;
use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::sync::{Mutex, MutexGuard, PoisonError};
use tracing::level_filters::LevelFilter;

pub const VARIABLE: &str = "CUTRIAGE_LOG";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ProcessRole {
    Supervisor,
    Wrapper,
    Keeper,
}

type LineHandler = Box<dyn Fn(&str) + Send>;

struct DebugLog {
    /// The start of each line: the role, host and pid.
    label: String,
    file: Option<File>,
    /// Lines from before there was a folder for the file.
    unsaved: String,
    show: LineHandler,
}

static LOG: Mutex<Option<DebugLog>> = Mutex::new(None);

fn lock() -> MutexGuard<'static, Option<DebugLog>> {
    LOG.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Starts the log if the variable asks for it.
pub fn start(role: ProcessRole) {
    let Some(value) = os::variable(VARIABLE) else {
        return;
    };
    match value.parse() {
        Ok(level) => start_at(role, level),
        Err(_) if role == ProcessRole::Supervisor => console::warn(format!(
            "{VARIABLE}={value} is not a level, so there is no log. Write {VARIABLE}=debug"
        )),
        Err(_) => {}
    }
}

/// Starts a wrapper's log if its supervisor keeps one. Not every launcher takes variables to other nodes.
pub fn follow_supervisor(part_folder: &Path) {
    if !is_on() && part_folder.join(rundir::DEBUG_LOG).exists() {
        start_at(ProcessRole::Wrapper, LevelFilter::DEBUG);
    }
}

fn start_at(role: ProcessRole, level: LevelFilter) {
    if level < LevelFilter::DEBUG {
        return;
    }
    let role = format!("{role:?}").to_lowercase();
    *lock() = Some(DebugLog {
        label: format!("cutriage {role} {}:{}", os::host_name(), std::process::id()),
        file: None,
        unsaved: String::new(),
        show: Box::new(console::to_stderr),
    });
    let subscriber = tracing_subscriber::fmt()
        .with_max_level(level)
        .with_target(false)
        .with_writer(|| DebugLineWriter)
        .finish();
    let _ = tracing::subscriber::set_global_default(subscriber);
}

pub fn is_on() -> bool {
    lock().is_some()
}

/// Keeps the log in `folder` from now on, with the lines that had no folder yet.
pub fn save_in(folder: &Path) {
    if let Some(log) = lock().as_mut() {
        log.file = rundir::append(&folder.join(rundir::DEBUG_LOG)).ok();
        log.save("");
    }
}

/// Gives lines to `show` in place of stderr. A keeper's stderr is the job's, and is saved as evidence.
pub fn show_through(show: impl Fn(&str) + Send + 'static) {
    if let Some(log) = lock().as_mut() {
        log.show = Box::new(show);
    }
}

/// Adds a line that another process has written.
pub fn add_line(line: &str) {
    if let Some(log) = lock().as_mut() {
        log.add(line);
    }
}

impl DebugLog {
    fn add(&mut self, line: &str) {
        self.save(line);
        (self.show)(line);
    }

    fn save(&mut self, line: &str) {
        self.unsaved.push_str(line);
        if let Some(file) = &mut self.file {
            // The log is no reason to fail a run.
            let _ = file.write_all(self.unsaved.as_bytes());
            self.unsaved.clear();
        }
    }
}

/// tracing gives it one whole line at a time.
struct DebugLineWriter;

impl Write for DebugLineWriter {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        if let Some(log) = lock().as_mut() {
            let line = format!("[{}] {}", log.label, String::from_utf8_lossy(bytes));
            log.add(&line);
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}
