//! The report: the one value that every output format is made from. Fields are only ever added.

use super::note_code::NoteCode;
use super::{Environment, Frame, Launch, Origin, Record, Source};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub const SCHEMA: u32 = 1;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Fault,
    Clean,
    #[default]
    Inconclusive,
}

/// What cutriage found. A value that is not known is null.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Report {
    pub schema: u32,
    pub verdict: Verdict,
    /// Faults only, the root cause first.
    pub findings: Vec<Finding>,
    pub ranks: Vec<Rank>,
    /// How much was checked, in words.
    pub coverage: String,
    /// What should have been checked and was not.
    pub gaps: Vec<Note>,
    pub warnings: Vec<Note>,
    /// Errors that follow from a finding.
    pub aftermath: Vec<CountedError>,
    /// Known harmless API errors.
    pub harmless: Vec<CountedError>,
    pub suppressed: Vec<Finding>,
    pub unused_suppressions: Vec<String>,
    pub expired_suppressions: Vec<String>,
    /// Findings of the baseline that a full check no longer shows.
    pub gone: Vec<Finding>,
    /// Findings of the baseline that were not seen, but whose job was not fully checked.
    pub not_rechecked: Vec<Finding>,
    /// Where processes were when they were stopped or dumped without a GPU fault.
    pub snapshots: Vec<Snapshot>,
    /// The sanitizer's own count, which includes records past its print limit.
    pub total_errors: Option<u64>,
    pub unprinted_errors: u64,
    /// The program failed after only known or suppressed faults, and is not checked past that point.
    pub cut_short: bool,
    pub advice: Vec<String>,
    /// A command to run next.
    pub next: Option<String>,
    /// Null unless cutriage ran the job.
    pub run: Option<Run>,
    pub environment: Option<Environment>,
    /// In a batch's report: one entry per job and profile.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub jobs: Option<Vec<Job>>,
    /// In a sharded batch's report: the shards that it covers.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub shards: Vec<Shard>,
    /// In a hunt's report: the number of cheap runs made.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub attempts: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hunt: Option<Hunt>,
}

impl Report {
    pub fn empty() -> Self {
        Report {
            schema: SCHEMA,
            ..Report::default()
        }
    }

    pub fn has_new_fault(&self) -> bool {
        self.findings.iter().any(|finding| !finding.known)
    }

    pub fn jobs(&self) -> &[Job] {
        self.jobs.as_deref().unwrap_or_default()
    }

    /// Whether a fault, known or not, could be why the command failed: a rank that had one did not succeed.
    pub fn fault_explains_failure(&self) -> bool {
        let succeeded = |number: &u32| {
            self.ranks
                .iter()
                .any(|rank| rank.rank == *number && rank.exit_code == Some(0))
        };
        self.findings
            .iter()
            .chain(&self.suppressed)
            .any(|finding| finding.ranks.is_empty() || !finding.ranks.iter().all(succeeded))
    }

    /// Sets the verdict from the findings and gaps.
    pub fn decide(&mut self) {
        self.verdict = if !self.findings.is_empty() {
            Verdict::Fault
        } else if self.gaps.is_empty() && !self.cut_short {
            Verdict::Clean
        } else {
            Verdict::Inconclusive
        };
    }

    /// A copy with every string passed through `change`, which also gets the name of its field.
    pub fn map_strings(
        &self,
        change: &mut dyn FnMut(&str, &str) -> String,
    ) -> anyhow::Result<Report> {
        let mut value = serde_json::to_value(self)?;
        map_json_strings("", &mut value, change);
        Ok(serde_json::from_value(value)?)
    }
}

/// Passes the free text in one of our JSON files through `change`; enums, ids and addresses stay.
pub fn map_json_strings(
    field: &str,
    value: &mut serde_json::Value,
    change: &mut dyn FnMut(&str, &str) -> String,
) {
    use serde_json::Value;
    const CLOSED: &[&str] = &[
        "verdict", "kind", "access", "evidence", "address", "base", "pc", "state", "engine",
        "expires",
    ];
    match value {
        Value::String(text) if !CLOSED.contains(&field) => *text = change(field, text),
        Value::Array(items) => items
            .iter_mut()
            .for_each(|item| map_json_strings(field, item, change)),
        Value::Object(fields) => fields
            .iter_mut()
            .for_each(|(name, item)| map_json_strings(name, item, change)),
        _ => {}
    }
}

/// One bug. The record's fields are those of its first occurrence.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Finding {
    /// Stable across runs, ranks and edits that move lines.
    pub id: String,
    /// What tells it from others of the same id, such as a generic kernel's functor.
    pub variant: Option<String>,
    /// Whether the baseline has it.
    pub known: bool,
    pub count: u64,
    pub summary: String,
    #[serde(flatten)]
    pub record: Record,
    /// The first to fail comes first.
    pub ranks: Vec<u32>,
    /// The machine of the first rank.
    pub host: Option<String>,
    /// The user's own innermost host frame.
    pub caller: Option<Frame>,
    /// Where the address lies against its allocation.
    pub position: Option<String>,
    /// What that suggests.
    pub hint: Option<String>,
    /// The distinct lines that it happened on.
    pub sites: Vec<Site>,
    pub snippet: Option<Snippet>,
    /// The tools that reported it.
    pub evidence: Vec<Origin>,
    /// In a batch: the jobs that hit it.
    pub jobs: Vec<JobRef>,
    /// For a suppressed finding: the rule's reason.
    pub suppressed_by: Option<String>,
}

