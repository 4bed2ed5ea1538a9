//! Folding any number of records into a bounded number of groups.

use super::suppress::Rules;
use super::{cause, fingerprint};
use crate::ingest::{Facts, Records, SeenSymptom, limits};
use crate::knowledge::{Harmless, Xid, XidRole, users_frame};
use crate::model::{
    Address, CountedError, Finding, Kind, Note, NoteCode, Origin, Record, Report, Site, Source,
    Suppression, extend_unique, symbol,
};
use crate::text::{self, base_name};
use std::collections::{BTreeMap, HashMap};

const SITES: usize = 32;

/// Where a run of records comes from: one rank, or one log.
#[derive(Clone, Debug, Default)]
pub struct Unit {
    pub rank: Option<u32>,
    pub host: Option<String>,
    /// The launcher's output, which repeats what its ranks printed.
    pub echo: bool,
    /// Its Xids are known to be its own.
    pub owns_xids: bool,
}

/// Counts events, where several tools may each report the same one.
#[derive(Default)]
pub(super) struct Counter {
    /// From earlier units: ranks, and then echoes of them.
    settled: [u64; 2],
    unit: (usize, bool),
    by_origin: [u64; 7],
}

impl Counter {
    fn add(&mut self, record: &Record, unit: (usize, bool)) {
        if self.unit != unit {
            *self = Counter {
                settled: self.totals(),
                unit,
                by_origin: [0; 7],
            };
        }
        self.by_origin[record.origin as usize] += 1;
        self.by_origin[Origin::SanitizerXml as usize] += u64::from(record.joined);
    }

    fn totals(&self) -> [u64; 2] {
        let mut totals = self.settled;
        totals[usize::from(self.unit.1)] += self.by_origin.into_iter().max().unwrap_or(0);
        totals
    }

    fn count(&self) -> u64 {
        self.totals().into_iter().max().unwrap_or(0)
    }
}

/// The file that a record is in, and its place there.
pub(super) type Order = (usize, u64);

pub(super) struct Group {
    pub finding: Finding,
    pub order: Order,
    /// The suppression that matched.
    pub rule: Option<usize>,
    counter: Counter,
    ranks: BTreeMap<u32, Order>,
    sites: Vec<(Source, Counter)>,
}

#[derive(PartialEq, Eq, Hash)]
struct Key {
    id: String,
    variant: Option<String>,
    rule: Option<usize>,
}

pub struct Tally {
    rules: Rules,
    unit: Unit,
    units: usize,
    files: usize,
    groups: Vec<Group>,
    index: HashMap<Key, usize>,
    /// The last kernel seen, with its variant. Records come in long runs of one kernel.
    last_variant: (Option<String>, Option<String>),
    /// Pages from Xid 31, by process.
    pages: Vec<(Vec<u32>, Address)>,
    harmless: Vec<CountedError>,
    /// API errors and Xids that are no fault by themselves.
    minor: Vec<CountedError>,
    overflow: u64,
    /// What the files say, all together. Only the sanitizer's own account is kept per unit, by the caller.
    pub(super) facts: Facts,
}

impl Tally {
    pub fn new(suppressions: &[Suppression]) -> Self {
        Tally {
            rules: Rules::new(suppressions),
            unit: Unit::default(),
            units: 0,
            files: 0,
            groups: Vec::new(),
            index: HashMap::new(),
            last_variant: (None, None),
            pages: Vec::new(),
            harmless: Vec::new(),
            minor: Vec::new(),
            overflow: 0,
            facts: Facts::default(),
        }
    }

    /// Units must come in the order in which they failed.
    pub fn begin(&mut self, unit: Unit) {
        if unit.owns_xids {
            self.pages.clear();
        }
        (self.unit, self.units) = (unit, self.units + 1);
    }

    /// Reads a file to its end, and returns the sanitizer's own account of it.
    pub fn read(&mut self, mut records: Box<dyn Records>) -> Facts {
        self.files += 1;
        while let Some(record) = records.next_record() {
            self.add(record);
        }
        self.keep(records.finish())
    }

    pub fn read_dump(&mut self, fault: Option<Record>, facts: Facts) {
        self.files += 1;
        if let Some(mut record) = fault {
            let mut pages = self.pages.iter().filter(|(pids, _)| {
                self.unit.owns_xids || pids.iter().any(|pid| record.pids.contains(pid))
            });
            if let Some((_, page)) = pages.next_back() {
                record.address = Some(*page);
            }
            self.add(record);
        }
        self.keep(facts);
    }

    /// How many core dumps have given a fault so far.
    pub fn faulted_dumps(&self) -> u64 {
        self.groups
            .iter()
            .filter(|group| group.finding.record.origin == Origin::CoreDump)
            .map(|group| group.counter.count())
            .sum()
    }

