//! The workers of a running cluster, each of which had a sanitizer of its own.

use super::folder::{RunFolder, Start};
use crate::base::text;
use crate::model::{Finding, NoteCode};
use crate::python::notes;
use crate::python::notes::HookEvent;

const MOST_NAMED: usize = 3;

/// A cluster starts workers for any kind of work, so one that never used the GPU is no part of the job.
pub fn is_idle(start: &Start) -> bool {
    let status = &start.status;
    let says_so = start
        .gaps
        .iter()
        .any(|gap| gap.code == NoteCode::NoCudaCall);
    status.place.is_worker
        && says_so
        && status.injected
        && status.escaped.is_empty()
        && !start.result.has_findings
}

/// Whether this is a driver that has workers, and so may have only handed the GPU work out.
pub fn is_a_driver(start: &Start, has_workers: bool) -> bool {
    has_workers && start.status.injected && !start.status.place.is_worker
}

/// Whether this is a worker that ended as its cluster ends one, which is with a signal.
pub fn was_dismissed(start: &Start) -> bool {
    start.status.place.is_worker
        && matches!(
            start.status.signal,
            None | Some(libc::SIGTERM | libc::SIGKILL)
        )
}

/// Names the actor or task, and the node, of a finding that a worker had first.
pub fn name_in(finding: &mut Finding, run: &RunFolder) {
    let first = finding.ranks.first();
    let start = run.starts.iter().find(|start| Some(&start.rank) == first);
    if let Some(start) = start
        && start.status.place.is_worker
    {
        finding.worker = Some(format!("{} on {}", work_of(start), start.status.host));
    }
}

/// An actor has a worker to itself, but one worker may run several tasks, of which the latest are the likeliest.
fn work_of(start: &Start) -> String {
    let mut work = Vec::new();
    for note in notes::read(&start.folder).into_iter().rev() {
        if note.event == HookEvent::Work && !work.contains(&note.detail) {
            work.push(text::printable(&note.detail).into_owned());
        }
    }
    if work.len() > MOST_NAMED {
        work.truncate(MOST_NAMED);
        work.push("an earlier task".into());
    }
    if work.is_empty() {
        "a worker".into()
    } else {
        work.join(" or ")
    }
}
