//! What `profiles/processes.toml` says about a job's processes.

use crate::base::os::process::Process;
use crate::base::text::base_name;
use crate::knowledge::table::{mentions, table};
use crate::launch::toolkit::gpu;
use serde::{Deserialize, Serialize};
use std::path::PathBuf;

table!(pub PROCESSES: KnownProcesses = "processes.toml");

/// Enough for a message, however many workers a job left.
const MOST_NAMED: usize = 16;

#[derive(Deserialize)]
pub struct KnownProcesses {
    #[serde(rename = "helper")]
    helpers: Vec<HelperProcess>,
    #[serde(rename = "cluster")]
    pub clusters: Vec<JoinableCluster>,
}

#[derive(Deserialize)]
struct HelperProcess {
    #[serde(default)]
    names: Vec<String>,
    #[serde(default)]
    arguments: Vec<String>,
    #[serde(default)]
    watches_gpus: bool,
}

#[derive(Deserialize)]
pub struct JoinableCluster {
    pub name: String,
    pub daemon: String,
    pub open_file: String,
}

impl HelperProcess {
    fn matches(&self, command: &[String]) -> bool {
        let names = program_names(command);
        if self.names.iter().any(|name| names.contains(&name.as_str())) {
            return true;
        }
        mentions(&command.join(" "), &self.arguments)
    }
}

/// The program that a command line runs and, where that is an interpreter, its script.
pub fn program_names(command: &[String]) -> Vec<&str> {
    let Some(first) = command.first() else {
        return Vec::new();
    };
    let program = base_name(first);
    let mut names = vec![program];
    let is_interpreter =
        ["sh", "bash", "dash", "zsh", "perl"].contains(&program) || program.starts_with("python");
    if is_interpreter && let Some(script) = command.get(1) {
        names.push(base_name(script));
    }
    names
}

pub fn has_gpu_among(open_files: &[PathBuf]) -> bool {
    open_files.iter().any(|file| gpu::is_device(file))
}

fn helper_for(command: &[String]) -> Option<&'static HelperProcess> {
    let mut helpers = PROCESSES.helpers.iter();
    helpers.find(|helper| helper.matches(command))
}

/// Whether it only serves the job, as Python's resource tracker does.
pub fn is_a_helper(process: &Process) -> bool {
    helper_for(&process.command_line()).is_some()
}

/// Whether it only watches GPUs, so that having one open is no GPU work.
pub fn only_watches_gpus(process: &Process) -> bool {
    process.name.starts_with("nvidia-")
        || helper_for(&process.command_line()).is_some_and(|helper| helper.watches_gpus)
}

fn may_have_gpu_work(process: &Process) -> bool {
    let command = process.command_line();
    match helper_for(&command) {
        Some(helper) => !helper.watches_gpus && has_gpu_among(&process.open_files()),
        // One with no command line is already on its way out.
        None => !command.is_empty(),
    }
}

/// The processes that outlived a program, and that we ended.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Leftovers {
    pub all: Vec<String>,
    /// Those that may have had GPU work to do.
    pub cut_off: Vec<String>,
}

impl Leftovers {
    /// Call this before the signal, while the process can still be looked at.
    pub fn add(&mut self, process: &Process) {
        if self.all.len() < MOST_NAMED {
            self.all.push(process.label());
        }
        if self.cut_off.len() < MOST_NAMED && may_have_gpu_work(process) {
            self.cut_off.push(process.label());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_helper(line: &str) -> bool {
        helper_for(&shlex::split(line).unwrap()).is_some()
    }

    #[test]
    fn helpers_are_known_by_program_script_or_arguments() {
        for line in [
            "/usr/bin/tail -f train.log",
            "/env/bin/python3.12 /env/bin/tensorboard --logdir runs",
            "python -c 'from multiprocessing.resource_tracker import main;main(4)'",
        ] {
            assert!(is_helper(line), "{line}");
        }
    }

    #[test]
    fn a_worker_or_a_waiting_shell_is_no_helper() {
        for line in [
            "python evaluate.py --log tensorboard",
            "python -c 'from multiprocessing.spawn import spawn_main; spawn_main(tracker_fd=5)'",
            "sh -c 'sleep 60; ./evaluate'",
            "./train tail",
        ] {
            assert!(!is_helper(line), "{line}");
        }
    }
}
