//! The JSON files of a run folder. Every field has a default, so that older folders keep opening.

use crate::model::{JobRef, Note, Python, Setting, Shard, Suppression};
use crate::os::process::Identity;
use serde::{Deserialize, Serialize};
use std::path::PathBuf;

/// What watches a rank.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Engine {
    #[default]
    Sanitizer,
    Coredump,
    Gdb,
}

/// A sanitizer flag, before it is spelled for one version.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Flag {
    pub name: String,
    /// `yes` or `no` for a switch.
    pub value: String,
    pub why: String,
    /// A sanitizer that lacks it is an error, where otherwise the flag is left out.
    pub required: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Change {
    /// Set it, unless the rank has it already.
    Default(String),
    /// The same, unless the job turns out to span several nodes.
    DefaultOnOneNode(String),
    Force(String),
    Unset,
    /// Take this item out of its comma-separated list.
    Without(String),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Variable {
    pub name: String,
    pub change: Change,
    pub why: String,
}

/// The variables in which a launcher tells a process its rank.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum RankSource {
    Torch,
    Horovod,
    Mpi,
    Slurm,
}

/// `plan.json`: what one cutriage process set out to do, and all that its rank wrappers need to know.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Plan {
    /// As typed, with secrets masked.
    pub command: Vec<String>,
    /// The options that repeat this check.
    pub options: Vec<String>,
    pub cwd: String,
    pub started: String,
    /// Who ran it and where, so that a ticket made elsewhere can take those names out.
    pub user: Option<String>,
    pub home: Option<String>,
    pub host: String,
    pub profile: String,
    pub engine: Engine,
    pub flags: Vec<Flag>,
    pub variables: Vec<Variable>,
    /// The sanitizer or cuda-gdb to use. Without one, each rank finds its own.
    pub tool: Option<PathBuf>,
    pub only_ranks: Option<Vec<u32>>,
    /// What the sanitizer's filters leave to be checked, in words.
    pub narrowed_to: Vec<String>,
    /// Outermost first. With none, one wrapper covers the whole process tree.
    pub launchers: Vec<String>,
    /// Most specific first.
    pub rank_sources: Vec<RankSource>,
    /// How many ranks the command line asks for.
    pub ranks_asked: Option<u32>,
    /// The launcher may start ranks on other machines.
    pub spans_nodes: bool,
    /// The launcher's Python, for a rank that cannot tell.
    pub python: Option<PathBuf>,
    /// The PYTHON_EXEC that the user had set.
    pub python_exec: Option<String>,
    pub supervisor: Option<Identity>,
    pub warnings: Vec<Note>,
    pub suppressions: Vec<Suppression>,
}

impl Plan {
    pub fn selects(&self, rank: u32) -> bool {
        self.only_ranks
            .as_ref()
            .is_none_or(|only| only.contains(&rank))
    }
}

/// Why we ended a job.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Stop {
    Signal(i32),
    Timeout(f64),
    Silence(f64),
    FailFast,
}

impl Stop {
    pub fn is_timeout(self) -> bool {
        matches!(self, Stop::Timeout(_) | Stop::Silence(_))
    }
}

/// `request.json`: what the supervisor asks of its ranks, on whichever node they are.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Request {
    Dump,
    End(i32),
}

/// `outcome.json`: how the command ended. It is missing if cutriage was killed.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Outcome {
    pub seconds: f64,
    pub exit_code: Option<i32>,
    pub stop: Option<Stop>,
    pub error: Option<String>,
    /// Processes that outlived the command, and that we ended.
    pub leftovers: Vec<String>,
}

/// A rank's place in its job, as far as its launcher said.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Place {
    pub rank: Option<u32>,
    pub world_size: Option<u32>,
    pub local_rank: Option<u32>,
    pub local_size: Option<u32>,
    pub restart: u32,
}

/// `status.json`: what the wrapper saw of one start of one rank.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Status {
    #[serde(flatten)]
    pub place: Place,
    pub host: String,
    /// The folder under `parts/` that has this rank's plan.
    pub part: String,
    pub wrapper: Option<Identity>,
    /// The process group of the sanitizer or debugger.
    pub tool_group: Option<u32>,
    pub sanitizer: Option<String>,
    pub sanitizer_flags: Vec<String>,
    pub settings: Vec<Setting>,
    pub gpu_visible: bool,
    pub injected: bool,
    pub exit_code: Option<i32>,
    /// The signal that killed the program.
    pub signal: Option<i32>,
    /// Seconds since 1970.
    pub first_fault_at: Option<f64>,
    /// It has done what it could about a request for a core dump.
    pub dump_answered: bool,
    /// The wrapper lived to the end, and has masked the logs.
    pub finished: bool,
    /// Why the wrapper could not do its job.
    pub error: Option<String>,
    /// Why the program could not be started.
    pub not_started: Option<String>,
    /// Processes that did GPU work out of the sanitizer's sight.
    pub escaped: Vec<String>,
    pub leftovers: Vec<String>,
    /// The program's interpreter, recorded by the first rank of each node.
    pub python: Option<Python>,
}

/// `batch.json`: the jobs that this folder is to hold.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Roster {
    pub file: String,
    pub shard: Option<Shard>,
    pub jobs: Vec<RosterEntry>,
    pub suppressions: Vec<Suppression>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct RosterEntry {
    #[serde(flatten)]
    pub id: JobRef,
    /// Its folder under `jobs/`.
    pub folder: String,
    /// A hash of the command and settings, so that `--resume` reruns a job that was edited.
    pub digest: String,
    /// It came from pytest or ctest, so it may be a test that uses no GPU.
    pub collected: bool,
    #[serde(flatten)]
    pub expected: Expected,
}

/// How ctest would judge a test: WILL_FAIL, SKIP_RETURN_CODE, and the patterns for its output.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Expected {
    pub will_fail: bool,
    pub skip_code: Option<i32>,
    pub pass_patterns: Vec<String>,
    pub fail_patterns: Vec<String>,
    pub skip_patterns: Vec<String>,
}

/// `result.json`, in a job's folder: the job is over.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct JobResult {
    pub digest: String,
    /// Why it could not be run to its end.
    pub error: Option<String>,
    /// 126 or 127, if its command could not be started at all.
    pub exit_code: Option<i32>,
}
