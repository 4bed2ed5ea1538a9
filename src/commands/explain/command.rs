//! `cutriage explain`.

use super::fast_forward;
use super::plans::{ExplainPlans, SanitizerUse, add_probe};
use super::workflow::Explainer;
use crate::base::{console, exit, text};
use crate::commands::series::Series;
use crate::commands::shared::{Known, Server, Tools};
use crate::commands::{dry_run, last_run, runner, series, shared};
use crate::model::{Blocking, CheckOptions, symbol};
use crate::report::Report;
use crate::rundir::FolderKind;
use crate::{judge, rundir};
use anyhow::{Result, bail};
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

#[derive(clap::Args)]
pub struct ExplainArgs {
    /// If made-up values do not reproduce the fault, save the operator's real inputs, which can be private
    #[arg(long)]
    save_inputs: bool,
    /// Run at full speed until this optimizer step [default: shortly before the last run failed]
    #[arg(long, value_name = "N")]
    from_step: Option<u64>,
    /// Run the job under the sanitizer too, checking only kernels whose name holds this; may be repeated
    #[arg(long, value_name = "TEXT")]
    kernel: Vec<String>,
    /// Run the job under the sanitizer too, with this profile, such as memcheck
    #[arg(long, value_name = "NAME")]
    profile: Option<String>,
    /// Where results go [default: a new folder under ./cutriage-runs]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// End each run after this long, such as 90s, 30m or 2h
    #[arg(long, value_name = "DURATION", value_parser = text::parse_duration)]
    timeout: Option<Duration>,
    /// End the job once it has printed nothing for this long
    #[arg(long, value_name = "DURATION", value_parser = text::parse_duration)]
    silence_timeout: Option<Duration>,
    /// Print each command and variable with its reason, and start nothing
    #[arg(long)]
    dry_run: bool,
    /// Whether to set CUDA_LAUNCH_BLOCKING=1 [default: auto]
    #[arg(long, value_enum, value_name = "WHEN")]
    launch_blocking: Option<Blocking>,
    /// Leave PyTorch's memory cache on under the sanitizer, as CUDA graphs need
    #[arg(long)]
    keep_cache: bool,
    /// Pass a flag to the sanitizer, as in --sanitizer-arg=--padding=64; may be repeated
    #[arg(long, value_name = "FLAG", allow_hyphen_values = true)]
    sanitizer_arg: Vec<String>,
    /// The launch command, exactly as you would type it [default: the last run's]
    #[arg(trailing_var_arg = true, value_name = "COMMAND", value_hint = clap::ValueHint::CommandWithArguments)]
    command: Vec<OsString>,
    #[command(flatten)]
    server: Server,
    #[command(flatten)]
    known: Known,
    #[command(flatten)]
    tools: Tools,
}

pub fn main(mut args: ExplainArgs) -> Result<i32> {
    let mut sanitizer_use = SanitizerUse::Never;
    if args.profile.is_some() || !args.kernel.is_empty() {
        sanitizer_use = SanitizerUse::FromTheStart;
    }
    // Its fault may be one that only the sanitizer sees.
    let earlier = last_run::report(&args.command, "explain")?;
    if let Some(last) = &earlier {
        args.from_step
            .get_or_insert_with(|| fast_forward::first_step(last));
        if args.command.is_empty() {
            args.repeat(last)?;
        }
    }
    if let Some(earlier) = earlier
        && sanitizer_use == SanitizerUse::Never
        && args.narrow_to_sanitizers_finding(&earlier)
    {
        sanitizer_use = SanitizerUse::IfNothingFails;
    }
    let config = args.known.config()?;
    let options = args.known.analysis(&args.tools, None)?;
    let check = CheckOptions {
        profile: args.profile,
        kernels: args.kernel,
        sanitizer_args: args.sanitizer_arg,
        blocking: args.launch_blocking.unwrap_or_default(),
        keep_cache: args.keep_cache,
        timeout: args.timeout.map(|limit| limit.as_secs_f64()),
        silence_timeout: args.silence_timeout.map(|limit| limit.as_secs_f64()),
        ..args.server.options(CheckOptions::default())
    };
    let request = shared::request(args.command, check, &args.known, &args.tools, &config)?;
    let plans = ExplainPlans {
        request: &request,
        config: &config,
        sanitizer_use,
        from_step: args.from_step.unwrap_or(0),
    };
    if args.dry_run {
        console::to_stdout(&describe(&plans, args.out.as_deref())?)?;
        return Ok(exit::CLEAN);
    }
    let mut first = plans.first_job()?;
    runner::preflight(&mut first)?;
    series::try_sanitizer(plans.job_under_sanitizer()?, "this can name the operator")?;
    refuse_to_replace_scripts(args.out.as_deref())?;
    let mut series = Series::start(FolderKind::Explain, args.out.as_deref(), &first, options)?;
    let report = Explainer::new(&plans, args.save_inputs, &mut series).run(first)?;
    shared::print_report(&report, false, &series.folder)?;
    Ok(judge::judge(&report, None).exit_code)
}

