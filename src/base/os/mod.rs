//! The operating system: processes, signals, terminals and the CUDA driver library.

pub mod cuda;
mod mortal_group;
pub mod opens;
pub mod process;
pub mod raw;
mod temporary;
pub mod terminal;

pub use mortal_group::MortalGroup;
pub use temporary::{
    TemporaryCopy, TemporaryFolder, remove_temporary_folders_at_a_signal, temporary_copy,
    temporary_folder,
};

use anyhow::{Context, Result};
use std::io::{Read, Seek};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::PathBuf;
use std::process::{ExitStatus, Output};
use std::time::{Duration, SystemTime};

pub fn host_name() -> String {
    rustix::system::uname()
        .nodename()
        .to_string_lossy()
        .into_owned()
}

pub fn user_name() -> Option<String> {
    variable("USER").or_else(|| variable("LOGNAME"))
}

pub fn own_path() -> Result<PathBuf> {
    std::env::current_exe().context("cannot find cutriage's own path; is /proc mounted?")
}

/// A variable that is set and not empty.
pub fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

fn user_folder(xdg: &str, under_home: &str) -> Option<PathBuf> {
    let base = match variable(xdg) {
        Some(folder) => PathBuf::from(folder),
        None => std::env::home_dir()?.join(under_home),
    };
    Some(base.join("cutriage"))
}

pub fn cache_folder() -> Option<PathBuf> {
    user_folder("XDG_CACHE_HOME", ".cache")
}

pub fn data_folder() -> Option<PathBuf> {
    user_folder("XDG_DATA_HOME", ".local/share")
}

/// Seconds since 1970.
pub fn epoch_seconds(time: SystemTime) -> f64 {
    time.duration_since(SystemTime::UNIX_EPOCH)
        .unwrap_or_default()
        .as_secs_f64()
}

/// A status as a shell gives it: 128+N for signal N.
pub fn shell_code(status: ExitStatus) -> i32 {
    status
        .code()
        .or(status.signal().map(|signal| 128 + signal))
        .unwrap_or(1)
}

pub fn signal_name(signal: i32) -> String {
    match signal_hook::low_level::signal_name(signal) {
        Some(name) => name.into(),
        None => format!("signal {signal}"),
    }
}

/// Gives a command its own process group, out of reach of the terminal's signals.
pub fn in_own_group(command: &duct::Expression) -> duct::Expression {
    command.before_spawn(|command| {
        command.process_group(0);
        Ok(())
    })
}

/// Runs a helper program and returns its output, or nothing if it had to be ended at `limit`.
pub fn capture(command: &duct::Expression, limit: Duration) -> std::io::Result<Option<Output>> {
    capture_in_group(command, limit, None)
}

/// The same for a helper that runs the user's code. Nothing in its process group outlives this call, or us.
pub fn capture_and_end(
    command: &duct::Expression,
    limit: Duration,
) -> std::io::Result<Option<Output>> {
    let group = MortalGroup::new()?;
    capture_in_group(command, limit, Some(group.id()))
}

/// Without a `group`, the helper leads one of its own.
fn capture_in_group(
    command: &duct::Expression,
    limit: Duration,
    group: Option<u32>,
) -> std::io::Result<Option<Output>> {
    // Files, not pipes: a daemon that the helper leaves behind would keep a pipe open.
    let mut stdout = scratch_file()?;
    let mut stderr = scratch_file()?;
    let command = command
        .stdin_null()
        .stdout_file(stdout.try_clone()?)
        .stderr_file(stderr.try_clone()?)
        .before_spawn(move |command| {
            command.process_group(group.unwrap_or(0) as i32);
            Ok(())
        });
    let handle = command.unchecked().start()?;
    let Some(status) = handle.wait_timeout(limit)?.map(|output| output.status) else {
        process::signal_group(group.unwrap_or(handle.pids()[0]), libc::SIGKILL);
        handle.wait_timeout(Duration::from_secs(1))?;
        return Ok(None);
    };
    Ok(Some(Output {
        status,
        stdout: read_back(&mut stdout)?,
        stderr: read_back(&mut stderr)?,
    }))
}

/// The standard output of a helper that succeeded within `limit`.
pub fn output_of(command: &duct::Expression, limit: Duration) -> Option<String> {
    let output = capture(command, limit).ok()??;
    if !output.status.success() {
        return None;
    }
    Some(String::from_utf8_lossy(&output.stdout).into_owned())
}

/// A file in memory, which needs no temporary folder.
fn scratch_file() -> std::io::Result<std::fs::File> {
    Ok(rustix::fs::memfd_create("cutriage", rustix::fs::MemfdFlags::CLOEXEC)?.into())
}

fn read_back(file: &mut std::fs::File) -> std::io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file.rewind()?;
    file.take(256 << 20).read_to_end(&mut bytes)?;
    Ok(bytes)
}
