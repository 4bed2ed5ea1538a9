//! What a report says beside its findings.

use super::json_strings::marks;
use super::lists::extend_unique;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Something that the reader should know, and what to do about it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Note {
    #[serde(serialize_with = "marks::verbatim")]
    pub code: NoteCode,
    pub message: String,
    pub fix: Option<String>,
    pub ranks: Vec<u32>,
}

impl Note {
    pub fn new(code: NoteCode, message: impl Into<String>) -> Self {
        Note {
            code,
            message: message.into(),
            ..Note::default()
        }
    }

    /// Says that a pool was on, and why.
    pub fn pooled(because: &str) -> Self {
        let message = format!(
            "the memory cache was on, since {because}. An overrun that stays inside a cached block goes unseen"
        );
        Note::new(NoteCode::Pooled, message)
    }

    pub fn with_fix(self, fix: impl Into<String>) -> Self {
        Note {
            fix: Some(fix.into()),
            ..self
        }
    }

    /// Adds this to `notes`, or adds its ranks to the note there that says the same.
    pub fn add_to(mut self, notes: &mut Vec<Note>, rank: Option<u32>) {
        self.ranks.extend(rank);
        match notes
            .iter_mut()
            .find(|note| note.code == self.code && note.message == self.message)
        {
            Some(note) => extend_unique(&mut note.ranks, self.ranks),
            None => notes.push(self),
        }
    }

    /// The message, with the ranks that it is about.
    pub fn sentence(&self) -> String {
        match self.ranks.as_slice() {
            [] => self.message.clone(),
            ranks => format!("{}: {}", crate::base::text::rank_list(ranks), self.message),
        }
    }
}

/// Errors that are counted but are not findings.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct CountedError {
    pub summary: String,
    pub count: u64,
    pub ranks: Vec<u32>,
    /// The first one, in the tool's words.
    pub example: String,
}

impl CountedError {
    /// Adds this to `list`, or adds its count and ranks to the entry there that says the same.
    pub fn add_to(self, list: &mut Vec<CountedError>) {
        match list.iter_mut().find(|known| known.summary == self.summary) {
            Some(known) => {
                known.count = known.count.saturating_add(self.count);
                extend_unique(&mut known.ranks, self.ranks);
            }
            None => list.push(self),
        }
    }
}

/// Something that accounts for a gap. `judge::Gaps` says which gaps each accounts for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Excuse {
    /// A fault ended the CUDA context of the same process.
    DeadContext,
    /// A fault elsewhere in the job accounts for how the process ended, or its cluster or a planned stop ended it.
    EndedFromOutside,
    /// Another process of the job used the GPU, or another try did.
    GpuWasReached,
    /// The run was a step of a hunt or an `explain`, which says itself what it caught.
    StepOfASeries,
    /// cutriage could not do its job, which is a gap of its own.
    OwnError,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ExcusedGap {
    pub gap: Note,
    pub by: Excuse,
}

