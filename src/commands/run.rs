//! `cutriage run`.

use super::runner::{NoWorkingTool, Runner};
use super::shared::{Check, Known, Scope, Server, Tools};
use super::{dry_run, runner, shared};
use crate::base::{console, exit, text};
use crate::judge::judge;
use crate::launch::profile::check_finding_id;
use crate::model::{CheckOptions, CommandLine};
use crate::rundir::{Engine, FolderKind, Plan};
use crate::supervise::job;
use crate::supervise::job::Limits;
use crate::{judge, rundir};
use anyhow::{Result, bail, ensure};
use std::path::{Path, PathBuf};
use std::time::Duration;

#[derive(clap::Args)]
pub struct RunArgs {
    #[command(flatten)]
    scope: Scope,
    /// Where results go [default: a new folder under ./cutriage-runs]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Lets one cutriage per node share an --out; give them all the same id
    #[arg(long, value_name = "ID")]
    run_id: Option<String>,
    /// End the job at its first fault
    #[arg(long)]
    fail_fast: bool,
    /// End the job after this long, such as 90s, 30m or 2h
    #[arg(long, value_name = "DURATION", value_parser = text::parse_duration)]
    timeout: Option<Duration>,
    /// End the job once it has printed nothing for this long
    #[arg(long, value_name = "DURATION", value_parser = text::parse_duration)]
    silence_timeout: Option<Duration>,
    /// Print where the ranks are, once, when the job has been silent for this long [default: 5m]
    #[arg(long, value_name = "DURATION", value_parser = text::parse_duration)]
    stacks_after: Option<Duration>,
    /// Also show follow-on, harmless and suppressed records, and whole stacks
    #[arg(long)]
    all: bool,
    /// Print each command and variable with its reason, and start nothing
    #[arg(long)]
    dry_run: bool,
    /// With --profile gdb and a single process, hand the terminal to the debugger
    #[arg(long, conflicts_with_all = ["timeout", "silence_timeout", "fail_fast", "ready", "client"])]
    interactive: bool,
    /// For `git bisect run`: exit 1 if this finding is there, 0 if a full check lacks it, and 125 if that cannot be told
    #[arg(long, value_name = "ID", value_parser = parse_finding_id)]
    bisect: Option<String>,
    /// With --bisect: count only the finding that has this variant
    #[arg(long, value_name = "TEXT", requires = "bisect")]
    variant: Option<String>,
    /// Run quietly, and leave the report to the batch
    #[arg(long, hide = true)]
    batch_job: bool,
    #[command(flatten)]
    check: Check,
    #[command(flatten)]
    server: Server,
    #[command(flatten)]
    known: Known,
    #[command(flatten)]
    tools: Tools,
}

fn parse_finding_id(text: &str) -> Result<String> {
    check_finding_id(text)?;
    Ok(text.to_ascii_lowercase())
}

pub fn main(args: RunArgs) -> Result<i32> {
    let mut error_file = None;
    if args.batch_job {
        error_file = args.out.as_ref().map(|out| out.join(rundir::JOB_ERROR));
    }
    let is_bisecting = args.bisect.is_some();
    let result = run(args);
    // git would take "command not found" to mean that the commit has the finding.
    if is_bisecting && let Err(error) = &result {
        console::error(error);
        return Ok(judge::CANNOT_TELL);
    }
    if let Err(error) = &result
        && let Some(file) = error_file
    {
        // The batch reads it from there. Without the file it still has our exit code.
        let _ = rundir::write(&file, format!("{error:#}"));
    }
    result
}

/// The user's check, under the profile that runs no tool. We never switch to it by ourselves: it exits 0
/// having checked no memory, which a CI job that has lost its sanitizer would take for a pass.
fn without_a_tool(plan: &Plan, stacks_after: Option<Duration>, out: Option<&Path>) -> String {
    let mut own_words = vec!["--profile".into(), "coredump".into()];
    if let Some(silence) = stacks_after {
        own_words.extend([
            "--stacks-after".into(),
            text::exact_duration(silence.as_secs_f64()),
        ]);
    }
    if let Some(out) = out {
        own_words.extend(["--out".into(), out.to_string_lossy().into_owned()]);
    }
    let dropped = [
        "--kernel",
        "--all-kernels",
        "--sanitizer",
        "--sanitizer-arg",
    ];
    CommandLine {
        own_words,
        check: plan.check.clone(),
        dropped: dropped.map(String::from).into(),
        command: plan.command.clone(),
    }
    .line()
}

fn run(args: RunArgs) -> Result<i32> {
    let config = args.known.config()?;
    let options = args.known.analysis(&args.tools, None)?;
    let check = CheckOptions {
        fail_fast: args.fail_fast,
        timeout: args.timeout.map(|limit| limit.as_secs_f64()),
        silence_timeout: args.silence_timeout.map(|limit| limit.as_secs_f64()),
        ..args.server.options(args.scope.options())
    };
    let mut request = args
        .check
        .request(check, &args.known, &args.tools, &config)?;
    request.is_a_rank = args.run_id.is_some();
    let mut planned = runner::plan(&request, &config)?;
    let is_single_gdb = planned.plan.engine == Engine::Gdb && planned.plan.launchers.is_empty();
    ensure!(
        !args.interactive || is_single_gdb,
        "--interactive needs --profile gdb and a single process. Run the script without its launcher, or drop --interactive"
    );
    if args.dry_run {
        console::to_stdout(&dry_run::describe(&planned, args.out.as_deref(), &[])?)?;
        return Ok(exit::CLEAN);
    }
    if let Err(error) = runner::preflight(&mut planned) {
        let may_hang = args
            .silence_timeout
            .or(args.stacks_after)
            .or(args.timeout)
            .is_some();
        if may_hang && !args.batch_job && error.is::<NoWorkingTool>() {
            let command = without_a_tool(&planned.plan, args.stacks_after, args.out.as_deref());
            bail!(
                "{error:#}\nNaming the rank at fault in a hang needs no such tool. For that, run:\n    {command}"
            );
        }
        return Err(error);
    }
    let events = job::catch_signals()?;
    let folder = rundir::claim(args.out.as_deref(), FolderKind::Run, args.run_id.as_deref())?;
    let limits = Limits {
        stacks_after: args.stacks_after,
        quiet: args.batch_job,
        ..Limits::of(&request.check)
    };
    let runner = Runner {
        options: &options,
        events: &events,
        limits,
        records_machine: !args.batch_job,
        interactive: args.interactive,
    };
    if args.batch_job {
        runner.run_without_report(&mut planned, &folder)?;
        return Ok(exit::CLEAN);
    }
    if args.out.is_some() {
        rundir::remember_as_last(&folder);
    }
    runner::print_warnings(&planned);
    let report = runner.run(&mut planned, &folder)?;
    shared::print_report(&report, args.all, &folder)?;
    match &args.bisect {
        Some(id) => Ok(judge::bisect_code(&report, id, args.variant.as_deref())),
        None => Ok(judge(&report, None).exit_code),
    }
}
