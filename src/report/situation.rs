//! Summing a report up in the terms that `advice.toml` asks about.

use crate::base::text::regex;
use crate::diagnose::hang;
use crate::diagnose::triage::{Clues, is_near_null, is_pool_block, misfits};
use crate::knowledge::{ADVICE, Circumstance, Situation, Symptom, Xid};
use crate::model::{
    Blocking, Collective, Direction, Finding, Hang, HangKind, Isolation, KernelOwner, Kind,
    LAUNCH_BLOCKING, NoteCode, Origin, OriginCause, Record, ReportData, Run, RunResult,
    SearchEnding, ValueOrigin, Verdict,
};

const HOST_CRASHES: [i32; 5] = [
    libc::SIGILL,
    libc::SIGABRT,
    libc::SIGBUS,
    libc::SIGFPE,
    libc::SIGSEGV,
];

pub fn of(report: &ReportData, clues: &Clues) -> Situation {
    let mut situation = Situation {
        frameworks: frameworks_in_use(report),
        features: ADVICE.features_in(&text_of_finding(report)),
        profile: report.run.as_ref().map(|run| run.profile.clone()),
        ..Situation::default()
    };
    for note in report.gaps.iter().chain(&report.warnings) {
        situation.notes.push(note.code.clone());
    }
    situation.notes.extend(clues.symptoms.iter().cloned());
    if let Some(finding) = report.findings.first() {
        let record = &finding.record;
        situation.kind = Some(record.kind);
        situation.owner = finding.attribution.owner;
        situation.library.clone_from(&finding.attribution.library);
        situation.error = record.error_code();
        situation.message = format!("{} {}", record.message, record.details.join(" "));
        if record.xid.is_some() {
            situation.xid = Some(Xid::of(record).suspect);
        }
        add_finding(&mut situation, finding, report);
        if let Some(origin) = &finding.explanation.origin {
            add_origin(&mut situation, origin);
        }
        add_later_findings(&mut situation, record, &report.findings[1..]);
    } else {
        situation.message = words_on_failure(report);
    }
    if let Some(hang) = &report.hang {
        add_hang(&mut situation, hang, clues);
    }
    if let Some(run) = &report.run {
        add_run(&mut situation, run);
        if hang::is_stalled(report) {
            add_stall(&mut situation, run, report);
        }
    }
    if let Some(isolation) = &report.isolation {
        add_isolation(&mut situation, isolation);
    }
    add_report(&mut situation, report, clues);
    situation
}

fn words_on_failure(report: &ReportData) -> String {
    let exception = report
        .exception
        .as_ref()
        .map(|exception| exception.message.as_str());
    let hang = report.hang.as_ref().map(|hang| hang.summary.as_str());
    format!(
        "{}\n{}",
        exception.unwrap_or_default(),
        hang.unwrap_or_default()
    )
}

fn note(situation: &mut Situation, circumstance: Circumstance, holds: bool) {
    if holds {
        situation.circumstances.push(circumstance);
    }
}

