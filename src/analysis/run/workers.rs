//! The workers of a running cluster, each of which had a sanitizer of its own.

use super::folder::{RunFolder, Start};
use crate::model::{NoteCode, Report};
use crate::python::notes::{self, HookEvent};
use crate::text;

const MOST_NAMED: usize = 3;

/// A cluster starts workers for any kind of work, and its driver may only hand that work out.
/// So as long as one process used the GPU, those that never did leave nothing unchecked.
pub fn excuse_idle_processes(run: &mut RunFolder) {
    run.starts
        .retain(|start| !(start.status.place.is_worker && never_used_the_gpu(start)));
    if !run.starts.iter().any(|start| start.status.place.is_worker) {
        return;
    }
    for start in &mut run.starts {
        if start.status.injected && !start.status.place.is_worker {
            start.gaps.retain(|gap| gap.code != NoteCode::NoCudaCall);
        }
    }
}

fn never_used_the_gpu(start: &Start) -> bool {
    let status = &start.status;
    let says_so = start
        .gaps
        .iter()
        .any(|gap| gap.code == NoteCode::NoCudaCall);
    says_so && status.injected && status.escaped.is_empty() && !start.result.has_findings
}

/// Whether this is a worker that ended as its cluster ends one, which is with a signal.
pub fn was_dismissed(start: &Start) -> bool {
    start.status.place.is_worker
        && matches!(
            start.status.signal,
            None | Some(libc::SIGTERM | libc::SIGKILL)
        )
}

/// Names the actor or task, and the node, of each finding that a worker had first.
pub fn name_in_findings(run: &RunFolder, report: &mut Report) {
    for finding in report.finding_lists().into_iter().flatten() {
        let first = finding.ranks.first();
        let start = run.starts.iter().find(|start| Some(&start.rank) == first);
        if let Some(start) = start
            && start.status.place.is_worker
        {
            finding.worker = Some(format!("{} on {}", work_of(start), start.status.host));
        }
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
