//! What the hook has noted in a rank's folder: a line of `PID<tab>EVENT<tab>DETAIL` for each event.

use crate::rundir;
use std::collections::HashMap;
use std::path::Path;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HookEvent {
    /// The process has joined a running cluster, which the detail names.
    JoinedCluster,
    /// It has left that cluster, and has noted each worker that had no sanitizer.
    CoveredCluster,
    /// The detail names something that did the job's work with no sanitizer.
    Unreached,
    /// The process is a worker, and the detail names an actor or task that it runs.
    Work,
    /// The detail is the process's rank, and `injected` or `bare`.
    Rank,
    /// A rank died of an exception that no GPU fault brings about, which the detail names.
    Raised,
    /// The process has made PyTorch's default process group.
    ProcessGroup,
    /// The hook has turned a memory pool on, for the reason in the detail.
    Pooled,
    /// The job has asked PyTorch how much memory it uses.
    ReadMemoryStatistics,
    Other,
}

#[derive(Debug, PartialEq)]
pub struct HookNote {
    pub pid: u32,
    pub event: HookEvent,
    pub detail: String,
}

/// A process's place in PyTorch's default process group.
#[derive(Clone, Debug, PartialEq)]
pub struct GroupMembership {
    pub rank: u32,
    pub world_size: u32,
    /// The abstract socket on which it gives its flight recorder.
    pub recorder: String,
}

pub fn read(rank_folder: &Path) -> Vec<HookNote> {
    let bytes = std::fs::read(rank_folder.join(rundir::PYTHON_NOTES)).unwrap_or_default();
    let text = String::from_utf8_lossy(&bytes);
    text.lines().filter_map(parse).collect()
}

fn parse(line: &str) -> Option<HookNote> {
    let mut fields = line.splitn(3, '\t');
    let pid = fields.next()?.parse().ok()?;
    let event = match fields.next()? {
        "joined" => HookEvent::JoinedCluster,
        "covered" => HookEvent::CoveredCluster,
        "unreached" => HookEvent::Unreached,
        "work" => HookEvent::Work,
        "rank" => HookEvent::Rank,
        "raised" => HookEvent::Raised,
        "process-group" => HookEvent::ProcessGroup,
        "pooled" => HookEvent::Pooled,
        "read-memory-statistics" => HookEvent::ReadMemoryStatistics,
        _ => HookEvent::Other,
    };
    let detail = fields.next()?.to_owned();
    Some(HookNote { pid, event, detail })
}

/// By pid. A process that has made the group anew has its latest place.
pub fn group_memberships(rank_folder: &Path) -> HashMap<u32, GroupMembership> {
    let mut memberships = HashMap::new();
    for note in read(rank_folder) {
        if note.event == HookEvent::ProcessGroup
            && let Some(membership) = parse_membership(&note.detail)
        {
            memberships.insert(note.pid, membership);
        }
    }
    memberships
}

fn parse_membership(detail: &str) -> Option<GroupMembership> {
    let mut words = detail.split(' ');
    Some(GroupMembership {
        rank: words.next()?.parse().ok()?,
        world_size: words.next()?.parse().ok()?,
        recorder: words.next()?.to_owned(),
    })
}
