//! Repeating, as a hang, what PyTorch's `fr_trace` or NCCL's RAS has found. Both have compared the ranks already.

use super::{collectives, seen, wording};
use crate::base::text::{count, rank_list};
use crate::model::{Collective, Frame, Hang, HangGroup, HangKind, MOST_RANKS};
use std::collections::BTreeSet;

/// A collective that `fr_trace` finds fault with.
#[derive(Clone, Debug, Default)]
pub struct TracedCollective {
    pub call: Collective,
    /// Empty where an older release does not list them.
    pub members: BTreeSet<u32>,
    pub missing: BTreeSet<u32>,
    /// The ranks whose call differs from the one that it looked at first.
    pub differing: BTreeSet<u32>,
    pub stack: Vec<Frame>,
}

impl TracedCollective {
    /// `fr_trace` takes every other member of the group to be missing from a send or a receive.
    pub fn is_point_to_point(&self) -> bool {
        self.call
            .name
            .as_deref()
            .is_some_and(collectives::is_point_to_point)
    }

    /// The ranks that made the call that it shows.
    fn callers(&self) -> impl Iterator<Item = &u32> {
        let members = self.members.iter();
        members.filter(|rank| !self.missing.contains(rank) && !self.differing.contains(rank))
    }

    /// The ranks that hold it up. If most of them differ, it is as likely the first one that is wrong.
    fn suspects(&self) -> BTreeSet<u32> {
        if self.is_point_to_point() {
            BTreeSet::new()
        } else if !self.missing.is_empty() {
            self.missing.clone()
        } else if self.differing.len() < self.callers().count() {
            self.differing.clone()
        } else {
            BTreeSet::new()
        }
    }
}

/// `firsts` has the first collective of each group that went wrong.
pub fn from_trace(firsts: &[TracedCollective]) -> Option<Hang> {
    let mut hang = Hang::default();
    let mut waiting = BTreeSet::new();
    for collective in firsts.iter().filter(|first| !first.is_point_to_point()) {
        let mut ranks: Vec<u32> = collective.callers().copied().collect();
        ranks.retain(|rank| waiting.insert(*rank));
        add_group(&mut hang, ranks, Some(&collective.call), &collective.stack);
    }
    // A rank that is missing from one group because it waits in another is no cause.
    let mut suspects: BTreeSet<u32> = firsts.iter().flat_map(|first| first.suspects()).collect();
    suspects.retain(|rank| !waiting.contains(rank));
    let held_up = firsts
        .iter()
        .find(|first| !first.suspects().is_disjoint(&suspects));
    let shown = held_up.or(firsts.first())?;
    hang.suspects = suspects.into_iter().collect();
    hang.kind = match (held_up, shown.missing.is_empty()) {
        (None, _) => HangKind::Tie,
        (Some(_), true) => HangKind::Mismatch,
        (Some(_), false) => HangKind::Missing,
    };
    let named: Vec<u32> = shown.suspects().into_iter().collect();
    hang.summary =
        wording::with_all_suspects(traced_sentence(shown, &named), &named, &hang.suspects);
    if hang.kind == HangKind::Missing {
        let suspects = hang.suspects.clone();
        add_group(&mut hang, suspects, None, &[]);
    }
    seen::sort_groups(&mut hang);
    Some(hang)
}

fn traced_sentence(collective: &TracedCollective, suspects: &[u32]) -> String {
    let call = collective.call.title();
    if suspects.is_empty() {
        format!("The ranks' calls of {call} do not match, as fr_trace found")
    } else if collective.missing.is_empty() {
        format!(
            "{} did not call {call} as the others did, as fr_trace found",
            wording::subject(suspects)
        )
    } else {
        format!(
            "{} never joined {call}, as fr_trace found",
            wording::subject(suspects)
        )
    }
}

fn add_group(hang: &mut Hang, ranks: Vec<u32>, call: Option<&Collective>, stack: &[Frame]) {
    if !ranks.is_empty() {
        hang.groups.push(HangGroup {
            ranks,
            waits_in: call.map(|call| call.name.clone().unwrap_or("collective".into())),
            collective: call.cloned(),
            stack: stack.to_vec(),
            ..HangGroup::default()
        });
    }
}

