//! The report on one job's run folders, before it is compared with a baseline and judged.

use super::evidence::EvidenceReading;
use super::folder::RunFolder;
use super::ranks::{self, RankScope};
use super::test_results::add_tests;
use super::{banner, cache, cells, ending, hang, summary, workers};
use crate::analysis::options::ReadOptions;
use crate::analysis::test_links::{link_tests, unchecked_tests};
use crate::judge;
use crate::knowledge::GPUS;
use crate::model::{Report, Run, extend_unique};
use crate::text;
use crate::triage::{self, Tally, TallyResult, advice};
use anyhow::Result;
use std::path::Path;

/// Which job to read.
pub struct RunRequest<'a> {
    pub folders: &'a [&'a Path],
    /// Read only the ranks that this part started.
    pub only_part: Option<&'a str>,
    /// Its name, if it is a job of a batch.
    pub job: Option<&'a str>,
    /// The inputs as the user would type them, for the next step.
    pub shown: &'a [String],
}

impl<'a> RunRequest<'a> {
    pub fn whole(folders: &'a [&'a Path]) -> RunRequest<'a> {
        RunRequest {
            folders,
            only_part: None,
            job: None,
            shown: &[],
        }
    }
}

pub fn read(request: &RunRequest, options: &ReadOptions) -> Result<Report> {
    let mut folder = RunFolder::open(request.folders, request.only_part);
    let mut reading = EvidenceReading {
        tally: Tally::new(request.job),
        options,
        gaps: Vec::new(),
        warnings: Vec::new(),
    };
    reading.read(&mut folder);
    workers::excuse_idle_processes(&mut folder);
    let TallyResult { mut report, facts } = reading.tally.finish();
    report.gaps.append(&mut folder.damage);
    report.gaps.append(&mut reading.gaps);
    report.warnings.append(&mut reading.warnings);
    for part in &folder.parts {
        extend_unique(&mut report.warnings, part.plan.warnings.iter().cloned());
    }

    let mut run = summary::run_of(&folder, request.folders[0]);
    hang::find(&folder, request.folders, request.job, &facts, &mut report);
    ending::add_notes(&folder, &run, &mut report);
    let scope = if request.only_part.is_some() {
        RankScope::OwnPart
    } else {
        RankScope::WholeJob
    };
    let mut coverage = ranks::cover(&folder, scope, &run, &mut report);
    folder
        .inner_ranks
        .replace_the_tree(&mut report, &mut coverage);
    workers::name_in_findings(&folder, &mut report);
    report.warnings.extend(banner::explanation(&folder));
    coverage.remark = Some(how_it_was_checked(&run));
    report.covered.push(coverage);
    triage::mark_faulted_ranks(&mut report);
    add_tests(&folder, &report, &mut run);
    // A batch goes on with such tests, and past a dead context a lone run is not checked anyway.
    if request.job.is_none()
        && !report
            .all_findings()
            .any(|finding| finding.record.ended_context())
    {
        report.gaps.extend(unchecked_tests(&run.tests));
    }
    report.run = Some(run);
    link_tests(&mut report, &[]);
    report.environment = summary::environment_of(&folder);
    triage::add_caveats(&mut report);

    // The advice depends on the verdict.
    judge::stamp(&mut report);
    advice::explain_symptoms(&mut report, &facts);
    cache::add_notes(&folder, &facts, &mut report);
    advice::advise(&mut report, &facts, request.shown);
    let cwd = Path::new(&folder.plan().cwd);
    let cwd = if cwd.is_dir() { cwd } else { Path::new(".") };
    triage::attach_snippets(&mut report, cwd);
    cells::of_run(&folder, cwd).place_findings(&mut report);
    Ok(report)
}

/// Such as `memcheck, CUDA 12.8, 14m02s`.
fn how_it_was_checked(run: &Run) -> String {
    let mut words = vec![run.profile.clone()];
    if let Some(version) = &run.sanitizer {
        words.push(GPUS.release_name(version));
    }
    if let Some(seconds) = run.seconds {
        words.push(text::duration(seconds));
    }
    words.join(", ")
}
