//! A hunt's folder: the cheap attempts, and the reruns under memcheck.

use super::{ReadOptions, run};
use crate::model::{Finding, Hunt, Note, NoteCode, Report, extend_unique, symbol};
use crate::rundir;
use crate::text::{self, shell_line};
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

fn is_the_sanitizers_own(finding: &Finding) -> bool {
    finding.evidence.iter().any(|origin| origin.is_sanitizer()) && !finding.record.is_second_hand()
}

/// Whether the sanitizer itself saw a fault in the kernel that the dump blames, or in any if it blames none.
fn confirms(finding: &Finding, guilty: Option<&str>) -> bool {
    is_the_sanitizers_own(finding)
        && guilty
            .zip(finding.record.kernel.as_deref())
            .is_none_or(|(guilty, kernel)| symbol::base(kernel) == guilty)
}

fn not_confirmed(reruns: &[Report]) -> Note {
    let count = text::count(reruns.len(), "rerun");
    let checked_any = reruns
        .iter()
        .any(|rerun| rerun.ranks.iter().any(|rank| rank.checked));
    match reruns.iter().flat_map(|rerun| &rerun.gaps).next().filter(|_| !checked_any) {
        Some(gap) => Note {
            fix: gap.fix.clone(),
            ..Note::new(NoteCode::NotConfirmed, format!("{count} under memcheck checked nothing ({}), and so did not confirm the fault", gap.message))
        },
        None => Note::new(NoteCode::NotConfirmed, format!("{count} under memcheck did not confirm the fault, so this is the cheap run's finding"))
            .with_fix("An earlier kernel may have corrupted this one's input, or the slowdown may hide the fault. Check every kernel next."),
    }
}

pub(super) fn read(folder: &Path, shown: &[String], options: &ReadOptions) -> Result<Report> {
    let read_all = |name: &str| -> Result<Vec<Report>> {
        let runs = rundir::list(&folder.join(name))
            .into_iter()
            .filter(|run| run.join(rundir::MANIFEST).is_file());
        runs.map(|run| run::read(&[&run], None, shown, options))
            .collect()
    };
    let (mut attempts, mut reruns) = (read_all(rundir::ATTEMPTS)?, read_all(rundir::RERUNS)?);
    let made = attempts.len() as u32;
    let failed = attempts
        .iter()
        .filter(|attempt| {
            attempt
                .run
                .as_ref()
                .is_some_and(|run| run.exit_code != Some(0) && run.signal.is_none())
        })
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
    let caught = attempts
        .iter()
        .position(|attempt| !attempt.findings.is_empty());
    // With no fault, an attempt that hung has the most to say.
    let hung = attempts
        .iter()
        .position(|attempt| attempt.run.as_ref().is_some_and(|run| run.timed_out));
    let mut report = caught
        .or(hung)
        .map(|at| attempts.swap_remove(at))
        .or_else(|| attempts.pop())
        .unwrap_or_else(Report::empty);
    let command = report
        .run
        .as_ref()
        .map(|run| shell_line(&run.command))
        .unwrap_or_default();
    let rate = format!(
        "{} with core dumps on, of which {faulted} faulted",
        text::count(made, "attempt")
    );

    let guilty = guilty_kernel(&report);
    let confirming = reruns.iter().enumerate().find_map(|(number, rerun)| {
        Some((
            number,
            rerun
                .findings
                .iter()
                .position(|finding| confirms(finding, guilty.as_deref()))?,
        ))
    });
    if let Some((number, at)) = confirming.filter(|_| caught.is_some()) {
        let mut rerun = reruns.remove(number);
        rerun.findings[..=at].rotate_right(1);
        let (dumped, leading) = (report.findings.remove(0), &mut rerun.findings[0]);
        extend_unique(&mut leading.evidence, dumped.evidence);
        leading.record.launch = dumped.record.launch;
        (hunt.confirmed, report) = (true, rerun);
        report.coverage = format!("{rate}; confirmed on {}", report.coverage);
    } else if caught.is_some() {
        report.coverage = format!(
            "{rate}; {} under memcheck",
            text::count(hunt.reruns, "rerun")
        );
        if hunt.reruns > 0 {
            report.warnings.push(not_confirmed(&reruns));
            report.next = Some(format!("cutriage {command}"));
        }
    } else {
        report
            .gaps
            .retain(|gap| gap.code != NoteCode::NoMemoryCheck);
        let others = if failed > 0 {
            format!(", though {failed} failed for another reason")
        } else {
            String::new()
        };
        report.gaps.insert(
            0,
            Note::new(NoteCode::NotCaught, format!("no GPU fault in {}{others}", text::count(made, "attempt")))
                .with_fix("A fault that stays inside a framework's memory pool never crashes; memcheck finds those."),
        );
        (report.coverage, report.next) = (rate, Some(format!("cutriage {command}")));
    }
    // A filter matches parts of names, so a rerun can find a fault in another kernel.
    let others = reruns
        .into_iter()
        .flat_map(|rerun| rerun.findings)
        .filter(is_the_sanitizers_own);
    super::batch::merge_findings(&mut report.findings, others.collect());
    (report.attempts, report.hunt) = (Some(made), Some(hunt));
    Ok(report)
}
