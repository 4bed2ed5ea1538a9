//! What to tell the user beyond the findings: what the symptoms mean, and what to run next.

use super::typed_command::typed_command;
use crate::ingest::{Facts, SeenSymptom};
use crate::knowledge::{CudaError, Xid, library_advice};
use crate::model::{
    Finding, Kind, Note, NoteCode, Origin, Report, Run, Verdict, extend_unique, symbol,
};
use crate::plan::BLOCKING;
use crate::text::{self, quote, shell_line};

fn we_set(run: Option<&Run>, name: &str) -> bool {
    run.is_some_and(|run| {
        run.settings
            .iter()
            .any(|setting| setting.name == name && !setting.value.is_empty())
    })
}

/// Files each symptom as aftermath if a fault explains it, and otherwise as a warning that says if it was our doing.
pub fn explain_symptoms(report: &mut Report, facts: &Facts) {
    let is_dead = report
        .findings
        .iter()
        .chain(&report.suppressed)
        .any(|finding| {
            finding.record.kind.kills_context() || finding.record.kind == Kind::LaunchFailure
        });
    let run = report.run.as_ref();
    for SeenSymptom {
        symptom,
        lines: aside,
    } in &facts.symptoms
    {
        let ours = symptom.ours.as_ref().filter(|name| we_set(run, name)).map(|name| {
            let profile = run.map_or("memcheck", |run| &run.profile);
            format!("This is our doing: cutriage set {name}. To leave it unset, put `env.{name} = false` under `[profile.{profile}]` in cutriage.toml; an overrun inside a cached block then goes unseen.")
        });
        let slowed = symptom
            .under_sanitizer
            .clone()
            .filter(|_| run.is_some_and(|run| run.sanitizer.is_some()));
        if is_dead {
            aside.clone().add_to(&mut report.aftermath);
        } else if let Some(fix) = ours.or(slowed).or(symptom.alone.clone()) {
            // A time-out comes with lines that also read as a failure of NCCL.
            if symptom.code != NoteCode::Nccl
                || !facts
                    .symptoms
                    .iter()
                    .any(|other| other.symptom.code == NoteCode::CollectiveTimeout)
            {
                report.warnings.push(Note {
                    ranks: aside.ranks.clone(),
                    ..Note::new(symptom.code.clone(), &aside.summary).with_fix(fix)
                });
            }
        }
    }
    report
        .aftermath
        .sort_by_key(|aside| aside.summary.starts_with("the launcher"));
}

fn about(finding: &Finding, report: &Report) -> Vec<String> {
    let (record, mut advice) = (&finding.record, Vec::new());
    if let Some(xid) = record.xid {
        advice.push(Xid::get(xid).advice().to_owned());
    } else if record.kind == Kind::GpuHardware {
        advice.push(
            "The GPU reported a hardware error. Look for an Xid in the kernel log (`dmesg`)."
                .into(),
        );
    } else if record.is_second_hand() && record.kind.kills_context() {
        let blocking = we_set(report.run.as_ref(), BLOCKING);
        let innocent = if blocking {
            ""
        } else {
            " Kernels run asynchronously, so the traceback's line may be innocent."
        };
        advice.push(format!("This error says that an earlier kernel failed, not which.{innocent} It stays until the process or notebook kernel restarts."));
    } else if record.kind == Kind::Assert {
        let usual = if record.message.contains("n_classes") {
            "A class label is outside the model's outputs"
        } else {
            "Usually an index or label is out of range"
        };
        advice.push(format!("{usual}. The traceback's line may be innocent, and the error stays until the process or notebook kernel restarts."));
    } else if record.kernel.is_some() && record.source.is_none() && record.origin != Origin::DumpLog
    {
        advice.push("Build the kernel with -lineinfo to get its source line.".into());
    }
    advice.extend(
        record
            .api
            .as_ref()
            .and_then(|api| CudaError::by_code(api.code?)?.advice.clone()),
    );
    let frames = record
        .host_stack
        .iter()
        .map(|frame| format!("{frame} {}", frame.module.as_deref().unwrap_or_default()));
    let mentioned: Vec<String> = frames
        .chain(record.kernel.clone())
        .chain(report.aftermath.iter().map(|aside| aside.summary.clone()))
        .collect();
    advice.extend(library_advice(&mentioned.join("\n")).filter(|_| record.kind.kills_context()));
    advice
}

