//! One unit of evidence, such as one start of a rank or one log, and the groups that its records fold into.

use super::cause::Strength;
use super::suppress::{RuleBook, RuleNumber};
use super::{extent, fingerprint};
use crate::ingest::limits;
use crate::knowledge::users_frame;
use crate::model::{
    Access, AccessCount, Culprits, Extent, Finding, Kind, MOST_SITES, Origin, Record, Site, Source,
    TestEvidence,
};
use indexmap::IndexSet;
use std::collections::{BTreeMap, HashMap};

/// One log may hold the returned errors of this many ranks.
const MOST_GROUPS: usize = 20 * limits::FINDINGS;

/// Where a run of records comes from.
#[derive(Clone, Debug, Default)]
pub struct Unit {
    pub source: UnitSource,
    /// The rank of all its records. Without one, each record's own prefix counts.
    pub rank: Option<u32>,
    pub host: Option<String>,
    /// Slurm's name for that machine.
    pub node: Option<String>,
    /// It started work on other machines, whose errors its output may have.
    pub relays_other_machines: bool,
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

#[derive(Default)]
pub struct UnitGroups {
    groups: Vec<Group>,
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
            self.groups[*at].add(record, order);
            return;
        }
        let has_room = by_owner.is_some() || self.places.len() < limits::FINDINGS;
        if !has_room || self.groups.len() >= MOST_GROUPS {
            self.unlisted += 1;
            return;
        }
        self.groups.push(Group::new(&key, record, order));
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
        self.groups.sort_by_key(|group| group.order);
        let mut findings = Vec::new();
        for group in self.groups {
            findings.push(group.into_finding(unit, rules));
        }
        findings
    }
}

/// Where a record stands among all that were read: its file, then its place in that file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ReadOrder {
    pub file: usize,
    pub offset: u64,
}

/// Counts events, where several tools may each report the same one.
#[derive(Default)]
struct EventCount {
    by_tool: BTreeMap<Origin, u64>,
}

impl EventCount {
    fn add(&mut self, record: &Record) {
        self.add_amount(record, 1);
    }

    fn add_amount(&mut self, record: &Record, amount: u64) {
        let twin = record.joined.then_some(Origin::SanitizerXml);
        for tool in [record.origin].into_iter().chain(twin) {
            let total = self.by_tool.entry(tool).or_default();
            *total = total.saturating_add(amount);
        }
    }

    fn total(&self) -> u64 {
        self.by_tool.values().copied().max().unwrap_or(0)
    }
}

struct CountedLine {
    source: Source,
    count: EventCount,
}

struct CountedAccess {
    access: Access,
    count: EventCount,
}

struct Group {
    variant: Option<String>,
    rule: Option<RuleNumber>,
    /// The record to show: the earliest.
    record: Record,
    order: ReadOrder,
    count: EventCount,
    leaked_bytes: EventCount,
    /// Where each rank first had it.
    ranks: BTreeMap<u32, ReadOrder>,
    lines: Vec<CountedLine>,
    stacks_differ: bool,
    accesses: Vec<CountedAccess>,
    extent: Extent,
    is_told_by_caller: bool,
    /// The ctest tests that printed it.
    tests: IndexSet<String>,
}

impl Group {
    fn new(key: &GroupKey, record: Record, order: ReadOrder) -> Group {
        let mut group = Group {
            variant: key.variant.clone(),
            rule: key.rule,
            record: Record::default(),
            order,
            count: EventCount::default(),
            leaked_bytes: EventCount::default(),
            ranks: BTreeMap::new(),
            lines: Vec::new(),
            stacks_differ: false,
            accesses: Vec::new(),
            extent: Extent::default(),
            is_told_by_caller: extent::is_told_by_caller(&record),
            tests: IndexSet::new(),
        };
        group.count_in(&record, order);
        group.extent = extent::of_record(&record, group.is_told_by_caller);
        group.record = record;
        group
    }

