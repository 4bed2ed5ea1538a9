//! Options that several subcommands have.

use crate::model::{Report, Suppression};
use crate::plan::{Blocking, Request};
use crate::profile::Config;
use crate::python::PythonHook;
use crate::render::{self, Format, View};
use crate::{analysis, console, rundir, runner, toolkit};
use anyhow::{Context, Result};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

#[derive(clap::Args)]
#[command(next_help_heading = "Tools")]
pub struct Tools {
    /// Use this compute-sanitizer, or a site's script around one
    #[arg(long, value_name = "PATH", env = "CUTRIAGE_SANITIZER")]
    pub sanitizer: Option<PathBuf>,
    /// Use this cuda-gdb
    #[arg(long, value_name = "PATH", env = "CUTRIAGE_CUDA_GDB")]
    pub cuda_gdb: Option<PathBuf>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Known findings")]
pub struct Known {
    /// Read profiles and suppressions from this file, not the nearest cutriage.toml
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// Apply one of NVIDIA's XML suppression files; may be repeated
    #[arg(long, value_name = "FILE")]
    pub suppressions: Vec<PathBuf>,
    /// Findings in this earlier report are known, and do not fail the run
    #[arg(long, value_name = "REPORT.json")]
    pub baseline: Option<PathBuf>,
}

impl Known {
    pub fn config(&self) -> Result<Config> {
        Config::find(
            self.config.as_deref(),
            &std::env::current_dir().context("the working folder is gone")?,
        )
    }

    /// Nothing if the user has said nothing, so that a run folder's own rules apply.
    pub fn rules(&self, config: &Config) -> Result<Option<Vec<Suppression>>> {
        let has_say = config.path.is_some() || !self.suppressions.is_empty();
        has_say
            .then(|| runner::suppressions(config, &self.suppressions))
            .transpose()
    }

    pub fn analysis(
        &self,
        tools: &Tools,
        suppressions: Option<Vec<Suppression>>,
    ) -> Result<analysis::ReadOptions> {
        let baseline = self
            .baseline
            .as_deref()
            .map(analysis::read_report)
            .transpose()
            .context("--baseline cannot be used")?;
        let cuda_gdb = tools
            .cuda_gdb
            .as_deref()
            .map(|path| toolkit::chosen("--cuda-gdb", path))
            .transpose()?;
        Ok(analysis::ReadOptions {
            suppressions,
            baseline,
            cuda_gdb,
            ..analysis::ReadOptions::default()
        })
    }
}

/// How a command is checked.
#[derive(clap::Args)]
pub struct Check {
    /// Whether to set CUDA_LAUNCH_BLOCKING=1
    #[arg(long, value_enum, default_value_t, value_name = "WHEN")]
    launch_blocking: Blocking,
    /// Whether to load cutriage's hook into the job's Python
    #[arg(long, value_enum, default_value_t, value_name = "WHEN")]
    python_hook: PythonHook,
    /// Check only these ranks, such as 0,3 or 0-7
    #[arg(long, value_name = "LIST", value_parser = parse_ranks)]
    ranks: Option<Ranks>,
    /// Pass a flag to the sanitizer, as in --sanitizer-arg=--padding=64; may be repeated
    #[arg(long, value_name = "FLAG", allow_hyphen_values = true)]
    sanitizer_arg: Vec<String>,
    /// The launch command, exactly as you would type it
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND", value_hint = clap::ValueHint::CommandWithArguments)]
    pub command: Vec<OsString>,
}

/// What to look for.
#[derive(clap::Args)]
pub struct Scope {
    /// memcheck (the default), racecheck, initcheck, synccheck, leaks, coredump, gdb, or one of your own
    #[arg(long, value_name = "NAME")]
    profile: Option<String>,
    /// Check only kernels whose name holds this; may be repeated
    #[arg(long, value_name = "TEXT")]
    kernel: Vec<String>,
}

#[derive(Clone)]
struct Ranks(Vec<u32>);

fn parse_ranks(list: &str) -> Result<Ranks, String> {
    let span = |item: &str| {
        let (first, last) = item.split_once('-').unwrap_or((item, item));
        Some(first.trim().parse::<u32>().ok()?..=last.trim().parse().ok()?)
            .filter(|span| !span.is_empty() && *span.end() < 1 << 20)
    };
    let spans: Option<Vec<_>> = list.split(',').map(span).collect();
    spans
        .map(|spans| Ranks(spans.into_iter().flatten().collect()))
        .ok_or_else(|| "write ranks like 0,3 or 0-7".into())
}

impl Check {
    pub fn request(
        self,
        scope: Option<Scope>,
        tools: &Tools,
        suppressions: Option<Vec<Suppression>>,
    ) -> Request {
        let (profile, kernels) = scope
            .map(|scope| (scope.profile, scope.kernel))
            .unwrap_or_default();
        Request {
            command: self.command,
            profile,
            sanitizer: tools.sanitizer.clone(),
            cuda_gdb: tools.cuda_gdb.clone(),
            sanitizer_args: self.sanitizer_arg,
            blocking: self.launch_blocking,
            python_hook: self.python_hook,
            ranks: self.ranks.map(|ranks| ranks.0),
            kernels,
            suppressions: suppressions.unwrap_or_default(),
            is_a_rank: false,
        }
    }
}

/// The given paths, or else the last run.
pub fn or_last_run(paths: Vec<PathBuf>) -> Result<Vec<PathBuf>> {
    if !paths.is_empty() {
        return Ok(paths);
    }
    let missing = "no run has been made from this folder. Name a run folder or a log, or give - to read standard input";
    Ok(vec![rundir::last_run(None).context(missing)?])
}

/// Ends a run, hunt or batch on stderr, after the job's own output.
pub fn print_report(report: &Report, all: bool, folder: &Path) -> Result<()> {
    console::to_stderr(&format!(
        "\n{}",
        render::render(
            report,
            Format::Text,
            View {
                all,
                width: console::width(std::io::stderr())
            }
        )?
    ));
    let shown = crate::text::quote(rundir::shown(folder));
    if !report
        .next
        .as_ref()
        .is_some_and(|next| next.contains(&shown))
    {
        console::to_stderr(&format!("{0}Saved in   {shown}{0:#}\n", console::DIM));
    }
    Ok(())
}
