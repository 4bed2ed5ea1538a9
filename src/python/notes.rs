//! What the hook has noted in a rank's folder: a line of `PID<tab>EVENT<tab>DETAIL` for each event.

use crate::rundir;
use clap::ValueEnum;
use std::collections::HashMap;
use std::path::Path;

/// All that the hook and the probe can tell us. A line has the name in kebab case.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum HookEvent {
    /// The process has loaded the hook.
    Loaded,
    /// A part of the hook or the probe raised an exception. The detail is `PART: ERROR`.
    Failed,
    /// The process has joined a running cluster, which the detail names.
    Joined,
    /// It has left that cluster, and has noted each worker that had no sanitizer.
    Covered,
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
    /// The process keeps the user's files safe from this rerun.
    Keeping,
    /// It stopped a change that could not have been undone. The detail is `PATH: REASON`.
    NotKept,
    /// Under `isolate`: the detail is something that the job uses, as profiles/switches.toml words it.
    Uses,
    /// The probe has started, and waits for PyTorch to be imported.
    ProbeWaiting,
    /// The detail of these two is PyTorch's version.
    ProbeAttached,
    ProbeOldTorch,
    /// The probe sleeps until the number of optimizer steps in the detail.
    ProbeAsleep,
    /// The detail says why the probe as a whole could not start.
    ProbeFailed,
    /// The detail names an operation that the probe could not record or check, and why.
    ProbeSkipped,
    /// The detail is the exception that ended the process.
    Uncaught,
    /// The detail is the number of an operation whose error led to that exception.
    UncaughtOperation,
    /// The detail is a child's pid, and the signal that killed it.
    ChildKilled,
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
    let bytes = rundir::read(&rank_folder.join(rundir::PYTHON_NOTES)).unwrap_or_default();
    let text = String::from_utf8_lossy(&bytes);
    text.lines().filter_map(parse).collect()
}

fn parse(line: &str) -> Option<HookNote> {
    let mut fields = line.splitn(3, '\t');
    let pid = fields.next()?.parse().ok()?;
    let event = HookEvent::from_str(fields.next()?, false).ok()?;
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

#[cfg(test)]
#[test]
fn python_sends_exactly_the_events_that_are_listed_here() {
    let call = regex::Regex::new(r#"\bnote\(\s*"([^"]*)""#).unwrap();
    let mut sent = std::collections::BTreeSet::new();
    for entry in crate::python::FILES
        .dirs()
        .flat_map(|package| package.files())
        .chain(crate::python::FILES.files())
    {
        if entry
            .path()
            .extension()
            .is_some_and(|ending| ending == "py")
        {
            sent.extend(
                call.captures_iter(entry.contents_utf8().unwrap())
                    .map(|found| found[1].to_owned()),
            );
        }
    }
    let name = |event: &HookEvent| event.to_possible_value().unwrap().get_name().to_owned();
    assert_eq!(sent, HookEvent::value_variants().iter().map(name).collect());
}
