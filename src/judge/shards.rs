//! The shards of a batch: those that were given twice, and those that are missing.

use crate::model::{Job, Note, NoteCode, ReportData, Shard};
use crate::text;

const MOST_LISTED: usize = 20;

/// A shard that is given twice, as its folder and its report, counts once. Another try of it is other evidence.
pub fn repeats(report: &ReportData, earlier: &ReportData) -> bool {
    let has_job = |job: &Job| earlier.jobs().iter().any(|known| is_same_try(known, job));
    !report.shards.is_empty()
        && report.covered.is_empty()
        && report
            .shards
            .iter()
            .all(|shard| earlier.shards.contains(shard))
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

pub fn note_missing(report: &mut ReportData) {
    let mut splits: Vec<&Shard> = Vec::new();
    for shard in &report.observed.shards {
        if !splits.iter().any(|known| known.is_of_same_split(shard)) {
            splits.push(shard);
        }
    }
    for split in splits {
        let is_missing = |index: &u32| {
            !report.observed.shards.contains(&Shard {
                index: *index,
                ..split.clone()
            })
        };
        let missing = (1..=split.count).filter(is_missing).take(MOST_LISTED);
        let missing: Vec<String> = missing
            .map(|index| format!("{index}/{}", split.count))
            .collect();
        if missing.is_empty() {
            continue;
        }
        let of_file = split
            .file
            .as_ref()
            .map(|file| format!(" of {file}"))
            .unwrap_or_default();
        let message = format!(
            "missing shard {}{of_file}: those jobs are not checked",
            text::and_list(&missing)
        );
        let fix = "Give `cutriage report` the folder of every shard.";
        report
            .gaps
            .push(Note::new(NoteCode::MissingShard, message).with_fix(fix));
    }
}
