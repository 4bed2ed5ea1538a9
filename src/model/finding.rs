//! A finding: one bug, however often and wherever it was seen.

use super::bug_key::BugKey;
use super::frame::{Frame, Source};
use super::job::JobRef;
use super::json_strings::marks;
use super::operation::Explanation;
use super::reach::{Crash, Extent};
use super::record::{Access, Origin, Record};
use super::symbol;
use super::test_result::{Culprits, Rerun};
use super::timeline::FirstSeen;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The most lines that a finding lists.
pub const MOST_SITES: usize = 32;

/// One bug. The record's fields are those of its first occurrence.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Finding {
    /// Stable across runs, ranks and edits that move lines.
    #[serde(serialize_with = "marks::verbatim")]
    pub id: String,
    /// What tells it from others of the same id, such as a kernel's namespace or functor.
    #[serde(serialize_with = "marks::identifier")]
    pub variant: Option<String>,
    /// Another finding of this report or its baseline has the same id, and another variant.
    pub shares_id: bool,
    /// Whether the baseline has it.
    pub known: bool,
    /// Why it is new, although the baseline has the same id and variant.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub new_because: Option<String>,
    /// It was seen although a memory pool was on.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub pooled: bool,
    pub count: u64,
    /// Some of the output that it was counted in was not saved.
    pub count_is_lower_bound: bool,
    /// For a leak: the bytes of all its allocations together.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub leaked_bytes: Option<u64>,
    pub summary: String,
    #[serde(flatten)]
    pub record: Record,
    /// The first to fail comes first.
    pub ranks: Vec<u32>,
    /// The machine of the first rank.
    pub host: Option<String>,
    /// The user's own innermost host frame.
    pub caller: Option<Frame>,
    /// In a Ray job: the actor or task that had it first, and its node.
    pub worker: Option<String>,
    /// In a notebook: the code cell that it came from, counted from 1.
    pub cell: Option<u32>,
    /// The code of its line in that cell.
    #[serde(serialize_with = "marks::source_code")]
    pub cell_code: Option<String>,
    #[serde(flatten)]
    pub attribution: Attribution,
    /// How many of the records were reads, writes and atomics.
    pub accesses: Vec<AccessCount>,
    /// Where the address lies against its allocation.
    pub position: Option<String>,
    /// What that suggests.
    pub hint: Option<String>,
    /// Reasons to think that the tool may have reported it falsely.
    pub caveats: Vec<String>,
    #[serde(flatten)]
    pub explanation: Explanation,
    /// Not all of its records had the stacks that are shown.
    pub stacks_differ: bool,
    /// The distinct lines that it happened on.
    pub sites: Vec<Site>,
    /// What a baseline compares, to tell whether it has grown. Null in a report of release 0.1.
    pub extent: Option<Extent>,
    /// The tests, jobs or runs whose CUDA context it ended.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub crashes: Vec<Crash>,
    #[serde(serialize_with = "marks::source_code")]
    pub snippet: Option<Snippet>,
    /// The tools that reported it.
    pub evidence: Vec<Origin>,
    /// In a batch: the jobs that hit it.
    pub jobs: Vec<JobRef>,
    #[serde(flatten)]
    pub culprits: Culprits,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rerun: Option<Rerun>,
    /// Null unless cutriage ran the job, or a baseline says.
    pub first_seen: Option<FirstSeen>,
    /// A shell command that finds the commit which brought it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bisect: Option<String>,
    /// For a suppressed finding: the rule's reason.
    pub suppressed_by: Option<String>,
    /// For a suppressed finding: the rule names its id.
    pub suppressed_by_id: bool,
    /// Errors elsewhere that are put down to this one, but only while it is new.
    /// Once it is known or suppressed they are findings again, since they may be faults of their own.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub explains: Vec<Explained>,
}

impl Finding {
    pub fn key(&self) -> BugKey {
        BugKey {
            id: self.id.clone(),
            variant: self.variant.clone(),
        }
    }

