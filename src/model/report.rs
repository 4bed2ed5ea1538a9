//! The report: the one value that every output format is made from. Fields are only ever added.

use super::coverage::Coverage;
use super::environment::Environment;
use super::exception::ProgramException;
use super::finding::Finding;
use super::gpu_timeline::GpuTimeline;
use super::hang::Hang;
use super::job::{Job, Shard};
use super::note::{CountedError, Note};
use super::note_code::NoteCode;
use super::operation::ExplainSummary;
use super::outcome::{Outcome, Verdict};
use super::rank::{Rank, Snapshot};
use super::run::{Hunt, Run, Setting};
use super::timeline::Timeline;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub const SCHEMA: u32 = 1;

/// What cutriage found. A value that is not known is null.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Report {
    pub schema: u32,
    pub verdict: Verdict,
    /// What the exit code and every format show.
    pub outcome: Outcome,
    /// Faults only, the root cause first.
    pub findings: Vec<Finding>,
    pub ranks: Vec<Rank>,
    /// How much was checked, in words.
    pub coverage: String,
    /// The same in numbers, for each run and for the loose files. A batch has `jobs` instead.
    pub covered: Vec<Coverage>,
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
    /// For a job that was ended while it hung: where its ranks were, and which the others waited for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hang: Option<Hang>,
    /// The same for a job that was still making progress.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub progress: Option<Hang>,
    /// The sanitizer's own count, which includes records past its print limit.
    pub total_errors: Option<u64>,
    pub unprinted_errors: u64,
    /// A known or suppressed fault ended a CUDA context, and that process is not checked past that point.
    pub cut_short: bool,
    /// What the program died of, where that is no GPU fault.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exception: Option<ProgramException>,
    /// Each GPU's events in the kernel log.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub gpus: Vec<GpuTimeline>,
    pub advice: Vec<String>,
    /// A command to run next.
    pub next: Option<String>,
    /// Null unless cutriage ran the job. Of several runs, this is the one that went worst.
    pub run: Option<Run>,
    /// In a report on several runs: the rest of them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub other_runs: Vec<Run>,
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
    /// In a report on several nights.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timeline: Option<Timeline>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub explain: Option<ExplainSummary>,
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

    pub fn has_gap(&self, code: NoteCode) -> bool {
        self.gaps.iter().any(|gap| gap.code == code)
    }

    pub fn has_warning(&self, code: NoteCode) -> bool {
        self.warnings.iter().any(|note| note.code == code)
    }

    pub fn jobs(&self) -> &[Job] {
        self.jobs.as_deref().unwrap_or_default()
    }

    /// The runs, and those of a batch's jobs.
    pub fn every_run(&self) -> impl Iterator<Item = &Run> {
        let of_jobs = self.jobs().iter().filter_map(|job| job.run.as_ref());
        self.runs().chain(of_jobs)
    }

    /// When its first run started.
    pub fn started(&self) -> Option<&str> {
        self.every_run()
            .filter_map(|run| run.started.as_deref())
            .min()
    }

    pub fn commit(&self) -> Option<&str> {
        self.environment.as_ref()?.git_commit.as_deref()
    }

    /// The runs that are not jobs of a batch.
    pub fn runs(&self) -> impl Iterator<Item = &Run> {
        self.run.iter().chain(&self.other_runs)
    }

    /// The runs whose commands failed by themselves. A hunt that catches nothing is inconclusive however its attempts end.
    pub fn failed_runs(&self) -> impl Iterator<Item = &Run> {
        let caught_nothing = self.has_gap(NoteCode::NotCaught);
        self.runs()
            .filter(move |run| run.failed_unexplained() && !caught_nothing)
    }

    /// The findings, and then the suppressed ones.
    pub fn all_findings(&self) -> impl Iterator<Item = &Finding> {
        self.findings.iter().chain(&self.suppressed)
    }

    /// Every list of findings, those of the baseline included.
    pub fn finding_lists(&mut self) -> [&mut Vec<Finding>; 4] {
        [
            &mut self.findings,
            &mut self.suppressed,
            &mut self.gone,
            &mut self.not_rechecked,
        ]
    }

    /// A copy that lists only the findings with this id.
    pub fn about_finding(&self, id: &str) -> Report {
        let mut copy = self.clone();
        copy.findings.retain(|finding| finding.id == id);
        copy
    }

    /// A copy for a maintainer. It has no next step, and each run has only the settings that `settings_of` gives.
    pub fn for_maintainer(&self, settings_of: impl Fn(&Run) -> Vec<Setting>) -> Report {
        let mut copy = self.clone();
        copy.next = None;
        let of_jobs = copy.jobs.iter_mut().flatten().flat_map(|job| &mut job.run);
        for run in copy.run.iter_mut().chain(of_jobs) {
            run.settings = settings_of(run);
        }
        copy
    }
}
