//! One run of a launch command under cutriage, and how each of its ranks fared.

use super::check_options::CheckOptions;
use super::frame::Frame;
use super::json_strings::marks;
use super::record::Launch;
use super::test_result::{TestLaunch, TestResult, TestState};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub const LAUNCH_BLOCKING: &str = "CUDA_LAUNCH_BLOCKING";
/// The variable that turns PyTorch's cache off.
pub const NO_CACHE: &str = "PYTORCH_NO_CUDA_MEMORY_CACHING";
/// A world size past this comes from a damaged file.
pub const MOST_RANKS: u32 = 1 << 20;

/// An environment variable or sanitizer flag that we set.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Setting {
    pub name: String,
    pub value: String,
    pub why: String,
}

/// The point at which a job has done all that was wanted of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum PlannedStop {
    /// Every rank has finished a given number of optimizer steps.
    Step,
    /// The server is ready, and has no client.
    StartUp,
    /// The server's client has ended.
    Client,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Run {
    pub folder: String,
    /// The command as typed, with secrets masked.
    #[serde(serialize_with = "marks::command")]
    pub command: Vec<String>,
    /// The cutriage options that repeat this check.
    #[serde(serialize_with = "marks::command")]
    pub options: Vec<String>,
    /// All of the user's options. `options` and the time-outs show some of them.
    #[serde(skip)]
    pub check: CheckOptions,
    pub cwd: String,
    pub profile: String,
    /// `cutriage watch` ran it.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub watched: bool,
    pub started: Option<String>,
    pub seconds: Option<f64>,
    /// The command's own status; 128+N if signal N killed it. With `stopped_after`, it is that of a rank or a
    /// client that had failed by then, and otherwise 0.
    pub exit_code: Option<i32>,
    /// cutriage stopped the job there, as it had planned to. That is no interruption.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stopped_after: Option<PlannedStop>,
    /// Its server never got ready or did not last, or its client failed, and no fault accounts for that.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub traffic_failed: bool,
    /// A fault ended a rank's CUDA context, and every failure in the job follows from that.
    pub failed_after_fault: bool,
    /// The class of an exception that a process died of after such a fault, if it was no error of the GPU's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exception_after_fault: Option<String>,
    /// The fault is known or suppressed, but was not expected to end the job here, or in this way.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub failure_is_new: bool,
    /// It failed in a way that comes of cutriage's turning PyTorch's cache off, and in no other way.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub needs_cache: bool,
    /// A memory pool was on, so an overrun inside one of its blocks could not be seen.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub pooled: bool,
    /// 126 or 127, if a rank's program could not be started.
    pub not_started: Option<i32>,
    pub timed_out: bool,
    /// The user's `--timeout`, in seconds.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timeout: Option<f64>,
    /// The user's `--silence-timeout`, in seconds.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub silence_timeout: Option<f64>,
    /// The signal that stopped cutriage.
    pub signal: Option<i32>,
    /// Why cutriage itself could not do its job.
    pub error: Option<String>,
    /// The sanitizer's version.
    pub sanitizer: Option<String>,
    /// The flags that the sanitizer got, without its output files.
    pub sanitizer_flags: Vec<String>,
    /// The variables that we set.
    pub settings: Vec<Setting>,
    /// The whole cutriage command that repeats this check. In a batch, only a job with a finding has it.
    #[serde(serialize_with = "marks::command")]
    pub repeat: Vec<String>,
    /// The same check with only NVIDIA's tools, to be run with `settings`.
    #[serde(serialize_with = "marks::command")]
    pub without_cutriage: Vec<String>,
    /// Its pytest, GoogleTest or ctest tests, in the order in which they ran.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tests: Vec<TestResult>,
    /// In a batch: how many fresh processes went on with its tests.
    pub restarts: u32,
    #[serde(skip)]
    pub test_launch: Option<TestLaunch>,
}

impl Run {
    /// Whether cutriage gave this variable a value.
    pub fn has_set(&self, name: &str) -> bool {
        self.settings
            .iter()
            .any(|setting| setting.name == name && !setting.value.is_empty())
    }

    /// Whether a time-out, or a signal to cutriage, ended it.
    pub fn was_ended(&self) -> bool {
        self.timed_out || self.signal.is_some()
    }

    /// Whether it got to its own end, or to a planned stop, with no failure. It may still have a finding.
    pub fn ended_well(&self) -> bool {
        self.exit_code == Some(0) && !self.was_ended() && !self.traffic_failed
    }

    /// Whether the command failed by itself, with no fault to account for that.
    pub fn failed_unexplained(&self) -> bool {
        let is_explained =
            self.failed_after_fault && !self.failure_is_new && !self.has_failed_test();
        !self.was_ended() && !is_explained && self.exit_code.is_some_and(|code| code != 0)
    }

    /// Whether a test failed with no fault of its own, which no other test's fault accounts for.
    pub fn has_failed_test(&self) -> bool {
        self.tests
            .iter()
            .any(|test| test.state == TestState::Failed)
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Hunt {
    /// Cheap runs that faulted.
    pub faulted: u32,
    /// Runs under memcheck.
    pub reruns: u32,
    /// Whether a run under memcheck saw the fault too.
    pub confirmed: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum RankState {
    Fault,
    Clean,
    /// It was checked until it was killed, stopped or cut short, and had no new fault until then.
    Stopped,
    #[default]
    Unchecked,
    /// Left out by `--ranks`.
    Skipped,
}

impl RankState {
    pub fn word(self) -> &'static str {
        match self {
            RankState::Fault => "fault",
            RankState::Clean => "clean",
            RankState::Stopped => "stopped",
            RankState::Unchecked => "unchecked",
            RankState::Skipped => "skipped",
        }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Rank {
    pub rank: u32,
    /// The sanitizer's library was seen in this rank.
    pub injected: bool,
    /// The sanitizer attached and finished its report.
    pub checked: bool,
    /// 128+N if signal N killed it.
    pub exit_code: Option<i32>,
    pub state: RankState,
    pub host: Option<String>,
    pub restarts: u32,
    /// Why it was not checked.
    pub reason: Option<String>,
    /// The last line that it printed, if we had to end the job.
    pub last_output: Option<String>,
}

/// Where a process was when it was stopped or dumped.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Snapshot {
    pub rank: Option<u32>,
    /// A kernel that was running.
    #[serde(serialize_with = "marks::identifier")]
    pub kernel: Option<String>,
    pub launch: Option<Launch>,
    /// The signal that stopped the host code.
    pub signal: Option<String>,
    pub stack: Vec<Frame>,
}
