//! A hunt's folder: the cheap attempts, and the reruns under memcheck.

use super::options::ReadOptions;
use super::run::{self, RunRequest};
use crate::model::{
    Coverage, Finding, Hunt, KEEP_CACHE, Note, NoteCode, Report, Run, extend_unique, symbol,
};
use crate::rundir;
use crate::text;
use crate::triage::{FindingSet, advice};
use anyhow::Result;
use std::path::Path;

/// The bare name of the kernel that a report blames.
pub fn guilty_kernel(report: &Report) -> Option<String> {
    report
        .findings
        .first()?
        .record
        .kernel
        .as_deref()
        .map(symbol::base)
}

pub fn read(folder: &Path, shown: &[String], options: &ReadOptions) -> Result<Report> {
    let attempts = read_runs(&folder.join(rundir::ATTEMPTS), shown, options)?;
    let mut reruns = read_runs(&folder.join(rundir::RERUNS), shown, options)?;
    let made = attempts.len() as u32;
    let failed = attempts
        .iter()
        .filter(|attempt| failed_by_itself(attempt))
        .count();
    let faulted = attempts
        .iter()
        .filter(|attempt| !attempt.findings.is_empty())
        .count() as u32;
    let mut hunt = Hunt {
        faulted,
        reruns: reruns.len() as u32,
        confirmed: false,
    };
    let rate = format!(
        "{} with core dumps on, of which {faulted} faulted",
        text::count(made, "attempt")
    );

    let mut report = most_telling(attempts);
    let words = if faulted == 0 {
        note_nothing_caught(&mut report, made, failed);
        rate
    } else if let Some(rerun) = take_confirming(&mut reruns, guilty_kernel(&report).as_deref()) {
        hunt.confirmed = true;
        report = with_dumps_evidence(rerun, &report.findings[0]);
        let checked: Vec<String> = report.covered.iter().map(Coverage::words).collect();
        format!("{rate}; confirmed on {}", checked.join("; "))
    } else {
        if !reruns.is_empty() {
            report.warnings.push(not_confirmed(&reruns));
            take_over_cache_setting(&mut report, &reruns);
            suggest_full_check(&mut report);
        }
        format!(
            "{rate}; {} under memcheck",
            text::count(hunt.reruns, "rerun")
        )
    };
    // A filter matches parts of names, so a rerun can find a fault in another kernel.
    for rerun in reruns {
        report.findings.extend(
            rerun
                .findings
                .into_iter()
                .filter(Finding::is_the_sanitizers_own),
        );
    }
    report.findings = FindingSet::merged(report.findings);
    let coverage = report.covered.pop().unwrap_or_default();
    report.covered = vec![Coverage {
        wording: Some(words),
        ..coverage
    }];
    report.attempts = Some(made);
    report.hunt = Some(hunt);
    Ok(report)
}

fn read_runs(parent: &Path, shown: &[String], options: &ReadOptions) -> Result<Vec<Report>> {
    let mut reports = Vec::new();
    for folder in rundir::list(parent) {
        if folder.join(rundir::MANIFEST).is_file() {
            let folders = [folder.as_path()];
            reports.push(run::read(
                &RunRequest {
                    shown,
                    ..RunRequest::whole(&folders)
                },
                options,
            )?);
        }
    }
    Ok(reports)
}

fn failed_by_itself(attempt: &Report) -> bool {
    attempt
        .runs()
        .any(|run| run.exit_code != Some(0) && run.signal.is_none())
}

/// The attempt that faulted, or else one that hung, or else the last.
fn most_telling(mut attempts: Vec<Report>) -> Report {
    let faulted = attempts
        .iter()
        .position(|attempt| !attempt.findings.is_empty());
    let hung = attempts
        .iter()
        .position(|attempt| attempt.runs().any(|run| run.timed_out));
    match faulted.or(hung) {
        Some(at) => attempts.swap_remove(at),
        None => attempts.pop().unwrap_or_else(Report::empty),
    }
}

