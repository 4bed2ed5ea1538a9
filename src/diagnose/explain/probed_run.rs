//! One run under the probe: its report, and the operation that it failed in.

use super::origin;
use crate::diagnose::blame::{OperationEnd, ProbedRank, SeenFailure, SuspectCall, Suspicion};
use crate::diagnose::options::ReadOptions;
use crate::diagnose::run::{RunFolder, RunRequest};
use crate::diagnose::triage::Evidence;
use crate::diagnose::{blame, run};
use crate::ingest::steps;
use crate::model::{Finding, Kind, Observed, OperatorKind, Run, ValueOrigin};
use std::path::Path;

pub struct ProbedRun {
    pub evidence: Evidence,
    pub(super) folder: RunFolder,
    /// In the order in which they failed.
    pub ranks: Vec<ProbedRank>,
    pub suspect: Option<SuspectCall>,
    /// The suspect is what the report's first finding happened in.
    pub explains_first_finding: bool,
    /// The optimizer steps of the rank that got least far.
    pub finished_steps: u64,
}

impl ProbedRun {
    /// A call that overran an argument is the suspect, whatever failed after it.
    pub fn read(folder: &Path, options: &ReadOptions) -> ProbedRun {
        let mut run = ProbedRun::read_how_it_ended(folder, options);
        if let Some(writer) = blame::first_overrun(&run.ranks) {
            // The sanitizer may have seen the same write, and knows its kernel.
            let is_the_writer = |suspect: &SuspectCall| suspect.has_operator_of(&writer);
            run.explains_first_finding &= run.suspect.as_ref().is_some_and(is_the_writer);
            run.suspect = Some(writer);
        }
        run
    }

    pub(super) fn read_how_it_ended(folder: &Path, options: &ReadOptions) -> ProbedRun {
        let folders = [folder];
        let evidence = run::read(&RunRequest::whole(&folders), options);
        let mut ranks = Vec::new();
        let opened = RunFolder::open(&folders, None);
        for start in &opened.starts {
            ranks.push(ProbedRank::read(
                &start.folder,
                start.rank,
                start.status.clone(),
            ));
        }
        let behind_finding = evidence
            .findings
            .first()
            .and_then(|finding| suspect_behind(finding, &ranks));
        ProbedRun {
            explains_first_finding: behind_finding.is_some(),
            suspect: behind_finding
                .or_else(|| suspect_by_itself(&evidence, &ranks))
                .or_else(|| unfinished_call(&evidence, &ranks)),
            finished_steps: steps::finished_by_every_rank(folder).unwrap_or(0),
            evidence,
            folder: opened,
            ranks,
        }
    }

    pub fn failure(&self) -> SeenFailure<'_> {
        let mut finding = self.evidence.findings.first();
        if self.suspect.is_some() && !self.explains_first_finding {
            finding = None;
        }
        SeenFailure {
            suspect: self.suspect.as_ref(),
            finding,
        }
    }

    pub fn has_fault(&self) -> bool {
        let is_a_fault = |suspect: &SuspectCall| suspect.suspicion() == Suspicion::Fault;
        !self.evidence.findings.is_empty() || self.suspect.as_ref().is_some_and(is_a_fault)
    }

    /// The suspect, if a script that repeats it could show a fault. No script can repeat a graph's replay.
    pub fn suspect_to_reproduce(&self) -> Option<&SuspectCall> {
        let suspect = self.suspect.as_ref()?;
        if suspect.call.operator.kind == OperatorKind::Graph {
            return None;
        }
        let is_worth_it = self.explains_first_finding || suspect.suspicion() <= Suspicion::Killed;
        is_worth_it.then_some(suspect)
    }

    /// Where the suspect's bad value came from.
    pub fn origin(&self) -> Option<ValueOrigin> {
        origin::of(self.suspect.as_ref()?, &self.ranks)
    }

    /// The probe slept until this many optimizer steps had finished.
    pub fn waking_step(&self) -> u64 {
        let steps = self.ranks.iter().map(|rank| rank.notes.from_step);
        steps.max().unwrap_or(0)
    }

    pub fn may_have_slept_through_the_cause(&self) -> bool {
        if self.waking_step() == 0 || self.evidence.runs().any(Run::was_ended) {
            return false;
        }
        match self.suspect {
            Some(_) => self.origin().is_some_and(|origin| !origin.names_a_cause()),
            None => self.has_fault() || self.exit_code() != Some(0),
        }
    }

    /// Whether a report should be about this run, rather than about an earlier one of the same job.
    pub fn tells_more_than(&self, earlier: &ProbedRun) -> bool {
        let is_telling = |run: &ProbedRun| run.has_fault() || run.suspect_to_reproduce().is_some();
        let went_back = self.waking_step() < earlier.waking_step();
        let kept_the_suspect = self.suspect.is_some() || earlier.suspect.is_none();
        !is_telling(earlier) || (went_back && is_telling(self) && kept_the_suspect)
    }

    pub fn exit_code(&self) -> Option<i32> {
        self.evidence.run.as_ref()?.exit_code
    }

    pub fn had_a_sanitizer(&self) -> bool {
        self.evidence.runs().any(|run| run.sanitizer.is_some())
    }
}