impl Finding {
    pub fn is_same_bug(&self, other: &Finding) -> bool {
        self.id == other.id && self.variant == other.variant
    }

    /// The line to open in an editor.
    pub fn location(&self) -> Option<&Source> {
        self.record
            .source
            .as_ref()
            .or(self.caller.as_ref()?.source.as_ref())
    }

    /// The summary, with the kernel if there is one.
    pub fn title(&self) -> String {
        match &self.record.kernel {
            Some(kernel) => format!("{} in {}", self.summary, super::symbol::short(kernel)),
            None => self.summary.clone(),
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Site {
    pub source: Source,
    pub count: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Snippet {
    pub source: Source,
    pub first_line: u32,
    pub lines: Vec<String>,
}

impl Snippet {
    /// Each line with its number, and whether it is the one that faulted.
    pub fn numbered(&self) -> impl Iterator<Item = (u32, &str, bool)> {
        let numbers = self.first_line..u32::MAX;
        numbers
            .zip(&self.lines)
            .map(|(number, line)| (number, line.as_str(), number == self.source.line))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum RankState {
    Fault,
    Clean,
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

/// Something that the reader should know, and what to do about it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Note {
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
            ranks => format!("{}: {}", crate::text::rank_list(ranks), self.message),
        }
    }
}

/// Appends the items that are not there yet, keeping the order.
pub fn extend_unique<T: PartialEq>(list: &mut Vec<T>, items: impl IntoIterator<Item = T>) {
    for item in items {
        if !list.contains(&item) {
            list.push(item);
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
    pub fn add_to(self, asides: &mut Vec<CountedError>) {
        match asides
            .iter_mut()
            .find(|aside| aside.summary == self.summary)
        {
            Some(aside) => {
                aside.count = aside.count.saturating_add(self.count);
                extend_unique(&mut aside.ranks, self.ranks);
            }
            None => asides.push(self),
        }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Snapshot {
    pub rank: Option<u32>,
    /// A kernel that was running.
    pub kernel: Option<String>,
    pub launch: Option<Launch>,
    /// The signal that stopped the host code.
    pub signal: Option<String>,
    pub stack: Vec<Frame>,
}

/// An environment variable or sanitizer flag that we set.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Setting {
    pub name: String,
    pub value: String,
    pub why: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Run {
    pub folder: String,
    /// The command as typed, with secrets masked.
    pub command: Vec<String>,
    /// The cutriage options that repeat this check.
    pub options: Vec<String>,
    pub cwd: String,
    pub profile: String,
    pub started: Option<String>,
    pub seconds: Option<f64>,
    /// The command's own status; 128+N if signal N killed it.
    pub exit_code: Option<i32>,
    pub timed_out: bool,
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
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct JobRef {
    pub name: String,
    pub profile: String,
}

impl std::fmt::Display for JobRef {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "{} ({})", self.name, self.profile)
    }
}

/// How a job bears on the night's result.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum JobState {
    NewFault,
    Failed,
    TimedOut,
    #[default]
    Unchecked,
    KnownFault,
    Skipped,
    Passed,
}

impl JobState {
    pub fn word(self) -> &'static str {
        match self {
            JobState::NewFault => "new fault",
            JobState::Failed => "failed",
            JobState::TimedOut => "timed out",
            JobState::Unchecked => "unchecked",
            JobState::KnownFault => "known fault",
            JobState::Skipped => "skipped",
            JobState::Passed => "passed",
        }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Job {
    #[serde(flatten)]
    pub id: JobRef,
    pub verdict: Verdict,
    /// The command's own status.
    pub exit_code: Option<i32>,
    pub state: JobState,
    /// A sanitizer attached to it and finished its report.
    pub checked: bool,
    /// It is a collected test that made no CUDA call.
    pub no_gpu_work: bool,
    /// It ended with a status that is not the expected one.
    pub failed: bool,
    /// A rank that had a fault is among those that failed.
    pub failed_after_fault: bool,
    /// Every rank was checked, to the program's successful end.
    pub complete: bool,
    /// Why it was not fully checked.
    pub reason: Option<String>,
    pub run: Option<Run>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Shard {
    /// Counts from 1.
    pub index: u32,
    pub count: u32,
    /// The name of the batch file.
    #[serde(default)]
    pub file: Option<String>,
    /// Tells the batch from others whose file has the same name. All of its shards have the same one.
    #[serde(default)]
    pub batch: Option<String>,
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
