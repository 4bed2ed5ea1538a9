//! What NCCL's watchdog printed on each rank, put together from its several lines.

use super::collectives::{CollectiveHistory, GroupHistory, SavedCollectives};
use crate::model::Collective;
use std::collections::BTreeMap;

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

/// One line. No line has every field.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct WatchdogLine {
    pub rank: u32,
    pub group: WatchdogGroup,
    /// The number of the collective that timed out, or that the rank had not finished.
    pub waiting_in: Option<u64>,
    pub name: Option<String>,
    pub elements: Option<u64>,
    pub last_called: Option<u64>,
}

impl WatchdogLine {
    /// Whether it says how far its rank had got. nccl2's line says only that the rank timed out.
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

pub fn by_rank(lines: &[WatchdogLine]) -> Vec<SavedCollectives> {
    let mut lines_of: BTreeMap<u32, Vec<&WatchdogLine>> = BTreeMap::new();
    for line in lines.iter().filter(|line| line.has_numbers()) {
        lines_of.entry(line.rank).or_default().push(line);
    }
    let mut ranks = Vec::new();
    for (rank, lines) in lines_of {
        ranks.push(SavedCollectives {
            rank,
            history: history_of(&lines),
            ..SavedCollectives::default()
        });
    }
    ranks
}

fn history_of(lines: &[&WatchdogLine]) -> CollectiveHistory {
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
