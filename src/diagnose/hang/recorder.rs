//! What PyTorch says of a rank's collectives: in its flight recorder, or in the lines of NCCL's watchdog.

use super::collectives;
use super::collectives::{
    CollectiveHistory, DEFAULT_GROUP, GroupHistory, LaunchingCall, SavedCollectives,
};
use crate::model::{Collective, Frame};
use serde::Deserialize;
use std::collections::BTreeMap;

/// Enough to compare with the call of a peer that is some way behind.
const FINISHED_KEPT: usize = 8;
/// The usual pause is taken from this many of the last calls.
const CALLS_TIMED: usize = 500;
const NANOSECONDS: f64 = 1e9;

/// The recorder's own layout, in its JSON and in its pickle.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct RecorderTrace {
    pub entries: Vec<RecorderEntry>,
    pg_config: BTreeMap<String, RecordedGroup>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct RecordedGroup {
    /// A JSON list, in a string.
    ranks: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct RecorderEntry {
    /// Its name and its description. `pg_id` differs from rank to rank.
    process_group: Vec<String>,
    #[serde(alias = "seq_id")]
    collective_seq_id: u64,
    /// Such as `nccl:all_reduce` or `nccl:send 0->1`.
    profiling_name: String,
    input_sizes: Vec<Vec<u64>>,
    input_dtypes: Vec<String>,
    is_p2p: bool,
    state: RecordedState,
    retired: bool,
    time_created_ns: u64,
    /// Only a pickle has them.
    pub frames: serde_json::Value,
}

#[derive(Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum RecordedState {
    Completed,
    #[default]
    #[serde(other)]
    NotCompleted,
}

/// The default group has no name of ours.
fn group_name(pytorchs_name: &str) -> Option<String> {
    if pytorchs_name == DEFAULT_GROUP {
        None
    } else {
        Some(pytorchs_name.to_owned())
    }
}

impl RecorderEntry {
    /// gloo only ever retires an entry, while NCCL's is completed some time before it is retired.
    pub fn is_unfinished(&self) -> bool {
        !self.retired && self.state != RecordedState::Completed
    }

    fn waited_seconds(&self, now: Option<f64>) -> Option<f64> {
        Some(now? - self.time_created_ns as f64 / NANOSECONDS)
    }

    fn elements(&self) -> Option<u64> {
        if self.input_sizes.is_empty() {
            return None;
        }
        let mut total: u64 = 0;
        for shape in &self.input_sizes {
            let mut elements: u64 = 1;
            for size in shape {
                elements = elements.checked_mul(*size)?;
            }
            total = total.checked_add(elements)?;
        }
        Some(total)
    }

    fn to_collective(&self) -> Collective {
        let mut call = Collective {
            number: self.collective_seq_id,
            group: self.process_group.first().and_then(|name| group_name(name)),
            elements: self.elements(),
            dtype: self
                .input_dtypes
                .first()
                .map(|name| collectives::dtype_name(name)),
            ..Collective::default()
        };
        if let Some((backend, operation)) = self.profiling_name.split_once(':') {
            let name = operation.split(' ').next().unwrap_or(operation);
            call.name = Some(collectives::collective_name(name));
            call.backend = Some(backend.to_owned());
        }
        call
    }
}

impl RecorderTrace {
    /// The members of each group that the trace itself lists, by PyTorch's name. gloo lists none.
    pub fn members(&self) -> BTreeMap<String, Vec<u32>> {
        let mut members = BTreeMap::new();
        for (name, group) in &self.pg_config {
            if let Ok(ranks) = serde_json::from_str(&group.ranks) {
                members.insert(name.clone(), ranks);
            }
        }
        members
    }
}

/// Puts the entries of several recorders in one order.
pub fn sort_by_time(entries: &mut [RecorderEntry]) {
    entries.sort_by_key(|entry| entry.time_created_ns);
}

/// The entry of a `LaunchingCall`. A launch that blocks lets no other follow, so where several entries look
/// like that, it is the watchdog that is late or turned off.
pub fn launching(entries: &[RecorderEntry]) -> Option<&RecorderEntry> {
    let mut unretired = entries
        .iter()
        .filter(|entry| !entry.retired && entry.state == RecordedState::Completed);
    let only = unretired.next()?;
    unretired.next().is_none().then_some(only)
}