/// Whether the sanitizer itself saw a fault in the kernel that the dump blames, or in any if it blames none.
fn confirms(finding: &Finding, guilty: Option<&str>) -> bool {
    let is_same_kernel = match (guilty, &finding.record.kernel) {
        (Some(guilty), Some(kernel)) => symbol::base(kernel) == guilty,
        _ => true,
    };
    is_same_kernel && finding.is_the_sanitizers_own()
}

/// Takes out the first rerun that confirms the fault, with the finding that does so first.
fn take_confirming(reruns: &mut Vec<Report>, guilty: Option<&str>) -> Option<Report> {
    for number in 0..reruns.len() {
        if let Some(at) = reruns[number]
            .findings
            .iter()
            .position(|finding| confirms(finding, guilty))
        {
            let mut rerun = reruns.remove(number);
            let confirming = rerun.findings.remove(at);
            rerun.findings.insert(0, confirming);
            return Some(rerun);
        }
    }
    None
}

fn with_dumps_evidence(mut rerun: Report, dumped: &Finding) -> Report {
    let leading = &mut rerun.findings[0];
    extend_unique(&mut leading.evidence, dumped.evidence.iter().copied());
    leading.record.launch = dumped.record.launch;
    rerun
}

fn not_confirmed(reruns: &[Report]) -> Note {
    let count = text::count(reruns.len(), "rerun");
    let checked_any = reruns
        .iter()
        .any(|rerun| rerun.ranks.iter().any(|rank| rank.checked));
    if !checked_any && let Some(gap) = reruns.iter().find_map(|rerun| rerun.gaps.first()) {
        let message = format!(
            "{count} under memcheck checked nothing ({}), and so did not confirm the fault",
            gap.message
        );
        return Note {
            fix: gap.fix.clone(),
            ..Note::new(NoteCode::NotConfirmed, message)
        };
    }
    if reruns
        .iter()
        .all(|rerun| rerun.runs().any(Run::failed_unexplained) && rerun.findings.is_empty())
    {
        let cause = match reruns.iter().find_map(|rerun| rerun.exception.as_ref()) {
            Some(exception) => format!("with {}", exception.message),
            None => "for another reason".into(),
        };
        let message =
            format!("{count} under memcheck failed {cause}, and so did not confirm the fault");
        let fix = format!(
            "`cutriage report` on a folder in {} says more.",
            rundir::RERUNS
        );
        return Note::new(NoteCode::NotConfirmed, message).with_fix(fix);
    }
    let message = format!(
        "{count} under memcheck did not confirm the fault, so this is the cheap run's finding"
    );
    let fix = "An earlier kernel may have corrupted this one's input, or the slowdown may hide the fault. Check every kernel next.";
    Note::new(NoteCode::NotConfirmed, message).with_fix(fix)
}

/// The report is the cheap run's, but the next check needs PyTorch's cache if the reruns did.
fn take_over_cache_setting(report: &mut Report, reruns: &[Report]) {
    for rerun in reruns {
        let pooled = rerun
            .warnings
            .iter()
            .filter(|note| note.code == NoteCode::Pooled);
        extend_unique(&mut report.warnings, pooled.cloned());
        let kept_cache = rerun
            .runs()
            .any(|run| run.options.iter().any(|word| word == KEEP_CACHE));
        if kept_cache && let Some(run) = &mut report.run {
            extend_unique(&mut run.options, [KEEP_CACHE.to_owned()]);
        }
    }
}

fn note_nothing_caught(report: &mut Report, made: u32, failed: usize) {
    let mut message = format!("no GPU fault in {}", text::count(made, "attempt"));
    if failed > 0 {
        message += &format!(", though {failed} failed for another reason");
    }
    let fix =
        "A fault that stays inside a framework's memory pool never crashes; memcheck finds those.";
    report
        .gaps
        .retain(|gap| gap.code != NoteCode::NoMemoryCheck);
    report
        .gaps
        .insert(0, Note::new(NoteCode::NotCaught, message).with_fix(fix));
    suggest_full_check(report);
}

fn suggest_full_check(report: &mut Report) {
    report.next = report.run.as_ref().and_then(advice::full_check);
}
