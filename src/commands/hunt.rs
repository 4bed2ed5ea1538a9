//! `cutriage hunt`: cheap runs until one dumps, then memcheck on the guilty kernel alone.

use super::series::Series;
use super::shared::{Check, Known, Server, Tools};
use super::{dry_run, runner, series, shared};
use crate::base::{console, exit, text};
use crate::judge::judge;
use crate::launch::plan::{Planned, Request};
use crate::launch::profile::Config;
use crate::model::{CheckOptions, Note, NoteCode};
use crate::report::Report;
use crate::rundir::FolderKind;
use crate::{diagnose, rundir};
use anyhow::Result;
use std::path::PathBuf;
use std::time::{Duration, Instant};

#[derive(clap::Args)]
pub struct HuntArgs {
    /// The most cheap runs to make
    #[arg(long, value_name = "N", default_value_t = 20, value_parser = clap::value_parser!(u32).range(1..100_000))]
    attempts: u32,
    /// The most runs under memcheck [default: three times the attempts that it took, and at least 10 or --attempts]
    #[arg(long, value_name = "N")]
    reruns: Option<u32>,
    /// Where results go [default: a new folder under ./cutriage-runs]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// End each run after this long, such as 90s, 30m or 2h
    #[arg(long, value_name = "DURATION", value_parser = text::parse_duration)]
    timeout: Option<Duration>,
    /// Print each command and variable with its reason, and start nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    check: Check,
    #[command(flatten)]
    server: Server,
    #[command(flatten)]
    known: Known,
    #[command(flatten)]
    tools: Tools,
}

pub fn main(args: HuntArgs) -> Result<i32> {
    let config = args.known.config()?;
    let options = args.known.analysis(&args.tools, None)?;
    let check = CheckOptions {
        timeout: args.timeout.map(|limit| limit.as_secs_f64()),
        ..args.server.options(CheckOptions::default())
    };
    let request = args
        .check
        .request(check, &args.known, &args.tools, &config)?;
    let hunter = Hunter {
        request: &request,
        config: &config,
        attempts: args.attempts,
        reruns: args.reruns,
    };
    let mut cheap = hunter.plan_cheap_run()?;
    let rerun = hunter.plan_rerun(Some("GUILTY_KERNEL".into()))?;
    if args.dry_run {
        let times = text::count(args.attempts, "time");
        let first = dry_run::describe(&cheap, args.out.as_deref(), &[])?;
        let then = dry_run::describe(&rerun, args.out.as_deref(), &[])?;
        console::to_stdout(&format!(
            "First, up to {times}:\n\n{first}Then, after a fault:\n\n{then}"
        ))?;
        return Ok(exit::CLEAN);
    }
    runner::preflight(&mut cheap)?;
    series::try_sanitizer(rerun, "the hunt can name the kernel")?;
    let mut series = Series::start(FolderKind::Hunt, args.out.as_deref(), &cheap, options)?;
    let report = hunter.run(cheap, &mut series)?;
    shared::print_report(&report, false, &series.folder)?;
    Ok(judge(&report, None).exit_code)
}

struct Hunter<'a> {
    request: &'a Request,
    config: &'a Config,
    attempts: u32,
    /// By default, enough that a fault as frequent as the one caught is unlikely to be missed.
    reruns: Option<u32>,
}

/// The cheap run that faulted.
struct CaughtFault {
    attempt: u32,
    report: Report,
}

impl CaughtFault {
    /// No sanitizer has anything to add about those.
    fn is_hardware_or_driver(&self) -> bool {
        self.report.findings[0].record.is_the_machines_fault()
    }
}

impl Hunter<'_> {
    fn plan_cheap_run(&self) -> Result<Planned> {
        let mut request = self.request.clone();
        request.check.profile = Some("coredump".into());
        request.check.sanitizer_args.clear();
        runner::plan(&request, self.config)
    }

    fn plan_rerun(&self, kernel: Option<String>) -> Result<Planned> {
        let mut request = self.request.clone();
        request.check.kernels = Vec::from_iter(kernel);
        runner::plan(&request, self.config)
    }

    fn run(&self, mut cheap: Planned, series: &mut Series) -> Result<Report> {
        console::say(format!(
            "hunting for up to {}",
            text::count(self.attempts, "attempt")
        ));

        if let Some(caught) = self.catch(&mut cheap, series)?
            && !caught.is_hardware_or_driver()
            && !series.is_over()
        {
            let kernel = diagnose::guilty_kernel(&caught.report);
            match self.plan_proven_rerun(kernel.clone()) {
                Ok(mut rerun) => {
                    let most = self.most_reruns(caught.attempt);
                    confirm(&mut rerun, kernel.as_deref(), most, series)?;
                }
                // The dump's finding is still worth reporting.
                Err(error) => {
                    let message = format!("the fault could not be rerun under memcheck: {error:#}");
                    series.warn(Note::new(
                        NoteCode::NotConfirmed,
                        cheap.secrets.mask_text(&message),
                    ));
                }
            }
        }
        series.save()
    }

    /// Repeats the cheap run until it faults.
    fn catch(&self, cheap: &mut Planned, series: &mut Series) -> Result<Option<CaughtFault>> {
        let started = Instant::now();
        let mut failures = 0;
        for attempt in 1..=self.attempts {
            let report = series.run(cheap, rundir::ATTEMPTS, attempt)?;
            let code = report.run.as_ref().and_then(|run| run.exit_code);
            let code = code.unwrap_or(0);
            let lacked_traffic = report.runs().any(|run| run.traffic_failed);
            if code != 0 || lacked_traffic || !report.findings.is_empty() {
                failures += 1;
            }
            let result = match report.findings.first() {
                Some(finding) => finding.title(),
                None if lacked_traffic => {
                    "no GPU fault, but the server or its client failed".into()
                }
                None => format!("no GPU fault (exit code {code})"),
            };
            let each = text::duration(started.elapsed().as_secs_f64() / f64::from(attempt));
            console::say(format!(
                "attempt {attempt} of {}: {result}. Failure rate {failures}/{attempt}, {each} each.",
                self.attempts
            ));
            if !report.findings.is_empty() {
                return Ok(Some(CaughtFault { attempt, report }));
            }
            if attempt < self.attempts && series.is_over() {
                break;
            }
        }
        Ok(None)
    }

    fn plan_proven_rerun(&self, kernel: Option<String>) -> Result<Planned> {
        let mut planned = self.plan_rerun(kernel)?;
        planned.prove_tool()?;
        Ok(planned)
    }

    fn most_reruns(&self, attempts_taken: u32) -> u32 {
        let at_least = self.attempts.min(10);
        self.reruns.unwrap_or(at_least.max(3 * attempts_taken))
    }
}

/// Repeats the run under memcheck until it shows the dump's fault.
fn confirm(
    rerun: &mut Planned,
    kernel: Option<&str>,
    most: u32,
    series: &mut Series,
) -> Result<()> {
    let scope = match kernel {
        Some(kernel) => format!("only {kernel}"),
        None => "every kernel, since the dump names none".into(),
    };
    for number in 1..=most {
        console::say(format!(
            "rerun {number} of {most} under memcheck, checking {scope}"
        ));
        let report = series.run(rerun, rundir::RERUNS, number)?;
        if !report.findings.is_empty()
            && series
                .save()?
                .hunt
                .as_ref()
                .is_some_and(|hunt| hunt.confirmed)
        {
            break;
        }
        if number < most && series.is_over() {
            break;
        }
    }
    Ok(())
}
