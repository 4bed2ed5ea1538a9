//! Applying suppressions to a saved observed, which has each finding's lines but only its first record.

use super::suppress::{RuleBook, RuleNumber};
use super::{cause, describe};
use crate::model::{Finding, Kind, MOST_SITES, Observed, Record, Site, Suppression};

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
    finding.sites = sites;
}
