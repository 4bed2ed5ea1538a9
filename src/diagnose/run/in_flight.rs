//! The step and the samples that a job was working on when it failed.

use super::folder::{RunFolder, Start};
use crate::ingest::steps::ProcessSteps;
use crate::model::{InFlight, Observed};
use crate::python::notes::{self, HookEvent};
use crate::rundir;
use std::collections::{BTreeMap, HashMap};

/// Call it only for a job that did not end well.
pub fn find(run: &RunFolder, observed: &Observed) -> Option<InFlight> {
    let root_cause = observed.findings.first();
    // A job goes on after a race, so where it ended says nothing of when that was.
    if root_cause.is_some_and(|finding| !finding.record.kind.kills_context()) {
        return None;
    }
    let failed_rank = match (root_cause, &observed.exception, &observed.hang) {
        (Some(finding), ..) => finding.ranks.first().copied(),
        (_, _, Some(hang)) => hang.suspects.first().copied(),
        (_, Some(exception), _) => exception.rank,
        _ => None,
    };
    let mut by_rank = BTreeMap::new();
    for start in starts_of_failed_try(run) {
        by_rank.extend(last_processes(run, start));
    }
    let has_one_rank = run.world_size().unwrap_or(1) == 1 && run.inner_ranks.is_empty();
    let Some(rank) = failed_rank.or(has_one_rank.then_some(0)) else {
        return Some(InFlight {
            step: by_rank.values().map(|process| process.finished).min()?,
            ..InFlight::default()
        });
    };
    let process = by_rank.get(&rank)?;
    Some(InFlight {
        step: process.finished,
        rank: Some(rank),
        samples: process.samples_in_flight(),
    })
}

/// Of a job that its launcher restarted, the try that had the root cause, or else the last.
fn starts_of_failed_try(run: &RunFolder) -> impl Iterator<Item = &Start> {
    let faulted = run.starts.iter().find(|start| start.result.ended_context);
    let last = run.statuses().map(|status| status.place.restart).max();
    let restart = faulted.map(|start| start.status.place.restart).or(last);
    let starts = run.starts.iter();
    starts.filter(move |start| Some(start.status.place.restart) == restart)
}

/// For each rank in a start's folder, the process that left a core dump, or else the last to have begun.
fn last_processes(run: &RunFolder, start: &Start) -> BTreeMap<u32, ProcessSteps> {
    let mut processes = ProcessSteps::all_in(&start.folder);
    if processes.is_empty() {
        return BTreeMap::new();
    }
    let mut begun = HashMap::new();
    let mut noted_ranks = HashMap::new();
    for (order, note) in notes::read(&start.folder).into_iter().enumerate() {
        begun.entry(note.pid).or_insert(order);
        let number = note.detail.split(' ').next().unwrap_or_default();
        if let (HookEvent::Rank, Ok(rank)) = (note.event, number.parse::<u32>()) {
            noted_ranks.insert(note.pid, rank);
        }
    }
    let dumped = rundir::dumped_pids(&start.folder);
    processes.sort_by_key(|process| (dumped.contains(&process.pid), begun.get(&process.pid)));
    let mut by_rank = BTreeMap::new();
    for process in processes {
        if run.inner_ranks.is_empty() {
            by_rank.insert(start.rank, process);
        } else if let Some(rank) = noted_ranks.get(&process.pid) {
            by_rank.insert(*rank, process);
        }
    }
    by_rank
}
