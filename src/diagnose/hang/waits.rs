//! The collectives that ranks wait in, and which members hold up each one.

use super::collectives;
use super::collectives::GroupHistory;
use super::seen::{SeenJob, SeenRank};
use crate::model::Collective;
use std::collections::BTreeMap;

/// Why a member keeps a collective from finishing.
#[derive(Clone, Debug, PartialEq)]
pub enum HoldUp {
    /// It has faulted or exited.
    Ended,
    /// It gave this call the same number.
    CalledAnother(Collective),
    /// Its recorder has no call with that number.
    Absent,
    /// Its recorder could not be read, but its stack is in no collective.
    Elsewhere,
    /// It has not finished this earlier call of the same group.
    Behind(Collective),
    Unknown,
}

#[derive(Clone, Debug)]
pub struct Blocker {
    pub rank: u32,
    pub reason: HoldUp,
}

/// The ranks that made one call.
#[derive(Clone, Debug)]
pub struct Callers {
    pub call: Collective,
    pub ranks: Vec<u32>,
}

/// One collective that has not finished.
#[derive(Debug)]
pub struct Wait {
    /// The call that most ranks made.
    pub call: Collective,
    /// Every rank that waits in a call with this number, whichever call that is.
    pub waiting: Vec<u32>,
    pub blockers: Vec<Blocker>,
    /// The different calls, where no one of them has more callers than the next.
    pub tie: Vec<Callers>,
}

impl Wait {
    /// Whether someone holds it up, rather than the network or the GPU.
    pub fn is_held_up(&self) -> bool {
        !self.blockers.is_empty() || !self.tie.is_empty()
    }
}

/// Tells one collective from every other in the job.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct WaitKey {
    group: Option<String>,
    /// The groups that one split makes can share a name.
    first_member: Option<u32>,
    number: u64,
}

/// The job's unfinished collectives, those with the most ranks waiting first.
pub fn find(job: &SeenJob) -> Vec<Wait> {
    let mut waiting: BTreeMap<WaitKey, Vec<u32>> = BTreeMap::new();
    for (rank, seen) in &job.ranks {
        let Some(history) = &seen.sample.history else {
            continue;
        };
        for group in &history.groups {
            if let Some(call) = &group.unfinished {
                let key = WaitKey {
                    group: group.name.clone(),
                    first_member: group.members.first().copied(),
                    number: call.number,
                };
                waiting.entry(key).or_default().push(*rank);
            }
        }
    }
    let mut waits = Vec::new();
    for (key, ranks) in waiting {
        waits.push(examine(job, &key, ranks));
    }
    waits.sort_by_key(|wait| std::cmp::Reverse(wait.waiting.len()));
    waits
}

fn history_in<'a>(seen: &'a SeenRank, key: &WaitKey) -> Option<&'a GroupHistory> {
    seen.sample.history.as_ref()?.group(key.group.as_deref())
}

fn members(job: &SeenJob, key: &WaitKey, one_member: u32) -> Vec<u32> {
    if key.group.is_none() {
        return (0..job.world_size).collect();
    }
    if let Some(group) = history_in(&job.ranks[&one_member], key)
        && !group.members.is_empty()
    {
        return group.members.clone();
    }
    // With no list, only a rank that has used the group is known to be in it.
    let mut members = Vec::new();
    for (rank, seen) in &job.ranks {
        if history_in(seen, key).is_some() {
            members.push(*rank);
        }
    }
    members
}

fn examine(job: &SeenJob, key: &WaitKey, waiting: Vec<u32>) -> Wait {
    let mut blockers = Vec::new();
    let mut sides: Vec<Callers> = Vec::new();
    for rank in members(job, key, waiting[0]) {
        let seen = job.ranks.get(&rank);
        if let Some(reason) = hold_up(seen, key) {
            blockers.push(Blocker { rank, reason });
        } else if let Some(call) =
            seen.and_then(|seen| history_in(seen, key)?.call_numbered(key.number))
        {
            add_caller(&mut sides, call, rank);
        }
    }
    drop_weak_evidence(job, &waiting, &mut blockers);
    sides.sort_by_key(|side| std::cmp::Reverse(side.ranks.len()));
    let own_call =
        history_in(&job.ranks[&waiting[0]], key).and_then(|group| group.unfinished.clone());
    let mut wait = Wait {
        call: own_call.unwrap_or_default(),
        waiting,
        blockers,
        tie: Vec::new(),
    };
    match sides.as_slice() {
        [] => {}
        [most, next, ..] if most.ranks.len() == next.ranks.len() => wait.tie = sides,
        [most, others @ ..] => {
            wait.call = most.call.clone();
            for side in others {
                for rank in &side.ranks {
                    let reason = HoldUp::CalledAnother(side.call.clone());
                    wait.blockers.push(Blocker {
                        rank: *rank,
                        reason,
                    });
                }
            }
        }
    }
    wait
}

/// Nothing if the member has joined.
fn hold_up(member: Option<&SeenRank>, key: &WaitKey) -> Option<HoldUp> {
    let Some(seen) = member else {
        return Some(HoldUp::Unknown);
    };
    if seen.has_ended() {
        return Some(HoldUp::Ended);
    }
    if seen.sample.history.is_none() {
        return match seen.waits_in() {
            Some(_) => Some(HoldUp::Unknown),
            None => Some(HoldUp::Elsewhere),
        };
    }
    let Some(group) = history_in(seen, key) else {
        return Some(HoldUp::Absent);
    };
    match &group.unfinished {
        Some(earlier) if earlier.number < key.number => Some(HoldUp::Behind(earlier.clone())),
        _ if group.last_called < key.number => Some(HoldUp::Absent),
        _ => None,
    }
}

/// A rank may be elsewhere because it has made the call and not waited for it, as is usual with NCCL.
/// Its absence is then proved only if nobody else could be holding the collective up.
fn drop_weak_evidence(job: &SeenJob, waiting: &[u32], blockers: &mut [Blocker]) {
    let is_inside_the_call =
        |rank: &u32| collectives::collective_in(&job.ranks[rank].sample.stack).is_some();
    if blockers.len() == 1 || waiting.iter().all(is_inside_the_call) {
        return;
    }
    for blocker in blockers {
        if blocker.reason == HoldUp::Elsewhere {
            blocker.reason = HoldUp::Unknown;
        }
    }
}

fn add_caller(sides: &mut Vec<Callers>, call: &Collective, rank: u32) {
    // Some of the watchdog's lines give only a number, which agrees with any call.
    if call.name.is_none() {
        return;
    }
    match sides.iter_mut().find(|side| calls_agree(&side.call, call)) {
        Some(side) => side.ranks.push(rank),
        None => sides.push(Callers {
            call: call.clone(),
            ranks: vec![rank],
        }),
    }
}

pub fn calls_agree(one: &Collective, other: &Collective) -> bool {
    if one.name != other.name {
        return false;
    }
    let inputs_matter = one
        .name
        .as_deref()
        .is_some_and(collectives::needs_equal_inputs);
    !inputs_matter || (one.elements == other.elements && one.dtype == other.dtype)
}
