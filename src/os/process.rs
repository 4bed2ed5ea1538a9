//! Finding, watching and signalling the processes of a job.

use rustix::process::{self, Pid, Signal, WaitOptions};
use serde::{Deserialize, Serialize};
use std::fs;
use std::path::{Path, PathBuf};

#[derive(Clone, Debug)]
pub struct Process {
    pub pid: u32,
    pub parent: u32,
    pub group: u32,
    pub name: String,
    started: u64,
    zombie: bool,
}

impl Process {
    pub fn read(pid: u32) -> Option<Self> {
        let stat = procfs::process::Process::new(pid as i32)
            .ok()?
            .stat()
            .ok()?;
        // A leader that has exited shows as a zombie while its other threads run on.
        let zombie = stat.state == 'Z' && stat.num_threads <= 1;
        Some(Process {
            pid,
            parent: stat.ppid as u32,
            group: stat.pgrp as u32,
            name: stat.comm,
            started: stat.starttime,
            zombie,
        })
    }

    pub fn open_files(&self) -> impl Iterator<Item = PathBuf> {
        let links = fs::read_dir(format!("/proc/{}/fd", self.pid))
            .into_iter()
            .flatten()
            .flatten();
        links.filter_map(|link| fs::read_link(link.path()).ok())
    }

    pub fn has_ended(&self) -> bool {
        self.zombie
    }

    pub fn label(&self) -> String {
        format!("{} (pid {})", self.name, self.pid)
    }
}

/// The files mapped into a process; nothing if it has gone or is not ours to read.
pub fn mapped_files(pid: u32) -> Option<Vec<PathBuf>> {
    let maps = fs::read(format!("/proc/{pid}/maps"))
        .ok()
        .filter(|maps| !maps.is_empty())?;
    let maps = String::from_utf8_lossy(&maps);
    let mut paths: Vec<&str> = maps
        .lines()
        .filter_map(|line| Some(&line[line.find('/')?..]))
        .collect();
    paths.dedup();
    Some(paths.into_iter().map(PathBuf::from).collect())
}

pub fn find_library<'a>(mapped: &'a [PathBuf], start: &str) -> Option<&'a PathBuf> {
    mapped.iter().find(|path| {
        path.file_name()
            .is_some_and(|name| name.as_encoded_bytes().starts_with(start.as_bytes()))
    })
}

/// Whether the sanitizer's library is loaded in a process, if that can be told.
pub fn is_injected(pid: u32) -> Option<bool> {
    Some(find_library(&mapped_files(pid)?, "libsanitizer-collection").is_some())
}

fn family(root: u32) -> Vec<Process> {
    // Not every kernel lists children, and reading all of /proc is slow on a busy node.
    let everyone: Option<Vec<Process>> =
        (!Path::new("/proc/thread-self/children").exists()).then(|| {
            let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
            entries
                .filter_map(|entry| Process::read(entry.file_name().to_str()?.parse().ok()?))
                .collect()
        });
    let children = |parent: u32| -> Vec<Process> {
        if let Some(everyone) = &everyone {
            return everyone
                .iter()
                .filter(|process| process.parent == parent)
                .cloned()
                .collect();
        }
        let threads = fs::read_dir(format!("/proc/{parent}/task"))
            .into_iter()
            .flatten()
            .flatten();
        let lists: Vec<String> = threads
            .filter_map(|thread| fs::read_to_string(thread.path().join("children")).ok())
            .collect();
        lists
            .iter()
            .flat_map(|list| list.split_whitespace())
            .filter_map(|pid| Process::read(pid.parse().ok()?))
            .collect()
    };
    let mut found = children(root);
    let mut next = 0;
    while let Some(parent) = found.get(next) {
        found.extend(children(parent.pid));
        next += 1;
    }
    found
}

/// The living descendants of `root`, parents first.
pub fn descendants(root: u32) -> Vec<Process> {
    family(root)
        .into_iter()
        .filter(|process| !process.zombie)
        .collect()
}

/// Makes orphans of the job our children, so that none can slip away.
pub fn adopt_orphans() {
    let _ = process::set_child_subreaper(Some(process::getpid()));
}

/// Collects adopted orphans that have ended, and returns the descendants that have not.
/// `spare` is a child whose status someone else waits for.
pub fn reap_orphans(spare: u32) -> Vec<Process> {
    let me = std::process::id();
    loop {
        let (ended, living): (Vec<_>, Vec<_>) =
            family(me).into_iter().partition(|process| process.zombie);
        let ours = ended
            .iter()
            .filter(|process| process.parent == me && process.pid != spare);
        let reaped = ours
            .filter(|orphan| {
                process::waitpid(Pid::from_raw(orphan.pid as i32), WaitOptions::NOHANG).is_ok()
            })
            .count();
        // One that died during the walk has handed us children that the walk missed.
        if reaped == 0 || !living.is_empty() {
            return living;
        }
    }
}

pub fn signal(pid: u32, signal: i32) {
    if let (Some(pid), Some(signal)) = (Pid::from_raw(pid as i32), Signal::from_named_raw(signal)) {
        let _ = process::kill_process(pid, signal);
    }
}

pub fn signal_group(group: u32, signal: i32) {
    if let (Some(group), Some(signal)) =
        (Pid::from_raw(group as i32), Signal::from_named_raw(signal))
    {
        let _ = process::kill_process_group(group, signal);
    }
}

pub fn signal_all<'a>(processes: impl IntoIterator<Item = &'a Process>, number: i32) {
    processes
        .into_iter()
        .for_each(|process| signal(process.pid, number));
}

/// Names one process for good: a pid alone is reused, and means another process on another machine.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Identity {
    pub pid: u32,
    started: u64,
    machine: String,
}

impl Identity {
    pub fn own() -> Option<Self> {
        let me = Process::read(std::process::id())?;
        Some(Identity {
            pid: me.pid,
            started: me.started,
            machine: Self::machine(),
        })
    }

    fn machine() -> String {
        let boot = fs::read("/proc/sys/kernel/random/boot_id").unwrap_or_default();
        let namespace = fs::read_link("/proc/self/ns/pid").unwrap_or_default();
        crate::text::digest([&boot, namespace.as_os_str().as_encoded_bytes()])
    }

    pub fn is_here(&self) -> bool {
        self.machine == Self::machine()
    }

    /// Means something only where `is_here`.
    pub fn is_alive(&self) -> bool {
        Process::read(self.pid)
            .is_some_and(|process| process.started == self.started && !process.zombie)
    }
}