fn refuse_to_replace_scripts(out: Option<&Path>) -> Result<()> {
    if let Some(out) = out.filter(|out| !out.join(rundir::MANIFEST).exists()) {
        for name in [rundir::REPRODUCER, rundir::SAVED_INPUTS] {
            if out.join(name).exists() {
                bail!(
                    "{} already has a {name}, which this would replace. Choose another folder with --out",
                    out.display()
                );
            }
        }
    }
    Ok(())
}

fn describe(plans: &ExplainPlans, out: Option<&Path>) -> Result<String> {
    let folder = std::path::absolute(out.unwrap_or("cutriage-runs/NEW".as_ref()))?;
    let section = |title: &str, mut planned, stage: &str| -> Result<String> {
        add_probe(&mut planned, &folder);
        Ok(format!(
            "{title}:\n\n{}",
            dry_run::describe(&planned, Some(&folder.join(stage).join("N")), &[])?
        ))
    };
    let first = match plans.from_step {
        0 => "First, the job".into(),
        step => format!("First, the job, with the probe asleep until step {step}"),
    };
    let mut text = section(&first, plans.first_job()?, rundir::ATTEMPTS)?;
    if plans.sanitizer_use == SanitizerUse::IfNothingFails {
        text += &section(
            "If it has no fault, the job again",
            plans.job_under_sanitizer()?,
            rundir::ATTEMPTS,
        )?;
    }
    let script = plans.script(vec![
        "python".into(),
        folder.join(rundir::REPRODUCER).into(),
    ])?;
    Ok(text
        + &section(
            "Then, after a fault, the reproducer, with the job's own Python",
            script,
            rundir::TRIALS,
        )?)
}

impl ExplainArgs {
    /// Takes the last run's command, launch blocking and client, and moves to its working folder.
    fn repeat(&mut self, last: &Report) -> Result<()> {
        let known = &mut self.known;
        let paths = [&mut self.out, &mut known.config, &mut known.previous]
            .into_iter()
            .flatten()
            .chain(&mut known.suppressions)
            .chain(&mut known.baseline);
        let run = last_run::repeat(last, "explain", paths)?;
        self.command = run.command.iter().map(OsString::from).collect();
        self.launch_blocking.get_or_insert(run.check.blocking);
        self.keep_cache |= run.check.keep_cache;
        self.server.repeat(&run.check)
    }

    /// Returns whether the last run's first finding was one that the sanitizer itself saw in the job.
    fn narrow_to_sanitizers_finding(&mut self, last: &Report) -> bool {
        let (Some(run), Some(finding)) = (&last.run, last.findings.first()) else {
            return false;
        };
        if run.sanitizer.is_none() || !finding.is_the_sanitizers_own() {
            return false;
        }
        self.profile.clone_from(&run.check.profile);
        self.kernel
            .extend(finding.record.kernel.as_deref().map(symbol::base));
        true
    }
}
