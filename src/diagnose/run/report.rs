//! The evidence in one job's run folders.

use super::evidence::EvidenceReading;
use super::failure::Failures;
use super::folder::RunFolder;
use super::ranks::RankScope;
use super::test_results::{add_tests, unnamed_tests};
use super::{ending, failure, ranks, traffic, workers};
use crate::base::text;
use crate::diagnose::cells::KnownCells;
use crate::diagnose::options::ReadOptions;
use crate::diagnose::test_links::{link_tests, unchecked_tests};
use crate::diagnose::triage;
use crate::diagnose::triage::{Evidence, Tally, TallyResult};
use crate::ingest::Facts;
use crate::judge::Gaps;
use crate::knowledge::{GPUS, Symptom};
use crate::model::{Environment, Finding, Kind, NO_CACHE, Note, NoteCode, Run, extend_unique};
use crate::python::notes;
use crate::python::notes::HookEvent;
use crate::rundir;
use crate::rundir::Stop;
use std::path::Path;

/// Ranks get the same settings, so a few of them show all that there are.
const RANKS_SAMPLED: usize = 64;
/// The CUDA errors of a stream capture that went wrong.
const CAPTURE_ERRORS: std::ops::RangeInclusive<u32> = 900..=908;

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
        mut facts,
    } = reading.tally.finish();
    evidence.add_gaps(Gaps::of(reading.gaps));
    evidence.warn(reading.warnings);
    for part in &folder.parts {
        evidence.warn(part.plan.warnings.iter().cloned());
    }

    let mut run = run_of(&folder, request.folders[0]);
    run.error = request.own_error.clone().or(run.error);
    let traffic_gaps = traffic::gaps(&folder);
    let server_failed = traffic_gaps.has(NoteCode::ServerFailed);
    run.traffic_failed = server_failed || traffic_gaps.has(NoteCode::ClientFailed);
    if run.stopped_after.is_some() && !server_failed && !folder.has_dead_context() {
        ending::forget_symptoms_of_stop(&mut facts);
    }
    evidence.add_stacks(ending::find_hang(
        &folder,
        request.folders,
        request.job,
        &facts,
        &evidence,
    ));
    ending::add_notes(&folder, &run, &mut evidence);
    evidence.add_gaps(traffic_gaps);
    // A server may exit with 0 after its engine has died. A job that we stop may raise just because of that.
    let failed_by_itself = run.failed_unexplained() && run.stopped_after.is_none();
    if failed_by_itself || (server_failed && !run.was_ended()) {
        evidence.add_exception(triage::cause_of_death(&evidence, &facts));
    }
    if run.failed_unexplained() || run.timed_out {
        let peers = super::failure::peers(&folder).unwrap_or(triage::Peers::in_log(&facts));
        triage::note_network_fault(&mut evidence, &facts, peers);
    }
    if run.exit_code != Some(0) || run.was_ended() {
        evidence.add_in_flight(super::in_flight::find(&folder, &evidence));
    }
    add_ranks(&folder, request, &run, &facts, &mut evidence);
    if run.stopped_after.is_none() {
        evidence.warn(ending::explain_banner(&folder));
    }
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
    if has_dead_context {
        evidence.add_gaps(Gaps::of(Vec::from_iter(unnamed_tests(&folder, &run))));
    }
    evidence.add_run(run);
    link_tests(&mut evidence, &[]);
    evidence.add_environment(environment_of(&folder));
    triage::add_caveats(&mut evidence);
    triage::explain_symptoms(&mut evidence, &facts);
    note_cache_effects(&folder, request.folders[0], &facts, &mut evidence);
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

fn run_of(run: &RunFolder, folder: &Path) -> Run {
    let plan = run.plan();
    let checker = run.statuses().find(|status| status.sanitizer.is_some());
    let mut settings = Vec::new();
    for status in run.statuses().take(RANKS_SAMPLED) {
        extend_unique(&mut settings, status.settings.iter().cloned());
    }
    let signal = match run.stop() {
        Some(Stop::Signal(signal)) => Some(signal),
        _ => None,
    };
    let not_started = run.statuses().find(|status| status.not_started.is_some());
    Run {
        folder: rundir::shown(folder),
        command: plan.command.clone(),
        cwd: plan.cwd.clone(),
        profile: plan.profile.clone(),
        watched: plan.is_watch,
        started: if plan.started.is_empty() {
            None
        } else {
            Some(plan.started.clone())
        },
        seconds: run.ends().map(|end| end.seconds).reduce(f64::max),
        exit_code: exit_code(run),
        stopped_after: run.planned_stop(),
        failed_after_fault: Failures::among(&run.starts).all_follow_from_a_fault(&run.starts),
        exception_after_fault: failure::exception_after_fault(&run.starts),
        not_started: not_started.and_then(|status| status.exit_code),
        check: plan.check_options(),
        timed_out: run.stop().is_some_and(Stop::is_timeout),
        signal,
        error: own_error(run),
        sanitizer: checker.and_then(|status| status.sanitizer.clone()),
        sanitizer_flags: checker
            .map(|status| status.sanitizer_flags.clone())
            .unwrap_or_default(),
        settings,
        ..Run::default()
    }
}

/// The first failure among the commands, or among the ranks whose wrappers were placed by hand.
fn exit_code(run: &RunFolder) -> Option<i32> {
    if run.planned_stop().is_some() {
        return Some(failure_before_stop(run).unwrap_or(0));
    }
    let mut codes: Vec<i32> = run.ends().filter_map(|end| end.exit_code).collect();
    for start in &run.starts {
        if run.plan_of(start).supervisor.is_none() && codes.iter().all(|code| *code == 0) {
            codes.extend(start.status.exit_code);
        }
    }
    let failure = codes.iter().find(|code| **code != 0);
    failure.or(codes.first()).copied()
}

