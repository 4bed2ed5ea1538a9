//! Gathering what is known of each rank: from the wrappers' samples, or from files that the user had.

use super::analysers::{RasWarning, TracedCollective};
use super::collectives::SavedCollectives;
use super::diagnose::diagnose;
use super::recorder::WatchdogLine;
use super::sample::{ProcessSample, RankSample, SamplePurpose};
use super::seen::{SeenJob, SeenRank};
use super::waits::calls_agree;
use super::{analysers, recorder, wording};
use crate::model::{Hang, HangGroup, HangKind, MOST_RANKS, Observed};
use crate::rundir;
use crate::rundir::Status;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

/// What the rest of a report knows about the ranks.
#[derive(Default)]
pub struct JobContext {
    has_fault: bool,
    faulted: BTreeSet<u32>,
    kernels: BTreeMap<u32, String>,
}

impl JobContext {
    pub fn of(observed: &Observed) -> JobContext {
        let mut context = JobContext::default();
        for finding in observed.all_findings() {
            if finding.record.kind.kills_context() {
                context.has_fault = true;
                context.faulted.extend(&finding.ranks);
            }
        }
        for snapshot in &observed.snapshots {
            if let Some(kernel) = &snapshot.kernel {
                let rank = snapshot.rank.unwrap_or(0);
                context.kernels.entry(rank).or_insert(kernel.clone());
            }
        }
        context
    }
}

/// The latest start of one rank, or of one process tree.
struct LatestStart {
    folder: PathBuf,
    status: Status,
}

fn latest_starts(run_folders: &[&Path]) -> Vec<LatestStart> {
    let mut by_rank = BTreeMap::new();
    let mut trees = Vec::new();
    for run_folder in run_folders {
        // A restart's folder is listed after the one that it replaces.
        for folder in rundir::list(&run_folder.join(rundir::RANKS)) {
            let Ok(status) = rundir::read_json::<Status>(&folder.join(rundir::STATUS)) else {
                continue;
            };
            match status.place.rank {
                Some(rank) => drop(by_rank.insert(rank, LatestStart { folder, status })),
                None => trees.push(LatestStart { folder, status }),
            }
        }
    }
    let mut starts: Vec<LatestStart> = by_rank.into_values().collect();
    starts.append(&mut trees);
    starts
}

/// Nothing if no rank gave a stack.
pub fn from_samples(
    run_folders: &[&Path],
    purpose: SamplePurpose,
    context: &JobContext,
) -> Option<Hang> {
    let mut job = SeenJob::default();
    let mut uses_gpu = false;
    let mut next_number = 0;
    let starts = latest_starts(run_folders);
    // A wrapper around several ranks has a number that means something else, such as a node.
    let mut samples = Vec::new();
    for start in &starts {
        let path = start.folder.join(purpose.answer_file());
        samples.push(rundir::read_json::<RankSample>(&path).ok());
    }
    let has_own_rank = |sample: &RankSample| {
        sample
            .processes
            .iter()
            .any(|process| process.rank.is_some())
    };
    let wrappers_are_ranks = !samples.iter().flatten().any(has_own_rank);
    for (start, sample) in starts.iter().zip(samples) {
        let number = start.status.place.rank.unwrap_or(next_number);
        next_number = number.saturating_add(1);
        uses_gpu |= sample.as_ref().is_some_and(|sample| sample.uses_gpu);
        if wrappers_are_ranks {
            let world_size = start.status.place.world_size.unwrap_or(0);
            job.world_size = job.world_size.max(world_size).max(next_number);
            add_wrapped_rank(&mut job, number, &start.status, sample, context);
        } else if let Some(sample) = sample {
            add_ranks_of_tree(&mut job, sample);
        }
    }
    job.world_size = job.world_size.min(MOST_RANKS);
    if job.ranks.values().all(|seen| seen.sample.stack.is_empty()) {
        return None;
    }
    Some(Hang {
        uses_gpu: Some(uses_gpu),
        ..diagnose(&job)
    })
}

fn has_answered(process: &ProcessSample) -> bool {
    !process.stack.is_empty() || process.history.is_some()
}

fn add_wrapped_rank(
    job: &mut SeenJob,
    number: u32,
    status: &Status,
    sample: Option<RankSample>,
    context: &JobContext,
) {
    let mut seen = SeenRank {
        faulted: context.faulted.contains(&number),
        kernel: context.kernels.get(&number).cloned(),
        ..SeenRank::default()
    };
    if let Some(sample) = sample {
        seen.printed = sample.printed;
        seen.sample = sample.processes.into_iter().next().unwrap_or_default();
    }
    // An exit once the ending had begun is its result, and not its cause.
    if !has_answered(&seen.sample) && status.exited_before_ending {
        seen.exit_code = status.exit_code;
    }
    if has_answered(&seen.sample) || seen.has_ended() {
        job.ranks.insert(number, seen);
    }
}

fn add_ranks_of_tree(job: &mut SeenJob, sample: RankSample) {
    for process in sample.processes {
        let Some(rank) = process.rank else {
            continue;
        };
        let world_size = process.world_size.unwrap_or(0).max(rank.saturating_add(1));
        job.world_size = job.world_size.max(world_size);
        if has_answered(&process) {
            let seen = SeenRank {
                sample: process,
                printed: sample.printed,
                ..SeenRank::default()
            };
            job.ranks.insert(rank, seen);
        }
    }
}