fn add_finding(situation: &mut Situation, finding: &Finding, report: &ReportData) {
    use Circumstance as C;
    let record = &finding.record;
    let has_kernel = record.kernel.is_some();
    // The driver's messages never have a line, and a second-hand error has no device frames at all.
    let gives_lines = record.origin != Origin::DumpLog && !record.is_second_hand();
    let is_suspect = suspected_gpu(report).is_some();
    let is_about_gpu = is_suspect || record.is_the_machines_fault();
    note(situation, C::Finding, true);
    note(situation, C::SecondHand, record.is_second_hand());
    note(situation, C::FromSanitizer, finding.is_from_sanitizer());
    note(
        situation,
        C::EndedContext,
        record.ended_context() || (record.is_second_hand() && record.kind.kills_context()),
    );
    note(
        situation,
        C::OperationNamed,
        finding.explanation.operation.is_some(),
    );
    note(situation, C::ToolMayBeWrong, !finding.caveats.is_empty());
    note(situation, C::ComesAndGoes, comes_and_goes(report));
    note(situation, C::HasKernel, has_kernel);
    note(situation, C::HasCaller, !record.stack().is_empty());
    note(situation, C::NoLine, record.source.is_none());
    note(
        situation,
        C::LacksLineInfo,
        has_kernel && record.source.is_none() && gives_lines,
    );
    note(
        situation,
        C::AssertIsShown,
        record.kind == Kind::Assert && !record.is_second_hand(),
    );
    note(
        situation,
        C::OnChip,
        record.space.as_ref().is_some_and(|space| space != "global"),
    );
    note(
        situation,
        C::StartsInsideAllocation,
        starts_inside_allocation(record),
    );
    note(
        situation,
        C::OwnKernel,
        finding.attribution.owner == Some(KernelOwner::User),
    );
    note(
        situation,
        C::EndsAPoolBlock,
        starts_inside_allocation(record) && record.allocation.is_some_and(is_pool_block),
    );
    note(
        situation,
        C::PythonKernel,
        record
            .source
            .as_ref()
            .is_some_and(|source| source.file.ends_with(".py")),
    );
    note(situation, C::UsersOwnBug, is_users_own_bug(finding));
    note(situation, C::NullPointer, is_near_null(record));
    note(situation, C::LacksHostLine, lacks_host_line(finding));
    note(situation, C::SuspectGpu, is_suspect);
    note(situation, C::AboutTheGpu, is_about_gpu);
    note(
        situation,
        C::MayHaveAWayRound,
        is_crash_in_others_kernel(finding) && !is_about_gpu,
    );
    note(situation, C::OnWindows, is_from_windows(record));
}

fn comes_and_goes(report: &ReportData) -> bool {
    let took_several_attempts = report.attempts.is_some_and(|attempts| attempts > 1);
    let mut runs = report.runs();
    let ended_well_after_a_restart =
        report.has_warning(NoteCode::Restarted) && runs.all(|run| run.exit_code == Some(0));
    let mut searched = report.isolation.iter().flat_map(|it| &it.history);
    let passed_as_it_is =
        searched.any(|run| run.switches.is_empty() && run.result == RunResult::Passed);
    took_several_attempts || ended_well_after_a_restart || passed_as_it_is
}

fn is_crash_in_others_kernel(finding: &Finding) -> bool {
    let is_others = match finding.attribution.owner {
        Some(owner) => owner != KernelOwner::User,
        None => finding.record.kernel.is_none(),
    };
    is_others && finding.record.kind.kills_context() && finding.explanation.bad_value.is_none()
}

fn is_from_windows(record: &Record) -> bool {
    let frames = record.device_stack.iter().chain(record.stack());
    let mut sources = frames.filter_map(|frame| frame.source.as_ref());
    sources.any(|source| regex!(r"^[A-Za-z]:[\\/]").is_match(&source.file))
}

fn add_hang(situation: &mut Situation, hang: &Hang, clues: &Clues) {
    use Circumstance as C;
    let mut calls = hang
        .groups
        .iter()
        .filter_map(|group| group.collective.as_ref());
    let some_are_absent = hang.kind == HangKind::Missing || !hang.unknown.is_empty();
    let at_a_barrier = some_are_absent && calls.any(Collective::may_be_a_barrier);
    let names_nobody = matches!(hang.kind, HangKind::SamePlace | HangKind::Unexplained);
    note(situation, C::Hang, true);
    note(situation, C::AtABarrier, at_a_barrier);
    note(
        situation,
        C::OnlyWaitersSeen,
        names_nobody && clues.only_watchdogs_spoke,
    );
}

fn add_isolation(situation: &mut Situation, isolation: &Isolation) {
    use Circumstance as C;
    let is_unfinished = matches!(
        isolation.ending,
        SearchEnding::OutOfTime | SearchEnding::Unfinished
    );
    note(situation, C::Isolated, true);
    note(
        situation,
        C::NeverFailed,
        isolation.ending == SearchEnding::NoFailure,
    );
    note(situation, C::SearchUnfinished, is_unfinished);
}

fn add_origin(situation: &mut Situation, origin: &ValueOrigin) {
    use Circumstance as C;
    let maker = origin.made_by.as_ref();
    let is_backward = maker.is_some_and(|maker| maker.direction == Direction::Backward);
    note(
        situation,
        C::FromData,
        maker.is_none() && origin.field.is_some(),
    );
    note(situation, C::FromCollator, origin.points_to_the_collator());
    note(situation, C::MakerNamed, maker.is_some());
    note(
        situation,
        C::BornInBackward,
        is_backward && origin.born_as.is_some(),
    );
    situation.circumstances.extend(match origin.cause {
        Some(OriginCause::HalfOverflow) => Some(C::HalfOverflow),
        Some(OriginCause::MaskedRow) => Some(C::MaskedRow),
        Some(OriginCause::Unseen) => Some(C::BirthUnseen),
        _ => None,
    });
}