/// Only the rank that had the fault first can say which operation it was in.
fn suspect_behind(finding: &Finding, ranks: &[ProbedRank]) -> Option<SuspectCall> {
    let record = &finding.record;
    if matches!(record.kind, Kind::GpuHardware | Kind::GpuDriver) {
        return None;
    }
    let stops_an_operation = record.kind.kills_context() || record.kind == Kind::LaunchFailure;
    for rank in ranks {
        if finding
            .ranks
            .first()
            .is_some_and(|first| *first != rank.rank)
        {
            continue;
        }
        if stops_an_operation
            && rank.last_call_before_unseen_fault().is_none()
            && let Some(suspect) = rank.suspect()
            && could_be_a_kernels_doing(&suspect)
        {
            return Some(suspect);
        }
        if let Some(launch) = record
            .kernel
            .as_deref()
            .and_then(|kernel| rank.launch_of(kernel))
        {
            return Some(launch);
        }
    }
    None
}

fn could_be_a_kernels_doing(suspect: &SuspectCall) -> bool {
    match suspect.end {
        OperationEnd::SilentBadValue | OperationEnd::Signal(libc::SIGKILL) => false,
        _ => suspect.suspicion() != Suspicion::Stopped,
    }
}

fn suspect_by_itself(evidence: &Observed, ranks: &[ProbedRank]) -> Option<SuspectCall> {
    let gpu_fault_is_reported = evidence
        .all_findings()
        .any(|finding| finding.record.kind.kills_context());
    let was_ended = evidence.runs().any(Run::was_ended);
    let mut suspects = Vec::new();
    for rank in ranks {
        let Some(suspect) = rank.suspect() else {
            continue;
        };
        let is_a_fault = suspect.suspicion() == Suspicion::Fault;
        let is_own_doing = is_a_fault || !(rank.status.told_to_end || was_ended);
        // After another's fault, an operation that failed is only aftermath, unless its input was bad.
        let is_aftermath = gpu_fault_is_reported && suspect.end != OperationEnd::SilentBadValue;
        let is_outweighed = !is_a_fault && !evidence.findings.is_empty();
        if is_own_doing && !is_aftermath && !is_outweighed {
            suspects.push(suspect);
        }
    }
    suspects.into_iter().min_by_key(SuspectCall::suspicion)
}

/// For a job that cutriage ended. A rank that waits in a collective is not the one to show.
fn unfinished_call(evidence: &Observed, ranks: &[ProbedRank]) -> Option<SuspectCall> {
    if !evidence.runs().any(Run::was_ended) || !evidence.findings.is_empty() {
        return None;
    }
    let groups = evidence.hang.iter().flat_map(|hang| &hang.groups);
    let waiting: Vec<&u32> = groups
        .filter(|group| group.waits_in.is_some())
        .flat_map(|group| &group.ranks)
        .collect();
    ranks
        .iter()
        .filter(|rank| !waiting.contains(&&rank.rank))
        .find_map(ProbedRank::unfinished_call)
}
