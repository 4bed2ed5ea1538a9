//! One unit of evidence, such as one start of a rank or one log, and the groups that its records fold into.

use super::fingerprint;
use super::group::{Group, ReadOrder};
use super::link::Strength;
use super::suppress::{RuleBook, RuleNumber};
use crate::ingest::limits;
use crate::model::{Finding, Origin, Record};
use std::collections::HashMap;

/// One log may hold the returned errors of this many ranks.
const MOST_GROUPS: usize = 20 * limits::FINDINGS;

/// Where a run of records comes from.
#[derive(Clone, Debug, Default)]
pub struct Unit {
    pub source: UnitSource,
    /// The rank of all its records. Without one, each record's own prefix counts.
    pub rank: Option<u32>,
    pub host: Option<String>,
    /// Its saved output lacks some of its error lines.
    pub output_capped: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum UnitSource {
    /// A rank's folder. Any Xid in it is known to be that rank's.
    RankFolder,
    /// A launcher's output, which repeats what its ranks printed.
    LauncherOutput,
    #[default]
    LooseFile,
}

/// Records with the same key are counted together.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct GroupKey {
    id: String,
    variant: Option<String>,
    rule: Option<RuleNumber>,
}

impl GroupKey {
    pub fn new(
        record: &Record,
        id: String,
        variant: Option<String>,
        rule: Option<RuleNumber>,
    ) -> GroupKey {
        // After a fault every call returns the same error, wherever it is made.
        let is_sticky = record.is_second_hand() && record.ended_context();
        let id = if is_sticky { record.kind.name() } else { id };
        GroupKey { id, variant, rule }
    }
}

/// The process that a group's records are from, as far as a log tells.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct GroupOwner {
    sanitizer_run: u32,
    rank: Option<u32>,
}

struct RuledGroup {
    group: Group,
    variant: Option<String>,
    rule: Option<RuleNumber>,
}

#[derive(Default)]
pub struct UnitGroups {
    groups: Vec<RuledGroup>,
    /// For each key, the group of each process.
    places: HashMap<GroupKey, HashMap<GroupOwner, usize>>,
    /// Records that there was no room for.
    pub unlisted: u64,
}

impl UnitGroups {
    pub fn add(&mut self, key: GroupKey, record: Record, order: ReadOrder) {
        // What a fault may explain is kept by rank, since it explains only its own rank's for certain.
        let rank = match Strength::of(&record) {
            Strength::Direct => None,
            _ => record.rank,
        };
        let owner = GroupOwner {
            sanitizer_run: record.sanitizer_run,
            rank,
        };
        let by_owner = self.places.get(&key);
        if let Some(at) = by_owner.and_then(|by_owner| by_owner.get(&owner)) {
            self.groups[*at].group.add(record, order);
            return;
        }
        let has_room = by_owner.is_some() || self.places.len() < limits::FINDINGS;
        if !has_room || self.groups.len() >= MOST_GROUPS {
            self.unlisted += 1;
            return;
        }
        self.groups.push(RuledGroup {
            group: Group::new(record, order),
            variant: key.variant.clone(),
            rule: key.rule,
        });
        self.places
            .entry(key)
            .or_default()
            .insert(owner, self.groups.len() - 1);
    }

    pub fn keys(&self) -> impl Iterator<Item = &GroupKey> {
        self.places.keys()
    }

    /// The groups as findings, in the order in which they happened.
    pub fn into_findings(mut self, unit: &Unit, rules: &RuleBook) -> Vec<Finding> {
        self.groups.sort_by_key(|ruled| ruled.group.order);
        let mut findings = Vec::new();
        for RuledGroup {
            group,
            variant,
            rule,
        } in self.groups
        {
            let mut finding = group.into_finding();
            finding.id = fingerprint::id(&finding.record);
            finding.variant = variant;
            finding.host.clone_from(&unit.host);
            finding.count_is_lower_bound =
                unit.output_capped && finding.evidence.contains(&Origin::ProgramOutput);
            rules.mark(&mut finding, rule);
            findings.push(finding);
        }
        findings
    }
}
