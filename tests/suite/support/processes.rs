//! Finding the processes that a test started, and ending them by id.

use procfs::process::Process;
use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::path::Path;
use std::process::{Command, Stdio};

/// Every process of a sandbox inherits this variable, whose value is the sandbox's folder.
pub const MARK: &str = "SANDBOX";

pub fn kill(signal: &str, pid: u32) {
    // The process may be gone already, so the outcome does not matter.
    let _ = Command::new("bash")
        .args(["-c", &format!("kill -{signal} {pid}")])
        .stderr(Stdio::null())
        .status();
}

fn all_processes() -> Vec<Process> {
    procfs::process::all_processes()
        .unwrap()
        .flatten()
        .collect()
}

/// The living processes whose environment says that they were started in this sandbox.
pub fn marked_with(sandbox: &Path) -> Vec<u32> {
    let mut marked = Vec::new();
    for process in all_processes() {
        let environment = process.environ().unwrap_or_default();
        if let Some(folder) = environment.get(OsStr::new(MARK))
            && folder == sandbox
        {
            marked.push(process.pid as u32);
        }
    }
    marked
}

/// These processes, their descendants, and the members of any session that one of them leads.
/// That reaches a process which cleared its environment, and so lost the mark.
fn with_relatives(pids: Vec<u32>) -> BTreeSet<u32> {
    let mut stats = Vec::new();
    for process in all_processes() {
        if let Ok(stat) = process.stat() {
            stats.push(stat);
        }
    }
    let mut family = BTreeSet::from_iter(pids);
    loop {
        let before = family.len();
        for stat in &stats {
            if family.contains(&(stat.ppid as u32)) || family.contains(&(stat.session as u32)) {
                family.insert(stat.pid as u32);
            }
        }
        if family.len() == before {
            return family;
        }
    }
}

/// Kills these processes and all that they started.
pub fn kill_with_relatives(pids: Vec<u32>) {
    if pids.is_empty() {
        return;
    }
    for pid in with_relatives(pids) {
        if let Some(pid) = rustix::process::Pid::from_raw(pid as i32) {
            let _ = rustix::process::kill_process(pid, rustix::process::Signal::KILL);
        }
    }
}
