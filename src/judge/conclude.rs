//! From evidence to a judgement: each piece is judged by itself, and then they are joined.

use super::baseline::{Baseline, Earlier};
use super::history::History;
use super::jobs::{judge_jobs, judge_tests};
use super::judgement::stamp;
use super::timeline::SeveralNights;
use super::{crashes, shards};
use crate::diagnose::triage;
use crate::diagnose::triage::{Clues, Evidence, FindingSet, GivenAdvice};
use crate::model::{
    BugKey, Finding, JobState, Note, NoteCode, ReportData, SCHEMA, Suppression, extend_unique,
};
use std::collections::{BTreeMap, HashMap, HashSet};

/// The notes that the judge makes. In a saved report they are no evidence, and are worked out again.
const CONCLUSIONS: [NoteCode; 6] = [
    NoteCode::JobUnchecked,
    NoteCode::MissingShard,
    NoteCode::NoJobChecked,
    NoteCode::ProgramFailed,
    NoteCode::RuleMatchedSeveral,
    NoteCode::Unexcused,
];

/// The notes that take a baseline to make. A saved report keeps its own, unless it gets another baseline.
const FROM_A_BASELINE: [NoteCode; 2] = [NoteCode::LeftOut, NoteCode::OldBaseline];

/// One run, hunt, batch or saved report, or the loose files, before it is judged.
pub struct Piece {
    report: ReportData,
    clues: Clues,
    /// The report that was saved in each folder of the piece. It tells what baseline the run had.
    saved: Vec<ReportData>,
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
    pub fn new(evidence: Evidence, mut saved: Vec<ReportData>) -> Piece {
        let (observed, gaps, clues) = evidence.into_parts();
        let (gaps, excused_gaps) = gaps.into_lists();
        let report = ReportData {
            observed,
            gaps,
            excused_gaps,
            ..ReportData::default()
        };
        saved.iter_mut().for_each(crashes::list);
        Piece::of(report, clues, saved)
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
        // Release 0.1 let a baseline know these.
        for finding in &mut report.observed.findings {
            finding.known &= !finding.record.is_the_machines_fault();
        }
        let advice = GivenAdvice {
            advice: std::mem::take(&mut report.advice),
            next: report.next.take(),
        };
        let clues = Clues {
            saved_advice: Some(advice),
            ..Clues::default()
        };
        Piece::of(report, clues, Vec::new())
    }

    fn of(mut report: ReportData, clues: Clues, saved: Vec<ReportData>) -> Piece {
        crashes::list(&mut report);
        shards::excuse_cpu_tests(&mut report);
        Piece {
            report,
            clues,
            saved,
        }
    }

    /// Marks the known findings, by the user's baseline or else by the piece's own, and gives them their past.
    fn compare(&mut self, earlier: &Earlier) {
        if let Some(baseline) = &earlier.baseline {
            baseline.mark_known(&mut self.report, |_| {});
            let warnings = &mut self.report.observed.warnings;
            warnings.retain(|note| !FROM_A_BASELINE.contains(&note.code));
        } else if !self.saved.is_empty() {
            self.recall_baseline();
        }
        judge_tests(&mut self.report);
        let mut history = History::default();
        for given in [&earlier.previous, &earlier.baseline].into_iter().flatten() {
            history.fill_in(given.history.clone());
        }
        if let Some(saved) = self.saved.first() {
            history.fill_in(History::remembered_by(saved));
        }
        history.hand_on(&mut self.report);
    }

    /// What a saved report did not excuse stays so, and for the same reason.
    fn recall_baseline(&mut self) {
        let mut saved_findings: HashMap<BugKey, Vec<&Finding>> = HashMap::new();
        let findings = self.saved.iter().flat_map(|saved| &saved.findings);
        for finding in findings.flat_map(Finding::family) {
            saved_findings
                .entry(finding.key())
                .or_default()
                .push(finding);
        }
        let own = Baseline::remembered_by(&self.saved);
        own.mark_known(&mut self.report, |finding| {
            for saved in saved_findings.get(&finding.key()).into_iter().flatten() {
                recall_objections(finding, saved);
            }
        });
        own.list_missing(&mut self.report);
        own.carry_dates(&mut self.report);
        let notes = self.saved.iter().flat_map(|saved| &saved.warnings);
        let notes = notes.filter(|note| FROM_A_BASELINE.contains(&note.code));
        extend_unique(&mut self.report.observed.warnings, notes.cloned());
    }
}

fn recall_objections(finding: &mut Finding, saved: &Finding) {
    if !saved.known {
        finding.known = false;
        finding.new_because.clone_from(&saved.new_because);
    }
    for crash in &mut finding.crashes {
        if let Some(old) = saved.crashes.iter().find(|old| old.is_the_same_as(crash)) {
            crash.standing = old.standing;
        }
    }
}

impl Judged {
    /// Counts each shard of a batch that was not among the pieces as unchecked.
    pub fn wanting_every_shard(mut self) -> Judged {
        let mut missing = shards::missing(&self.whole);
        self.whole.gaps.append(&mut missing);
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

pub fn conclude(mut pieces: Vec<Piece>, earlier: &Earlier) -> Judged {
    if earlier.baseline.is_some() {
        let reports = pieces.iter_mut().map(|piece| &mut piece.report);
        shards::share_extents(&mut reports.collect::<Vec<_>>());
    }
    for piece in &mut pieces {
        piece.compare(earlier);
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
        if !reports.iter().any(|kept| shards::repeats(&report, kept)) {
            reports.push(report);
        }
    }
    let worst = (reports.len() > 1).then(|| reports[0].clone());
    let nights = SeveralNights::among(&reports);
    let mut unchecked_splits = shards::without_a_checked_job(&reports);

    let mut whole = merge(reports);
    whole.gaps.append(&mut unchecked_splits);
    if let Some(nights) = nights {
        nights.add_to(&mut whole);
    }
    if let Some(baseline) = &earlier.baseline {
        baseline.list_missing(&mut whole);
        let mut notes = baseline.checked.left_out_of(&whole);
        notes.extend(baseline.note_on_its_age(&whole));
        whole.observed.warnings.append(&mut notes);
    }
    if let Some(previous) = &earlier.previous {
        previous.carry_dates(&mut whole);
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
pub fn job_state(job: Evidence, earlier: &Earlier) -> JobState {
    let mut report = Piece::new(job, Vec::new()).report;
    if let Some(baseline) = &earlier.baseline {
        baseline.mark_known(&mut report, |_| {});
    }
    for job in report.observed.jobs.iter_mut().flatten() {
        job.gpu_was_reachable = true;
    }
    judge_jobs(&mut report);
    report
        .jobs()
        .first()
        .map(|job| job.state)
        .unwrap_or_default()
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
    for run in report.failed_commands() {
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
