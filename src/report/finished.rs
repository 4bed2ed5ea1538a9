//! A report is built once, from what the judge has decided. After that it can only be read.

use super::{advise, situation};
use crate::base::text;
use crate::diagnose;
use crate::judge::Judged;
use crate::knowledge::{RETRY, is_cutriages_own};
use crate::launch::launcher;
use crate::launch::toolkit::CudaTool;
use crate::model::{
    CommandLine, Coverage, Finding, Frame, Hang, JobState, Observed, ReportData, Run, Setting,
};
use serde::{Deserialize, Serialize};
use std::collections::{HashMap, HashSet};
use std::ops::Deref;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Report(ReportData);

impl Deref for Report {
    type Target = ReportData;

    fn deref(&self) -> &ReportData {
        &self.0
    }
}

impl Report {
    /// `paths` are the inputs, as the user would type them. `next_step` takes the place of the advice's own.
    pub fn of(judged: Judged, paths: &[String], next_step: Option<String>) -> Report {
        let (leading, clues) = judged.leading();
        let given = advise::advise(leading, clues, paths);
        let mut report = judged.into_data();
        // With no clues, a saved report gets the same answer as the evidence that it was made from.
        let answer = RETRY.answer(&situation::of(&report, &Default::default()));
        report.retry = answer.map(|(retry, _)| retry);
        report.retry_because = answer.map(|(_, reason)| reason.to_owned());
        report.advice = given.advice;
        report.next = next_step.or(given.next);
        report.coverage = coverage_words(&report);
        mark_shared_ids(&mut report);
        add_commands(&mut report.observed);
        Report(report)
    }

    /// Only where the ranks are, to show while the job goes on.
    pub fn of_stacks(so_far: &Observed, stacks: &Hang) -> Report {
        let observed = Observed {
            run: so_far.run.clone(),
            hang: Some(stacks.clone()),
            ..Observed::default()
        };
        Report(ReportData {
            observed,
            ..ReportData::default()
        })
    }

    /// An excerpt that lists only some of the findings. Its outcome is still that of the whole.
    pub fn about(&self, is_wanted: impl Fn(&Finding) -> bool) -> Report {
        let mut excerpt = self.0.clone();
        excerpt.observed.findings.retain(is_wanted);
        Report(excerpt)
    }

    /// An excerpt to show while the job runs. How much of it was checked can be said only when it has ended.
    pub fn while_running(&self) -> Report {
        let mut excerpt = ReportData {
            gaps: Vec::new(),
            coverage: String::new(),
            ..self.0.clone()
        };
        excerpt.observed.warnings.clear();
        Report(excerpt)
    }

    /// An excerpt for a maintainer. It has no next step and none of cutriage's frames, and each run has only the settings that `settings_of` gives.
    pub fn for_maintainer(&self, settings_of: impl Fn(&Run) -> Vec<Setting>) -> Report {
        let mut excerpt = ReportData {
            next: None,
            ..self.0.clone()
        };
        for run in excerpt.observed.every_run_mut() {
            run.settings = settings_of(run);
        }
        let observed = &mut excerpt.observed;
        for finding in observed.all_findings_mut() {
            remove_our_frames(&mut finding.record.host_stack);
            remove_our_frames(&mut finding.record.nearby_stack);
        }
        let hangs = observed.hang.iter_mut().chain(&mut observed.progress);
        for group in hangs.flat_map(|hang| &mut hang.groups) {
            remove_our_frames(&mut group.stack);
        }
        Report(excerpt)
    }
}

fn remove_our_frames(stack: &mut Vec<Frame>) {
    stack.retain(|frame| {
        !frame
            .source
            .as_ref()
            .is_some_and(|source| is_cutriages_own(&source.file))
    });
}

fn coverage_words(report: &ReportData) -> String {
    let mut parts: Vec<String> = report.covered.iter().map(Coverage::words).collect();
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

fn mark_shared_ids(report: &mut ReportData) {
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

/// Gives every run that a finding may be shown with the commands that repeat it, and each finding its bisection.
fn add_commands(report: &mut Observed) {
    for run in report.every_run_mut() {
        run.options = run.check.portable().words();
        run.timeout = run.check.timeout;
        run.silence_timeout = run.check.silence_timeout;
    }
    if let Some(run) = &mut report.run {
        let explain = report.explain.as_ref().map(|_| "explain");
        let isolate = report.isolation.as_ref().map(|_| "isolate");
        add_commands_to_run(run, explain.or(isolate).or(run.watched.then_some("watch")));
    }
    let jobs = report
        .jobs
        .iter_mut()
        .flatten()
        .filter(|job| !job.findings.is_empty());
    for run in jobs
        .flat_map(|job| &mut job.run)
        .chain(&mut report.other_runs)
    {
        add_commands_to_run(run, None);
    }
    for index in 0..report.findings.len() {
        report.findings[index].bisect = diagnose::bisect_command(&report.findings[index], report);
    }
}

fn add_commands_to_run(run: &mut Run, subcommand: Option<&str>) {
    let mut check = run.check.portable();
    if run.timed_out {
        check.timeout = run.timeout;
        check.silence_timeout = run.silence_timeout;
    }
    let own_words = Vec::from_iter(subcommand.map(String::from));
    run.repeat = CommandLine {
        own_words,
        check,
        command: run.command.clone(),
        dropped: Vec::new(),
    }
    .words();
    if run.sanitizer.is_some() {
        let mut sanitizer = vec![CudaTool::Sanitizer.program().to_owned()];
        sanitizer.extend(run.sanitizer_flags.iter().cloned());
        let words = launcher::with_prefix(&run.command, &sanitizer);
        run.without_cutriage = text::lossy_words(&words);
    }
}