    fn add(&mut self, record: Record, order: ReadOrder) {
        self.count_in(&record, order);
        // A dead context fails every later call too, and those callers are innocent.
        if !(record.is_second_hand() && record.ended_context()) {
            let has_other_caller = self.is_told_by_caller && record.stack() != self.record.stack();
            self.extent
                .add(extent::of_record(&record, has_other_caller));
        }
        // The XML and the text log spell one stack in two ways.
        if record.origin == self.record.origin && !record.has_same_stacks(&self.record) {
            self.stacks_differ = true;
        }
        let shown = &mut self.record;
        // The text log has whole names and the nearest allocation, which the XML lacks.
        let is_fuller_twin = shown.origin == Origin::SanitizerXml
            && record.origin == Origin::SanitizerText
            && shown.rank == record.rank
            && shown.address == record.address;
        if order < self.order || is_fuller_twin {
            *shown = record;
            self.order = order.min(self.order);
        } else if record.is_second_hand() && shown.host_stack.is_empty() {
            shown.host_stack = record.host_stack;
            if shown.nearby_stack.is_empty() {
                shown.nearby_stack = record.nearby_stack;
            }
        } else if shown.xid.is_some()
            && matches!(shown.kind, Kind::InvalidAccess | Kind::HardwareException)
        {
            shown.kind = record.kind;
        }
    }

    fn count_in(&mut self, record: &Record, order: ReadOrder) {
        self.count.add(record);
        self.tests.extend(record.test.clone());
        if let (Kind::Leak, Some(size)) = (record.kind, record.size) {
            self.leaked_bytes.add_amount(record, size);
        }
        if let Some(rank) = record.rank {
            let first = self.ranks.entry(rank).or_insert(order);
            *first = order.min(*first);
        }
        if let Some(access) = record.access {
            self.count_access(access, record);
        }
        if let Some(source) = self.line_of(record) {
            self.count_line(source, record);
        }
    }

    fn count_access(&mut self, access: Access, record: &Record) {
        if let Some(known) = self
            .accesses
            .iter_mut()
            .find(|known| known.access == access)
        {
            known.count.add(record);
        } else {
            let mut count = EventCount::default();
            count.add(record);
            self.accesses.push(CountedAccess { access, count });
        }
    }

    fn line_of<'a>(&self, record: &'a Record) -> Option<&'a Source> {
        if record.source.is_some() {
            return record.source.as_ref();
        }
        // A dead context fails every later call too, and those lines are innocent.
        if record.is_second_hand() && !self.lines.is_empty() {
            return None;
        }
        users_frame(&record.host_stack)?.source.as_ref()
    }

    fn count_line(&mut self, source: &Source, record: &Record) {
        if let Some(line) = self
            .lines
            .iter_mut()
            .find(|line| line.source.is_same_line(source))
        {
            line.count.add(record);
        } else if self.lines.len() < MOST_SITES {
            let mut count = EventCount::default();
            count.add(record);
            self.lines.push(CountedLine {
                source: source.clone(),
                count,
            });
        }
    }

    /// A finding that still lacks its words.
    fn into_finding(self, unit: &Unit, rules: &RuleBook) -> Finding {
        let mut ranks: Vec<u32> = self.ranks.keys().copied().collect();
        ranks.sort_by_key(|rank| self.ranks[rank]);
        let mut sites = Vec::new();
        for line in self.lines {
            sites.push(Site {
                source: line.source,
                count: line.count.total(),
            });
        }
        let mut accesses = Vec::new();
        for counted in self.accesses {
            accesses.push(AccessCount {
                access: counted.access,
                count: counted.count.total(),
            });
        }
        let mut finding = Finding {
            id: fingerprint::id(&self.record),
            variant: self.variant,
            host: unit.host.clone(),
            accesses,
            count: self.count.total(),
            leaked_bytes: self.leaked_bytes.by_tool.into_values().max(),
            evidence: self.count.by_tool.into_keys().collect(),
            record: self.record,
            stacks_differ: self.stacks_differ,
            extent: Some(self.extent),
            ranks,
            sites,
            ..Finding::default()
        };
        finding.count_is_lower_bound =
            unit.output_capped && finding.evidence.contains(&Origin::ProgramOutput);
        if !self.tests.is_empty() {
            finding.culprits = Culprits::named(Vec::from_iter(self.tests), TestEvidence::Output);
        }
        rules.mark(&mut finding, self.rule);
        finding
    }
}
