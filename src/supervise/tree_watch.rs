//! Watching a rank's processes for GPU work that its sanitizer cannot see.

use super::known_processes;
use super::known_processes::PROCESSES;
use super::link::{KeeperMessage, KeeperSocket};
use crate::base::os::opens::OpenWatch;
use crate::base::os::process;
use crate::base::os::process::Process;
use crate::knowledge::LAUNCHERS;
use crate::launch::toolkit::python;
use std::collections::HashSet;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

const MOST_PROCESSES: usize = 4096;
/// A program that has only just started has no libraries yet, so one look is not enough.
const LOOKS_FOR_LIBRARY: u32 = 3;
/// A program's file is opened a moment before a process takes its name.
const SEARCH_TIME: Duration = Duration::from_millis(50);
const SEARCH_PAUSE: Duration = Duration::from_micros(500);

/// Whether the keeper has a sanitizer over it, and so something to escape from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Oversight {
    Sanitizer,
    None,
}

/// Tells the wrapper of each escaped process once, whichever thread finds it.
#[derive(Clone)]
struct EscapeReporter {
    socket: KeeperSocket,
    reported: Arc<Mutex<HashSet<u32>>>,
}

impl EscapeReporter {
    fn report(&self, name: &str, pid: u32) {
        let mut reported = self.reported.lock().unwrap_or_else(PoisonError::into_inner);
        if reported.insert(pid) {
            let label = format!("{name} (pid {pid})");
            tracing::debug!("{label} is out of the sanitizer's sight");
            self.socket.send(&KeeperMessage::Escaped(label));
        }
    }

    /// Reports a process that runs a command such as ssh, which starts work elsewhere.
    fn check_command(&self, process: &Process) {
        let command = process.command_line();
        let mut names = known_processes::program_names(&command);
        names.push(&process.name);
        for name in names {
            if LAUNCHERS.escapes.iter().any(|escape| escape == name) {
                self.report(name, process.pid);
            }
        }
    }
}

pub struct TreeWatch {
    socket: KeeperSocket,
    oversight: Oversight,
    escapes: EscapeReporter,
    known: HashSet<u32>,
    joined_clusters: HashSet<&'static str>,
    own_clusters: HashSet<&'static str>,
    has_found_python: bool,
    program_has_library: bool,
    looks_without_library: u32,
}

impl TreeWatch {
    /// Call this before the program starts, since its first act may be to escape.
    pub fn start(socket: &KeeperSocket, oversight: Oversight) -> Self {
        let escapes = EscapeReporter {
            socket: socket.clone(),
            reported: Arc::default(),
        };
        if oversight == Oversight::Sanitizer {
            catch_brief_escapes(escapes.clone());
        }
        TreeWatch {
            socket: socket.clone(),
            oversight,
            escapes,
            known: HashSet::new(),
            joined_clusters: HashSet::new(),
            own_clusters: HashSet::new(),
            has_found_python: false,
            program_has_library: false,
            looks_without_library: 0,
        }
    }

    pub fn note_process(&mut self, pid: u32) {
        if self.known.len() < MOST_PROCESSES && self.known.insert(pid) {
            self.socket.send(&KeeperMessage::Process(pid));
        }
    }

    pub fn has_seen(&self, pid: u32) -> bool {
        self.known.contains(&pid)
    }

    /// Reports what is new among `living`, which has parents before their children.
    pub fn look(&mut self, program: u32, living: &[Process]) {
        for process in living {
            self.note_process(process.pid);
            self.look_for_python(process);
            self.escapes.check_command(process);
            if self.oversight == Oversight::Sanitizer {
                self.look_at_open_files(process);
            }
        }
        if self.oversight == Oversight::Sanitizer {
            self.look_for_library(program);
        }
    }

    fn look_for_python(&mut self, process: &Process) {
        // conda is Python too, but it is not the job's.
        let is_a_front_end = matches!(process.name.as_str(), "conda" | "mamba" | "poetry");
        if !self.has_found_python
            && !is_a_front_end
            && let Some(path) = python::of_process(process.pid)
        {
            self.has_found_python = true;
            self.socket.send(&KeeperMessage::Python(path));
        }
    }

    fn look_at_open_files(&mut self, process: &Process) {
        let files = process.open_files();
        if known_processes::has_gpu_among(&files)
            && process::is_injected(process.pid) == Some(false)
            && !known_processes::only_watches_gpus(process)
        {
            self.escapes.report(&process.name, process.pid);
        }
        for cluster in &PROCESSES.clusters {
            let name = cluster.name.as_str();
            if process.name == cluster.daemon && self.own_clusters.insert(name) {
                self.socket.send(&KeeperMessage::OwnsCluster(name.into()));
            }
            let has_joined = files
                .iter()
                .any(|file| file.to_string_lossy().contains(&cluster.open_file));
            if has_joined && self.joined_clusters.insert(name) {
                self.socket.send(&KeeperMessage::JoinedCluster(name.into()));
            }
        }
    }

    fn look_for_library(&mut self, program: u32) {
        if self.program_has_library {
            return;
        }
        match process::is_injected(program) {
            Some(true) => {
                self.program_has_library = true;
                self.socket.send(&KeeperMessage::Injected(true));
            }
            Some(false) => {
                self.looks_without_library += 1;
                if self.looks_without_library == LOOKS_FOR_LIBRARY {
                    self.socket.send(&KeeperMessage::Injected(false));
                }
            }
            None => {}
        }
    }
}

/// `kubectl apply` is over long before the next regular look. The kernel tells us when such a
/// program's file is opened, though not by whom, so we then look for it among our own processes.
fn catch_brief_escapes(escapes: EscapeReporter) {
    let mut programs = Vec::new();
    for name in &LAUNCHERS.escapes {
        if let Ok(paths) = which::which_all(name) {
            programs.extend(paths);
        }
    }
    let Some(watch) = OpenWatch::of(&programs) else {
        return;
    };
    std::thread::spawn(move || {
        while watch.wait() {
            let opened = Instant::now();
            while opened.elapsed() < SEARCH_TIME {
                for process in process::family(std::process::id()) {
                    escapes.check_command(&process);
                }
                std::thread::sleep(SEARCH_PAUSE);
            }
        }
    });
}