/// What RAS says is wrong with one communicator. Its ranks are that communicator's own.
#[derive(Clone, Debug, Default)]
pub struct RasWarning {
    /// Such as `0-0`.
    pub communicator: String,
    /// Its ranks are then those of the job.
    pub has_every_rank: bool,
    /// The kind of collective that is counted, from NCCL 2.26.
    pub operation: Option<String>,
    pub counts: Vec<RasCount>,
    /// The ranks that gave no answer.
    pub silent: Option<RasRanks>,
}

#[derive(Clone, Debug, Default)]
pub struct RasRanks {
    pub how_many: u32,
    /// RAS lists them only if they are few.
    pub listed: Vec<u32>,
}

#[derive(Clone, Debug)]
pub struct RasCount {
    pub launched: u64,
    pub ranks: RasRanks,
}

impl RasRanks {
    fn of<'a>(counts: impl Iterator<Item = &'a RasCount>) -> RasRanks {
        let mut all = RasRanks::default();
        for RasCount { ranks, .. } in counts {
            all.how_many = all.how_many.saturating_add(ranks.how_many);
            all.listed.extend(&ranks.listed);
        }
        all.listed.sort_unstable();
        all
    }

    fn are_all_listed(&self) -> bool {
        self.listed.len() == self.how_many as usize
    }

    /// Such as `ranks 4 and 5 have`, or `30 ranks have`.
    fn have(&self) -> String {
        let who = if self.are_all_listed() {
            rank_list(&self.listed)
        } else {
            count(self.how_many, "rank")
        };
        format!(
            "{who} {}",
            wording::verb(self.how_many as usize, "has", "have")
        )
    }
}

pub fn from_ras(warning: &RasWarning) -> Option<Hang> {
    let (mut hang, finding) = match &warning.silent {
        Some(silent) => {
            let hang = Hang {
                kind: HangKind::Ended,
                suspects: silent.listed.clone(),
                unknown: silent.listed.clone(),
                ..Hang::default()
            };
            (hang, format!("{} stopped answering", silent.have()))
        }
        None => compare_counts(warning)?,
    };
    hang.summary = format!("NCCL's RAS shows that {finding}");
    if !warning.has_every_rank {
        hang = Hang {
            kind: hang.kind,
            summary: format!(
                "{}, among the ranks of communicator #{}",
                hang.summary, warning.communicator
            ),
            ..Hang::default()
        };
    }
    Some(hang)
}

/// The few ranks that RAS lists may be ahead of the rest as well as behind, and only those behind are suspects.
fn compare_counts(warning: &RasWarning) -> Option<(Hang, String)> {
    let counts = &warning.counts;
    let lowest = counts.iter().map(|count| count.launched).min()?;
    let behind = RasRanks::of(counts.iter().filter(|count| count.launched == lowest));
    let ahead = RasRanks::of(counts.iter().filter(|count| count.launched > lowest));
    if ahead.how_many == 0 {
        return None;
    }
    let call = Collective {
        name: warning.operation.clone(),
        number: lowest.saturating_add(1),
        backend: Some("nccl".into()),
        ..Collective::default()
    };
    let mut hang = Hang {
        kind: HangKind::Missing,
        ..Hang::default()
    };
    if behind.are_all_listed() && behind.how_many < ahead.how_many {
        hang.suspects.clone_from(&behind.listed);
        let size = behind
            .how_many
            .saturating_add(ahead.how_many)
            .min(MOST_RANKS);
        let others = (0..size).filter(|rank| behind.listed.binary_search(rank).is_err());
        add_group(&mut hang, behind.listed.clone(), None, &[]);
        add_group(&mut hang, others.collect(), Some(&call), &[]);
    } else if ahead.are_all_listed() {
        hang.odd_ones_out.clone_from(&ahead.listed);
        add_group(&mut hang, ahead.listed.clone(), Some(&call), &[]);
    }
    let finding = format!(
        "{} not launched {}, which {}",
        behind.have(),
        call.title(),
        ahead.have()
    );
    Some((hang, finding))
}
