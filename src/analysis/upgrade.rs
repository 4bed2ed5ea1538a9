//! Bringing a report of the first release up to date. It lacks the fields that the judge now relies on,
//! and its variants told fewer kernels apart, so both are worked out again from what it does hold.

use crate::exit;
use crate::model::{Coverage, CoverageUnit, Finding, JobRef, NoteCode, ReportData};
use crate::triage::fingerprint;
use std::collections::HashMap;

pub fn from_first_release(report: &mut ReportData) {
    for list in report.finding_lists() {
        *list = std::mem::take(list)
            .into_iter()
            .flat_map(with_new_variants)
            .collect();
    }
    upgrade_run(report);
    upgrade_jobs(report);
    if report.jobs.is_none() {
        report.observed.covered.push(coverage_of(report));
    }
}

/// The finding with today's variant. A crash that is known only by its job becomes one finding for each job.
fn with_new_variants(mut finding: Finding) -> Vec<Finding> {
    finding.stacks_differ = finding.count > 1;
    finding.variant = fingerprint::variant(&finding, None);
    if fingerprint::has_identity(&finding) {
        return vec![finding];
    }
    if finding.jobs.is_empty() {
        finding.known = false;
        return vec![finding];
    }
    let share = (finding.count / finding.jobs.len() as u64).max(1);
    let mut by_job = Vec::new();
    for job in &finding.jobs {
        by_job.push(Finding {
            variant: fingerprint::variant(&finding, Some(&job.name)),
            jobs: vec![job.clone()],
            count: share,
            ..finding.clone()
        });
    }
    by_job[0].count += finding
        .count
        .saturating_sub(share * finding.jobs.len() as u64);
    by_job
}

fn upgrade_run(report: &mut ReportData) {
    let failed_after_fault = fault_explains_failure(report);
    let mut not_started = None;
    if report.has_gap(NoteCode::NotStarted) {
        let mut codes = report.ranks.iter().filter_map(|rank| rank.exit_code);
        not_started = codes.find(|code| matches!(*code, exit::CANNOT_RUN | exit::NOT_FOUND));
    }
    if let Some(run) = &mut report.observed.run {
        run.failed_after_fault = failed_after_fault;
        run.not_started = not_started;
    }
}

/// Whether a rank with a dead context failed, and every other rank ended well or by the launcher's SIGTERM.
fn fault_explains_failure(report: &ReportData) -> bool {
    let mut explained = false;
    for rank in report.ranks.iter().filter(|rank| rank.exit_code != Some(0)) {
        let killed_it = |finding: &Finding| {
            finding.record.ended_context() && finding.ranks.contains(&rank.rank)
        };
        if report.all_findings().any(killed_it) {
            explained = true;
        } else if rank
            .exit_code
            .is_some_and(|code| code != 128 + libc::SIGTERM)
        {
            return false;
        }
    }
    explained
}

fn upgrade_jobs(report: &mut ReportData) {
    let Some(mut jobs) = report.observed.jobs.take() else {
        return;
    };
    let mut by_job: HashMap<&JobRef, Vec<&Finding>> = HashMap::new();
    for finding in report.all_findings() {
        for job in &finding.jobs {
            by_job.entry(job).or_default().push(finding);
        }
    }
    let gpu_was_reachable = jobs.iter().any(|job| job.checked);
    for job in &mut jobs {
        let own = by_job.get(&job.id).cloned().unwrap_or_default();
        job.findings = own.iter().map(|finding| finding.key()).collect();
        job.failed_after_fault &= own.iter().any(|finding| finding.record.ended_context());
        job.gpu_was_reachable = gpu_was_reachable;
    }
    report.observed.jobs = Some(jobs);
}

/// The words are all that such a report has to say whether its ranks are real ones.
fn coverage_of(report: &ReportData) -> Coverage {
    let unit = if report.coverage.contains("process tree") {
        CoverageUnit::ProcessTrees
    } else {
        CoverageUnit::Ranks
    };
    Coverage {
        unit,
        checked: report.ranks.iter().filter(|rank| rank.checked).count() as u32,
        total: report.ranks.len() as u32,
        remark: None,
        wording: Some(report.coverage.clone()),
        ranks_seen: None,
    }
}