/// Sums up a rank's entries. `now` is in seconds since 1970, on the rank's own machine.
pub fn history(
    entries: &[RecorderEntry],
    members: &BTreeMap<String, Vec<u32>>,
    now: Option<f64>,
) -> CollectiveHistory {
    let mut history = CollectiveHistory {
        usual_pause_seconds: usual_pause(entries),
        launching: launching(entries).map(|entry| {
            Box::new(LaunchingCall {
                call: entry.to_collective(),
                waited_seconds: entry.waited_seconds(now),
            })
        }),
        ..CollectiveHistory::default()
    };
    let mut groups: BTreeMap<Option<String>, GroupHistory> = BTreeMap::new();
    for entry in entries {
        let call = entry.to_collective();
        if entry.is_p2p
            || call
                .name
                .as_deref()
                .is_some_and(collectives::is_point_to_point)
        {
            if entry.is_unfinished() && history.point_to_point.is_none() {
                history.point_to_point = call.name;
            }
            continue;
        }
        let group = groups.entry(call.group.clone()).or_default();
        group.last_called = group.last_called.max(call.number);
        if !entry.is_unfinished() {
            if group.finished.len() == FINISHED_KEPT {
                group.finished.remove(0);
            }
            group.finished.push(call);
        } else if group.unfinished.is_none() {
            group.unfinished = Some(call);
            history.waited_seconds = history.waited_seconds.or(entry.waited_seconds(now));
        }
    }
    for (name, mut group) in groups {
        if let Some(name) = &name {
            group.members = members.get(name).cloned().unwrap_or_default();
        }
        group.name = name;
        history.groups.push(group);
    }
    history
}

/// The second-longest pause, since the longest may be the job's start.
fn usual_pause(entries: &[RecorderEntry]) -> f64 {
    let recent = &entries[entries.len().saturating_sub(CALLS_TIMED)..];
    let mut pauses = Vec::new();
    for pair in recent.windows(2) {
        let earlier = pair[0].time_created_ns;
        pauses.push(pair[1].time_created_ns.saturating_sub(earlier));
    }
    pauses.sort_unstable();
    pauses.pop();
    pauses.pop().unwrap_or(0) as f64 / NANOSECONDS
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum WatchdogGroup {
    Default,
    /// Every member has the same name for it.
    Named(String),
    /// The line does not say. Ranks whose number in the group is this far below their own may share one.
    Unstated {
        offset: u32,
    },
}

/// One line of the watchdog's. No line has every field.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct WatchdogLine {
    pub rank: u32,
    pub group: WatchdogGroup,
    /// The number of the collective that timed out, or that the rank had not finished.
    pub waiting_in: Option<u64>,
    pub name: Option<String>,
    pub elements: Option<u64>,
    pub last_called: Option<u64>,
    /// Where the collective was called, if the lines below say. Innermost first.
    pub stack: Vec<Frame>,
}

impl WatchdogLine {
    pub fn timed_out(rank: u32, group: WatchdogGroup) -> WatchdogLine {
        WatchdogLine {
            rank,
            group,
            waiting_in: None,
            name: None,
            elements: None,
            last_called: None,
            stack: Vec::new(),
        }
    }

    /// Whether it says how far its rank had got. nccl2's line and a dump signal say only that the rank timed out.
    pub fn has_numbers(&self) -> bool {
        self.waiting_in.is_some() || self.last_called.is_some()
    }

    fn is_about_the_same_call(&self, other: &WatchdogLine) -> bool {
        self.waiting_in.is_some() && self.waiting_in == other.waiting_in
    }

    fn group_name(&self) -> Option<String> {
        match &self.group {
            WatchdogGroup::Default | WatchdogGroup::Unstated { offset: 0 } => None,
            WatchdogGroup::Named(name) => Some(name.clone()),
            WatchdogGroup::Unstated { offset } => Some(format!("from rank {offset}")),
        }
    }
}

pub fn watchdog_histories(lines: &[WatchdogLine]) -> Vec<SavedCollectives> {
    let mut lines_of: BTreeMap<u32, Vec<&WatchdogLine>> = BTreeMap::new();
    for line in lines.iter().filter(|line| line.has_numbers()) {
        lines_of.entry(line.rank).or_default().push(line);
    }
    let mut ranks = Vec::new();
    for (rank, lines) in lines_of {
        let with_stack = lines.iter().find(|line| !line.stack.is_empty());
        ranks.push(SavedCollectives {
            stack: with_stack
                .map(|line| line.stack.clone())
                .unwrap_or_default(),
            rank,
            history: watchdog_history(&lines),
            ..SavedCollectives::default()
        });
    }
    ranks
}

