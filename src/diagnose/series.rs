//! What the folders of a hunt, an `explain` and an `isolate` have in common.

use super::triage::Evidence;
use crate::base::os;
use crate::model::{Excuse, Note, NoteCode};
use crate::rundir::SeriesNotes;
use crate::{keeping, rundir};
use std::path::{Path, PathBuf};

/// The run folders of one stage, in the order in which they were made.
pub fn runs_of(folder: &Path, stage: &str) -> Vec<PathBuf> {
    let mut runs = rundir::list(&folder.join(stage));
    runs.retain(|run| rundir::is_stored(&run.join(rundir::MANIFEST)));
    runs
}

/// Makes the evidence of its most telling run that of the series, with what happened between the runs.
pub fn add_notes(folder: &Path, evidence: &mut Evidence) {
    evidence.consider(Excuse::StepOfASeries);
    let notes: SeriesNotes = rundir::read_json(&folder.join(rundir::SERIES)).unwrap_or_default();
    evidence.warn(notes.warnings);
    evidence.warn(keeping::notes(folder));
    if let Some(signal) = notes.signal
        && evidence.runs().all(|run| run.signal.is_none())
    {
        evidence.describe_run(|run| run.signal = Some(signal));
        let message = format!(
            "cutriage was stopped by {} before its last run of the job",
            os::signal_name(signal)
        );
        evidence.add_gap(Note::new(NoteCode::Interrupted, message));
    }
}