    /// The line to open in an editor.
    pub fn location(&self) -> Option<&Source> {
        if let Some(source) = &self.record.source {
            return Some(source);
        }
        self.caller.as_ref()?.source.as_ref()
    }

    /// The summary, with the kernel and the operator where those are known.
    pub fn title(&self) -> String {
        let mut title = self.summary.clone();
        if let Some(kernel) = &self.record.kernel {
            title += &format!(" in {}", symbol::short(kernel));
        }
        if let Some(call) = &self.attribution.library_call {
            title += &format!(", from {call}");
        }
        title
    }

    pub fn is_from_sanitizer(&self) -> bool {
        self.evidence.iter().any(|origin| origin.is_sanitizer())
    }

    /// The sanitizer saw it happen, rather than an error that it later caused.
    pub fn is_the_sanitizers_own(&self) -> bool {
        self.is_from_sanitizer() && !self.record.is_second_hand()
    }

    /// Neither the baseline nor a suppression has it.
    pub fn is_new(&self) -> bool {
        !self.known && self.suppressed_by.is_none()
    }

    /// It does not fail the run, but the GPU ran nothing more for its process.
    pub fn cut_the_check_short(&self) -> bool {
        !self.is_new() && self.record.ended_context()
    }

    /// Adds where more of its records were. A finding of release 0.1 stays without an extent.
    pub fn widen(&mut self, more: Extent) {
        if let Some(extent) = &mut self.extent {
            extent.add(more);
        }
    }

    /// This finding, and all that it explains.
    pub fn family(&self) -> Vec<&Finding> {
        let mut family = vec![self];
        for explained in &self.explains {
            family.extend(explained.finding.family());
        }
        family
    }

    /// Calls `change` on this finding, and on all that it explains.
    pub fn change_family(&mut self, change: &mut impl FnMut(&mut Finding)) {
        change(self);
        for explained in &mut self.explains {
            explained.finding.change_family(change);
        }
    }
}

#[cfg(test)]
impl Finding {
    /// One occurrence, whose id is the name of its kind.
    pub fn sample(kind: super::record::Kind, kernel: Option<&str>) -> Finding {
        let mut finding = Finding {
            id: kind.name(),
            count: 1,
            ..Finding::default()
        };
        finding.record.kind = kind;
        finding.record.kernel = kernel.map(String::from);
        finding
    }
}

/// An error that another finding stands for.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Explained {
    pub relation: Relation,
    pub finding: Finding,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Relation {
    /// The same fault, as another tool saw it.
    Twin,
    /// The same error, returned by another call. It is included in the count and the ranks.
    Repeat,
    /// It follows from the fault, and is counted in the report's aftermath.
    Aftermath,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
pub struct AccessCount {
    pub access: Access,
    pub count: u64,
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

pub struct SnippetLine<'a> {
    pub number: u32,
    pub code: &'a str,
    pub is_the_fault: bool,
}

impl Snippet {
    pub fn numbered(&self) -> Vec<SnippetLine<'_>> {
        let mut lines = Vec::new();
        for (number, code) in (self.first_line..u32::MAX).zip(&self.lines) {
            lines.push(SnippetLine {
                number,
                code,
                is_the_fault: number == self.source.line,
            });
        }
        lines
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum KernelOwner {
    /// Nothing shows it to be anyone else's.
    User,
    /// A compiler such as Inductor wrote it.
    Generated,
    Library,
}

/// Each part is null where the evidence does not give it.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Attribution {
    pub owner: Option<KernelOwner>,
    /// The library that the kernel is from, or the compiler that wrote it.
    pub library: Option<String>,
    /// The name on PyPI of the package that a bug in it would be filed against.
    pub package: Option<String>,
    /// The outermost operator or library call, such as `aten::embedding` or `cublasSgemm_v2`.
    pub library_call: Option<String>,
    /// The innermost Python frame outside PyTorch, where that is in another installed package.
    pub package_caller: Option<Frame>,
    /// The file that a generated kernel is in, where that is on this machine.
    pub generated_file: Option<String>,
    /// The operators that were fused into it.
    pub fused: Vec<String>,
}
