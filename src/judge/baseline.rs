//! Comparing a report with earlier ones: each finding is new, known or gone.

use super::history::{CheckSubject, Checks, History};
use super::left_out::CheckedTests;
use super::{crashes, growth};
use crate::diagnose::triage;
use crate::diagnose::triage::fingerprint;
use crate::model::{
    BugKey, CrashStanding, Extent, Finding, Kind, Note, NoteCode, Origin, ReportData,
};
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

/// The earlier reports that the user gave.
#[derive(Clone, Default)]
pub struct Earlier {
    /// Without one, each input's own is used.
    pub baseline: Option<Arc<Baseline>>,
    /// It gives only history. Nothing is accepted from it.
    pub previous: Option<Arc<Baseline>>,
}

/// Where a finding is in a list: the index of the one that leads its family, and its own in that family.
#[derive(Clone, Copy)]
struct FamilyMember {
    family: usize,
    member: usize,
}

/// The bugs of a list, to look findings up in.
#[derive(Clone, Default)]
struct BugIndex {
    by_key: HashMap<BugKey, Vec<FamilyMember>>,
    /// By id, the findings that only the XML showed, with a bare name.
    bare: HashMap<String, Vec<FamilyMember>>,
    /// By id, the other findings that a bare name could stand for.
    namespaced: HashMap<String, Vec<FamilyMember>>,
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

/// The keys that a race has when its sides are printed in another order.
fn other_keys(finding: &Finding) -> impl Iterator<Item = BugKey> {
    let ids = fingerprint::other_ids(&finding.record).into_iter();
    ids.map(|id| BugKey {
        id,
        ..finding.key()
    })
}

impl BugIndex {
    fn of<'a>(findings: impl IntoIterator<Item = &'a Finding>) -> BugIndex {
        let mut index = BugIndex::default();
        for (family, leader) in findings.into_iter().enumerate() {
            for (member, finding) in leader.family().into_iter().enumerate() {
                index.add(finding, FamilyMember { family, member });
            }
        }
        index
    }

    fn add(&mut self, finding: &Finding, at: FamilyMember) {
        self.by_key.entry(finding.key()).or_default().push(at);
        let id = finding.id.clone();
        if has_bare_name(finding) {
            self.bare.entry(id).or_default().push(at);
        } else if bare_name_could_be(finding) {
            self.namespaced.entry(id).or_default().push(at);
        }
    }

    fn find(&self, finding: &Finding) -> &[FamilyMember] {
        let found = if let Some(same) = self.by_key.get(&finding.key()) {
            Some(same)
        } else if fingerprint::id_names_only_inductor(&finding.record) {
            // Release 0.1 gave these no variant.
            self.by_key.get(&BugKey {
                id: finding.id.clone(),
                variant: None,
            })
        } else if has_bare_name(finding) {
            self.namespaced.get(&finding.id)
        } else if bare_name_could_be(finding) {
            self.bare.get(&finding.id)
        } else {
            None
        };
        found.map_or(&[], Vec::as_slice)
    }
}

/// What one or several earlier reports found and checked.
#[derive(Clone, Default)]
pub struct Baseline {
    findings: Vec<Finding>,
    index: BugIndex,
    /// Findings that those reports only carried along for their dates, and never accepted.
    unaccepted: Vec<Finding>,
    /// The profiles of the runs that it was made from.
    profiles: Vec<String>,
    checked_all_kernels: bool,
    jobs: HashSet<String>,
    jobs_that_used_the_gpu: HashSet<String>,
    pub checked: CheckedTests,
    pub history: History,
}

impl Baseline {
    /// What they found. What they could not recheck is still known too.
    pub fn of(reports: Vec<ReportData>) -> Baseline {
        let mut baseline = Baseline::default();
        for mut report in reports {
            crashes::list(&mut report);
            baseline.history.fill_in(History::of(&report));
            baseline.checked.add(&report);
            for job in report.jobs() {
                baseline.jobs.insert(job.id.name.clone());
                if job.checked && !job.skipped_everything() {
                    baseline.jobs_that_used_the_gpu.insert(job.id.name.clone());
                }
            }
            baseline.findings.append(&mut report.observed.findings);
            baseline.add_unseen(report);
        }
        baseline.index = BugIndex::of(&baseline.findings);
        baseline
    }

