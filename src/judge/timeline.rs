//! Sorting reports into nights, and following each finding through them.

use super::history::{CheckSubject, Checks};
use crate::model::{
    BugKey, Culprits, Extent, Finding, FirstSeen, Night, ReportData, Run, Sighting, Timeline,
    TimelineRow, Trend, extend_unique,
};
use indexmap::IndexMap;
use std::collections::HashMap;

/// The reports of one night: they have the same commit, and no two of them ran the same job.
struct NightReports<'a> {
    night: Night,
    reports: Vec<&'a ReportData>,
    runs: HashMap<CheckSubject, &'a Run>,
    checks: Checks,
}

/// One bug, over all nights.
struct Trail<'a> {
    first: &'a Finding,
    /// That of the last night that had it. Lines that moved from night to night must not add up.
    extent: Option<Extent>,
    subjects: Vec<CheckSubject>,
    culprits: Culprits,
    /// The indices of the nights that had it.
    seen_on: Vec<usize>,
}

pub struct SeveralNights {
    timeline: Timeline,
    first_seen: HashMap<BugKey, FirstSeen>,
    extents: HashMap<BugKey, Option<Extent>>,
}

impl SeveralNights {
    /// Nothing unless some job or command was run on more than one night.
    pub fn among(reports: &[ReportData]) -> Option<SeveralNights> {
        if reports.len() < 2 {
            return None;
        }
        let nights = nights_of(reports);
        if !repeat_a_job(&nights) {
            return None;
        }
        let mut rows = Vec::new();
        let mut first_seen = HashMap::new();
        let mut extents = HashMap::new();
        for trail in trails_of(&nights) {
            let sightings = trail.sightings(&nights);
            if let Some(since) = trail.first_seen(&nights, &sightings) {
                first_seen.insert(trail.first.key(), since);
            }
            extents.insert(trail.first.key(), trail.extent.clone());
            let trend = Trend::of(&sightings);
            rows.push(TimelineRow {
                key: trail.first.key(),
                summary: trail.first.title(),
                trend,
                sightings,
            });
        }
        rows.sort_by_key(|row| row.trend);
        let nights = nights.into_iter().map(|reports| reports.night).collect();
        Some(SeveralNights {
            timeline: Timeline { nights, rows },
            first_seen,
            extents,
        })
    }

    pub fn add_to(mut self, merged: &mut ReportData) {
        for finding in &mut merged.observed.findings {
            if let Some(first_seen) = self.first_seen.remove(&finding.key()) {
                finding.first_seen = Some(first_seen);
            }
            if let Some(extent) = self.extents.remove(&finding.key()) {
                finding.extent = extent;
            }
        }
        merged.timeline = Some(self.timeline);
    }
}

fn runs_of(report: &ReportData) -> HashMap<CheckSubject, &Run> {
    let mut runs = HashMap::new();
    for run in report.runs() {
        runs.insert(CheckSubject::of_run(run), run);
    }
    for job in report.jobs() {
        if let Some(run) = &job.run {
            runs.insert(CheckSubject::Job(job.id.clone()), run);
        }
    }
    runs
}

fn nights_of(reports: &[ReportData]) -> Vec<NightReports<'_>> {
    let mut dated: Vec<&ReportData> = reports.iter().collect();
    dated.retain(|report| report.started().is_some() && report.timeline.is_none());
    // Times are in whole seconds, and folders are usually named in order.
    dated.sort_by_cached_key(|report| {
        let folder = report.every_run().map(|run| run.folder.clone()).min();
        (report.started().map(String::from), folder)
    });
    let mut nights: Vec<NightReports> = Vec::new();
    for report in dated {
        let runs = runs_of(report);
        match nights.last_mut() {
            Some(last) if last.has_room_for(report, &runs) => {
                last.reports.push(report);
                last.runs.extend(runs);
                last.checks.fill_in(Checks::of(report));
            }
            _ => nights.push(NightReports {
                night: Night {
                    started: report.started().unwrap_or_default().into(),
                    commit: report.commit().map(String::from),
                },
                reports: vec![report],
                runs,
                checks: Checks::of(report),
            }),
        }
    }
    nights
}

impl NightReports<'_> {
    fn has_room_for(&self, report: &ReportData, runs: &HashMap<CheckSubject, &Run>) -> bool {
        for (subject, run) in runs {
            // The very same run may be given twice, as a folder and as its report.
            if let Some(ours) = self.runs.get(subject)
                && (ours.started != run.started || ours.seconds != run.seconds)
            {
                return false;
            }
        }
        self.night.commit.as_deref() == report.commit()
    }
}

fn repeat_a_job(nights: &[NightReports]) -> bool {
    let mut seen = std::collections::HashSet::new();
    for night in nights {
        if night.runs.keys().any(|subject| !seen.insert(subject)) {
            return true;
        }
    }
    false
}

fn trails_of<'a>(nights: &[NightReports<'a>]) -> Vec<Trail<'a>> {
    let mut trails = IndexMap::new();
    for (night, reports) in nights.iter().enumerate() {
        for report in &reports.reports {
            for finding in &report.findings {
                let trail = trails.entry(finding.key()).or_insert_with(|| Trail {
                    first: finding,
                    extent: None,
                    subjects: Vec::new(),
                    culprits: Culprits::default(),
                    seen_on: Vec::new(),
                });
                extend_unique(
                    &mut trail.subjects,
                    CheckSubject::of_finding(finding, report),
                );
                trail.culprits.add(finding.culprits.clone());
                match &mut trail.extent {
                    Some(extent) if trail.seen_on.last() == Some(&night) => {
                        extent.add(finding.extent.clone().unwrap_or_default());
                    }
                    _ => trail.extent.clone_from(&finding.extent),
                }
                trail.seen_on.push(night);
            }
        }
    } // A rule that was added one night does not make its bug go away.
    for (night, reports) in nights.iter().enumerate() {
        for finding in reports.reports.iter().flat_map(|report| &report.suppressed) {
            if let Some(trail) = trails.get_mut(&finding.key()) {
                trail.seen_on.push(night);
            }
        }
    }
    trails.into_values().collect()
}

impl Trail<'_> {
    fn sightings(&self, nights: &[NightReports]) -> Vec<Sighting> {
        let mut sightings = Vec::new();
        for (index, night) in nights.iter().enumerate() {
            sightings.push(if self.seen_on.contains(&index) {
                Sighting::Seen
            } else if night.checks.cover(&self.subjects, &self.culprits)
                && !night
                    .reports
                    .iter()
                    .any(|report| report.could_hide(self.first))
            {
                Sighting::Absent
            } else {
                Sighting::Unchecked
            });
        }
        sightings
    }

    fn first_seen(&self, nights: &[NightReports], sightings: &[Sighting]) -> Option<FirstSeen> {
        let mut first_seen = self.first.first_seen.clone()?;
        let first = self.seen_on[0];
        // A baseline may have dated it before these nights, and then they have no last good commit to offer.
        let is_dated_here = first_seen.commit == nights[first].night.commit;
        let last_absent = sightings[..first]
            .iter()
            .rposition(|sighting| *sighting == Sighting::Absent);
        if is_dated_here && let Some(good) = last_absent {
            first_seen.last_good_commit = nights[good].night.commit.clone();
        }
        Some(first_seen)
    }
}
