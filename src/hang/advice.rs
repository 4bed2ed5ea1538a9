//! What could be the cause of a hang: our own settings, or a kernel that never ends.

use crate::model::{Hang, HangKind, LAUNCH_BLOCKING, NoteCode, ReportData, Run};

/// Blocking launches deadlock only GPU work that waits for other GPU work.
pub fn blocking_could_be_the_cause(run: &Run, hang: Option<&Hang>) -> bool {
    let mut settings = run.settings.iter();
    if !settings.any(|setting| setting.name == LAUNCH_BLOCKING && setting.value == "1") {
        return false;
    }
    let Some(hang) = hang else {
        return true;
    };
    let has_another_cause = !hang.suspects.is_empty() || hang.kind == HangKind::Progress;
    hang.uses_gpu != Some(false) && !has_another_cause && !hang.waits_only_in_gloo()
}

/// The sanitizer slows only GPU work, and never makes ranks disagree or exit.
fn slowness_could_be_the_cause(run: &Run, hang: Option<&Hang>) -> bool {
    if run.sanitizer.is_none() {
        return false;
    }
    let Some(hang) = hang else {
        return true;
    };
    match hang.kind {
        HangKind::Progress => true,
        HangKind::Mismatch | HangKind::Ended | HangKind::Tie => false,
        HangKind::Missing | HangKind::SamePlace | HangKind::Unexplained => {
            hang.uses_gpu != Some(false)
        }
    }
}

/// What to say under a time-out.
pub fn about_our_settings(run: &Run, hang: Option<&Hang>) -> String {
    let mut sentences = Vec::new();
    if blocking_could_be_the_cause(run, hang) {
        sentences.push(format!(
            "cutriage set {LAUNCH_BLOCKING}=1, which can deadlock NCCL: retry with --launch-blocking off."
        ));
    }
    if slowness_could_be_the_cause(run, hang) {
        sentences.push("The sanitizer slows a job many times over: allow more time, or narrow the check with --kernel.".into());
    }
    if sentences.is_empty() {
        return "None of cutriage's settings can be the cause.".into();
    }
    sentences.join(" ")
}

/// Whether a job that cutriage ran hung or ran out of time, with no fault to account for that.
pub fn is_stalled(report: &ReportData) -> bool {
    let has_hung = report.hang.as_ref().is_some_and(Hang::shows_waiting);
    let has_stalled = has_hung || report.has_gap(NoteCode::TimedOut);
    has_stalled && report.run.is_some() && report.findings.is_empty()
}

/// Whether a core dump could add which kernel each rank is in.
pub fn may_be_in_a_kernel(hang: Option<&Hang>) -> bool {
    let Some(hang) = hang else {
        return true;
    };
    hang.uses_gpu != Some(false) && hang.suspects.is_empty() && hang.kind != HangKind::Progress
}