    /// The baseline that `saved` were made with, put together again from what they say of each finding.
    pub fn remembered_by(saved: &[ReportData]) -> Baseline {
        let mut baseline = Baseline::default();
        for report in saved {
            let members = report.findings.iter().flat_map(Finding::family);
            for member in members.filter(|member| member.known) {
                let mut finding = member.clone();
                finding.explains.clear();
                finding
                    .crashes
                    .retain(|crash| crash.standing == Some(CrashStanding::Expected));
                baseline.findings.push(finding);
            }
            for job in report.jobs().iter().filter(|job| job.used_gpu_before) {
                baseline.jobs_that_used_the_gpu.insert(job.id.name.clone());
            }
            baseline.findings.extend(report.gone.iter().cloned());
            baseline.add_unseen(report.clone());
        }
        baseline.index = BugIndex::of(&baseline.findings);
        baseline
    }

    fn add_unseen(&mut self, report: ReportData) {
        for run in report.runs() {
            self.profiles.push(run.profile.clone());
            self.checked_all_kernels |= run.check.all_kernels;
        }
        for finding in report.not_rechecked {
            if finding.known {
                self.findings.push(finding);
            } else {
                self.unaccepted.push(finding);
            }
        }
    }

    pub fn findings(&self) -> &[Finding] {
        &self.findings
    }

    fn same_bug_as(&self, finding: &Finding) -> Vec<&Finding> {
        self.members(self.index.find(finding))
    }

    fn members(&self, places: &[FamilyMember]) -> Vec<&Finding> {
        let member = |at: &FamilyMember| self.findings[at.family].family()[at.member];
        places.iter().map(member).collect()
    }

    /// Whether it has the race under another id. Both ids' sites count together, so a second race is still new.
    fn knows_in_another_order(&self, race: &Finding, tonights: &HashMap<BugKey, Extent>) -> bool {
        other_keys(race).any(|key| {
            let mut earlier = self.members(self.index.by_key.get(&key).map_or(&[], Vec::as_slice));
            earlier.extend(self.same_bug_as(race));
            // Release 0.1 did not keep both sides of each race.
            earlier.retain(|old| old.extent.is_some());
            let mut both = race.clone();
            both.widen(tonights.get(&key).cloned().unwrap_or_default());
            !earlier.is_empty() && growth::why_new(&both, &earlier).is_none()
        })
    }

    fn mark(&self, finding: &mut Finding, races: &HashMap<BugKey, Extent>) {
        let earlier = self.same_bug_as(finding);
        finding.new_because = None;
        if !earlier.is_empty() {
            finding.new_because = growth::why_new(finding, &earlier);
        }
        finding.known = !earlier.is_empty() && finding.new_because.is_none();
        if !finding.known && self.knows_in_another_order(finding, races) {
            (finding.known, finding.new_because) = (true, None);
        }
        for at in 0..finding.crashes.len() {
            let standing = crashes::standing(&finding.crashes[at], finding, &earlier, &self.jobs);
            finding.crashes[at].standing = finding.known.then_some(standing);
        }
    }

    /// Marks the report's known findings, and puts the new ones first. `amend` has the last word on each.
    pub fn mark_known(&self, report: &mut ReportData, amend: impl Fn(&mut Finding)) {
        let mut races = HashMap::new();
        for finding in report
            .findings
            .iter()
            .filter(|it| it.record.kind == Kind::Race)
        {
            races.insert(finding.key(), finding.extent.clone().unwrap_or_default());
        }
        let mut mark = |finding: &mut Finding| {
            self.mark(finding, &races);
            amend(finding);
        };
        let observed = &mut report.observed;
        for finding in &mut observed.findings {
            finding.change_family(&mut mark);
        }
        for finding in &mut observed.suppressed {
            for explained in &mut finding.explains {
                explained.finding.change_family(&mut mark);
            }
        }
        triage::release_from_excused(observed);
        observed.findings.sort_by_key(|finding| finding.known);
        for job in observed.jobs.iter_mut().flatten() {
            job.used_gpu_before = (job.no_gpu_work || job.skipped_everything())
                && self.jobs_that_used_the_gpu.contains(&job.id.name);
        }
    }

