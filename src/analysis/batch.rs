//! Many jobs as one report: a batch's folder, its shards, or any reports put together.

use super::{ReadOptions, expected, run};
use crate::model::{Finding, Job, JobState, Note, NoteCode, Report, Shard, extend_unique};
use crate::rundir::{self, JobResult, Roster, RosterEntry};
use crate::text;
use crate::triage::baseline;
use anyhow::Result;
use std::path::Path;

pub(super) fn read(folder: &Path, options: &ReadOptions) -> Result<Report> {
    let roster: Roster = rundir::read_json(&folder.join(rundir::BATCH))?;
    let options = ReadOptions {
        suppressions: options.suppressions.clone().or(Some(roster.suppressions)),
        ..options.clone()
    };
    let jobs = roster.jobs.iter().map(|entry| {
        read_job(
            &folder
                .join(rundir::JOBS)
                .join(rundir::file_name(&entry.folder)),
            entry,
            &options,
        )
    });
    let mut report = merge(
        [Ok(Report {
            jobs: Some(Vec::new()),
            ..Report::empty()
        })]
        .into_iter()
        .chain(jobs)
        .collect::<Result<_>>()?,
    );
    let file = Some(text::base_name(&roster.file).to_owned());
    report
        .shards
        .extend(roster.shard.map(|shard| Shard { file, ..shard }));
    let recorded = rundir::read_json(&folder.join(rundir::ENVIRONMENT)).ok();
    let python = report
        .environment
        .take()
        .and_then(|environment| environment.python);
    report.environment = recorded.map(|recorded| crate::model::Environment { python, ..recorded });
    Ok(report)
}

/// One job's report, in the shape of a batch of one.
pub(super) fn read_job(
    folder: &Path,
    entry: &RosterEntry,
    options: &ReadOptions,
) -> Result<Report> {
    let result = rundir::read_json::<JobResult>(&folder.join(rundir::JOB_RESULT))
        .ok()
        .filter(|result| result.digest == entry.digest);
    let started = folder.join(rundir::MANIFEST).is_file();
    let mut report = if started {
        run::read(&[folder], None, &[], options)?
    } else {
        Report::empty()
    };
    let unfinished = match &result {
        Some(result) => result.error.clone(),
        None if started => Some("it did not finish".into()),
        None => Some("it never ran".into()),
    };
    if let Some(reason) = unfinished.or((!started).then(|| "its folder is empty".into())) {
        report
            .gaps
            .insert(0, Note::new(NoteCode::Unfinished, reason));
    }
    report.decide();
    let exit_code = report
        .run
        .as_ref()
        .and_then(|run| run.exit_code)
        .or(result.and_then(|result| result.exit_code));
    let only = |codes: &[NoteCode]| report.gaps.iter().all(|gap| codes.contains(&gap.code));
    let was_ended = report
        .run
        .as_ref()
        .is_some_and(|run| run.signal.is_some() || run.error.is_some());
    let job = Job {
        id: entry.id.clone(),
        verdict: report.verdict,
        exit_code,
        state: JobState::Unchecked,
        checked: report.ranks.iter().any(|rank| rank.checked),
        no_gpu_work: entry.collected
            && !report.gaps.is_empty()
            && only(&[NoteCode::NoCudaCall, NoteCode::NoGpu])
            && !report.ranks.iter().any(|rank| rank.checked),
        failed: !was_ended
            && exit_code.is_some_and(|code| expected::has_failed(&entry.expected, code, folder)),
        failed_after_fault: report.fault_explains_failure(),
        complete: baseline::is_complete(&report),
        reason: report.gaps.first().map(Note::sentence),
        run: report.run.take(),
    };
    report
        .findings
        .iter_mut()
        .chain(&mut report.suppressed)
        .for_each(|finding| finding.jobs = vec![entry.id.clone()]);
    report
        .warnings
        .retain(|note| note.code != NoteCode::ProgramFailed);
    report.warnings.iter_mut().for_each(|note| {
        (note.message, note.ranks) = (format!("{}: {}", entry.id, note.sentence()), Vec::new())
    });
    Ok(Report {
        jobs: Some(vec![job]),
        ranks: Vec::new(),
        gaps: Vec::new(),
        aftermath: Vec::new(),
        advice: Vec::new(),
        next: None,
        ..report
    })
}

pub(super) fn merge_findings(into: &mut Vec<Finding>, more: Vec<Finding>) {
    for finding in more {
        let Some(known) = into.iter_mut().find(|known| known.is_same_bug(&finding)) else {
            into.push(finding);
            continue;
        };
        known.count = known.count.saturating_add(finding.count);
        known.known &= finding.known;
        extend_unique(&mut known.ranks, finding.ranks);
        extend_unique(&mut known.evidence, finding.evidence);
        extend_unique(&mut known.jobs, finding.jobs);
        for site in finding.sites {
            match known
                .sites
                .iter_mut()
                .find(|known| known.source == site.source)
            {
                Some(known) => known.count = known.count.saturating_add(site.count),
                None => known.sites.push(site),
            }
        }
    }
}

/// A shard that is given twice counts once. Another try of it is other evidence.
fn is_repeated_shard(report: &Report, all: &Report) -> bool {
    let when = |job: &Job| {
        job.run
            .as_ref()
            .map(|run| (run.started.clone(), run.seconds))
    };
    let is_there = |job: &Job| {
        all.jobs().iter().any(|known| {
            known.id == job.id && known.verdict == job.verdict && when(known) == when(job)
        })
    };
    !report.shards.is_empty()
        && report.shards.iter().all(|shard| all.shards.contains(shard))
        && report.jobs().iter().all(is_there)
}

