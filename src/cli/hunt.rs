//! `cutriage hunt`.

use super::dry_run;
use super::shared::{self, Check, Known, Tools};
use crate::hunt::Hunter;
use crate::judge::judge;
use crate::model::CheckOptions;
use crate::rundir::FolderKind;
use crate::runner::{self};
use crate::series::{self, Series};
use crate::{console, exit, text};
use anyhow::Result;
use std::path::PathBuf;
use std::time::Duration;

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
    known: Known,
    #[command(flatten)]
    tools: Tools,
}

pub fn main(args: HuntArgs) -> Result<i32> {
    let config = args.known.config()?;
    let options = args.known.analysis(&args.tools, None)?;
    let check = CheckOptions {
        timeout: args.timeout.map(|limit| limit.as_secs_f64()),
        ..CheckOptions::default()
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
