use super::jobs::judge_jobs;
use super::judge;
use crate::model::{
    Finding, Job, JobState, Kind, Note, NoteCode, Outcome, ReportData, Run, Verdict,
};
use Happening::*;

/// One thing that can happen to a run or a job.
#[derive(Clone, Copy, Debug)]
enum Happening {
    New(Kind),
    Known(Kind),
    Suppressed(Kind),
    Exit(i32),
    /// The exit follows from a fault that ended the context.
    ExitAfterFault(i32),
    Gap,
    NoMemoryCheck,
    TimedOut,
    Signal(i32),
    NotFound,
    FullDisk,
}

fn finding(kind: Kind) -> Finding {
    Finding::sample(kind, Some("scatter"))
}

fn report_of(happenings: &[Happening]) -> ReportData {
    let mut report = ReportData::default();
    let mut run = Run {
        exit_code: Some(0),
        ..Run::default()
    };
    let gap = |code| Note::new(code, "why");
    for happening in happenings {
        match *happening {
            New(kind) => report.observed.findings.push(finding(kind)),
            Known(kind) => report.observed.findings.push(Finding {
                known: true,
                ..finding(kind)
            }),
            Suppressed(kind) => report.observed.suppressed.push(Finding {
                suppressed_by: Some("why".into()),
                ..finding(kind)
            }),
            Exit(code) => run.exit_code = Some(code),
            ExitAfterFault(code) => {
                run.exit_code = Some(code);
                run.failed_after_fault = true;
            }
            Gap => report.gaps.push(gap(NoteCode::NoSummary)),
            NoMemoryCheck => report.gaps.push(gap(NoteCode::NoMemoryCheck)),
            TimedOut => run.timed_out = true,
            Signal(signal) => run.signal = Some(signal),
            NotFound => run.not_started = Some(127),
            FullDisk => run.error = Some("no space".into()),
        }
    }
    report.observed.run = Some(run);
    report
}

const FATAL: Kind = Kind::OutOfBounds;

#[test]
fn a_run_is_judged_by_the_first_row_that_applies() {
    use Outcome as O;
    use Verdict::{Clean, Fault, Inconclusive};
    #[rustfmt::skip]
    let table: &[(&[Happening], Outcome, Verdict, i32, i32)] = &[
        // What happened, then the outcome, the verdict, and the exit codes of `run` and `report --check`.
        (&[],                                     O::Clean,         Clean,        0,   0),
        (&[Suppressed(Kind::Race)],               O::Clean,         Clean,        0,   0),
        (&[Known(Kind::Leak)],                    O::KnownFaults,   Fault,        0,   0),
        (&[Known(FATAL)],                         O::CutShort,      Fault,        0,   0),
        (&[Known(FATAL), ExitAfterFault(1)],      O::CutShort,      Fault,        0,   0),
        (&[Suppressed(FATAL), ExitAfterFault(1)], O::CutShort,      Inconclusive, 0,   0),
        (&[Gap],                                  O::Unchecked,     Inconclusive, 98,  98),
        (&[Known(FATAL), ExitAfterFault(1), Gap], O::Unchecked,     Fault,        98,  98),
        (&[NoMemoryCheck],                        O::NoMemoryCheck, Inconclusive, 0,   98),
        (&[NoMemoryCheck, Exit(3)],               O::Failed,        Inconclusive, 3,   98),
        (&[Exit(3)],                              O::Failed,        Clean,        3,   3),
        (&[Exit(139), Gap],                       O::Failed,        Inconclusive, 139, 98),
        (&[Known(Kind::Race), Exit(1)],           O::Failed,        Fault,        1,   1),
        (&[Suppressed(Kind::Leak), Exit(1)],      O::Failed,        Clean,        1,   1),
        (&[Known(FATAL), Exit(7)],                O::Failed,        Fault,        7,   7),
        (&[Signal(2), Exit(130), Gap],            O::Interrupted,   Inconclusive, 130, 98),
        (&[TimedOut, Exit(143), Gap],             O::TimedOut,      Inconclusive, 124, 98),
        (&[Known(FATAL), TimedOut, Gap],          O::TimedOut,      Fault,        124, 98),
        (&[New(Kind::Race), TimedOut, Gap],       O::NewFault,      Fault,        99,  99),
        (&[Known(FATAL), New(Kind::Leak)],        O::NewFault,      Fault,        99,  99),
        (&[NotFound, Exit(127), Gap],             O::NotStarted,    Inconclusive, 127, 98),
        (&[FullDisk, Gap],                        O::OwnError,      Inconclusive, 125, 98),
        (&[FullDisk, New(FATAL), Gap],            O::OwnError,      Fault,        125, 99),
    ];
    for (happenings, outcome, verdict, exit_code, check_code) in table {
        let got = judge(&report_of(happenings), None);
        assert_eq!(
            (got.outcome, got.verdict, got.exit_code, got.check_code),
            (*outcome, *verdict, *exit_code, *check_code),
            "{happenings:?}"
        );
    }
}

