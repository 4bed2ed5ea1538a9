//! The options of `cutriage isolate`, and what happens before its first run.

use super::isolator::Isolator;
use crate::base::console::{self, BOLD};
use crate::base::{exit, text};
use crate::commands::series::Series;
use crate::commands::shared::{Known, Server, Tools};
use crate::commands::{dry_run, last_run, runner, shared};
use crate::judge::judge;
use crate::launch::plan::{self, Request};
use crate::launch::profile::Config;
use crate::launch::switches;
use crate::model::{CheckOptions, PythonHook};
use crate::report::Report;
use crate::rundir::FolderKind;
use anyhow::Result;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

#[derive(clap::Args)]
pub struct IsolateArgs {
    /// The most runs to wait for the first failure
    #[arg(long, value_name = "N", default_value_t = 10, value_parser = clap::value_parser!(u32).range(1..100_000))]
    attempts: u32,
    /// Where results go [default: a new folder under ./cutriage-runs]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// End the whole search after this long, such as 90s, 30m or 2h
    #[arg(long, value_name = "DURATION", value_parser = text::parse_duration)]
    timeout: Option<Duration>,
    /// A run that has printed nothing for this long has hung
    #[arg(long, value_name = "DURATION", value_parser = text::parse_duration)]
    silence_timeout: Option<Duration>,
    /// List the switches, print each command and variable with its reason, and start nothing
    #[arg(long)]
    dry_run: bool,
    /// Whether to load cutriage's hook into the job's Python, which PyTorch's own settings need
    #[arg(long, value_enum, default_value_t, value_name = "WHEN")]
    python_hook: PythonHook,
    /// Read your own switches from this file, not the nearest cutriage.toml
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The launch command, exactly as you would type it [default: the last run's]
    #[arg(trailing_var_arg = true, value_name = "COMMAND", value_hint = clap::ValueHint::CommandWithArguments)]
    command: Vec<OsString>,
    #[command(flatten)]
    server: Server,
    #[command(flatten)]
    tools: Tools,
}

pub fn main(mut args: IsolateArgs) -> Result<i32> {
    let last = last_run::report(&args.command, "isolate")?;
    // The sanitizer stops a job at an overrun that may take far longer to crash it.
    let is_at_full_speed = |last: &&Report| last.runs().all(|run| run.sanitizer.is_none());
    let failed_at = last
        .as_ref()
        .filter(is_at_full_speed)
        .and_then(last_run::failed_at_step);
    if let Some(last) = &last
        && args.command.is_empty()
    {
        args.repeat(last)?;
    }

    // The fault is to be cured whether or not it is known, so no baseline or suppression applies.
    let known = Known {
        config: args.config,
        ..Known::default()
    };
    let config = known.config()?;
    let options = known.analysis(&args.tools, None)?;
    let check = CheckOptions {
        profile: Some("coredump".into()),
        python_hook: args.python_hook,
        timeout: args.timeout.map(|limit| limit.as_secs_f64()),
        silence_timeout: args.silence_timeout.map(|limit| limit.as_secs_f64()),
        ..args.server.options(CheckOptions::default())
    };
    let mut request = shared::request(args.command, check, &known, &args.tools, &config)?;
    request.suppressions.clear();
    let must_serve = request.check.is_for_a_server();
    if !must_serve {
        stop_an_idle_server(&mut request, &config)?;
    }
    if args.dry_run {
        console::to_stdout(&describe(&request, &config, args.out.as_deref())?)?;
        return Ok(exit::CLEAN);
    }

    let mut first = switches::plan(&request, &config, &[])?;
    runner::preflight(&mut first)?;
    let mut series = Series::start(FolderKind::Isolate, args.out.as_deref(), &first, options)?;
    let report = Isolator::new(&request, &config, &mut series, failed_at, must_serve)
        .isolate(args.attempts)?;
    shared::print_report(&report, false, &series.folder)?;
    Ok(judge(&report, None).exit_code)
}

impl IsolateArgs {
    /// Takes the last run's command, config file and client, and what it counted as a hang.
    fn repeat(&mut self, last: &Report) -> Result<()> {
        let paths = [&mut self.out, &mut self.config].into_iter().flatten();
        let run = last_run::repeat(last, "isolate", paths)?;
        self.command = run.command.iter().map(OsString::from).collect();
        self.config = self
            .config
            .take()
            .or(run.check.files.config.as_ref().map(PathBuf::from));
        let silence = run.check.silence_timeout.map(Duration::from_secs_f64);
        self.silence_timeout = self.silence_timeout.or(silence);
        self.server.repeat(&run.check)
    }
}

/// With no client, a server that a switch has let start would wait for ever, and be taken for hung.
fn stop_an_idle_server(request: &mut Request, config: &Config) -> Result<()> {
    if let Some(url) = plan::known_health_url(request, config)? {
        console::warn(
            "only the server's start-up is tried. For a fault that requests bring on, add --client with a shell command that sends them",
        );
        request.check.ready = Some(url);
    }
    Ok(())
}

fn describe(request: &Request, config: &Config, out: Option<&Path>) -> Result<String> {
    let first = switches::plan(request, config, &[])?;
    let mut text = format!(
        "First, the job as it is:\n\n{}",
        dry_run::describe(&first, out, &[])?
    );
    text +=
        &format!("{BOLD}Then those of these switches that the failed run shows to apply{BOLD:#}\n");
    let switches = switches::candidates(request, config, None)?;
    let width = switches
        .iter()
        .map(|switch| switch.name.len())
        .max()
        .unwrap_or(0);
    for switch in &switches {
        let secrets = switches::plan(request, config, &[switch])?.secrets;
        let usage = secrets.mask_text(&switch.usage.replace('\n', "; "));
        text += &text::printable(&format!("  {:width$}  {usage}", switch.name));
        text.push('\n');
    }
    Ok(text)
}
