//! Reading a `report.json` that was written earlier.

use crate::base::exit;
use crate::diagnose::options::ReadOptions;
use crate::diagnose::triage::fingerprint;
use crate::ingest::{Content, Input};
use crate::judge::Baseline;
use crate::model::{
    BugKey, CheckOptions, Coverage, CoverageUnit, Finding, JobRef, NoteCode, ReportData, SCHEMA,
    symbol,
};
use crate::rundir;
use anyhow::{Context, Result, bail};
use serde::Deserialize;
use serde::de::IgnoredAny;
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// The field whose absence marks a report of the first release.
#[derive(Deserialize)]
struct ReportAge {
    outcome: Option<IgnoredAny>,
}

pub fn parse(input: Input) -> Result<ReportData> {
    let name = input.name.clone();
    if input.content != Content::Report {
        bail!(
            "{name} is not a cutriage report. Give the report.json of an earlier run, or make one with `cutriage report --format json`"
        );
    }
    let json = input.json()?;
    let damaged = || {
        format!("{name} is a damaged report. Make it again with `cutriage report --format json`")
    };
    let mut report: ReportData = serde_json::from_str(&json).with_context(damaged)?;
    if report.schema > SCHEMA {
        bail!(
            "{name} was written by a newer cutriage (schema {}). Upgrade cutriage to read it",
            report.schema
        );
    }
    for finding in report.finding_lists().into_iter().flatten() {
        finding.change_family(&mut restore_origin);
    }
    demangle_static_kernels(&mut report);
    for run in report.observed.every_run_mut() {
        run.check = CheckOptions {
            timeout: run.timeout,
            silence_timeout: run.silence_timeout,
            ..CheckOptions::from_words(&run.options)
        };
    }
    // Release 0.1 had a shard's commit only in the environment.
    let commit = report.commit().map(String::from);
    for shard in &mut report.observed.shards {
        shard.commit = shard.commit.take().or(commit.clone());
    }
    let age: ReportAge = serde_json::from_str(&json).with_context(damaged)?;
    if age.outcome.is_none() {
        upgrade_from_first_release(&mut report);
    }
    Ok(report)
}

/// A record's origin is not saved, but the most direct of the finding's tools comes first.
fn restore_origin(finding: &mut Finding) {
    finding.record.origin = finding.evidence.iter().min().copied().unwrap_or_default();
}

/// Release 0.1 left such a kernel mangled, so its id held a part of the name that each build changes.
fn demangle_static_kernels(report: &mut ReportData) {
    let mut new_keys = HashMap::new();
    for finding in report.finding_lists().into_iter().flatten() {
        finding.change_family(&mut |member| {
            let kernel = member.record.kernel.as_deref().unwrap_or_default();
            if symbol::without_static_prefix(kernel).is_some() {
                let old_key = member.key();
                member.record.kernel = Some(symbol::demangle(kernel).into_owned());
                member.id = fingerprint::id(&member.record);
                member.variant = fingerprint::variant_of_record(&member.record);
                new_keys.insert(old_key, member.key());
            }
        });
    }
    let renew = |key: &mut BugKey| {
        if let Some(new_key) = new_keys.get(key) {
            key.clone_from(new_key);
        }
    };
    for job in report.observed.jobs.iter_mut().flatten() {
        job.findings.iter_mut().for_each(renew);
    }
    for run in report.observed.every_run_mut() {
        for test in &mut run.tests {
            test.findings.iter_mut().for_each(renew);
        }
    }
    if let Some(timeline) = &mut report.timeline {
        for row in &mut timeline.rows {
            renew(&mut row.key);
        }
    }
}

/// Reads an earlier `report.json`, or the one in a folder.
pub fn read(path: &Path) -> Result<ReportData> {
    let mut path = path.to_owned();
    if path.is_dir() {
        path = rundir::as_stored(&path.join(rundir::REPORT));
    }
    parse(ReadOptions::default().open(&path)?)
}

pub fn read_baseline(paths: &[PathBuf]) -> Result<Arc<Baseline>> {
    let reports = paths.iter().map(|path| read(path));
    Ok(Arc::new(Baseline::of(reports.collect::<Result<_>>()?)))
}

// Bringing a report of the first release up to date. It lacks the fields that the judge now relies on,
// and its variants told fewer kernels apart, so both are worked out again from what it does hold.

fn upgrade_from_first_release(report: &mut ReportData) {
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
