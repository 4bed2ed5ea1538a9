//! The evidence in one job's run folders.

use super::evidence::EvidenceReading;
use super::folder::RunFolder;
use super::ranks::{self, RankScope};
use super::test_results::add_tests;
use super::{banner, cache, ending, hang, summary, workers};
use crate::analysis::options::ReadOptions;
use crate::analysis::test_links::{link_tests, unchecked_tests};
use crate::ingest::Facts;
use crate::judge::Gaps;
use crate::knowledge::GPUS;
use crate::model::Run;
use crate::notebook::KnownCells;
use crate::text;
use crate::triage::{self, Evidence, Tally, TallyResult};

use std::path::Path;

/// Which job to read.
pub struct RunRequest<'a> {
    pub folders: &'a [&'a Path],
    /// Read only the ranks that this part started.
    pub only_part: Option<&'a str>,
    /// Its name, if it is a job of a batch.
    pub job: Option<&'a str>,
    /// What has just gone wrong in cutriage itself, and could not be written to the folder.
    pub own_error: Option<String>,
}

impl<'a> RunRequest<'a> {
    pub fn whole(folders: &'a [&'a Path]) -> RunRequest<'a> {
        RunRequest {
            folders,
            only_part: None,
            job: None,
            own_error: None,
        }
    }
}

pub fn read(request: &RunRequest, options: &ReadOptions) -> Evidence {
    let mut folder = RunFolder::open(request.folders, request.only_part);
    let mut reading = EvidenceReading {
        tally: Tally::new(request.job),
        options,
        gaps: std::mem::take(&mut folder.damage),
        warnings: Vec::new(),
    };
    reading.read(&mut folder);
    folder.starts.retain(|start| !workers::is_idle(start));
    let TallyResult {
        mut evidence,
        facts,
    } = reading.tally.finish();
    evidence.add_gaps(Gaps::of(reading.gaps));
    evidence.warn(reading.warnings);
    for part in &folder.parts {
        evidence.warn(part.plan.warnings.iter().cloned());
    }

    let mut run = summary::run_of(&folder, request.folders[0]);
    run.error = request.own_error.clone().or(run.error);
    evidence.add_stacks(hang::find(
        &folder,
        request.folders,
        request.job,
        &facts,
        &evidence,
    ));
    ending::add_notes(&folder, &run, &mut evidence);
    if run.failed_unexplained() {
        evidence.add_exception(triage::cause_of_death(&evidence, &facts));
    }
    add_ranks(&folder, request, &run, &facts, &mut evidence);
    evidence.warn(banner::explanation(&folder));
    add_tests(&folder, &evidence, &mut run);
    // A batch goes on with such tests, and past a dead context a lone run is not checked anyway.
    let has_dead_context = evidence
        .all_findings()
        .any(|finding| finding.record.ended_context());
    if request.job.is_none()
        && !has_dead_context
        && let Some(gap) = unchecked_tests(&run.tests)
    {
        evidence.add_gap(gap);
    }
    evidence.add_run(run);
    link_tests(&mut evidence, &[]);
    evidence.add_environment(summary::environment_of(&folder));
    triage::add_caveats(&mut evidence);
    triage::explain_symptoms(&mut evidence, &facts);
    cache::add_notes(&folder, &facts, &mut evidence);
    place_findings(&folder, &mut evidence);
    evidence
}

fn add_ranks(
    folder: &RunFolder,
    request: &RunRequest,
    run: &Run,
    facts: &Facts,
    evidence: &mut Evidence,
) {
    let scope = match request.only_part {
        Some(_) => RankScope::OwnPart,
        None => RankScope::WholeJob,
    };
    let died_by_itself = triage::died_of_its_own_error(evidence, facts);
    let mut account = ranks::account_for(folder, scope, run, died_by_itself);
    if scope == RankScope::OwnPart {
        evidence.warn(ranks::on_other_nodes(folder, account.coverage.total));
    }
    folder.inner_ranks.replace_the_tree(&mut account, evidence);
    account.coverage.remark = Some(how_it_was_checked(run));
    evidence.add_gaps(account.gaps);
    evidence.add_ranks(account.ranks, account.coverage);
}

/// Gives each finding its worker, its source code and its notebook cell.
pub fn place_findings(folder: &RunFolder, evidence: &mut Evidence) {
    let cwd = Path::new(&folder.plan().cwd);
    let cwd = if cwd.is_dir() { cwd } else { Path::new(".") };
    // Those of each notebook in the command, and those that cutriage's kernel noted as it ran them.
    let mut cells = KnownCells::of_notebooks_in(&folder.plan().command, cwd);
    cells.count_from_the_top();
    for start in &folder.starts {
        cells.add_session(&start.folder);
    }
    evidence.describe_findings(|finding| {
        workers::name_in(finding, folder);
        triage::attach_snippet(finding, cwd);
        cells.place(finding);
    });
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
