//! From evidence to a judgement: each piece is judged by itself, and then they are joined.

use super::baseline::Baseline;
use super::history::History;
use super::jobs::{judge_jobs, judge_tests};
use super::judgement::stamp;
use super::timeline::SeveralNights;
use crate::base::text;
use crate::diagnose::triage;
use crate::diagnose::triage::{Clues, Evidence, FindingSet, GivenAdvice};
use crate::model::{
    BugKey, Finding, Job, JobState, Note, NoteCode, ReportData, SCHEMA, Shard, Suppression,
    extend_unique,
};
use std::collections::{BTreeMap, HashSet};

const MOST_SHARDS_LISTED: usize = 20;

/// The notes that the judge makes. In a saved report they are no evidence, and are worked out again.
const CONCLUSIONS: [NoteCode; 4] = [
    NoteCode::JobUnchecked,
    NoteCode::MissingShard,
    NoteCode::ProgramFailed,
    NoteCode::RuleMatchedSeveral,
];

/// One run, hunt, batch or saved report, or the loose files, before it is judged.
pub struct Piece {
    report: ReportData,
    clues: Clues,
    /// For each folder of the piece, the report that was saved there. It tells what baseline the run had.
    earlier: Vec<Option<ReportData>>,
}

/// Only the judge can make one, and only `Report` opens it.
pub struct Judged {
    whole: ReportData,
    /// The piece that went worst, if there were several.
    worst: Option<ReportData>,
    /// That piece's.
    clues: Clues,
}

impl Piece {
    pub fn new(evidence: Evidence, earlier: Vec<Option<ReportData>>) -> Piece {
        let (observed, gaps, clues) = evidence.into_parts();
        let (gaps, excused_gaps) = gaps.into_lists();
        let mut report = ReportData {
            observed,
            gaps,
            excused_gaps,
            ..ReportData::default()
        };
        if report.jobs().iter().any(|job| job.checked) {
            note_that_the_gpu_was_reachable(&mut report);
        }
        Piece {
            report,
            clues,
            earlier,
        }
    }

    /// `rules` take the place of the suppressions that the report was made with.
    pub fn saved(mut report: ReportData, rules: Option<&[Suppression]>) -> Piece {
        report.gaps.retain(|gap| !CONCLUSIONS.contains(&gap.code));
        report
            .observed
            .warnings
            .retain(|note| !CONCLUSIONS.contains(&note.code));
        if let Some(rules) = rules {
            triage::apply_rules(&mut report.observed, rules);
        }
        let advice = GivenAdvice {
            advice: std::mem::take(&mut report.advice),
            next: report.next.take(),
        };
        let clues = Clues {
            saved_advice: Some(advice),
            ..Clues::default()
        };
        Piece {
            report,
            clues,
            earlier: Vec::new(),
        }
    }

    /// Marks the known findings, by the user's baseline or else by the piece's own.
    fn compare(&mut self, baseline: Option<&Baseline>) {
        let own_history = match self.earlier.first() {
            Some(Some(saved)) => History::remembered_by(saved),
            _ => History::default(),
        };
        if let Some(baseline) = baseline {
            baseline.mark_known(&mut self.report);
        } else if let Some(own) = self.own_baseline() {
            own.mark_known(&mut self.report);
            own.list_missing(&mut self.report);
        }
        judge_tests(&mut self.report);
        baseline
            .map_or(&own_history, |baseline| &baseline.history)
            .hand_on(&mut self.report);
    }

    /// Of a job's several folders, each must have had a baseline, or one node's would excuse another's fault.
    fn own_baseline(&mut self) -> Option<Baseline> {
        let mut baseline = None;
        for saved in std::mem::take(&mut self.earlier) {
            baseline = Some(Baseline::remembered_by(saved?)?);
        }
        baseline
    }
}

impl Judged {
    /// Counts each shard of a batch that was not among the pieces as unchecked.
    pub fn wanting_every_shard(mut self) -> Judged {
        note_missing_shards(&mut self.whole);
        stamp(&mut self.whole);
        self
    }

    /// What the advice is about.
    pub fn leading(&self) -> (&ReportData, &Clues) {
        (self.worst.as_ref().unwrap_or(&self.whole), &self.clues)
    }

    pub fn into_data(self) -> ReportData {
        self.whole
    }
}

pub fn conclude(mut pieces: Vec<Piece>, baseline: Option<&Baseline>) -> Judged {
    for piece in &mut pieces {
        piece.compare(baseline);
    }
    share_gpu_between_shards(&mut pieces);
    for piece in &mut pieces {
        judge_jobs(&mut piece.report);
        stamp(&mut piece.report);
    }
    // The worst first, so that it leads whichever order the inputs came in.
    pieces.sort_by_cached_key(|piece| {
        (
            piece.report.outcome,
            piece.report.started().map(String::from),
        )
    });
    let clues = pieces
        .first()
        .map(|piece| piece.clues.clone())
        .unwrap_or_default();
    let mut reports: Vec<ReportData> = Vec::new();
    for Piece { report, .. } in pieces {
        if !reports
            .iter()
            .any(|earlier| repeats_a_shard(&report, earlier))
        {
            reports.push(report);
        }
    }
    let worst = (reports.len() > 1).then(|| reports[0].clone());
    let nights = SeveralNights::among(&reports);

    let mut whole = merge(reports);
    if let Some(nights) = nights {
        nights.add_to(&mut whole);
    }
    if let Some(baseline) = baseline {
        baseline.list_missing(&mut whole);
    }
    stamp(&mut whole);
    note_failed_commands(&mut whole);
    note_wide_rules(&mut whole);
    Judged {
        whole,
        worst,
        clues,
    }
}

