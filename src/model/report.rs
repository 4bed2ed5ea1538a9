//! The fields of `report.json`, which are only ever added to.
//!
//! They are plain data. `Evidence`, `Judged` and `Report` each hold some of them, and say who may change them.

use super::environment::{Environment, GpuTimeline};
use super::finding::Finding;
use super::frame::Frame;
use super::hang::Hang;
use super::isolation::Isolation;
use super::job::{Job, Shard};
use super::note::{CountedError, ExcusedGap, Note, NoteCode};
use super::operation::ExplainSummary;
use super::outcome::{Outcome, Verdict};
use super::retry::{InFlight, Retry};
use super::run::{Hunt, Rank, Run, Snapshot};
use super::timeline::Timeline;
use crate::base::text;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::ops::Deref;

pub const SCHEMA: u32 = 1;

/// What the evidence shows, whatever is made of it.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Observed {
    /// Faults only, the root cause first.
    pub findings: Vec<Finding>,
    pub ranks: Vec<Rank>,
    /// The same in numbers, for each run and for the loose files. A batch has `jobs` instead.
    pub covered: Vec<Coverage>,
    pub warnings: Vec<Note>,
    /// Errors that follow from a finding.
    pub aftermath: Vec<CountedError>,
    /// Known harmless API errors.
    pub harmless: Vec<CountedError>,
    pub suppressed: Vec<Finding>,
    pub unused_suppressions: Vec<String>,
    pub expired_suppressions: Vec<String>,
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
    /// What the program died of, where that is no GPU fault.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exception: Option<ProgramException>,
    /// The step and the samples at which a job that cutriage ran failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub in_flight: Option<InFlight>,
    /// The machines whose GPU or driver failed, as far as the evidence names them.
    pub failing_hosts: Vec<String>,
    /// Each GPU's events in the kernel log.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub gpus: Vec<GpuTimeline>,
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
    #[serde(skip_serializing_if = "Option::is_none")]
    pub explain: Option<ExplainSummary>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub isolation: Option<Isolation>,
}

/// What cutriage found. A value that is not known is null.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(rename = "Report")]
pub struct ReportData {
    pub schema: u32,
    pub verdict: Verdict,
    /// What the exit code and every format show.
    pub outcome: Outcome,
    #[serde(flatten)]
    pub observed: Observed,
    /// How much was checked, in words.
    pub coverage: String,
    /// What should have been checked and was not.
    pub gaps: Vec<Note>,
    /// What was not checked either, but for a reason that leaves the check whole.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub excused_gaps: Vec<ExcusedGap>,
    /// Findings of the baseline that a full check no longer shows.
    pub gone: Vec<Finding>,
    /// Findings of the baseline that were not seen, but whose job was not fully checked.
    pub not_rechecked: Vec<Finding>,
    /// A known or suppressed fault ended a CUDA context, and that process is not checked past that point.
    pub cut_short: bool,
    /// Null when the evidence does not say.
    pub retry: Option<Retry>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retry_because: Option<String>,
    pub advice: Vec<String>,
    /// A command to run next.
    pub next: Option<String>,
    /// In a report on several nights.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timeline: Option<Timeline>,
}

impl Deref for ReportData {
    type Target = Observed;

    fn deref(&self) -> &Observed {
        &self.observed
    }
}

impl ReportData {
    pub fn has_gap(&self, code: NoteCode) -> bool {
        self.gaps.iter().any(|gap| gap.code == code)
    }

    /// The runs whose commands failed by themselves. A hunt that catches nothing is inconclusive however its attempts end.
    pub fn failed_runs(&self) -> impl Iterator<Item = &Run> {
        let caught_nothing = self.has_gap(NoteCode::NotCaught);
        self.runs()
            .filter(move |run| run.failed_unexplained() && !caught_nothing)
    }

    /// Those of them whose exit code is all there is to say. A server or a client that failed has a gap of its own.
    pub fn failed_commands(&self) -> impl Iterator<Item = &Run> {
        self.failed_runs().filter(|run| !run.traffic_failed)
    }

    /// Every list of findings, those of the baseline included.
    pub fn finding_lists(&mut self) -> [&mut Vec<Finding>; 4] {
        [
            &mut self.observed.findings,
            &mut self.observed.suppressed,
            &mut self.gone,
            &mut self.not_rechecked,
        ]
    }
}

impl Observed {
    pub fn has_new_fault(&self) -> bool {
        self.findings.iter().any(|finding| !finding.known)
    }

    pub fn has_warning(&self, code: NoteCode) -> bool {
        self.warnings.iter().any(|note| note.code == code)
    }

    /// Whether it is the report of a `cutriage watch`, which claims no check.
    pub fn is_of_a_watch(&self) -> bool {
        self.run.is_some() && self.runs().all(|run| run.watched)
    }

    pub fn has_checked_rank(&self) -> bool {
        self.ranks.iter().any(|rank| rank.checked)
    }

    /// Whether a sanitizer finished any run. A log need not say which rank that was.
    pub fn has_any_check(&self) -> bool {
        self.covered.iter().any(|coverage| coverage.checked > 0)
    }

    pub fn jobs(&self) -> &[Job] {
        self.jobs.as_deref().unwrap_or_default()
    }

