//! The user's suppressions: which one matches a record or a finding, and which went unused.

use super::patterns::{Patterns, holds_glob, holds_place};
use super::{fingerprint, nvidia_rule};
use crate::knowledge::users_frame;
use crate::model::{Finding, Frame, Observed, Record, Suppression, extend_unique};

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
            if id_matches(&tracked.rule, id) && rule_matches(&tracked.rule, record, &self.patterns)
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
                tracked.rule.id.is_some() && id_matches(&tracked.rule, Some(&finding.id));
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

fn id_matches(rule: &Suppression, id: Option<&str>) -> bool {
    match &rule.id {
        Some(start) => id.is_some_and(|id| id.starts_with(&start.to_lowercase())),
        None => true,
    }
}

fn rule_matches(rule: &Suppression, record: &Record, patterns: &Patterns) -> bool {
    if let Some(kind) = &rule.kind
        && *kind != record.kind.name()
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
        Some(nvidia) => nvidia_rule::matches(nvidia, record, patterns),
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