/// Declares `NoteCode` from one list, so that a variant and its name in JSON cannot drift apart.
macro_rules! note_codes {
    ($($(#[$doc:meta])* $variant:ident = $name:literal,)*) => {
        /// A stable name for the kind of note. More may be added.
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
        #[serde(from = "String", into = "String")]
        pub enum NoteCode {
            $($(#[$doc])* $variant,)*
            /// A code that a later cutriage wrote. It is kept as it is.
            Other(String),
        }

        impl NoteCode {
            #[cfg(test)]
            const ALL: &[NoteCode] = &[$(NoteCode::$variant,)*];

            pub fn name(&self) -> &str {
                match self {
                    $(NoteCode::$variant => $name,)*
                    NoteCode::Other(name) => name,
                }
            }
        }

        impl From<String> for NoteCode {
            fn from(name: String) -> NoteCode {
                match name.as_str() {
                    $($name => NoteCode::$variant,)*
                    _ => NoteCode::Other(name),
                }
            }
        }
    };
}

note_codes! {
    /// The sanitizer gave up waiting for a process to attach to.
    AttachTimeout = "attach-timeout",
    /// The sanitizer could not track all of a kernel's barriers.
    BarrierOverflow = "barrier-overflow",
    /// The sanitizer lacks some of its own files.
    BrokenInstall = "broken-install",
    /// Under `explain`, an operator refused a value, and the job caught its error.
    CaughtBadValue = "caught-bad-value",
    /// Clean-up failed on a dead context.
    CleanUp = "clean-up",
    /// A server's client failed, or did not finish.
    ClientFailed = "client-failed",
    /// A collective timed out.
    CollectiveTimeout = "collective-timeout",
    /// The program died, and is not checked past that point.
    Crashed = "crashed",
    /// cuBLAS failed.
    Cublas = "cublas",
    /// cuBLAS refused a call before any kernel ran.
    CublasRefused = "cublas-refused",
    /// cuda-gdb could not open a core dump, so only its own tables were read.
    CudaGdbFailed = "cuda-gdb-failed",
    /// A CUDA tensor could not be shared between processes.
    CudaIpc = "cuda-ipc",
    /// The driver, or the GPUs that the job could see, did not suit it.
    CudaSetUp = "cuda-set-up",
    /// cuDNN failed.
    Cudnn = "cudnn",
    /// cutriage ended a process that the job left running, which may have had GPU work to do.
    CutOff = "cut-off",
    /// The sanitizer's XML ends in the middle.
    CutXml = "cut-xml",
    /// One of the run folder's own files cannot be read.
    Damaged = "damaged",
    /// GPU work was done, or started, where the sanitizer could not see it.
    Escaped = "escaped",
    /// cutriage ended the job at its first fault, for `--fail-fast` or because it is a server.
    FailFast = "fail-fast",
    /// The sanitizer is known to report falsely with these settings.
    FalseReports = "false-reports",
    /// A rerun's changes to files could not be undone, or one was stopped because it could not have been.
    FilesNotKept = "files-not-kept",
    /// Some originals are not back in their places.
    FilesNotPutBack = "files-not-put-back",
    /// The job's files are as they were, and what its reruns wrote is set aside.
    FilesSetAside = "files-set-aside",
    /// A GPU stopped answering the driver.
    GpuLost = "gpu-lost",
    /// CUDA graph capture failed.
    GraphCapture = "graph-capture",
    /// The machine ran out of main memory.
    HostOutOfMemory = "host-out-of-memory",
    /// A signal stopped the run, or it has no recorded end.
    Interrupted = "interrupted",
    /// A job of a batch was not fully checked.
    JobUnchecked = "job-unchecked",
    /// The input reached a limit, past which something is left out.
    InputLimit = "input-limit",
    /// The profile leaves a library's kernels out of the check.
    KernelsLeftOut = "kernels-left-out",
    /// The launcher says that a rank failed.
    Launcher = "launcher",
    /// The baseline checked jobs or tests that this report did not.
    LeftOut = "left-out",
    /// cutriage ended processes that the job left running.
    Leftovers = "leftovers",
    /// A line was too long to be read whole.
    LongLine = "long-line",
    /// A CUDA call failed, or the driver logged an event, that is no fault by itself.
    MinorError = "minor-error",
    /// A log names a GPU, driver, wheel or sanitizer that do not work together.
    Misfit = "misfit",
    /// A sanitizer flag stands among the script's arguments.
    MisplacedFlag = "misplaced-flag",
    /// A shard of a batch is not among the inputs.
    MissingShard = "missing-shard",
    /// The check covered only some ranks or kernels.
    Narrowed = "narrowed",
    /// NCCL failed.
    Nccl = "nccl",
    /// The job failed, or is known to fail, with PyTorch's cache off.
    NeedsCache = "needs-cache",
    /// The network failed, and nothing else did.
    Network = "network",
    /// A rank that the job should have had left no evidence.
    NeverReported = "never-reported",
    /// The program ended before it made a CUDA call.
    NoCudaCall = "no-cuda-call",
    /// An input shows no sanitizer's work.
    NoEvidence = "no-evidence",
    /// No GPU was visible, so the sanitizer had nothing to attach to.
    NoGpu = "no-gpu",
    /// No job was checked in any shard of a batch.
    NoJobChecked = "no-job-checked",
    /// The profile checks no memory.
    NoMemoryCheck = "no-memory-check",
    /// `explain` saw the job fail, but in no operation.
    NoOperation = "no-operation",
    /// The sanitizer attached but returned no results.
    NoResults = "no-results",
    /// `--ranks` names a rank that the job does not have.
    NoSuchRank = "no-such-rank",
    /// The sanitizer's log ends without its summary.
    NoSummary = "no-summary",
    /// A hunt or an `explain` caught no fault.
    NotCaught = "not-caught",
    /// A hunt's reruns did not confirm the fault.
    NotConfirmed = "not-confirmed",
    /// The sanitizer's library was not loaded in the program.
    NotInjected = "not-injected",
    /// The program could not be started.
    NotStarted = "not-started",
    /// A server did not stop when it was asked to, and was killed.
    NotStopped = "not-stopped",
    /// The baseline is from release 0.1, and should be renewed.
    OldBaseline = "old-baseline",
    /// Only a rerun, or an earlier try of the job, met a finding.
    OtherAttempt = "other-attempt",
    /// The report covers only the ranks of this node.
    OtherNodes = "other-nodes",
    /// The GPU ran out of memory.
    OutOfMemory = "out-of-memory",
    /// A rank lost its connection to another.
    PeerLost = "peer-lost",
    /// A memory pool was on, so an overrun inside one of its blocks could not be seen.
    Pooled = "pooled",
    /// The sanitizer counted errors that it did not print.
    PrintLimit = "print-limit",
    /// `explain`'s probe did not load in a rank.
    ProbeNotLoaded = "probe-not-loaded",
    /// Under `explain`, a part of the probe or the hook failed, and the rest went on.
    ProbePartLost = "probe-part-lost",
    /// The probe let some operations through unrecorded or unchecked.
    ProbeSkipped = "probe-skipped",
    /// The command failed, and no GPU fault explains that.
    ProgramFailed = "program-failed",
    /// A sanitizer flag that cutriage manages was not passed on.
    ReservedFlag = "reserved-flag",
    /// The launcher restarted a rank that had failed.
    Restarted = "restarted",
    /// A suppression by id matched several different kernels or errors.
    RuleMatchedSeveral = "rule-matched-several",
    /// A server never got ready, or did not last until cutriage stopped it.
    ServerFailed = "server-failed",
    /// A server's own watchdog ended it, because a step took too long.
    ServerWatchdog = "server-watchdog",
    /// A time-out ended the job.
    TimedOut = "timed-out",
    /// Some tests did not run, or ran only after the CUDA context had died.
    TestsUnchecked = "tests-unchecked",
    /// There are more distinct findings than a report lists.
    TooManyFindings = "too-many-findings",
    /// The sanitizer had an internal error.
    ToolError = "tool-error",
    /// The sanitizer said something that cutriage does not know.
    ToolMessage = "tool-message",
    /// A known fault may not be all that went wrong, or stopped a check that the baseline finished.
    Unexcused = "unexcused",
    /// A job of a batch never ran, or did not finish.
    Unfinished = "unfinished",
    /// An input could not be read.
    Unreadable = "unreadable",
    /// The sanitizer does not support this GPU.
    UnsupportedGpu = "unsupported-gpu",
    /// The sanitizer did not track a kernel's launch.
    UntrackedLaunch = "untracked-launch",
    /// NCCL's watchdog thread was itself stuck.
    WatchdogStuck = "watchdog-stuck",
    /// cutriage itself could not do its job.
    WrapperError = "wrapper-error",
    /// Windows has the GPU's debugger interface switched off.
    WslDebugger = "wsl-debugger",
}

impl Default for NoteCode {
    fn default() -> NoteCode {
        NoteCode::Other(String::new())
    }
}

impl From<NoteCode> for String {
    fn from(code: NoteCode) -> String {
        code.name().to_owned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_manual_lists_every_code() {
        let manual = include_str!("../../docs/formats.md");
        for code in NoteCode::ALL {
            let row = format!("| `{}` |", code.name());
            assert!(manual.contains(&row), "{code:?}");
        }
    }

    #[test]
    fn a_code_from_a_later_version_is_kept() {
        let code: NoteCode = serde_json::from_str("\"brand-new\"").unwrap();
        assert_eq!(serde_json::to_string(&code).unwrap(), "\"brand-new\"");
    }
}