    /// Says to renew the baseline, if a finding is known only by a report that lacks its extent.
    pub fn note_on_its_age(&self, report: &ReportData) -> Option<Note> {
        let is_known_by_old_report = |finding: &Finding| {
            let earlier = self.same_bug_as(finding);
            finding.known && earlier.iter().all(|old| old.extent.is_none())
        };
        if !report.findings.iter().any(is_known_by_old_report) {
            return None;
        }
        let message = "the baseline is from cutriage 0.1, which did not keep every site and caller of a finding";
        let fix =
            "To renew it, check these findings, and use this report as the baseline from now on.";
        Some(Note::new(NoteCode::OldBaseline, message).with_fix(fix))
    }

    /// Sorts the findings that the report lacks into gone and not rechecked.
    pub fn list_missing(&self, report: &mut ReportData) {
        report.gone.clear();
        // What was only carried along for its date stays, unless this baseline accepts it.
        let is_carried = |old: &Finding| !old.known && self.index.find(old).is_empty();
        report.not_rechecked.retain(is_carried);
        for MissingFinding { finding, is_gone } in self.missing(&self.findings, report) {
            let finding = Finding {
                known: true,
                new_because: None,
                ..finding.clone()
            };

            if is_gone {
                report.gone.push(finding);
            } else {
                report.not_rechecked.push(finding);
            }
        }
    }

    /// Keeps the findings that the report could not look for, so that their dates reach the next one.
    pub fn carry_dates(&self, report: &mut ReportData) {
        let listed = report.gone.iter().chain(&report.not_rechecked);
        let mut listed: HashSet<BugKey> = listed.map(Finding::key).collect();
        for findings in [&self.findings, &self.unaccepted] {
            for MissingFinding { finding, is_gone } in self.missing(findings, report) {
                if !is_gone && listed.insert(finding.key()) {
                    report.not_rechecked.push(Finding {
                        known: false,
                        ..finding.clone()
                    });
                }
            }
        }
    }

    fn missing<'a>(&self, findings: &'a [Finding], report: &ReportData) -> Vec<MissingFinding<'a>> {
        let present = BugIndex::of(report.all_findings());
        let checks = Checks::of(report);
        let runs_were_repeated = self.runs_were_repeated_by(report);
        let mut listed: HashSet<BugKey> = report.all_findings().flat_map(other_keys).collect();
        let mut missing = Vec::new();
        for finding in findings {
            if !present.find(finding).is_empty() || !listed.insert(finding.key()) {
                continue;
            }
            let subjects = CheckSubject::of_finding(finding, report);
            let is_gone = (runs_were_repeated || !finding.jobs.is_empty())
                && (subjects.is_empty() || checks.cover(&subjects, &finding.culprits))
                && !report.could_hide(finding);
            missing.push(MissingFinding { finding, is_gone });
        }
        missing
    }

    /// Whether the report checks what the baseline's runs did, to its end and with the same tools.
    fn runs_were_repeated_by(&self, report: &ReportData) -> bool {
        let was_used = |profile: &String| report.runs().any(|run| run.profile == *profile);
        let has_its_kernels =
            !self.checked_all_kernels || report.runs().any(|run| run.check.all_kernels);
        let same_tools =
            report.run.is_none() || (has_its_kernels && self.profiles.iter().all(was_used));
        report.jobs.is_none() && report.is_complete(&report.gaps) && same_tools
    }
}

struct MissingFinding<'a> {
    finding: &'a Finding,
    /// It would have been seen.
    is_gone: bool,
}
