//! Finding, watching and signalling the processes of a job.

use rustix::process;
use rustix::process::{Pid, Signal, WaitOptions};
use serde::{Deserialize, Serialize};
use std::fs;
use std::path::{Path, PathBuf};

#[derive(Clone, Debug)]
pub struct Process {
    pub pid: u32,
    pub parent: u32,
    pub group: u32,
    pub session: u32,
    pub name: String,
    pub has_terminal: bool,
    started: u64,
    zombie: bool,
}

pub struct OpenDescriptor {
    /// Under /proc. Opening it opens the file, even one that has no other name.
    pub link: PathBuf,
    pub target: PathBuf,
}

impl Process {
    pub fn read(pid: u32) -> Option<Self> {
        let process = procfs::process::Process::new(pid as i32).ok()?;
        let stat = process.stat().ok()?;
        // A leader that has exited shows as a zombie while its other threads run on.
        let zombie = stat.state == 'Z' && stat.num_threads <= 1;
        Some(Process {
            pid,
            parent: stat.ppid as u32,
            group: stat.pgrp as u32,
            session: stat.session as u32,
            name: stat.comm,
            has_terminal: stat.tty_nr != 0,
            started: stat.starttime,
            zombie,
        })
    }

    pub fn descriptors(&self) -> Vec<OpenDescriptor> {
        let mut descriptors = Vec::new();
        for link in entries(&format!("/proc/{}/fd", self.pid)) {
            if let Ok(target) = fs::read_link(&link) {
                descriptors.push(OpenDescriptor { link, target });
            }
        }
        descriptors
    }

    pub fn open_files(&self) -> Vec<PathBuf> {
        let descriptors = self.descriptors().into_iter();
        descriptors.map(|descriptor| descriptor.target).collect()
    }

    /// Whether it has a handler for `signal`.
    pub fn catches(&self, signal: i32) -> bool {
        self.has_signal_in(signal, |status| status.sigcgt)
    }

    pub fn ignores(&self, signal: i32) -> bool {
        self.has_signal_in(signal, |status| status.sigign)
    }

    fn has_signal_in(&self, signal: i32, mask: fn(&procfs::process::Status) -> u64) -> bool {
        let process = procfs::process::Process::new(self.pid as i32);
        let Ok(status) = process.and_then(|process| process.status()) else {
            return false;
        };
        (1..=64).contains(&signal) && mask(&status) & (1 << (signal - 1)) != 0
    }

    pub fn variable_at_start(&self, name: &str) -> Option<String> {
        let bytes = fs::read(format!("/proc/{}/environ", self.pid)).ok()?;
        let start = format!("{name}=");
        let environment = String::from_utf8_lossy(&bytes);
        let value = environment
            .split('\0')
            .find_map(|entry| entry.strip_prefix(&start));
        value.map(String::from)
    }

    /// How many bytes its main thread has written, to anywhere. Not every kernel counts them.
    pub fn bytes_written_by_main_thread(&self) -> Option<u64> {
        let process = procfs::process::Process::new(self.pid as i32).ok()?;
        Some(process.task_main_thread().ok()?.io().ok()?.wchar)
    }

    pub fn is_still_running(&self) -> bool {
        Process::read(self.pid).is_some_and(|now| now.started == self.started && !now.zombie)
    }

    /// Empty once the process has begun to exit.
    pub fn command_line(&self) -> Vec<String> {
        let bytes = fs::read(format!("/proc/{}/cmdline", self.pid)).unwrap_or_default();
        let line = String::from_utf8_lossy(&bytes);
        line.split_terminator('\0').map(String::from).collect()
    }

    /// Whether it runs the same program as we do.
    pub fn is_cutriage(&self) -> bool {
        let program = fs::read_link(format!("/proc/{}/exe", self.pid)).ok();
        program.is_some() && program == std::env::current_exe().ok()
    }

    pub fn has_ended(&self) -> bool {
        self.zombie
    }

    pub fn label(&self) -> String {
        format!("{} (pid {})", self.name, self.pid)
    }
}

pub fn labels(processes: &[Process]) -> Vec<String> {
    processes.iter().map(Process::label).collect()
}