/// A job that we stop exits as it likes, so only a rank that had failed by itself counts, or the client.
fn failure_before_stop(run: &RunFolder) -> Option<i32> {
    let last_try = run.statuses().map(|status| status.place.restart).max();
    let mut of_ranks = run.starts.iter().filter_map(|start| {
        let is_its_own = Some(start.status.place.restart) == last_try
            && !failure::follows_a_peer(start)
            && !workers::was_dismissed(start);
        start.status.exit_code.filter(|_| is_its_own)
    });
    of_ranks
        .find(|code| *code != 0)
        .or_else(|| traffic::failed_client(run))
}

fn own_error(run: &RunFolder) -> Option<String> {
    let of_supervisor = run.ends().find_map(|end| end.error.clone());
    of_supervisor.or_else(|| run.statuses().find_map(|status| status.error.clone()))
}

fn recorded_in(folder: &Path) -> Option<Environment> {
    rundir::read_json(&folder.join(rundir::ENVIRONMENT)).ok()
}

fn environment_of(run: &RunFolder) -> Option<Environment> {
    let of_supervisor = run.parts.iter().find_map(|part| recorded_in(&part.folder));
    let of_a_rank = run
        .starts
        .iter()
        .find_map(|start| recorded_in(&start.folder));
    let mut environment = match of_a_rank {
        // A login node has no GPU, so a rank's own record counts for more.
        Some(machine) if !machine.gpus.is_empty() || of_supervisor.is_none() => Some(machine),
        _ => of_supervisor,
    };
    if let Some(python) = run.statuses().find_map(|status| status.python.clone()) {
        environment.get_or_insert_default().python = Some(python);
    }
    environment
}

/// `evidence` must have its run and its exception.
fn note_cache_effects(folder: &RunFolder, path: &Path, facts: &Facts, evidence: &mut Evidence) {
    let mut read_statistics = false;
    for start in &folder.starts {
        for note in notes::read(&start.folder) {
            read_statistics |= note.event == HookEvent::ReadMemoryStatistics;
            if note.event == HookEvent::Pooled {
                let because = format!("{}, and stayed on from there", note.detail);
                evidence.warn([Note::pooled(&because)]);
            }
        }
    }
    if path.join(rundir::UNCACHED).is_dir() {
        let message = format!(
            "a first try failed for lack of PyTorch's cache, so cutriage ran the job again with it. That try is in {}/",
            rundir::UNCACHED
        );
        evidence.warn([Note::new(NoteCode::Pooled, message)]);
    }
    if evidence.has_warning(NoteCode::Pooled) {
        evidence.describe_run(|run| run.pooled = true);
        evidence.describe_findings(|finding| finding.pooled = true);
    }
    let divided_by_zero = evidence
        .exception
        .as_ref()
        .is_some_and(|exception| exception.message.starts_with("ZeroDivisionError"));
    let has_other_fault =
        !evidence.findings.iter().all(is_failed_capture) || !evidence.suppressed.is_empty();
    let has_finding = !evidence.findings.is_empty();
    let Some(run) = &evidence.run else { return };
    if !run.has_set(NO_CACHE) || has_other_fault || (run.exit_code == Some(0) && !has_finding) {
        return;
    }
    let mut effects: Vec<&str> = Vec::new();
    effects.extend(
        facts
            .symptoms
            .iter()
            .filter_map(|seen| seen.symptom.with_cache_off.as_deref()),
    );
    if read_statistics && divided_by_zero {
        effects.push("memory_allocated() and memory_reserved() are then 0, and the job read them");
    }
    if effects.is_empty() && has_finding {
        effects.push("a CUDA graph cannot be captured without it");
    }
    if let Some(effect) = effects.first() {
        let needs_cache = nothing_else_failed(run, facts, read_statistics);
        evidence.describe_run(|run| run.needs_cache = needs_cache);
        let message = format!(
            "this is probably our doing: cutriage turned PyTorch's cache off, and {effect}"
        );
        let fix = "Leave the cache on. An overrun inside a cached block then goes unseen.";
        evidence.warn([Note::new(NoteCode::NeedsCache, message).with_fix(fix)]);
    }
}

/// A job may handle the cache's symptom and then fail of something else, which a second try must not hide.
fn nothing_else_failed(run: &Run, facts: &Facts, read_statistics: bool) -> bool {
    let is_our_doing = |message: &str| {
        Symptom::in_line(message).is_some_and(|symptom| symptom.with_cache_off.is_some())
            || (read_statistics && message.starts_with("ZeroDivisionError"))
    };
    let mut failed_tests = run.tests.iter().filter(|test| test.ending.is_failure());
    // A spoilt capture aborts Python when its graph is destroyed.
    let crashed = run
        .exit_code
        .is_some_and(|code| code > 128 && code != 128 + libc::SIGABRT);
    !crashed
        && !run.timed_out
        && run.signal.is_none()
        && facts
            .exception
            .as_ref()
            .is_none_or(|exception| is_our_doing(&exception.message))
        && failed_tests.all(|test| test.message.as_deref().is_some_and(is_our_doing))
}

fn is_failed_capture(finding: &Finding) -> bool {
    let code = finding.record.error_code();
    matches!(finding.record.kind, Kind::LaunchFailure | Kind::FailedCopy)
        && code.is_some_and(|code| CAPTURE_ERRORS.contains(&code))
}