    /// The runs, and those of a batch's jobs.
    pub fn every_run(&self) -> impl Iterator<Item = &Run> {
        let of_jobs = self.jobs().iter().filter_map(|job| job.run.as_ref());
        self.runs().chain(of_jobs)
    }

    pub fn every_run_mut(&mut self) -> impl Iterator<Item = &mut Run> {
        let of_jobs = self.jobs.iter_mut().flatten().flat_map(|job| &mut job.run);
        self.run
            .iter_mut()
            .chain(&mut self.other_runs)
            .chain(of_jobs)
    }

    /// The run that showed this finding.
    pub fn run_of(&self, finding: &Finding) -> Option<&Run> {
        match finding.jobs.first() {
            Some(id) => self.jobs().iter().find(|job| job.id == *id)?.run.as_ref(),
            None => self.run.as_ref(),
        }
    }

    /// Whether a pool could have hidden a finding of another day that was seen without one.
    pub fn could_hide(&self, old: &Finding) -> bool {
        let its_jobs = self.jobs().iter().filter(|job| old.jobs.contains(&job.id));
        let mut runs = self.runs().chain(its_jobs.flat_map(|job| &job.run));
        // A finding is rechecked only under its own profile, and that one always has the pool.
        !old.pooled && runs.any(|run| run.pooled && run.profile != "cached")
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

    /// The findings, and then the suppressed ones.
    pub fn all_findings(&self) -> impl Iterator<Item = &Finding> {
        self.findings.iter().chain(&self.suppressed)
    }

    pub fn all_findings_mut(&mut self) -> impl Iterator<Item = &mut Finding> {
        self.findings.iter_mut().chain(&mut self.suppressed)
    }

    /// Whether a fault would have been seen, wherever in the job it was.
    pub fn is_complete(&self, gaps: &[Note]) -> bool {
        gaps.is_empty()
            && self.unprinted_errors == 0
            && !self.has_warning(NoteCode::Narrowed)
            && !self
                .all_findings()
                .any(|finding| finding.record.kind.kills_context())
            && self.runs().all(|run| run.exit_code == Some(0))
    }

    /// Where the ranks were when the job was ended, whether or not they were moving.
    pub fn stacks(&self) -> Option<&Hang> {
        self.hang.as_ref().or(self.progress.as_ref())
    }
}

/// What is being counted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum CoverageUnit {
    #[default]
    Ranks,
    /// No launcher gave ranks, so one sanitizer followed the command and all that it started.
    ProcessTrees,
    /// The logs do not say which ranks they are from.
    SanitizerRuns,
    /// A cluster's driver, and each of its workers that used a GPU.
    DriverAndWorkers,
}

/// The coverage of one run, or of a set of loose files.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Coverage {
    pub unit: CoverageUnit,
    pub checked: u32,
    pub total: u32,
    /// What it was checked with, or why there is nothing to count.
    pub remark: Option<String>,
    /// Words to show in place of the count, as for a hunt.
    pub wording: Option<String>,
    /// The ranks that a process tree started by itself.
    pub ranks_seen: Option<RanksSeen>,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct RanksSeen {
    /// Those that had the sanitizer's library.
    pub injected: u32,
    pub total: u32,
}

impl Coverage {
    pub fn words(&self) -> String {
        if let Some(wording) = &self.wording {
            return wording.clone();
        }
        let mut words = self.count_words();
        if let Some(RanksSeen { injected, total }) = self.ranks_seen {
            words += &format!(", with the sanitizer in {injected} of the {total} ranks seen");
        }
        if let Some(remark) = &self.remark {
            words += &format!(" ({remark})");
        }
        words
    }

    /// Whether the numbers of its ranks are the job's own. A process tree gets one only so that it can be listed.
    pub fn has_real_ranks(&self) -> bool {
        match self.unit {
            CoverageUnit::Ranks | CoverageUnit::SanitizerRuns => true,
            CoverageUnit::ProcessTrees => self.ranks_seen.is_some(),
            CoverageUnit::DriverAndWorkers => false,
        }
    }

    fn count_words(&self) -> String {
        let Coverage { checked, total, .. } = *self;
        match self.unit {
            _ if total == 0 => "0 ranks by a sanitizer".into(),
            CoverageUnit::Ranks => format!("{checked} of {total} ranks"),
            CoverageUnit::SanitizerRuns => {
                format!("{checked} of {total} ranks (one for each sanitizer run)")
            }
            CoverageUnit::DriverAndWorkers if checked == total => {
                format!("the driver and {}", text::count(total - 1, "worker"))
            }
            CoverageUnit::DriverAndWorkers => {
                format!("{checked} of {total} processes, which are the driver and its workers")
            }
            CoverageUnit::ProcessTrees if checked == total => text::count(total, "process tree"),
            CoverageUnit::ProcessTrees => {
                format!("{checked} of {}", text::count(total, "process tree"))
            }
        }
    }
}

/// The exception, the lack of memory or the signal that a program died of.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ProgramException {
    /// Its first line, in the program's words.
    pub message: String,
    pub rank: Option<u32>,
    /// The user's innermost frame, or else anyone's.
    pub caller: Option<Frame>,
    /// No exception was seen, and the message only says how the process ended.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_only_an_ending: bool,
}
