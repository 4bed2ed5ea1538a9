//! What the shards of one batch owe each other. They join only if they have the same batch, split and commit.

use crate::base::text;
use crate::model::{
    BugKey, Extent, Job, Note, NoteCode, ReportData, Shard, TestEnding, short_commit,
};
use std::collections::HashMap;

const MOST_SHARDS_LISTED: usize = 20;

/// A suite's CPU tests need no check, but a machine with no GPU makes every test look like one.
pub fn excuse_cpu_tests(report: &mut ReportData) {
    let jobs = report.jobs();
    let is_one_of_several = matches!(&report.shards[..], [shard] if shard.count > 1);
    let mut tests = jobs.iter().flat_map(Job::tests);
    let skipped_none = !tests.any(|test| test.ending == TestEnding::Skipped)
        && jobs.iter().all(|job| job.skip_reason.is_none());
    if jobs.iter().any(|job| job.checked) || (is_one_of_several && skipped_none) {
        for job in report.observed.jobs.iter_mut().flatten() {
            job.gpu_was_reachable = true;
        }
    }
}

/// One entry for each way in which a batch was split among these shards.
fn splits<'a>(shards: impl IntoIterator<Item = &'a Shard>) -> Vec<Shard> {
    let mut splits: Vec<Shard> = Vec::new();
    for shard in shards {
        if !splits.iter().any(|known| known.is_of_same_split(shard)) {
            splits.push(shard.clone());
        }
    }
    splits
}

fn is_part_of(report: &ReportData, split: &Shard) -> bool {
    let mut shards = report.shards.iter();
    shards.any(|shard| shard.is_of_same_split(split))
}

/// The baseline has a bug's sites in all of the shards, so it must be compared with those of all of them.
pub fn share_extents(reports: &mut [&mut ReportData]) {
    for split in splits(reports.iter().flat_map(|report| &report.shards)) {
        let mut whole: HashMap<BugKey, Extent> = HashMap::new();
        for report in reports.iter().filter(|report| is_part_of(report, &split)) {
            for finding in &report.findings {
                let extent = finding.extent.clone().unwrap_or_default();
                whole.entry(finding.key()).or_default().add(extent);
            }
        }
        for report in reports.iter_mut() {
            if !is_part_of(report, &split) {
                continue;
            }
            for finding in &mut report.observed.findings {
                finding.widen(whole[&finding.key()].clone());
            }
        }
    }
}

/// A shard that is given twice, as its folder and its report, counts once. Another try of it is other evidence.
pub fn repeats(report: &ReportData, earlier: &ReportData) -> bool {
    let has_job = |job: &Job| earlier.jobs().iter().any(|known| is_same_try(known, job));
    let has_shard = |shard| earlier.shards.contains(shard);
    !report.shards.is_empty()
        && report.covered.is_empty()
        && report.shards.iter().all(has_shard)
        && report.jobs().iter().all(has_job)
}

fn is_same_try(one: &Job, other: &Job) -> bool {
    let time_of = |job: &Job| {
        job.run
            .as_ref()
            .map(|run| (run.started.clone(), run.seconds))
    };
    one.id == other.id
        && one.state == other.state
        && one.findings == other.findings
        && time_of(one) == time_of(other)
}

fn missing_from(split: &Shard, present: &[Shard]) -> impl Iterator<Item = u32> {
    (1..=split.count).filter(|index| {
        !present
            .iter()
            .any(|shard| shard.index == *index && shard.is_of_same_split(split))
    })
}

/// Whether the report has every shard of its batches.
pub fn is_whole(report: &ReportData) -> bool {
    let mut shards = report.shards.iter();
    shards.all(|shard| missing_from(shard, &report.shards).next().is_none())
}

/// Each shard alone may have had only CPU tests, but not all of them.
pub fn without_a_checked_job(reports: &[ReportData]) -> Vec<Note> {
    let all = reports.iter().flat_map(|report| &report.shards);
    let all: Vec<Shard> = all.cloned().collect();
    let mut gaps = Vec::new();
    for split in splits(&all) {
        let parts = reports.iter().filter(|report| is_part_of(report, &split));
        let mut jobs = parts.flat_map(|report| report.jobs());
        if missing_from(&split, &all).next().is_none() && !jobs.any(|job| job.checked) {
            let message = format!("no job was checked in any shard{}", of_batch(&split));
            let fix = "See that the machines have a GPU, and that the jobs use it.";
            gaps.push(Note::new(NoteCode::NoJobChecked, message).with_fix(fix));
        }
    }
    gaps
}

pub fn missing(report: &ReportData) -> Vec<Note> {
    let splits = splits(&report.shards);
    let mut gaps = Vec::new();
    for split in &splits {
        let missing = missing_from(split, &report.shards).take(MOST_SHARDS_LISTED);
        let missing: Vec<String> = missing
            .map(|index| format!("{index}/{}", split.count))
            .collect();
        if missing.is_empty() {
            continue;
        }
        let mut shards = text::and_list(&missing) + &of_batch(split);
        let mut fix = String::from("Give `cutriage report` the folder of every shard.");
        if splits.iter().any(|other| other.commit != split.commit) {
            let commit = split.commit.as_deref().map_or("no commit", short_commit);
            shards += &format!(" at {commit}");
            fix += " One from another commit cannot stand in.";
        }
        let message = format!("missing shard {shards}: those jobs are not checked");
        gaps.push(Note::new(NoteCode::MissingShard, message).with_fix(fix));
    }
    gaps
}

fn of_batch(split: &Shard) -> String {
    match &split.file {
        Some(file) => format!(" of {file}"),
        None => String::new(),
    }
}