fn watchdog_history(lines: &[&WatchdogLine]) -> CollectiveHistory {
    let mut groups: BTreeMap<Option<String>, GroupHistory> = BTreeMap::new();
    for line in lines {
        // The line that names the collective does not name its group, but the next one does.
        let states_group = |other: &&&WatchdogLine| {
            other.is_about_the_same_call(line)
                && !matches!(other.group, WatchdogGroup::Unstated { .. })
        };
        let name = match line.group {
            WatchdogGroup::Unstated { .. } => lines.iter().find(states_group).unwrap_or(line),
            _ => line,
        }
        .group_name();
        let group = groups.entry(name.clone()).or_default();
        group.name = name;
        add_line(group, line);
    }
    CollectiveHistory {
        groups: groups.into_values().collect(),
        ..CollectiveHistory::default()
    }
}

fn add_line(group: &mut GroupHistory, line: &WatchdogLine) {
    group.last_called = group.last_called.max(line.last_called.unwrap_or(0));
    let Some(number) = line.waiting_in else {
        return;
    };
    group.last_called = group.last_called.max(number);
    // Those after the first unfinished one time out only because of it.
    group.unfinished.take_if(|call| call.number > number);
    let call = group.unfinished.get_or_insert_with(|| Collective {
        number,
        backend: Some("nccl".into()),
        ..Collective::default()
    });
    if call.number == number && line.name.is_some() {
        call.name = line.name.clone();
        call.elements = line.elements;
    }
    call.group = group.name.clone();
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    fn history_of(entries: serde_json::Value) -> CollectiveHistory {
        let entries: Vec<RecorderEntry> = serde_json::from_value(entries).unwrap();
        history(&entries, &BTreeMap::new(), Some(100.0))
    }

    #[test]
    fn the_first_unfinished_call_is_named_as_python_would() {
        let history = history_of(json!([
            {"process_group": ["0", ""], "collective_seq_id": 40, "profiling_name": "nccl:broadcast", "state": "completed"},
            {"process_group": ["0", ""], "collective_seq_id": 41, "profiling_name": "nccl:_all_gather_base",
             "state": "started", "input_sizes": [[32, 32]], "input_dtypes": ["BFloat16"]},
            {"process_group": ["0", ""], "collective_seq_id": 42, "profiling_name": "nccl:all_reduce", "state": "scheduled"},
        ]));
        let waiting: Vec<_> = history
            .unfinished()
            .map(Collective::title_with_size)
            .collect();
        assert_eq!(waiting, ["all_gather_into_tensor #41 of 1,024 bfloat16"]);
    }

    #[test]
    fn a_send_is_not_counted_among_the_collectives() {
        let history = history_of(json!([
            {"process_group": ["0", ""], "collective_seq_id": 7, "profiling_name": "nccl:send 0->1", "is_p2p": true},
        ]));
        assert_eq!(history.groups, []);
        assert_eq!(history.point_to_point.unwrap(), "send");
    }

    fn completed(number: u64, name: &str, retired: bool) -> serde_json::Value {
        json!({"process_group": ["0", ""], "collective_seq_id": number, "profiling_name": name,
               "state": "completed", "retired": retired, "time_created_ns": 70_000_000_000_u64})
    }

    #[test]
    fn a_completed_call_that_is_not_retired_is_finished_until_it_is_reopened() {
        let calls = [40, 41].map(|number| completed(number, "nccl:all_reduce", number == 40));
        let mut history = history_of(json!(calls));
        assert_eq!(history.unfinished().count(), 0);
        history.reopen_launch();
        assert_eq!(history.unfinished().next().unwrap().number, 41);
        assert_eq!(history.waited_seconds, Some(30.0));
    }

    #[test]
    fn a_receive_can_be_stuck_in_its_launch_too() {
        let mut history = history_of(json!([completed(7, "nccl:recv 0<-1", false)]));
        history.reopen_launch();
        assert_eq!(history.point_to_point.unwrap(), "recv");
    }

    #[test]
    fn where_nothing_gets_retired_no_call_is_taken_for_stuck() {
        let calls = [40, 41].map(|number| completed(number, "nccl:all_reduce", false));
        assert_eq!(history_of(json!(calls)).launching, None);
    }

    #[test]
    fn one_long_pause_is_not_the_usual_one() {
        let at =
            |seconds: u64| json!({"time_created_ns": seconds * 1_000_000_000, "retired": true});
        let history = history_of(json!([at(0), at(60), at(62), at(63)]));
        assert_eq!(history.usual_pause_seconds, 2.0);
    }
}