/// The same happenings, as the only job of a batch.
fn batch_of(happenings: &[Happening]) -> ReportData {
    let mut report = report_of(happenings);
    let run = report.observed.run.take().unwrap();
    let job = Job {
        checked: true,
        failed: run.exit_code != Some(0),
        failed_after_fault: run.failed_after_fault,
        findings: report.all_findings().map(Finding::key).collect(),
        reason: report.gaps.pop().map(|gap| gap.message),
        run: Some(run),
        ..Job::default()
    };
    for finding in report.observed.all_findings_mut() {
        finding.jobs.push(job.id.clone());
    }
    report.observed.jobs = Some(vec![job]);
    report
}

#[test]
fn a_job_is_judged_by_the_same_rows() {
    #[rustfmt::skip]
    let table: &[(&[Happening], JobState, bool, i32)] = &[
        // What happened, then the job's state, whether it was fully checked, and the batch's exit code.
        (&[],                                     JobState::Passed,     true,  0),
        (&[Known(Kind::Race)],                    JobState::KnownFault, true,  0),
        (&[Known(FATAL), ExitAfterFault(1)],      JobState::KnownFault, false, 0),
        (&[Suppressed(FATAL), ExitAfterFault(1)], JobState::KnownFault, false, 0),
        (&[NoMemoryCheck],                        JobState::Unchecked,  false, 98),
        (&[Suppressed(Kind::Race), Exit(139)],    JobState::Failed,     true,  1),
        (&[TimedOut, Exit(143), Gap],             JobState::TimedOut,   false, 124),
        (&[New(Kind::Leak), Exit(1)],             JobState::NewFault,   true,  99),
    ];
    for (happenings, state, is_fully_checked, exit_code) in table {
        let mut report = batch_of(happenings);
        judge_jobs(&mut report);
        let job = &report.jobs()[0];
        assert_eq!(
            (
                job.state,
                job.is_fully_checked(),
                judge(&report, None).exit_code
            ),
            (*state, *is_fully_checked, *exit_code),
            "{happenings:?}"
        );
    }
}

#[test]
fn a_test_with_no_cuda_call_is_skipped_only_if_another_job_reached_the_gpu() {
    for (gpu_was_reachable, state) in [(true, JobState::Skipped), (false, JobState::Unchecked)] {
        let mut report = batch_of(&[Gap]);
        let job = &mut report.observed.jobs.as_mut().unwrap()[0];
        job.no_gpu_work = true;
        job.gpu_was_reachable = gpu_was_reachable;
        judge_jobs(&mut report);
        assert_eq!(report.jobs()[0].state, state);
    }
}

#[test]
fn a_signal_between_two_runs_interrupts_a_clean_report() {
    assert_eq!(judge(&report_of(&[]), Some(15)).exit_code, 143);
}