/// It is 0 in a container whose first process belongs to a group outside it.
pub fn own_group() -> u32 {
    Process::read(std::process::id()).map_or(0, |me| me.group)
}

/// A folder under /proc may vanish at any time, and then has no entries.
fn entries(folder: &str) -> Vec<PathBuf> {
    match fs::read_dir(folder) {
        Ok(entries) => entries.flatten().map(|entry| entry.path()).collect(),
        Err(_) => Vec::new(),
    }
}

/// The files mapped into a process; nothing if it has gone or is not ours to read.
pub fn mapped_files(pid: u32) -> Option<Vec<PathBuf>> {
    let maps = fs::read(format!("/proc/{pid}/maps")).ok()?;
    if maps.is_empty() {
        return None;
    }
    let maps = String::from_utf8_lossy(&maps);
    let mut paths = Vec::new();
    for line in maps.lines() {
        if let Some(start) = line.find('/') {
            paths.push(&line[start..]);
        }
    }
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

fn every_process() -> Vec<Process> {
    let mut processes = Vec::new();
    for entry in entries("/proc") {
        let name = entry.file_name().unwrap_or_default().to_string_lossy();
        if let Ok(pid) = name.parse() {
            processes.extend(Process::read(pid));
        }
    }
    processes
}

fn listed_children(parent: u32) -> Vec<Process> {
    let mut children = Vec::new();
    for thread in entries(&format!("/proc/{parent}/task")) {
        let list = fs::read_to_string(thread.join("children")).unwrap_or_default();
        for word in list.split_whitespace() {
            if let Ok(pid) = word.parse() {
                children.extend(Process::read(pid));
            }
        }
    }
    children
}

/// The descendants of `root`, parents first, with those that have ended and are not yet collected.
pub fn family(root: u32) -> Vec<Process> {
    // Reading all of /proc is slow on a busy node, but not every kernel lists children.
    if Path::new("/proc/thread-self/children").exists() {
        return walk_family(root, listed_children);
    }
    let everyone = every_process();
    walk_family(root, |parent| {
        let children = everyone.iter().filter(|process| process.parent == parent);
        children.cloned().collect()
    })
}

fn walk_family(root: u32, children_of: impl Fn(u32) -> Vec<Process>) -> Vec<Process> {
    let mut found = children_of(root);
    let mut next = 0;
    while let Some(parent) = found.get(next) {
        found.extend(children_of(parent.pid));
        next += 1;
    }
    found
}

/// The living descendants of `root`, parents first.
pub fn descendants(root: u32) -> Vec<Process> {
    let mut processes = family(root);
    processes.retain(|process| !process.zombie);
    processes
}

/// Makes orphans of the job our children, so that none can slip away.
pub fn adopt_orphans() {
    let _ = process::set_child_subreaper(Some(process::getpid()));
}

/// Collects adopted orphans that have ended, and returns the descendants that have not.
/// `spare` is a child whose status someone else waits for.
pub fn reap_orphans(spare: Option<u32>) -> Vec<Process> {
    let me = std::process::id();
    loop {
        let mut living = Vec::new();
        let mut reaped_any = false;
        for found in family(me) {
            if !found.zombie {
                living.push(found);
            } else if found.parent == me && Some(found.pid) != spare {
                let pid = Pid::from_raw(found.pid as i32);
                reaped_any |= process::waitpid(pid, WaitOptions::NOHANG).is_ok();
            }
        }
        // One that died during the walk has handed us children that the walk missed.
        if !reaped_any || !living.is_empty() {
            return living;
        }
    }
}

pub fn signal(pid: u32, signal: i32) {
    if let Some(pid) = Pid::from_raw(pid as i32)
        && let Some(signal) = Signal::from_named_raw(signal)
    {
        let _ = process::kill_process(pid, signal);
    }
}

pub fn signal_group(group: u32, signal: i32) {
    if let Some(group) = Pid::from_raw(group as i32)
        && let Some(signal) = Signal::from_named_raw(signal)
    {
        let _ = process::kill_process_group(group, signal);
    }
}

pub fn signal_all<'a>(processes: impl IntoIterator<Item = &'a Process>, number: i32) {
    for process in processes {
        signal(process.pid, number);
    }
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
        crate::base::text::digest([&boot, namespace.as_os_str().as_encoded_bytes()])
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
