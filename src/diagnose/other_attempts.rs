//! The faults that a job met outside the processes that count as its check: in a rerun, or in an earlier try.
//!
//! Those attempts prove nothing, so their results and most of their gaps are left out. What they found is still a fault.

use super::options::ReadOptions;
use super::restarts::read_process;
use super::series::runs_of;
use super::triage::Evidence;
use crate::model::{Finding, Note, NoteCode};
use crate::rundir;
use crate::rundir::RosterEntry;
use std::path::Path;

/// `folder` is that of the job's last try.
pub fn add_findings(job: &mut Evidence, folder: &Path, entry: &RosterEntry, options: &ReadOptions) {
    let mut attempts = runs_of(folder, rundir::RERUNS);
    for name in &entry.earlier_tries {
        let earlier = folder.with_file_name(rundir::file_name(name));
        if rundir::is_stored(&earlier.join(rundir::MANIFEST)) {
            attempts.push(earlier.clone());
        }
        attempts.extend(runs_of(&earlier, rundir::RESTARTS));
        attempts.extend(runs_of(&earlier, rundir::RERUNS));
    }
    for path in attempts {
        let attempt = read_process(&path, &entry.id.name, options);
        // A fault may have gone with a file that is lost.
        for gap in attempt.gaps().open() {
            if gap.code == NoteCode::Damaged {
                job.add_gap(gap.clone());
            }
        }
        for finding in &attempt.findings {
            // A fault in a kernel that the rerun left out shows only as its error.
            if !(finding.record.is_second_hand() && attempt.has_warning(NoteCode::Narrowed)) {
                add_finding(job, finding, &path);
            }
        }
    }
}

fn add_finding(job: &mut Evidence, finding: &Finding, attempt: &Path) {
    let key = finding.key();
    let is_the_same = |member: &Finding| member.key() == key;
    if job
        .all_findings()
        .flat_map(Finding::family)
        .any(is_the_same)
    {
        job.describe_findings(|own| {
            if own.key() == key && own.suppressed_by.is_none() {
                own.widen(finding.extent.clone().unwrap_or_default());
            }
        });
        return;
    }
    let message = format!(
        "{} [{}] was seen only in another attempt, {}",
        finding.title(),
        finding.id,
        rundir::shown(attempt)
    );
    job.warn([Note::new(NoteCode::OtherAttempt, message)]);
    job.add_findings([finding.clone()]);
}
