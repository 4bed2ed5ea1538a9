//! Running the job as it is, and speaking only if it fails. The job matters more than anything of ours.

use super::folder::WatchFolder;
use super::lease::WatchEnd;
use crate::base::exit::NotStarted;
use crate::base::os::raw;
use crate::base::{console, exit, os, text};
use crate::commands::dry_run;
use crate::commands::runner::{self, Runner};
use crate::commands::shared::{self, Known, Tools};
use crate::diagnose::ReadOptions;
use crate::launch::launcher;
use crate::launch::plan::Planned;
use crate::model::{CheckOptions, NoteCode, PythonHook};
use crate::report::Report;
use crate::rundir::{CommandEnd, Stop};
use crate::supervise::job::{self, Limits};
use crate::supervise::{events, rank};
use anyhow::Result;
use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

/// With this, the driver opens a pipe in each process, on which a time-out asks for a dump.
const DUMPS_ON_REQUEST: &str = "CUDA_ENABLE_USER_TRIGGERED_COREDUMP";

#[derive(clap::Args)]
pub struct WatchArgs {
    /// Where results go. If it is named again, its run moves to earlier/ inside it [default: a new folder under ./cutriage-runs, which later watches remove]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// End the job after this long, such as 90s, 30m or 2h
    #[arg(long, value_name = "DURATION", value_parser = text::parse_duration)]
    timeout: Option<Duration>,
    /// End the job once it has printed nothing for this long
    #[arg(long, value_name = "DURATION", value_parser = text::parse_duration)]
    silence_timeout: Option<Duration>,
    /// Whether to load cutriage's hook into the job's Python
    #[arg(long, value_enum, default_value_t, value_name = "WHEN")]
    python_hook: PythonHook,
    /// Print each command and variable with its reason, and start nothing
    #[arg(long)]
    dry_run: bool,
    /// The launch command, exactly as you would type it
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND", value_hint = clap::ValueHint::CommandWithArguments)]
    command: Vec<OsString>,
    #[command(flatten)]
    known: Known,
    #[command(flatten)]
    tools: Tools,
}

pub fn main(args: WatchArgs) -> Result<i32> {
    if args.dry_run {
        let (planned, _) = plan(&args)?;
        console::to_stdout(&dry_run::describe(&planned, args.out.as_deref(), &[])?)?;
        return Ok(exit::CLEAN);
    }
    let command = launcher::with_interpreter(&args.command)?;
    // A script that has a watch in it may itself be checked or explained.
    let is_inside_another = os::variable(rank::FOLDER_VARIABLE).is_some();
    if !is_inside_another {
        match watch(&args) {
            Ok(code) => return Ok(code),
            Err(error) if error.is::<NotStarted>() => return Err(error),
            Err(error) => warn_in_one_line(&why_unwatched(&error)),
        }
    }
    Err(events::become_program(events::std_command(&command)).into())
}

/// A launch command that is refused comes with a corrected one, which is too long for this and is not for a watch.
fn why_unwatched(error: &anyhow::Error) -> String {
    let mut reason = format!("{error:#}");
    if reason.contains(":\n    ")
        && let Some((first, _)) = reason.split_once(". ")
    {
        reason = format!("{first}. `cutriage --dry-run COMMAND` shows where cutriage belongs");
    }
    format!("the job runs unwatched: {reason}")
}

fn warn_in_one_line(message: &str) {
    let lines: Vec<&str> = message.lines().map(str::trim).collect();
    console::warn(lines.join(" "));
}

fn plan(args: &WatchArgs) -> Result<(Planned, ReadOptions)> {
    let config = args.known.config()?;
    let options = args.known.analysis(&args.tools, None)?;
    let check = CheckOptions {
        profile: Some("coredump".into()),
        python_hook: args.python_hook,
        timeout: args.timeout.map(|limit| limit.as_secs_f64()),
        silence_timeout: args.silence_timeout.map(|limit| limit.as_secs_f64()),
        ..CheckOptions::default()
    };
    let mut request = shared::request(
        args.command.clone(),
        check,
        &args.known,
        &args.tools,
        &config,
    )?;
    request.is_a_rank = WatchFolder::is_shared();
    let mut planned = runner::plan(&request, &config)?;
    let plan = &mut planned.plan;
    plan.is_watch = true;
    // The user did not ask for that profile, so the next step must not keep it.
    plan.check.profile = None;
    if args.timeout.or(args.silence_timeout).is_none() {
        plan.variables
            .retain(|variable| variable.name != DUMPS_ON_REQUEST);
    }
    Ok((planned, options))
}

/// An error means that the job has not been started.
fn watch(args: &WatchArgs) -> Result<i32> {
    raw::outlive_the_file_size_limit();
    let (mut planned, options) = plan(args)?;
    runner::preflight(&mut planned)?;
    let folder = WatchFolder::take(args.out.as_deref())?;
    let events = job::catch_signals()?;
    let runner = Runner {
        options: &options,
        events: &events,
        limits: Limits {
            // A healthy job may be silent for hours.
            stacks_after: Some(Duration::MAX),
            ..Limits::of(&planned.plan.check)
        },
        records_machine: true,
        interactive: false,
    };
    let (report, end) = match runner.run_to_end(&mut planned, &folder.path, |_| Ok(())) {
        Ok(ended) => ended,
        Err(error) => {
            // It holds nothing, and must not push out the folder of a failure.
            folder.finish(WatchEnd::Healthy);
            match events.first_ending_signal() {
                Some(signal) => return Ok(128 + signal),
                None => return Err(error),
            }
        }
    };
    let code = exit_code(&report, &end);
    let mut warning = folder.refusal.clone();
    if code == exit::CLEAN {
        warning = warning.or_else(|| blind_spot(&report));
    } else {
        let _ = shared::print_report(&report, false, &folder.path);
    }
    if let Some(warning) = warning {
        warn_in_one_line(&warning);
    }
    folder.finish(match code {
        exit::CLEAN => WatchEnd::Healthy,
        _ if report.findings.is_empty() => WatchEnd::Failed,
        _ => WatchEnd::Faulted,
    });
    Ok(code)
}

/// The status comes from `end`, since a full disk may have kept it out of the report.
fn exit_code(report: &Report, end: &CommandEnd) -> i32 {
    if end.stop.is_some_and(Stop::is_timeout) {
        return exit::TIMED_OUT;
    }
    // A command with no status was killed, and is stuck in the driver.
    match end.exit_code.unwrap_or(128 + libc::SIGKILL) {
        exit::CLEAN if report.has_new_fault() => exit::FAULT,
        code => code,
    }
}

/// Why a failure of this job would not have had its whole report.
fn blind_spot(report: &Report) -> Option<String> {
    let codes = [
        NoteCode::WrapperError,
        NoteCode::NeverReported,
        NoteCode::Damaged,
    ];
    let gap = report.gaps.iter().find(|gap| codes.contains(&gap.code))?;
    let fix = gap.fix.as_deref().unwrap_or_default();
    Some(format!(
        "the job ended well, but was not fully watched: {}. {fix}",
        gap.sentence()
    ))
}
