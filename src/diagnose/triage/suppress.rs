//! The user's suppressions: which one matches a record or a finding, and which went unused.

use super::patterns::{Patterns, holds_glob, holds_place};
use super::{cause, describe, extent, fingerprint};
use crate::knowledge::users_frame;
use crate::model::{
    Finding, Frame, Kind, MOST_SITES, Observed, Record, Site, Suppression, extend_unique,
};

/// A rule's place in its `RuleBook`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RuleNumber(usize);

struct TrackedRule {
    rule: Suppression,
    is_expired: bool,
    was_used: bool,
    /// It has the id of a crash that could be any other.
    names_a_bare_crash: bool,
}

/// Every rule of a job. Each node's cutriage may have had its own, so only some apply at a time.
#[derive(Default)]
pub struct RuleBook {
    rules: Vec<TrackedRule>,
    applying: Vec<RuleNumber>,
    patterns: Patterns,
}

impl RuleBook {
    /// From now on these rules apply, and no others.
    pub fn apply(&mut self, rules: &[Suppression]) {
        self.applying.clear();
        for rule in rules {
            let at = match self.rules.iter().position(|known| known.rule == *rule) {
                Some(at) => at,
                None => self.add(rule),
            };
            if !self.rules[at].is_expired {
                self.applying.push(RuleNumber(at));
            }
        }
    }

    fn add(&mut self, rule: &Suppression) -> usize {
        let is_expired = rule
            .expires
            .is_some_and(|last| last < jiff::ZonedDateTime::now().date());
        self.rules.push(TrackedRule {
            rule: rule.clone(),
            is_expired,
            was_used: false,
            names_a_bare_crash: false,
        });
        self.rules.len() - 1
    }

    /// The first rule that matches. Without `id`, a rule that names one cannot.
    pub fn matching(&mut self, record: &Record, id: Option<&str>) -> Option<RuleNumber> {
        for number in &self.applying {
            let tracked = &mut self.rules[number.0];
            if id_matches(&tracked.rule, record, id)
                && rule_matches(&tracked.rule, record, &self.patterns)
            {
                tracked.was_used = true;
                return Some(*number);
            }
        }
        None
    }

    /// The first rule that matches `record`, which is one of the occurrences of `finding`.
    pub fn matching_occurrence(
        &mut self,
        finding: &Finding,
        record: &Record,
    ) -> Option<RuleNumber> {
        if fingerprint::has_identity(finding) {
            return self.matching(record, Some(&finding.id));
        }
        for tracked in &mut self.rules {
            tracked.names_a_bare_crash |=
                tracked.rule.id.is_some() && id_matches(&tracked.rule, record, Some(&finding.id));
        }
        self.matching(record, None)
    }

    pub fn rule(&self, number: RuleNumber) -> &Suppression {
        &self.rules[number.0].rule
    }

    /// Marks `finding` as suppressed by this rule, or by none.
    pub fn mark(&self, finding: &mut Finding, number: Option<RuleNumber>) {
        let rule = number.map(|number| self.rule(number));
        finding.suppressed_by = rule.map(|rule| rule.reason.clone());
        finding.suppressed_by_id = rule.is_some_and(|rule| rule.id.is_some());
    }

    /// Lists the rules that matched nothing, and those that have expired.
    pub fn list_idle_rules(&self, observed: &mut Observed) {
        observed.unused_suppressions.clear();
        observed.expired_suppressions.clear();
        for tracked in &self.rules {
            let label = tracked.rule.label();
            if tracked.is_expired {
                let label = format!(
                    "{label}, expired {}",
                    tracked.rule.expires.unwrap_or_default()
                );
                extend_unique(&mut observed.expired_suppressions, [label]);
            } else if tracked.names_a_bare_crash && !tracked.was_used {
                let why = "which cannot cover a crash with no kernel, frame or job, since every such crash has that id";
                observed.unused_suppressions.push(format!("{label}, {why}"));
            } else if !tracked.was_used {
                observed.unused_suppressions.push(label);
            }
        }
    }
}

fn id_matches(rule: &Suppression, record: &Record, id: Option<&str>) -> bool {
    match &rule.id {
        Some(start) => {
            id.is_some_and(|id| fingerprint::has_id_starting(record, id, &start.to_lowercase()))
        }
        None => true,
    }
}

fn rule_matches(rule: &Suppression, record: &Record, patterns: &Patterns) -> bool {
    if let Some(kind) = &rule.kind
        && *kind != record.kind.name()
        && (record.kind != Kind::FailedCopy || *kind != Kind::ApiError.name())
    {
        return false;
    }
    if let Some(glob) = &rule.kernel
        && !record
            .kernel
            .as_ref()
            .is_some_and(|kernel| holds_glob(glob, kernel))
    {
        return false;
    }
    if let Some(glob) = &rule.file
        && !line_of(record).is_some_and(|line| holds_place(glob, &line))
    {
        return false;
    }
    if let Some(glob) = &rule.frame
        && !frames_of(record).any(|frame| frame_holds(frame, glob))
    {
        return false;
    }
    match &rule.nvidia {
        Some(nvidia) => patterns.rule_matches(nvidia, record),
        None => true,
    }
}