fn add_later_findings(situation: &mut Situation, first: &Record, later: &[Finding]) {
    let mut has_hardware_error = false;
    let mut has_crash = false;
    for Finding { record, .. } in later {
        has_hardware_error |= record.kind == Kind::GpuHardware;
        has_crash |= record.is_second_hand() && record.kind.kills_context();
    }
    if has_hardware_error && first.kind != Kind::GpuHardware {
        situation.circumstances.push(Circumstance::HardwareErrorToo);
    } else if has_crash && !first.kind.kills_context() {
        situation.circumstances.push(Circumstance::CrashToo);
    }
}

fn lacks_host_line(finding: &Finding) -> bool {
    let record = &finding.record;
    let is_at_a_host_call = record.device_stack.is_empty() && !record.is_second_hand();
    let has_line = finding
        .caller
        .as_ref()
        .is_some_and(|caller| caller.source.is_some());
    finding.is_from_sanitizer() && is_at_a_host_call && !record.ended_context() && !has_line
}

fn add_run(situation: &mut Situation, run: &Run) {
    use Circumstance as C;
    let crashed = HOST_CRASHES
        .iter()
        .any(|signal| run.exit_code == Some(128 + signal));
    let is_blocking_off = run.check.blocking == Blocking::Off;
    let is_one_kernel = !run.check.kernels.is_empty();

    note(situation, C::Ran, true);
    note(situation, C::Watched, run.watched);
    note(situation, C::RanSanitizer, run.sanitizer.is_some());
    note(situation, C::LaunchBlocking, run.has_set(LAUNCH_BLOCKING));

    note(situation, C::CommandFailed, run.failed_unexplained());
    note(situation, C::CrashedOnTheHost, crashed);
    note(situation, C::BlockingOff, is_blocking_off);
    note(situation, C::OneKernel, is_one_kernel);
}

fn add_stall(situation: &mut Situation, run: &Run, report: &ReportData) {
    use Circumstance as C;
    let seen = report.stacks();
    let may_deadlock = hang::blocking_could_be_the_cause(run, seen);
    note(situation, C::Stalled, true);
    note(
        situation,
        C::RanksWait,
        seen.is_some_and(Hang::shows_waiting),
    );
    note(situation, C::MakingProgress, report.progress.is_some());
    note(situation, C::BlockingMayDeadlock, may_deadlock);
    note(situation, C::MayBeInAKernel, hang::may_be_in_a_kernel(seen));
}

fn add_report(situation: &mut Situation, report: &ReportData, clues: &Clues) {
    use Circumstance as C;
    let lacks_memory =
        report.has_warning(NoteCode::OutOfMemory) || report.has_warning(NoteCode::HostOutOfMemory);
    let uses_pytorch = situation.frameworks.iter().any(|name| name == "pytorch");
    note(situation, C::Clean, report.verdict == Verdict::Clean);
    note(situation, C::Batch, report.jobs.is_some());
    note(situation, C::NewFault, report.has_new_fault());
    note(
        situation,
        C::Series,
        report.hunt.is_some() || report.explain.is_some() || report.isolation.is_some(),
    );
    note(
        situation,
        C::HuntUnconfirmed,
        report.hunt.as_ref().is_some_and(|hunt| !hunt.confirmed),
    );
    note(situation, C::Explained, report.explain.is_some());
    note(
        situation,
        C::RealInputsUntried,
        clues.real_inputs_are_untried,
    );
    note(
        situation,
        C::NeedsCache,
        report.has_warning(NoteCode::NeedsCache),
    );
    note(
        situation,
        C::KernelRunning,
        report
            .snapshots
            .iter()
            .any(|snapshot| snapshot.signal.is_none()),
    );
    note(situation, C::HasGaps, !report.gaps.is_empty());
    note(situation, C::Exception, has_ordinary_exception(report));
    let has_died = report
        .exception
        .as_ref()
        .is_some_and(|exception| exception.is_only_an_ending);
    note(situation, C::Died, has_died);
    note(
        situation,
        C::KilledAfterException,
        was_killed_after_exception(report),
    );
    note(
        situation,
        C::OutOfMemory,
        lacks_memory && report.exception.is_some(),
    );
    note(situation, C::UsesPytorch, uses_pytorch);
    note(
        situation,
        C::NoSanitizerSuits,
        report.run.is_none() && misfits::no_sanitizer_suits(&clues.machine),
    );
}

