//! A hunt's folder: the cheap attempts, and the reruns under memcheck.

use super::options::ReadOptions;
use super::run::RunRequest;
use super::triage::Evidence;
use super::{run, series};
use crate::base::text;
use crate::model::{Coverage, Finding, Hunt, Note, NoteCode, Observed, Run, extend_unique, symbol};
use crate::rundir;
use std::path::Path;

/// The bare name of the kernel that the first finding blames.
pub fn guilty_kernel(observed: &Observed) -> Option<String> {
    observed
        .findings
        .first()?
        .record
        .kernel
        .as_deref()
        .map(symbol::base)
}

pub fn read(folder: &Path, options: &ReadOptions) -> Evidence {
    let read_stage = |stage| -> Vec<Evidence> {
        let runs = series::runs_of(folder, stage);
        runs.iter()
            .map(|run| run::read(&RunRequest::whole(&[run]), options))
            .collect()
    };
    let attempts = read_stage(rundir::ATTEMPTS);
    let mut reruns = read_stage(rundir::RERUNS);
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
    let mut words = format!(
        "{} with core dumps on, of which {faulted} faulted",
        text::count(made, "attempt")
    );

    let went_wrong = attempts
        .iter()
        .chain(&reruns)
        .filter(|run| run.findings.is_empty() && failed_by_itself(run))
        .count();
    let mut evidence = most_telling(attempts);
    if faulted == 0 {
        evidence.lead_with_gap(nothing_caught(made, failed));
    } else if let Some(mut rerun) =
        take_confirming(&mut reruns, guilty_kernel(&evidence).as_deref())
    {
        hunt.confirmed = true;
        let dumped = &evidence.findings[0];
        rerun.describe_root_cause(|finding| {
            extend_unique(&mut finding.evidence, dumped.evidence.iter().copied());
            finding.record.launch = dumped.record.launch;
        });
        let checked: Vec<String> = rerun.covered.iter().map(Coverage::words).collect();
        words += &format!("; confirmed on {}", checked.join("; "));
        evidence = rerun;
    } else {
        words += &format!("; {} under memcheck", text::count(hunt.reruns, "rerun"));
        if !reruns.is_empty() {
            evidence.warn([not_confirmed(&reruns)]);
        }
    }
    for rerun in &reruns {
        add_from_rerun(rerun, &mut evidence);
    }
    // If the fault that was caught is known, nothing else would keep the hunt from passing.
    if faulted > 0 && went_wrong > 0 {
        let message = format!(
            "{} failed or ran out of time with no GPU fault",
            text::count(went_wrong, "other run")
        );
        evidence.add_gap(Note::new(NoteCode::Crashed, message));
    }
    evidence.add_hunt(hunt, made, words);
    series::add_notes(folder, &mut evidence);
    evidence
}

fn failed_by_itself(attempt: &Observed) -> bool {
    attempt
        .runs()
        .any(|run| !run.ended_well() && run.signal.is_none())
}

/// The attempt that faulted, or else one that hung, or else the last.
fn most_telling(mut attempts: Vec<Evidence>) -> Evidence {
    let faulted = attempts
        .iter()
        .position(|attempt| !attempt.findings.is_empty());
    let hung = attempts
        .iter()
        .position(|attempt| attempt.runs().any(|run| run.timed_out));
    match faulted.or(hung) {
        Some(at) => attempts.swap_remove(at),
        None => attempts.pop().unwrap_or_default(),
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
fn take_confirming(reruns: &mut Vec<Evidence>, guilty: Option<&str>) -> Option<Evidence> {
    for number in 0..reruns.len() {
        if let Some(finding) = reruns[number]
            .findings
            .iter()
            .find(|finding| confirms(finding, guilty))
        {
            let key = finding.key();
            let mut rerun = reruns.remove(number);
            rerun.lead_with(&key);
            return Some(rerun);
        }
    }
    None
}

/// What a rerun that did not confirm the fault has to add.
fn add_from_rerun(rerun: &Evidence, evidence: &mut Evidence) {
    // A filter matches parts of names, so a rerun can find a fault in another kernel.
    evidence.add_findings(
        rerun
            .findings
            .iter()
            .filter(|finding| !finding.record.is_second_hand())
            .cloned(),
    );
    evidence.warn(
        rerun
            .warnings
            .iter()
            .filter(|note| note.code == NoteCode::Pooled)
            .cloned(),
    );
    // The next check needs PyTorch's cache if this one did.
    if rerun.runs().any(|run| run.check.keep_cache) {
        evidence.describe_run(|run| run.check.keep_cache = true);
    }
}

fn not_confirmed(reruns: &[Evidence]) -> Note {
    let count = text::count(reruns.len(), "rerun");
    let checked_any = reruns.iter().any(|rerun| rerun.has_checked_rank());
    if !checked_any && let Some(gap) = reruns.iter().find_map(|rerun| rerun.gaps().open().first()) {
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

fn nothing_caught(made: u32, failed: usize) -> Note {
    let mut message = format!("no GPU fault in {}", text::count(made, "attempt"));
    if failed > 0 {
        message += &format!(", though {failed} failed for another reason");
    }
    let fix =
        "A fault that stays inside a framework's memory pool never crashes; memcheck finds those.";
    Note::new(NoteCode::NotCaught, message).with_fix(fix)
}