/// Adds the advice and the next step. `paths` are the inputs, as the user would type them.
pub fn advise(report: &mut Report, facts: &Facts, paths: &[String]) {
    let advice = report
        .findings
        .first()
        .map(|finding| about(finding, report))
        .unwrap_or_default();
    extend_unique(&mut report.advice, advice);
    let mut command = match &report.run {
        Some(run) => shell_line(&run.command),
        None => typed_command(&facts.commands).map_or("YOUR_LAUNCH_COMMAND".into(), shell_line),
    };
    // Whatever reruns the job should end as this run would have.
    let timeout = report.run.as_ref().and_then(|run| run.timeout);
    if let Some(seconds) = timeout {
        command = format!("--timeout {} {command}", text::exact_duration(seconds));
    }
    let ticket = format!("cutriage ticket {}", shell_line(paths));
    let ran_sanitizer = report
        .run
        .as_ref()
        .is_some_and(|run| run.sanitizer.is_some());
    let has_gap = |codes: &[NoteCode]| report.gaps.iter().any(|gap| codes.contains(&gap.code));
    let has_warning = |code: NoteCode| report.warnings.iter().any(|note| note.code == code);
    let broken = has_gap(&[
        NoteCode::NoGpu,
        NoteCode::BrokenInstall,
        NoteCode::WslDebugger,
        NoteCode::UnsupportedGpu,
        NoteCode::ToolError,
        NoteCode::WrapperError,
    ]);
    report.next = Some(
        match report.findings.first().map(|finding| &finding.record) {
            Some(record) if matches!(record.kind, Kind::GpuHardware | Kind::GpuDriver) => {
                "cutriage doctor".into()
            }
            Some(record)
                if record.kind == Kind::LaunchFailure
                    && matches!(record.api.as_ref().and_then(|api| api.code), Some(98 | 209)) =>
            {
                "cutriage doctor".into()
            }
            Some(record) if record.origin.is_sanitizer() && !record.is_second_hand() => ticket,
            Some(record)
                if record.kind == Kind::Assert
                    && !record.is_second_hand()
                    && report.run.is_some() =>
            {
                ticket
            }
            Some(record) => match (
                &record.kernel,
                facts.dumps.first().filter(|_| report.run.is_none()),
            ) {
                (Some(kernel), _) if record.kind != Kind::Assert => {
                    format!(
                        "cutriage --kernel {} {command}",
                        quote(symbol::base(kernel))
                    )
                }
                (None, Some(dump)) => format!("cutriage report {}", quote(dump)),
                _ if (ran_sanitizer && report.gaps.is_empty()) || record.origin.is_sanitizer() => {
                    format!("cutriage hunt {command}")
                }
                _ if broken => "cutriage doctor".into(),
                _ => format!("cutriage {command}"),
            },
            None if broken => "cutriage doctor".into(),
            None if has_warning(NoteCode::CollectiveTimeout) && timeout.is_some() => {
                format!("cutriage --profile coredump {command}")
            }
            None if has_warning(NoteCode::CollectiveTimeout)
                || (report.hang.is_some() && report.run.is_none()) =>
            {
                let limit = report
                    .run
                    .as_ref()
                    .and_then(|run| run.seconds)
                    .map_or("30m".into(), |seconds| text::duration(seconds.max(10.0)));
                format!("cutriage --profile coredump --timeout {limit} {command}")
            }
            None if ran_sanitizer
                && report
                    .run
                    .as_ref()
                    .is_some_and(|run| matches!(run.exit_code, Some(132 | 134..=136 | 139))) =>
            {
                format!("cutriage --profile gdb {command}")
            }
            None if report.verdict == Verdict::Clean => {
                match report.run.as_ref().map(|run| run.profile.as_str()) {
                    // A fault that went away under the sanitizer is often a matter of timing.
                    Some("memcheck") => format!("cutriage --profile racecheck {command}"),
                    _ => return,
                }
            }
            None if ran_sanitizer => "cutriage doctor".into(),
            None => format!("cutriage {command}"),
        },
    );
}