fn has_ordinary_exception(report: &ReportData) -> bool {
    let Some(exception) = &report.exception else {
        return false;
    };
    !exception.is_only_an_ending
        && !exception.message.contains("CUDA error")
        && Symptom::in_line(&exception.message).is_none()
}

/// PyTorch often aborts on the way out of an exception, so that signal does not count.
fn was_killed_after_exception(report: &ReportData) -> bool {
    let Some(exception) = &report.exception else {
        return false;
    };
    let mut ranks = report.ranks.iter();
    let exit_code = match ranks.find(|rank| Some(rank.rank) == exception.rank) {
        Some(rank) => rank.exit_code,
        None => report.run.as_ref().and_then(|run| run.exit_code),
    };
    let signal = exit_code.map_or(0, |code| code - 128);
    (1..=libc::SIGSYS).contains(&signal) && signal != libc::SIGABRT
}

fn starts_inside_allocation(record: &Record) -> bool {
    let (Some(address), Some(allocation)) = (record.address, record.allocation) else {
        return false;
    };
    let is_inside =
        address.0 >= allocation.base.0 && address.0 - allocation.base.0 < allocation.size;
    is_inside && record.kind == Kind::OutOfBounds
}

fn is_users_own_bug(finding: &Finding) -> bool {
    let record = &finding.record;
    match finding.attribution.owner {
        Some(owner) => owner == KernelOwner::User && !record.is_second_hand(),
        // A leak, a bad free or a refused launch is at the call that made it.
        None => {
            let is_at_its_call = record.kind == Kind::LaunchFailure || !record.is_second_hand();
            is_at_its_call
                && record.device_stack.is_empty()
                && record.xid.is_none()
                && finding.caller.is_some()
        }
    }
}

/// The GPU of the first finding's Xid, if its timeline casts doubt on it.
pub fn suspected_gpu(report: &ReportData) -> Option<&str> {
    let xid = report.findings.first()?.record.xid?;
    let mut timelines = report.gpus.iter();
    let first = timelines.find(|timeline| {
        timeline
            .events
            .iter()
            .any(|event| event.xids.contains(&xid))
    })?;
    if first.suspicion.is_some() {
        Some(&first.gpu)
    } else {
        None
    }
}

fn frameworks_in_use(report: &ReportData) -> Vec<String> {
    let shown = ADVICE.frameworks_in(&telling_text(report));
    let first = report.findings.first();
    let has_stack = first.is_none_or(|finding| !finding.record.stack().is_empty());
    if has_stack || !shown.is_empty() {
        return shown;
    }
    // With no stack to go by, the best sign is that the job's own Python has PyTorch.
    let environment = report.environment.as_ref();
    let python = environment.and_then(|environment| environment.python.as_ref());
    if python.is_some_and(|python| python.packages.contains_key("torch")) {
        return vec!["pytorch".into()];
    }
    shown
}

/// The first finding's kernel, words and stacks.
fn text_of_finding(report: &ReportData) -> String {
    let Some(Finding { record, .. }) = report.findings.first() else {
        return String::new();
    };
    let mut parts: Vec<&str> = Vec::new();
    parts.extend(record.kernel.as_deref());
    parts.push(&record.message);
    parts.extend(record.details.iter().map(String::as_str));
    for frame in record.device_stack.iter().chain(record.stack()) {
        parts.extend(frame.function.as_deref());
        parts.extend(frame.module.as_deref());
        parts.extend(frame.source.as_ref().map(|source| source.file.as_str()));
    }
    parts.join("\n")
}

/// All that may show which frameworks are in use.
fn telling_text(report: &ReportData) -> String {
    let mut parts = vec![text_of_finding(report)];
    parts.extend(report.aftermath.iter().map(|error| error.example.clone()));
    if let Some(run) = &report.run {
        parts.extend(run.command.iter().cloned());
    }
    parts.join("\n")
}