/// How one job of a batch went, as far as can be told before the others end.
pub fn job_state(job: Evidence, baseline: Option<&Baseline>) -> JobState {
    let mut report = Piece::new(job, Vec::new()).report;
    if let Some(baseline) = baseline {
        baseline.mark_known(&mut report);
    }
    note_that_the_gpu_was_reachable(&mut report);
    judge_jobs(&mut report);
    report
        .jobs()
        .first()
        .map(|job| job.state)
        .unwrap_or_default()
}

fn note_that_the_gpu_was_reachable(report: &mut ReportData) {
    for job in report.observed.jobs.iter_mut().flatten() {
        job.gpu_was_reachable = true;
    }
}

/// A shard may have got only a suite's CPU tests, so its fellow shards vouch for the machine.
fn share_gpu_between_shards(pieces: &mut [Piece]) {
    let mut reached = Vec::new();
    for Piece { report, .. } in pieces.iter() {
        if report.jobs().iter().any(|job| job.checked) {
            reached.extend(report.shards.iter().cloned());
        }
    }
    for Piece { report, .. } in pieces {
        if let [shard] = &report.shards[..]
            && reached.iter().any(|other| other.is_of_same_split(shard))
        {
            note_that_the_gpu_was_reachable(report);
        }
    }
}

fn merge(reports: Vec<ReportData>) -> ReportData {
    let mut all = ReportData {
        schema: SCHEMA,
        ..ReportData::default()
    };
    let mut observed = Vec::new();
    for report in reports {
        observed.push(report.observed);
        extend_unique(&mut all.gaps, report.gaps);
        extend_unique(&mut all.excused_gaps, report.excused_gaps);
        all.gone.extend(report.gone);
        all.not_rechecked.extend(report.not_rechecked);
        all.timeline = all.timeline.or(report.timeline);
    }
    all.observed = triage::merge_observed(observed);
    // What one shard did not see, another may have.
    let mut seen: HashSet<BugKey> = all.all_findings().map(Finding::key).collect();
    for missing in [&mut all.gone, &mut all.not_rechecked] {
        *missing = FindingSet::merged(std::mem::take(missing));
        missing.retain(|old| seen.insert(old.key()));
    }
    all
}

fn note_failed_commands(report: &mut ReportData) {
    // A new fault is all that the reader needs to hear, and our own error says why the command failed.
    if report.has_new_fault() || report.has_gap(NoteCode::WrapperError) {
        return;
    }
    let mut notes = Vec::new();
    for run in report.failed_runs() {
        let which = if report.other_runs.is_empty() {
            String::new()
        } else {
            format!(" of {}", run.folder)
        };
        let code = run.exit_code.unwrap_or_default();
        let message = format!(
            "the command{which} failed with exit code {code}, and is checked only up to there"
        );
        notes.push(Note::new(NoteCode::ProgramFailed, message));
    }
    report.observed.warnings.append(&mut notes);
}

/// A rule by id covers every variant, which may be more than its author meant.
fn note_wide_rules(report: &mut ReportData) {
    let mut variants: BTreeMap<&str, HashSet<&Option<String>>> = BTreeMap::new();
    for finding in report
        .observed
        .suppressed
        .iter()
        .filter(|finding| finding.suppressed_by_id)
    {
        variants
            .entry(&finding.id)
            .or_default()
            .insert(&finding.variant);
    }
    for (id, variants) in variants {
        if variants.len() > 1 {
            let message = format!(
                "the suppression of id {id} matched {} different bugs",
                variants.len()
            );
            let fix = "--all shows them. To suppress only one, add `kernel` with a part of its full name to the rule.";
            report
                .observed
                .warnings
                .push(Note::new(NoteCode::RuleMatchedSeveral, message).with_fix(fix));
        }
    }
}

/// A shard that is given twice, as its folder and its report, counts once. Another try of it is other evidence.
fn repeats_a_shard(report: &ReportData, earlier: &ReportData) -> bool {
    let has_job = |job: &Job| earlier.jobs().iter().any(|known| is_same_try(known, job));
    !report.shards.is_empty()
        && report.covered.is_empty()
        && report
            .shards
            .iter()
            .all(|shard| earlier.shards.contains(shard))
        && report.jobs().iter().all(has_job)
}

fn is_same_try(one: &Job, other: &Job) -> bool {
    let time_of = |job: &Job| {
        job.run
            .as_ref()
            .map(|run| (run.started.clone(), run.seconds))
    };
    one.id == other.id
        && one.state == other.state
        && one.findings == other.findings
        && time_of(one) == time_of(other)
}

fn note_missing_shards(report: &mut ReportData) {
    let mut splits: Vec<&Shard> = Vec::new();
    for shard in &report.observed.shards {
        if !splits.iter().any(|known| known.is_of_same_split(shard)) {
            splits.push(shard);
        }
    }
    for split in splits {
        let is_missing = |index: &u32| {
            !report.observed.shards.contains(&Shard {
                index: *index,
                ..split.clone()
            })
        };
        let missing = (1..=split.count)
            .filter(is_missing)
            .take(MOST_SHARDS_LISTED);
        let missing: Vec<String> = missing
            .map(|index| format!("{index}/{}", split.count))
            .collect();
        if missing.is_empty() {
            continue;
        }
        let of_file = split
            .file
            .as_ref()
            .map(|file| format!(" of {file}"))
            .unwrap_or_default();
        let message = format!(
            "missing shard {}{of_file}: those jobs are not checked",
            text::and_list(&missing)
        );
        let fix = "Give `cutriage report` the folder of every shard.";
        report
            .gaps
            .push(Note::new(NoteCode::MissingShard, message).with_fix(fix));
    }
}
