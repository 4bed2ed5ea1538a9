//! The last steps for every kind of input: each piece is judged by itself, and then they are joined.

use super::options::ReadOptions;
use super::rerun;
use super::timeline::SeveralNights;
use super::{batch, commands, merge, saved_report, shards};
use crate::judge;
use crate::model::{Finding, JobState, Note, NoteCode, Report};
use crate::text;
use crate::triage::{Baseline, History};
use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::{Path, PathBuf};

/// One run, hunt, batch or saved report, or the loose files, before it is judged.
pub struct Piece {
    report: Report,
    /// The folders whose saved reports may tell what baseline it had.
    folders: Vec<PathBuf>,
}

impl Piece {
    pub fn alone(report: Report) -> Piece {
        Piece {
            report,
            folders: Vec::new(),
        }
    }

    pub fn of_folders(report: Report, folders: &[&Path]) -> Piece {
        Piece {
            report,
            folders: folders.iter().map(PathBuf::from).collect(),
        }
    }

    /// Marks the known findings, by the user's baseline or else by the piece's own.
    fn compared(mut self, baseline: Option<&Baseline>) -> Report {
        if let Some(baseline) = baseline {
            baseline.mark_known(&mut self.report);
        } else if let Some(own) = self.own_baseline() {
            own.mark_known(&mut self.report);
            own.list_missing(&mut self.report);
        }
        judge::judge_tests(&mut self.report);
        match baseline {
            Some(baseline) => baseline.history.hand_on(&mut self.report),
            None => self.own_history().hand_on(&mut self.report),
        }
        self.report
    }

    fn own_history(&self) -> History {
        match self
            .folders
            .first()
            .map(|folder| saved_report::read(folder))
        {
            Some(Ok(saved)) => History::remembered_by(&saved),
            _ => History::default(),
        }
    }

    /// Of a job's several folders, each must have had a baseline, or one node's would excuse another's fault.
    fn own_baseline(&self) -> Option<Baseline> {
        let mut baseline = None;
        for folder in &self.folders {
            baseline = Some(saved_report::remembered_baseline(folder)?);
        }
        baseline
    }
}

pub fn conclude(pieces: Vec<Piece>, options: &ReadOptions) -> Report {
    let baseline = options.baseline.as_deref();
    let mut reports: Vec<Report> = pieces
        .into_iter()
        .map(|piece| piece.compared(baseline))
        .collect();
    share_gpu_between_shards(&mut reports);
    for report in &mut reports {
        shards::forget_missing(report);
        judge::judge_jobs(report);
        judge::stamp(report);
    }
    // The worst first, so that it leads whichever order the inputs came in.
    reports.sort_by_cached_key(|report| (report.outcome, report.started().map(String::from)));
    let reports = shards::without_repeats(reports);
    let nights = SeveralNights::among(&reports);
    let mut report = merge::merge(reports);
    if let Some(nights) = nights {
        nights.add_to(&mut report);
    }
    if let Some(baseline) = baseline {
        baseline.list_missing(&mut report);
    }
    judge::stamp(&mut report);
    report.coverage = coverage_words(&report);
    mark_shared_ids(&mut report);
    note_failed_commands(&mut report);
    note_wide_rules(&mut report);
    commands::fill_in(&mut report);
    rerun::add_bisect_commands(&mut report);
    report
}

/// A shard may have got only a suite's CPU tests, so its fellow shards vouch for the machine.
fn share_gpu_between_shards(reports: &mut [Report]) {
    let mut reached = Vec::new();
    for report in reports.iter() {
        if report.jobs().iter().any(|job| job.checked) {
            reached.extend(report.shards.iter().cloned());
        }
    }
    for report in reports {
        if let [shard] = &report.shards[..]
            && reached.iter().any(|other| other.is_of_same_split(shard))
        {
            batch::set_gpu_was_reachable(report);
        }
    }
}

fn coverage_words(report: &Report) -> String {
    let mut parts: Vec<String> = report
        .covered
        .iter()
        .map(|coverage| coverage.words())
        .collect();
    let is_cut_short = |finding: &Finding| finding.jobs.is_empty() && finding.cut_the_check_short();
    if let Some(last) = parts.last_mut()
        && report.all_findings().any(is_cut_short)
    {
        last.push_str(", but not to the end");
    }
    if let Some(jobs) = &report.jobs {
        let checked = jobs.iter().filter(|job| job.is_fully_checked()).count();
        let mut words = format!("{checked} of {}", text::count(jobs.len(), "job"));
        let cut_short = jobs.iter().filter(|job| job.cut_short).count();
        if cut_short > 0 {
            words += &format!(" ({cut_short} cut short by a known fault)");
        }
        let skipped = jobs
            .iter()
            .filter(|job| job.state == JobState::Skipped)
            .count();
        if skipped > 0 {
            words += &format!(" ({skipped} skipped, with no CUDA call)");
        }
        parts.insert(0, words);
    }
    parts.join("; ")
}

fn mark_shared_ids(report: &mut Report) {
    let mut variants: HashMap<String, HashSet<Option<String>>> = HashMap::new();
    for finding in report.finding_lists().into_iter().flatten() {
        variants
            .entry(finding.id.clone())
            .or_default()
            .insert(finding.variant.clone());
    }
    for finding in report.finding_lists().into_iter().flatten() {
        finding.shares_id = variants[&finding.id].len() > 1;
    }
}

fn note_failed_commands(report: &mut Report) {
    report
        .warnings
        .retain(|note| note.code != NoteCode::ProgramFailed);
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
    report.warnings.append(&mut notes);
}

/// A rule by id covers every variant, which may be more than its author meant.
fn note_wide_rules(report: &mut Report) {
    report
        .warnings
        .retain(|note| note.code != NoteCode::RuleMatchedSeveral);
    let mut variants: BTreeMap<&str, HashSet<&Option<String>>> = BTreeMap::new();
    for finding in report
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
                .warnings
                .push(Note::new(NoteCode::RuleMatchedSeveral, message).with_fix(fix));
        }
    }
}