    fn keep(&mut self, mut facts: Facts) -> Facts {
        let rank = self.unit.rank;
        for SeenSymptom { symptom, mut lines } in facts.symptoms.drain(..) {
            lines.ranks = rank.map_or(lines.ranks, |rank| vec![rank]);
            match self
                .facts
                .symptoms
                .iter_mut()
                .find(|known| known.symptom.code == symptom.code)
            {
                Some(_) if self.unit.echo => {}
                Some(known) => {
                    known.lines.count += lines.count;
                    extend_unique(&mut known.lines.ranks, lines.ranks);
                }
                None => self.facts.symptoms.push(SeenSymptom { symptom, lines }),
            }
        }
        let snapshots = facts.snapshots.drain(..).filter(|_| !self.unit.echo);
        self.facts
            .snapshots
            .extend(snapshots.map(|snapshot| crate::model::Snapshot {
                rank: rank.or(snapshot.rank),
                ..snapshot
            }));
        let (warnings, dumps, commands) = (
            std::mem::take(&mut facts.warnings),
            std::mem::take(&mut facts.dumps),
            std::mem::take(&mut facts.commands),
        );
        self.facts.absorb(Facts {
            warnings,
            dumps,
            commands,
            blamed: facts.blamed,
            total: facts.total,
            unprinted: facts.unprinted,
            ..Facts::default()
        });
        facts
    }

    fn add(&mut self, mut record: Record) {
        record.rank = self.unit.rank.or(record.rank);
        if let (Some(31), Some(page), true) = (
            record.xid,
            record.address,
            self.pages.len() < limits::FINDINGS,
        ) {
            self.pages.push((record.pids.clone(), page));
        }
        let aside = |summary: String, example: &str| CountedError {
            summary,
            count: 1,
            ranks: record.rank.into_iter().collect(),
            example: example.into(),
        };
        if let Some(rule) = Harmless::rule_for(&record) {
            return aside(
                rule.summary.clone(),
                &format!("{} ({})", record.message, rule.why),
            )
            .add_to(&mut self.harmless);
        }
        let rule = self.rules.matching(&record);
        let is_minor = record.kind == Kind::ApiError
            || record
                .xid
                .is_some_and(|xid| Xid::get(xid).role == XidRole::Note);
        if is_minor && rule.is_none() {
            let call = record.api.as_ref().and_then(|api| {
                Some(format!(
                    "{} returned {}",
                    api.call.as_ref()?,
                    api.error
                        .clone()
                        .or(api.code.map(|code| format!("error {code}")))?
                ))
            });
            let summary = if self.minor.len() < limits::NOTES {
                call.unwrap_or_else(|| record.headline())
            } else {
                "other API errors".into()
            };
            return aside(summary, &record.message).add_to(&mut self.minor);
        }
        if self.last_variant.0 != record.kernel {
            self.last_variant = (
                record.kernel.clone(),
                record.kernel.as_deref().and_then(symbol::variant),
            );
        }
        // After a fault every call returns the same error, wherever it is made.
        let is_sticky = record.is_second_hand() && record.kind.kills_context();
        let repeats_launch = record.kind == Kind::LaunchFailure && !record.origin.is_sanitizer();
        let id = if is_sticky || repeats_launch {
            record.kind.name()
        } else {
            fingerprint::id(&record)
        };
        let key = Key {
            id,
            variant: self
                .last_variant
                .1
                .clone()
                .or_else(|| fingerprint::variant_without_kernel(&record)),
            rule,
        };
        let order = (self.files, record.offset);
        let at = match self.index.get(&key) {
            Some(at) => *at,
            None if self.groups.len() >= limits::FINDINGS => return self.overflow += 1,
            None => {
                let finding = Finding {
                    variant: key.variant.clone(),
                    ..Finding::default()
                };
                self.groups.push(Group {
                    finding,
                    order: (usize::MAX, 0),
                    rule,
                    counter: Counter::default(),
                    ranks: BTreeMap::new(),
                    sites: Vec::new(),
                });
                *self.index.entry(key).or_insert(self.groups.len() - 1)
            }
        };
        self.groups[at].add(record, order, (self.units, self.unit.echo), &self.unit);
    }