/// Nothing if they cover only one rank, or show no waiting.
pub fn from_dumps(dumps: &[SavedCollectives]) -> Option<Hang> {
    let job = saved_job(dumps, None)?;
    (job.ranks.len() > 1).then(|| diagnose(&job))
}

/// What a log's lines show. The first account that names a suspect is taken, or else the first of all.
pub fn from_log(
    lines: &[WatchdogLine],
    traced: &[TracedCollective],
    ras: Option<&RasWarning>,
    context: &JobContext,
) -> Option<Hang> {
    if context.has_fault {
        return None;
    }
    let accounts = [
        analysers::from_trace(traced),
        from_watchdog(lines, None, context),
        ras.and_then(analysers::from_ras),
    ];
    accounts
        .into_iter()
        .flatten()
        .min_by_key(|hang| hang.suspects.is_empty())
}

/// Nothing if a fault is known, since the time-outs are then only its aftermath.
pub fn from_watchdog(
    lines: &[WatchdogLine],
    world_size: Option<u32>,
    context: &JobContext,
) -> Option<Hang> {
    if context.has_fault {
        return None;
    }
    let histories = recorder::watchdog_histories(lines);
    // Of these ranks it is known only that they timed out.
    let mut timed_out: BTreeSet<u32> = lines.iter().map(|line| line.rank).collect();
    for history in &histories {
        timed_out.remove(&history.rank);
    }
    let mut hang = match saved_job(&histories, world_size) {
        Some(mut job) => {
            job.may_have_more_ranks = world_size.is_none();
            diagnose(&job)
        }
        None if timed_out.is_empty() => return None,
        None => Hang::default(),
    };
    if !timed_out.is_empty() {
        add_time_outs(&mut hang, timed_out, lines, world_size);
    }
    Some(hang)
}

/// A rank that is missing says nothing, but neither does one that its launcher ended first, so none is accused.
fn add_time_outs(
    hang: &mut Hang,
    timed_out: BTreeSet<u32>,
    lines: &[WatchdogLine],
    world_size: Option<u32>,
) {
    let heard: BTreeSet<u32> = lines.iter().map(|line| line.rank).collect();
    let highest = heard.last().copied().unwrap_or(0);
    let world_size = world_size.unwrap_or(0).max(highest).min(MOST_RANKS);
    hang.unknown = (0..world_size)
        .filter(|rank| !heard.contains(rank))
        .collect();
    hang.odd_ones_out.retain(|rank| !timed_out.contains(rank));
    let group = HangGroup {
        ranks: timed_out.into_iter().collect(),
        waits_in: Some("collective".into()),
        ..HangGroup::default()
    };
    if hang.suspects.is_empty() && hang.kind != HangKind::Tie {
        hang.kind = HangKind::Unexplained;
        hang.summary = wording::timed_out(&group.ranks);
    }
    hang.groups.push(group);
}

/// Nothing if no rank waits.
fn saved_job(reports: &[SavedCollectives], world_size: Option<u32>) -> Option<SeenJob> {
    let mut job = SeenJob {
        world_size: world_size.unwrap_or(0),
        ..SeenJob::default()
    };
    for report in reports {
        let sample = ProcessSample {
            stack: report.stack.clone(),
            history: Some(report.history.clone()),
            ..ProcessSample::default()
        };
        let seen = SeenRank {
            sample,
            ..SeenRank::default()
        };
        job.ranks.entry(report.rank).or_insert(seen);
        let at_least = report
            .world_size
            .unwrap_or(0)
            .max(report.rank.saturating_add(1));
        job.world_size = job.world_size.max(at_least).min(MOST_RANKS);
    }
    let anyone_waits = |job: &SeenJob| job.ranks.values().any(|seen| seen.unfinished().is_some());
    if !anyone_waits(&job) {
        reopen_calls_that_cannot_have_finished(&mut job);
    }
    for seen in job.ranks.values_mut() {
        // That stack is of a call that has finished after all.
        let history = seen.sample.history.as_ref();
        if seen.unfinished().is_none() && history.is_some_and(|it| it.launching.is_some()) {
            seen.sample.stack.clear();
        }
    }
    anyone_waits(&job).then_some(job)
}

/// gloo retires a call that timed out just like one that finished, and one dump cannot tell whether a
/// `LaunchingCall` is stuck. A last call that some member never made, or made differently, cannot have finished.
fn reopen_calls_that_cannot_have_finished(job: &mut SeenJob) {
    let mut last_calls: BTreeMap<Option<String>, Vec<_>> = BTreeMap::new();
    for seen in job.ranks.values() {
        for group in seen
            .sample
            .history
            .iter()
            .flat_map(|history| &history.groups)
        {
            let calls = last_calls.entry(group.name.clone()).or_default();
            calls.extend(group.finished.last().cloned());
        }
    }
    for history in job
        .ranks
        .values_mut()
        .flat_map(|seen| &mut seen.sample.history)
    {
        let launching = history.launching_call().cloned();
        for group in &mut history.groups {
            let Some(own) = group.finished.last() else {
                continue;
            };
            let calls = &last_calls[&group.name];
            let is_latest = calls.iter().all(|call| call.number <= own.number);
            let everyone_made_it = calls
                .iter()
                .all(|call| call.number == own.number && calls_agree(call, own));
            let is_in_doubt =
                own.backend.as_deref() == Some("gloo") || launching.as_ref() == Some(own);
            if is_in_doubt && is_latest && !everyone_made_it {
                group.unfinished = group.finished.pop();
            }
        }
    }
}
