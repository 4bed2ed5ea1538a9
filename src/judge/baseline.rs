//! Comparing a report with an earlier one: each finding is new, known or gone.

use super::history::{CheckSubject, Checks, History};
use crate::diagnose::triage;
use crate::diagnose::triage::fingerprint;
use crate::model::{BugKey, Finding, Origin, ReportData};
use std::collections::HashSet;

/// A set of bugs, to look findings up in.
#[derive(Clone, Default)]
struct BugIndex {
    keys: HashSet<BugKey>,
    /// The ids of findings that only the XML showed, with a bare name.
    bare_ids: HashSet<String>,
    /// The ids of the other findings that a bare name could stand for.
    namespaced_ids: HashSet<String>,
}

/// The XML gives a kernel without its namespace, so it cannot be told from its namesakes.
fn has_bare_name(finding: &Finding) -> bool {
    finding.evidence == [Origin::SanitizerXml]
        && finding.record.kernel.is_some()
        && finding.variant.is_none()
}

/// A generic kernel's bare name says too little to stand for one of its uses.
fn bare_name_could_be(finding: &Finding) -> bool {
    let kernel = finding.record.kernel.as_deref();
    finding.variant.is_some() && kernel.is_some_and(fingerprint::is_only_namespaces)
}

impl BugIndex {
    fn add(&mut self, finding: &Finding) {
        self.keys.insert(finding.key());
        if has_bare_name(finding) {
            self.bare_ids.insert(finding.id.clone());
        } else if bare_name_could_be(finding) {
            self.namespaced_ids.insert(finding.id.clone());
        }
    }

    fn has(&self, finding: &Finding) -> bool {
        if self.keys.contains(&finding.key()) {
            true
        } else if fingerprint::id_names_only_inductor(&finding.record) {
            // Release 0.1 gave these no variant.
            self.keys.contains(&BugKey {
                id: finding.id.clone(),
                variant: None,
            })
        } else if has_bare_name(finding) {
            self.namespaced_ids.contains(&finding.id)
        } else {
            self.bare_ids.contains(&finding.id) && bare_name_could_be(finding)
        }
    }
}

/// The findings of an earlier report.
#[derive(Clone, Default)]
pub struct Baseline {
    findings: Vec<Finding>,
    index: BugIndex,
    /// The profiles of the runs that it was made from.
    profiles: Vec<String>,
    pub history: History,
}

impl Baseline {
    /// What `earlier` found. What it could not recheck is still known too.
    pub fn of(mut earlier: ReportData) -> Baseline {
        let history = History::of(&earlier);
        let mut findings = std::mem::take(&mut earlier.observed.findings);
        findings.append(&mut earlier.not_rechecked);
        Baseline {
            history,
            ..Baseline::new(findings, &earlier)
        }
    }

    /// The baseline that `saved` was made with, put together again from what it says of each finding.
    pub fn remembered_by(mut saved: ReportData) -> Option<Baseline> {
        let mut findings = Vec::new();
        for member in saved.findings.iter().flat_map(Finding::family) {
            if member.known {
                findings.push(Finding {
                    explains: Vec::new(),
                    ..member.clone()
                });
            }
        }
        findings.append(&mut saved.gone);
        findings.append(&mut saved.not_rechecked);
        if findings.is_empty() {
            return None;
        }
        Some(Baseline::new(findings, &saved))
    }

    fn new(findings: Vec<Finding>, report: &ReportData) -> Baseline {
        let mut index = BugIndex::default();
        for member in findings.iter().flat_map(Finding::family) {
            index.add(member);
        }
        let profiles = report.runs().map(|run| run.profile.clone()).collect();
        Baseline {
            findings,
            index,
            profiles,
            history: History::default(),
        }
    }

    pub fn findings(&self) -> &[Finding] {
        &self.findings
    }

    /// Marks the report's known findings, and puts the new ones first.
    pub fn mark_known(&self, report: &mut ReportData) {
        let mut mark = |finding: &mut Finding| {
            finding.known = fingerprint::has_identity(finding) && self.index.has(finding);
        };
        for finding in &mut report.observed.findings {
            finding.change_family(&mut mark);
        }
        for explained in report
            .observed
            .suppressed
            .iter_mut()
            .flat_map(|finding| &mut finding.explains)
        {
            explained.finding.change_family(&mut mark);
        }
        triage::release_from_excused(&mut report.observed);
        report
            .observed
            .findings
            .sort_by_key(|finding| finding.known);
    }

    /// Sorts the findings that the report lacks into gone and not rechecked.
    pub fn list_missing(&self, report: &mut ReportData) {
        let mut present = BugIndex::default();
        for member in report.all_findings().flat_map(Finding::family) {
            present.add(member);
        }
        let checks = Checks::of(report);
        let runs_were_repeated = self.runs_were_repeated_by(report);
        report.gone.clear();
        report.not_rechecked.clear();
        for old in &self.findings {
            if present.has(old) {
                continue;
            }
            let was_rechecked = if old.jobs.is_empty() {
                runs_were_repeated
            } else {
                let subjects = CheckSubject::of_finding(old, report);
                subjects.iter().all(|job| checks.covers(job, &old.culprits))
            };
            let old = Finding {
                known: true,
                ..old.clone()
            };
            if was_rechecked && !report.could_hide(&old) {
                report.gone.push(old);
            } else {
                report.not_rechecked.push(old);
            }
        }
    }

    /// Whether the report checks what the baseline's runs did, to its end and with the same tools.
    fn runs_were_repeated_by(&self, report: &ReportData) -> bool {
        let was_used = |profile: &String| report.runs().any(|run| run.profile == *profile);
        let same_tools = report.run.is_none() || self.profiles.iter().all(was_used);
        report.jobs.is_none() && report.is_complete(&report.gaps) && same_tools
    }
}