/// One bug is one finding, however many reports have it.
pub(super) fn merge(reports: Vec<Report>) -> Report {
    let mut reports = reports.into_iter();
    let mut all = reports.next().unwrap_or_else(Report::empty);
    for report in reports {
        if is_repeated_shard(&report, &all) {
            continue;
        }
        // A rule is unused only if every report that ran anything says so.
        let ran = |report: &Report| {
            report.jobs.is_none() || report.jobs().iter().any(|job| job.run.is_some())
        };
        if !ran(&all) {
            all.unused_suppressions
                .clone_from(&report.unused_suppressions);
        } else if ran(&report) {
            all.unused_suppressions
                .retain(|rule| report.unused_suppressions.contains(rule));
        }
        extend_unique(&mut all.expired_suppressions, report.expired_suppressions);
        merge_findings(&mut all.findings, report.findings);
        merge_findings(&mut all.suppressed, report.suppressed);
        merge_findings(&mut all.gone, report.gone);
        extend_unique(&mut all.gaps, report.gaps);
        extend_unique(&mut all.warnings, report.warnings);
        extend_unique(&mut all.advice, report.advice);
        extend_unique(&mut all.shards, report.shards);
        report
            .aftermath
            .into_iter()
            .for_each(|aside| aside.add_to(&mut all.aftermath));
        report
            .harmless
            .into_iter()
            .for_each(|aside| aside.add_to(&mut all.harmless));
        all.snapshots.extend(report.snapshots);
        all.ranks.extend(report.ranks);
        all.not_rechecked.extend(report.not_rechecked);
        all.total_errors = all
            .total_errors
            .into_iter()
            .chain(report.total_errors)
            .reduce(u64::saturating_add);
        all.unprinted_errors = all.unprinted_errors.saturating_add(report.unprinted_errors);
        if let Some(jobs) = report.jobs {
            all.jobs.get_or_insert_default().extend(jobs);
        } else {
            all.coverage = format!("{}; {}", all.coverage, report.coverage);
        }
        all.environment = all.environment.or(report.environment);
        all.next = all.next.or(report.next);
    }
    // What one shard did not see, another may have.
    let (seen, mut unseen) = (
        [all.findings.clone(), all.gone.clone()].concat(),
        Vec::new(),
    );
    merge_findings(&mut unseen, std::mem::take(&mut all.not_rechecked));
    all.not_rechecked = unseen
        .into_iter()
        .filter(|old| !seen.iter().any(|finding| finding.is_same_bug(old)))
        .collect();
    all.gone
        .retain(|old| !all.findings.iter().any(|finding| finding.is_same_bug(old)));
    all
}

/// How a job bears on the night, once the baseline has said which findings are new.
pub(super) fn state_of(job: &Job, report: &Report, some_checked: bool) -> JobState {
    let own = |known: bool| {
        report
            .findings
            .iter()
            .any(|finding| finding.known == known && finding.jobs.contains(&job.id))
    };
    match job {
        _ if own(false) => JobState::NewFault,
        Job { run: Some(run), .. } if run.timed_out => JobState::TimedOut,
        Job {
            failed: true,
            failed_after_fault: false,
            ..
        } => JobState::Failed,
        Job {
            no_gpu_work: true, ..
        } if some_checked && !own(true) => JobState::Skipped,
        Job {
            reason: Some(_), ..
        } => JobState::Unchecked,
        _ if own(true) => JobState::KnownFault,
        _ => JobState::Passed,
    }
}

pub(super) fn judge_jobs(report: &mut Report) {
    let mut jobs = report.jobs.take().unwrap_or_default();
    let checked = jobs
        .iter()
        .filter(|job| job.checked && job.reason.is_none())
        .count();
    let some_checked = jobs.iter().any(|job| job.checked);
    report
        .gaps
        .retain(|gap| !matches!(gap.code, NoteCode::JobUnchecked | NoteCode::MissingShard));
    for job in &mut jobs {
        job.state = state_of(job, report, some_checked);
        if let Some(reason) = job
            .reason
            .as_ref()
            .filter(|_| job.state != JobState::Skipped)
        {
            report.gaps.push(Note::new(
                NoteCode::JobUnchecked,
                format!("{}: {reason}", job.id),
            ));
        }
    }
    let skipped = jobs
        .iter()
        .filter(|job| job.state == JobState::Skipped)
        .count();
    report.coverage = format!("{checked} of {}", text::count(jobs.len(), "job"));
    if skipped > 0 {
        report.coverage += &format!(" ({skipped} skipped, with no CUDA call)");
    }
    report.jobs = Some(jobs);
}

pub(super) fn note_missing_shards(report: &mut Report) {
    let splits: std::collections::BTreeSet<_> = report
        .shards
        .iter()
        .map(|shard| (shard.file.clone(), shard.count))
        .collect();
    for (file, count) in splits {
        let missing = (1..=count).filter(|index| {
            !report.shards.contains(&Shard {
                index: *index,
                count,
                file: file.clone(),
                batch: None,
            })
        });
        let of = file
            .as_ref()
            .map(|file| format!(" of {file}"))
            .unwrap_or_default();
        let missing: Vec<String> = missing
            .take(20)
            .map(|index| format!("{index}/{count}"))
            .collect();
        if !missing.is_empty() {
            let note = Note::new(
                NoteCode::MissingShard,
                format!(
                    "missing shard {}{of}: those jobs are not checked",
                    text::and_list(&missing)
                ),
            );
            report
                .gaps
                .push(note.with_fix("Give `cutriage report` the folder of every shard."));
        }
    }
    report.decide();
}