    /// Fills in everything that the records and the files' other lines decide.
    pub fn finish(mut self) -> (Report, Facts) {
        let mut report = Report::empty();
        let mut groups: Vec<Group> = self.groups.into_iter().map(Group::finished).collect();
        groups.sort_by_key(|group| {
            (
                matches!(group.finding.record.kind, Kind::Leak | Kind::UnusedMemory),
                group.order,
            )
        });
        for mut group in cause::fold_aftermath(groups, &mut report.aftermath) {
            let finding = &mut group.finding;
            if finding.ranks.is_empty()
                && finding.record.kind.kills_context()
                && finding.record.xid.is_none()
            {
                finding
                    .ranks
                    .extend(self.facts.blamed.map(|blamed| blamed.rank));
            }
            super::describe::describe(finding);
            finding.suppressed_by = group
                .rule
                .or_else(|| self.rules.matching_id(finding))
                .map(|rule| self.rules.reason(rule));
            if finding.suppressed_by.is_some() {
                &mut report.suppressed
            } else {
                &mut report.findings
            }
            .push(group.finding);
        }
        let is_dead = report
            .findings
            .iter()
            .chain(&report.suppressed)
            .any(|finding| finding.record.kind.kills_context());
        let is_hardware = report
            .findings
            .iter()
            .any(|finding| finding.record.kind == Kind::GpuHardware);
        for aside in self.minor {
            if is_dead
                && (is_hardware || !aside.summary.starts_with("Xid "))
                && !aside.example.contains("out of memory")
            {
                aside.add_to(&mut report.aftermath);
            } else {
                let times = if aside.count > 1 {
                    format!(" ({})", text::count(aside.count, "time"))
                } else {
                    String::new()
                };
                report.warnings.push(Note {
                    ranks: aside.ranks,
                    ..Note::new(NoteCode::MinorError, aside.summary + &times)
                });
            }
        }
        if self.overflow > 0 {
            let message = format!(
                "there are more distinct findings than the limit of {}; {} past it went unlisted",
                limits::FINDINGS,
                text::count(self.overflow, "record")
            );
            report.gaps.push(
                Note::new(NoteCode::TooManyFindings, message)
                    .with_fix("Narrow the check with --kernel."),
            );
        }
        (report.unused_suppressions, report.expired_suppressions) = self.rules.leftovers();
        (
            report.harmless,
            report.total_errors,
            report.unprinted_errors,
        ) = (self.harmless, self.facts.total, self.facts.unprinted);
        report.warnings.append(&mut self.facts.warnings);
        report.snapshots = std::mem::take(&mut self.facts.snapshots);
        (report, self.facts)
    }
}

impl Group {
    fn add(&mut self, record: Record, order: Order, unit_key: (usize, bool), unit: &Unit) {
        self.counter.add(&record, unit_key);
        extend_unique(
            &mut self.finding.evidence,
            record
                .joined
                .then_some(Origin::SanitizerXml)
                .into_iter()
                .chain([record.origin]),
        );
        if let Some(rank) = record
            .rank
            .filter(|_| !unit.echo || self.counter.totals()[0] == 0)
        {
            self.ranks
                .entry(rank)
                .and_modify(|first| *first = order.min(*first))
                .or_insert(order);
        }
        let host_line = || {
            users_frame(&record.host_stack)
                .filter(|_| !record.is_second_hand() || self.sites.is_empty())?
                .source
                .as_ref()
        };
        if let Some(source) = record.source.as_ref().or_else(host_line) {
            let same = |(known, _): &(Source, Counter)| {
                known.line == source.line && base_name(&known.file) == base_name(&source.file)
            };
            if !self.sites.iter().any(same) && self.sites.len() < SITES {
                self.sites.push((source.clone(), Counter::default()));
            }
            self.sites
                .iter_mut()
                .filter(|site| same(site))
                .for_each(|(_, counter)| counter.add(&record, unit_key));
        }
        let shown = &mut self.finding.record;
        let is_fuller_twin = shown.origin == Origin::SanitizerXml
            && record.origin == Origin::SanitizerText
            && (shown.rank, shown.address) == (record.rank, record.address);
        if order < self.order || is_fuller_twin {
            (*shown, self.order, self.finding.host) =
                (record, order.min(self.order), unit.host.clone());
        } else if record.is_second_hand()
            && shown.host_stack.is_empty()
            && (shown.rank.is_none() || shown.rank == record.rank)
        {
            shown.host_stack = record.host_stack;
        } else if matches!(shown.kind, Kind::InvalidAccess | Kind::HardwareException)
            && shown.xid.is_some()
        {
            shown.kind = record.kind;
        }
    }

    fn finished(mut self) -> Group {
        let mut ranks: Vec<(Order, u32)> = self
            .ranks
            .iter()
            .map(|(rank, order)| (*order, *rank))
            .collect();
        ranks.sort_unstable();
        self.finding.ranks = ranks.into_iter().map(|(_, rank)| rank).collect();
        self.finding.count = self.counter.count();
        self.finding.sites = self
            .sites
            .drain(..)
            .map(|(source, counter)| Site {
                source,
                count: counter.count(),
            })
            .collect();
        self.finding.id = fingerprint::id(&self.finding.record);
        self.finding.evidence.sort_unstable();
        self
    }
}
