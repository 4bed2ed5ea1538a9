//! One job under one profile, ready to be run.

use crate::base::os;
use crate::launch::launcher;
use crate::launch::plan::Request;
use crate::model::{Blocking, CheckOptions};
use crate::rundir::RosterEntry;
use crate::{diagnose, rundir};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::time::Duration;

/// A suite goes on after a time-out, but is given up at this many.
pub const MOST_TIMEOUTS: usize = 3;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Task {
    pub entry: RosterEntry,
    pub command: Vec<OsString>,
    #[serde(with = "path_as_bytes")]
    pub cwd: PathBuf,
    pub env: BTreeMap<String, String>,
    pub timeout: Option<Duration>,
    /// On all of its nodes together.
    pub gpus: Option<u32>,
    pub nodes: Option<u32>,
    pub sanitizer_args: Vec<String>,
    pub blocking: Blocking,
    /// The most reruns that it may spend on finding the tests behind its findings.
    pub reruns: u32,
    /// Its command is a pytest runner, even if that is a script.
    pub is_from_pytest_suite: bool,
    pub ties: Ties,
}

/// What a ctest test's properties ask of the place and time at which it runs. Other tests are given by their job's name.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Ties {
    /// Tasks with the same chain run one at a time, in the order of the list, and in one shard.
    pub chain: Option<String>,
    /// The tests that set up its fixtures. It runs only if they succeeded.
    pub setups: Vec<String>,
    /// The tests that clean up its fixtures.
    pub cleanups: Vec<String>,
    /// Tasks that share one of these never run at the same time.
    pub locks: Vec<String>,
    /// No other task runs beside it.
    pub runs_alone: bool,
    /// The GPUs that its `RESOURCE_GROUPS` ask for.
    pub gpus: u32,
    /// Relative to its working folder.
    pub required_files: Vec<String>,
}

impl Task {
    pub fn request(&self) -> Request {
        Request {
            command: self.command.clone(),
            check: CheckOptions {
                profile: Some(self.entry.id.profile.clone()),
                sanitizer_args: self.sanitizer_args.clone(),
                blocking: self.blocking,
                ..CheckOptions::default()
            },
            ..Request::default()
        }
    }

    pub fn launchers(&self) -> launcher::Recognised {
        launcher::recognise(&self.command, &["cutriage".into()]).unwrap_or_default()
    }

    /// As the file says, or else one for each rank that the command asks for, or as many as ctest would give it.
    pub fn gpus_wanted(&self) -> u32 {
        match self.gpus {
            Some(gpus) => gpus,
            None => self
                .launchers()
                .ranks_asked
                .unwrap_or(1)
                .max(self.ties.gpus),
        }
    }

    pub fn variables(&self) -> Vec<(String, String)> {
        self.env.clone().into_iter().collect()
    }

    /// `command`, in the task's folder and with its variables. What `command` sets already wins.
    pub fn in_environment(&self, mut command: duct::Expression) -> duct::Expression {
        for (name, value) in &self.env {
            command = command.env(name, value);
        }
        command.dir(&self.cwd).env("PWD", &self.cwd)
    }

    /// The program that a word of the command names.
    pub fn locate(&self, word: &OsStr) -> Option<PathBuf> {
        let search_path = self.env.get("PATH").cloned().or(os::variable("PATH"));
        which::which_in(word, search_path, &self.cwd).ok()
    }

    pub fn runs_pytest(&self) -> bool {
        let is_pytest = |word: &OsString| diagnose::is_pytest(&word.to_string_lossy());
        self.is_from_pytest_suite || self.command.iter().any(is_pytest)
    }

    pub fn folder(&self, batch: &Path) -> PathBuf {
        batch.join(rundir::JOBS).join(&self.entry.folder)
    }

    pub fn shares_lock_with(&self, other: &Task) -> bool {
        let mut locks = self.ties.locks.iter();
        locks.any(|lock| other.ties.locks.contains(lock))
    }

    pub fn may_run_beside(&self, other: &Task) -> bool {
        !self.ties.runs_alone
            && !other.ties.runs_alone
            && !self.shares_lock_with(other)
            && !self.shares_chain_with(other)
    }

    pub fn shares_chain_with(&self, other: &Task) -> bool {
        self.ties.chain.is_some() && self.ties.chain == other.ties.chain
    }
}

/// serde refuses a path that is not UTF-8, but takes the same bytes as an `OsString`.
pub(super) mod path_as_bytes {
    use serde::{Deserialize, Deserializer, Serialize, Serializer};
    use std::ffi::OsString;
    use std::path::{Path, PathBuf};

    pub fn serialize<S: Serializer>(path: &Path, serializer: S) -> Result<S::Ok, S::Error> {
        path.as_os_str().serialize(serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<PathBuf, D::Error> {
        OsString::deserialize(deserializer).map(PathBuf::from)
    }
}

#[cfg(test)]
impl Task {
    /// A memcheck task whose command is `line`, split at spaces.
    pub fn example(name: &str, line: &str) -> Task {
        let mut task = Task {
            command: line.split(' ').map(OsString::from).collect(),
            ..Task::default()
        };
        task.entry.id.name = name.into();
        task.entry.id.profile = "memcheck".into();
        task
    }
}
