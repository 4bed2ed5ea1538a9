//! Joining reports. Nothing is taken away here, so a merge is never greener than its worst input.

use crate::model::{BugKey, Finding, Report, extend_unique};
use crate::triage::FindingSet;
use std::collections::HashSet;

/// One bug is one finding, however many reports have it. The caller judges the result.
pub fn merge(reports: Vec<Report>) -> Report {
    let mut all = Report::empty();
    all.unused_suppressions = unused_by_all(&reports);
    for report in reports {
        add(&mut all, report);
    }
    for list in all.finding_lists() {
        *list = FindingSet::merged(std::mem::take(list));
    }
    all.findings.sort_by_key(|finding| finding.known);
    // What one shard did not see, another may have.
    let mut seen: HashSet<BugKey> = all.all_findings().map(Finding::key).collect();
    all.gone.retain(|old| !seen.contains(&old.key()));
    seen.extend(all.gone.iter().map(Finding::key));
    all.not_rechecked.retain(|old| !seen.contains(&old.key()));
    all
}

/// A rule is unused only if every report that ran anything says so.
fn unused_by_all(reports: &[Report]) -> Vec<String> {
    let ran = |report: &&Report| {
        report.jobs.is_none() || report.jobs().iter().any(|job| job.run.is_some())
    };
    let mut that_ran = reports.iter().filter(ran);
    let Some(first) = that_ran.next() else {
        return Vec::new();
    };
    let mut unused = first.unused_suppressions.clone();
    for report in that_ran {
        unused.retain(|rule| report.unused_suppressions.contains(rule));
    }
    unused
}

/// Every field is named, so that a new one cannot be forgotten.
fn add(all: &mut Report, report: Report) {
    let Report {
        findings,
        suppressed,
        gone,
        not_rechecked,
        ranks,
        covered,
        gaps,
        warnings,
        aftermath,
        harmless,
        expired_suppressions,
        snapshots,
        hang,
        progress,
        total_errors,
        unprinted_errors,
        exception,
        gpus,
        advice,
        next,
        run,
        other_runs,
        environment,
        jobs,
        shards,
        attempts,
        hunt,
        timeline,
        explain,
        // These are worked out for the whole.
        schema: _,
        verdict: _,
        outcome: _,
        cut_short: _,
        coverage: _,
        unused_suppressions: _,
    } = report;
    all.findings.extend(findings);
    all.suppressed.extend(suppressed);
    all.gone.extend(gone);
    all.not_rechecked.extend(not_rechecked);
    all.ranks.extend(ranks);
    all.covered.extend(covered);
    extend_unique(&mut all.gpus, gpus);
    all.snapshots.extend(snapshots);
    extend_unique(&mut all.gaps, gaps);
    extend_unique(&mut all.warnings, warnings);
    extend_unique(&mut all.advice, advice);
    extend_unique(&mut all.expired_suppressions, expired_suppressions);
    extend_unique(&mut all.shards, shards);
    for error in aftermath {
        error.add_to(&mut all.aftermath);
    }
    for error in harmless {
        error.add_to(&mut all.harmless);
    }
    if let Some(total) = total_errors {
        all.total_errors = Some(total.saturating_add(all.total_errors.unwrap_or(0)));
    }
    all.unprinted_errors = all.unprinted_errors.saturating_add(unprinted_errors);
    if let Some(jobs) = jobs {
        all.jobs.get_or_insert_default().extend(jobs);
    }
    if all.run.is_none() {
        all.run = run;
    } else {
        all.other_runs.extend(run);
    }
    all.other_runs.extend(other_runs);
    // Of these, a report has room for only one.
    all.environment = all.environment.take().or(environment);
    all.hang = all.hang.take().or(hang);
    all.progress = all.progress.take().or(progress);
    all.exception = all.exception.take().or(exception);
    all.next = all.next.take().or(next);
    all.attempts = all.attempts.or(attempts);
    all.hunt = all.hunt.take().or(hunt);
    all.timeline = all.timeline.take().or(timeline);
    all.explain = all.explain.take().or(explain);
}
