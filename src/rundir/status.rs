//! What the supervisor and the wrappers saw. Every field has a default, so that older folders keep opening.

use crate::base::os::process::Identity;
use crate::model::{Note, PlannedStop, Python, Setting, marks};
use serde::{Deserialize, Serialize};

/// How an entry of `Status::escaped` ends if it is a running cluster, such as Ray's, and not a command.
pub const JOINED_CLUSTER: &str = "cluster that it joined";

/// Why we ended a job.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Stop {
    Signal(i32),
    Timeout(f64),
    Silence(f64),
    /// For this long, only background threads have printed.
    Stall(f64),
    FailFast,
    /// A process had a fault that it cannot survive, and the rest of the job lived on.
    WorkerFault,
    Planned(PlannedStop),
}

impl Stop {
    pub fn is_timeout(self) -> bool {
        matches!(self, Stop::Timeout(_) | Stop::Silence(_) | Stop::Stall(_))
    }

    /// Whether something other than the job's own progress or fault brought it about.
    pub fn is_interruption(self) -> bool {
        self.is_timeout() || matches!(self, Stop::Signal(_))
    }
}

/// `request.json`: what the supervisor asks of its ranks, on whichever node they are.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum RankRequest {
    Dump,
    /// Pass this signal on, and give the program its time.
    Signal(i32),
    /// Pass this signal on, and kill the program soon after.
    End(i32),
}

/// `outcome.json`: how the command ended. It is missing or `unfinished` if cutriage was killed.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct CommandEnd {
    /// A signal has come, and the job had not stopped when this was written.
    pub unfinished: bool,
    pub seconds: f64,
    pub exit_code: Option<i32>,
    pub stop: Option<Stop>,
    pub error: Option<String>,
    /// Processes that outlived the command, and that we ended.
    pub leftovers: Vec<String>,
    /// Those of the leftovers that may have had GPU work to do.
    pub cut_off: Vec<String>,
    /// The launcher printed more GPU errors than its saved output holds, so counts from it are too low.
    pub output_capped: bool,
    /// The job still ran this many seconds after a planned stop, and was killed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub killed_after: Option<f64>,
    /// Only a server has it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub traffic: Option<TrafficRecord>,
}

/// How far a server and its client got.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct TrafficRecord {
    /// With secrets masked.
    pub url: String,
    pub was_ready: bool,
    /// What the URL did when it was last asked, unless it answered 200.
    pub bad_answer: Option<String>,
    /// Nothing if the client did not start, or if we ended it.
    pub client_exit_code: Option<i32>,
    /// Processes that outlived the client, and that we ended.
    pub cut_off: Vec<String>,
}

impl TrafficRecord {
    /// For a server that is not ready, in words that follow its URL.
    pub fn last_answer(&self) -> &str {
        self.bad_answer.as_deref().unwrap_or("gave no answer")
    }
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
    /// A running cluster started it for the job, so it has no rank.
    pub is_worker: bool,
}

/// `status.json`: what the wrapper saw of one start of one rank.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Status {
    #[serde(flatten)]
    pub place: Place,
    pub host: String,
    /// Slurm's name for that machine, which its `--exclude` takes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node: Option<String>,
    /// The folder under `parts/` that has this rank's plan.
    #[serde(serialize_with = "marks::verbatim")]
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
    /// A signal or the supervisor asked this rank to end, so its status may not be its own doing.
    pub told_to_end: bool,
    /// The program ended before any cutriage had begun to end the job.
    pub exited_before_ending: bool,
    /// Seconds since 1970.
    pub first_fault_at: Option<f64>,
    /// It has done what it could about a request for a core dump.
    pub dump_answered: bool,
    /// The wrapper lived to the end, and has masked the logs.
    pub finished: bool,
    /// The evidence that it left then, so that a file which is later deleted is missed.
    #[serde(serialize_with = "marks::verbatim")]
    pub evidence_files: Option<Vec<String>>,
    /// Why the wrapper could not do its job.
    pub error: Option<String>,
    /// Why the program could not be started.
    pub not_started: Option<String>,
    /// Processes that did GPU work out of the sanitizer's sight.
    pub escaped: Vec<String>,
    pub leftovers: Vec<String>,
    /// Those of the leftovers that may have had GPU work to do.
    pub cut_off: Vec<String>,
    /// The rank printed more GPU errors than its saved output holds, so counts from it are too low.
    pub output_capped: bool,
    /// The program's interpreter, recorded by the first rank of each node.
    pub python: Option<Python>,
}

/// `series.json`: what a hunt or an `explain` met outside its runs.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct SeriesNotes {
    /// The signal that stopped it.
    pub signal: Option<i32>,
    pub warnings: Vec<Note>,
}

/// What a script's tensors hold.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ScriptValues {
    /// Zeros, and the bad value if there is one.
    #[default]
    MadeUp,
    /// Integers from the job's lowest to its highest.
    Ranges,
    Real,
}

impl ScriptValues {
    pub fn words(self) -> &'static str {
        match self {
            ScriptValues::MadeUp => "made-up values",
            ScriptValues::Ranges => "the job's integer ranges",
            ScriptValues::Real => "the job's real inputs",
        }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Trial {
    /// The name of the operator that the script calls.
    pub operator: String,
    pub values: ScriptValues,
    pub script: String,
    /// What the script could not make. With any, it was not run.
    pub missing: Vec<String>,
}