/// The device line, or else the user's own host line, as `file:line`.
fn line_of(record: &Record) -> Option<String> {
    if let Some(source) = &record.source {
        return Some(source.to_string());
    }
    Some(
        users_frame(&record.host_stack)?
            .source
            .as_ref()?
            .to_string(),
    )
}

fn frames_of(record: &Record) -> impl Iterator<Item = &Frame> {
    let race_sides = record.race.iter().map(|side| &side.at);
    record
        .device_stack
        .iter()
        .chain(race_sides)
        .chain(&record.host_stack)
}

fn frame_holds(frame: &Frame, glob: &str) -> bool {
    let line = frame.source.as_ref().map(ToString::to_string);
    let mut texts = [&frame.function, &frame.module, &line]
        .into_iter()
        .flatten();
    texts.any(|text| holds_place(glob, text))
}

/// Sorts the report's findings again by `rules`, in place of those that it was made with.
pub fn apply_rules(observed: &mut Observed, rules: &[Suppression]) {
    let mut book = RuleBook::default();
    book.apply(rules);
    let mut earlier = std::mem::take(&mut observed.findings);
    earlier.append(&mut observed.suppressed);
    for mut finding in earlier {
        for explained in &mut finding.explains {
            explained.finding.change_family(&mut |follower| {
                let rule = book.matching_occurrence(follower, &what_all_records_had(follower));
                book.mark(follower, rule);
            });
        }
        for piece in split_by_rule(finding, &mut book) {
            if piece.suppressed_by.is_some() {
                observed.suppressed.push(piece);
            } else if piece.record.kind != Kind::ApiError {
                // A failed call is a finding only so that the rule that matched it can be shown.
                observed.findings.push(piece);
            }
        }
    }
    cause::release_from_excused(observed);
    book.list_idle_rules(observed);
}

/// The lines of a finding that one rule, or none, matches.
struct SitesOfRule {
    rule: Option<RuleNumber>,
    sites: Vec<Site>,
}

/// One finding for each rule that matches some of its lines, and one for the lines that are left.
fn split_by_rule(mut finding: Finding, book: &mut RuleBook) -> Vec<Finding> {
    if finding.sites.len() < 2 {
        let rule = book.matching_occurrence(&finding, &what_all_records_had(&finding));
        book.mark(&mut finding, rule);
        return vec![finding];
    }
    let mut groups: Vec<SitesOfRule> = Vec::new();
    for site in &finding.sites {
        let mut rule = book.matching_occurrence(&finding, &record_at(&finding, site));
        // A full list may have lost lines, which a rule about a place cannot vouch for.
        let is_last_of_full_list = std::ptr::eq(site, &finding.sites[finding.sites.len() - 1])
            && finding.sites.len() >= MOST_SITES;
        if is_last_of_full_list && rule.is_some_and(|rule| names_a_place(book.rule(rule))) {
            rule = None;
        }
        match groups.iter_mut().find(|group| group.rule == rule) {
            Some(group) => group.sites.push(site.clone()),
            None => groups.push(SitesOfRule {
                rule,
                sites: vec![site.clone()],
            }),
        }
    }
    let is_split = groups.len() > 1;
    let mut pieces = Vec::new();
    for group in groups {
        let mut piece = finding.clone();
        if is_split {
            narrow_to(&mut piece, group.sites);
        }
        // What the finding explained goes with its first piece alone.
        finding.explains.clear();
        book.mark(&mut piece, group.rule);
        pieces.push(piece);
    }
    pieces
}

fn names_a_place(rule: &Suppression) -> bool {
    rule.file.is_some() || rule.frame.is_some() || rule.nvidia.is_some()
}

/// The finding's record, less any stacks that a rule must not take for those of the other records.
fn what_all_records_had(finding: &Finding) -> Record {
    let mut record = finding.record.clone();
    // The records of a suppressed finding all matched one rule already.
    if finding.stacks_differ && finding.suppressed_by.is_none() {
        record.source = finding.location().cloned();
        record.device_stack.truncate(1);
        record.host_stack.clear();
    }
    record
}

/// What is known of the finding's occurrences at one line. Only the first line's stacks were kept.
fn record_at(finding: &Finding, site: &Site) -> Record {
    let first = &finding.record;
    if finding
        .location()
        .is_some_and(|source| source.is_same_line(&site.source))
    {
        return what_all_records_had(finding);
    }
    Record {
        kind: first.kind,
        kernel: first.kernel.clone(),
        message: first.message.clone(),
        api: first.api.clone(),
        origin: first.origin,
        source: Some(site.source.clone()),
        ..Record::default()
    }
}

fn narrow_to(finding: &mut Finding, sites: Vec<Site>) {
    if finding
        .location()
        .is_none_or(|source| !source.is_same_line(&sites[0].source))
    {
        finding.record = record_at(finding, &sites[0]);
        finding.snippet = None;
        describe::describe(finding);
    }
    finding.count = sites
        .iter()
        .map(|site| site.count)
        .fold(0, u64::saturating_add);
    if let Some(extent) = &mut finding.extent {
        for site in &finding.sites {
            if !sites.iter().any(|kept| kept.source == site.source) {
                let line = extent::line_name(&site.source);
                extent
                    .sites
                    .retain(|site| !site.split(' ').any(|word| word == line));
            }
        }
    }
    finding.sites = sites;
}
