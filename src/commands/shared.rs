//! Options that several subcommands have.

use super::runner;
use crate::base::http::HttpUrl;
use crate::base::{console, os};
use crate::launch::plan::Request;
use crate::launch::profile::Config;
use crate::launch::toolkit::CudaTool;
use crate::model::{Blocking, CheckOptions, MOST_RANKS, NamedFiles, PythonHook, Suppression};
use crate::privacy::MASK;
use crate::render::{Format, View};
use crate::report::Report;
use crate::{analysis, diagnose, render, rundir};
use anyhow::{Context, Result, ensure};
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

#[derive(clap::Args, Default)]
#[command(next_help_heading = "Known findings")]
pub struct Known {
    /// Read profiles and suppressions from this file, not the nearest cutriage.toml
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// Apply one of NVIDIA's XML suppression files; may be repeated
    #[arg(long, value_name = "FILE")]
    pub suppressions: Vec<PathBuf>,
    /// Findings in this earlier report are known, and do not fail the run; may be repeated
    #[arg(long, value_name = "REPORT.json")]
    pub baseline: Vec<PathBuf>,
    /// Take each finding's first date and commit from this earlier report, and accept nothing from it
    #[arg(long, value_name = "REPORT.json")]
    pub previous: Option<PathBuf>,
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
        if config.path.is_none() && self.suppressions.is_empty() {
            return Ok(None);
        }
        runner::suppressions(config, &self.suppressions).map(Some)
    }

    pub fn analysis(
        &self,
        tools: &Tools,
        suppressions: Option<Vec<Suppression>>,
    ) -> Result<diagnose::ReadOptions> {
        let mut options = diagnose::ReadOptions {
            suppressions,
            ..diagnose::ReadOptions::default()
        };
        if !self.baseline.is_empty() {
            let baseline = analysis::read_baseline(&self.baseline);
            options.earlier.baseline = Some(baseline.context("--baseline cannot be used")?);
        }
        if self.previous.is_some() {
            let previous = analysis::read_baseline(self.previous.as_slice());
            options.earlier.previous = Some(previous.context("--previous cannot be used")?);
        }
        if let Some(path) = &tools.cuda_gdb {
            options.cuda_gdb = Some(CudaTool::Debugger.named(path)?);
        }
        Ok(options)
    }
}

fn named_files(known: &Known, tools: &Tools) -> NamedFiles {
    let typed = |path: &PathBuf| path.to_string_lossy().into_owned();
    // A tool that a variable names needs no option next time either.
    let tool = |path: &Option<PathBuf>, variable: &str| {
        path.as_ref()
            .map(typed)
            .filter(|path| os::variable(variable).as_ref() != Some(path))
    };
    NamedFiles {
        config: known.config.as_ref().map(typed),
        suppressions: known.suppressions.iter().map(typed).collect(),
        baselines: known.baseline.iter().map(typed).collect(),
        previous: known.previous.as_ref().map(typed),
        sanitizer: tool(&tools.sanitizer, "CUTRIAGE_SANITIZER"),
        cuda_gdb: tool(&tools.cuda_gdb, "CUTRIAGE_CUDA_GDB"),
    }
}

/// `check`, with the files and tools that every subcommand that runs a job takes.
pub fn request(
    command: Vec<OsString>,
    check: CheckOptions,
    known: &Known,
    tools: &Tools,
    config: &Config,
) -> Result<Request> {
    Ok(Request {
        command,
        check: CheckOptions {
            files: named_files(known, tools),
            ..check
        },
        sanitizer: tools.sanitizer.clone(),
        cuda_gdb: tools.cuda_gdb.clone(),
        suppressions: known.rules(config)?.unwrap_or_default(),
        ..Request::default()
    })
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
    /// Leave PyTorch's memory cache on, as CUDA graphs need; an overrun inside a cached block then goes unseen
    #[arg(long)]
    keep_cache: bool,
    /// Check only these ranks, such as 0,3 or 0-7
    #[arg(long, value_name = "LIST", value_parser = parse_ranks)]
    ranks: Option<RankList>,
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
    /// memcheck (the default), cached, racecheck, initcheck, synccheck, leaks, coredump, gdb, or one of your own
    #[arg(long, value_name = "NAME")]
    profile: Option<String>,
    /// Check only kernels whose name holds this; may be repeated
    #[arg(long, value_name = "TEXT")]
    kernel: Vec<String>,
    /// Also check the kernels that the profile leaves out, such as NCCL's
    #[arg(long)]
    all_kernels: bool,
}

impl Scope {
    pub fn options(self) -> CheckOptions {
        CheckOptions {
            profile: self.profile,
            kernels: self.kernel,
            all_kernels: self.all_kernels,
            ..CheckOptions::default()
        }
    }
}

/// For a job that is a server.
#[derive(clap::Args)]
#[command(next_help_heading = "Servers")]
pub struct Server {
    /// Wait until this URL answers 200, run any --client, and then stop the server [default for vLLM and SGLang: /health]
    #[arg(long, value_name = "URL", value_parser = parse_ready)]
    ready: Option<String>,
    /// The shell command that sends the server its traffic
    #[arg(long, value_name = "COMMAND", value_parser = parse_client)]
    client: Option<String>,
}

fn parse_ready(url: &str) -> Result<String> {
    HttpUrl::parse(url)?;
    Ok(url.trim().into())
}

fn parse_client(line: &str) -> Result<String> {
    ensure!(
        !line.trim().is_empty(),
        "it is empty. Give a shell command in quotes, as in --client 'python send_requests.py'"
    );
    Ok(line.into())
}

impl Server {
    /// `others`, with these options.
    pub fn options(self, others: CheckOptions) -> CheckOptions {
        CheckOptions {
            ready: self.ready,
            client: self.client,
            ..others
        }
    }

    /// Takes from the last run's options what the user has not given again.
    pub fn repeat(&mut self, last: &CheckOptions) -> Result<()> {
        for (option, given, saved) in [
            ("--ready", &mut self.ready, &last.ready),
            ("--client", &mut self.client, &last.client),
        ] {
            if let (None, Some(saved)) = (&given, saved) {
                ensure!(
                    !saved.contains(MASK),
                    "the last run's {option} held a secret, which was not saved. Give {option} again"
                );
                *given = Some(saved.clone());
            }
        }
        Ok(())
    }
}

#[derive(Clone)]
struct RankList(Vec<u32>);

fn parse_ranks(list: &str) -> Result<RankList, &'static str> {
    let mut ranks = Vec::new();
    for item in list.split(',') {
        let (first, last) = item.split_once('-').unwrap_or((item, item));
        match (first.trim().parse::<u32>(), last.trim().parse::<u32>()) {
            (Ok(first), Ok(last)) if first <= last && last < MOST_RANKS => {
                ranks.extend(first..=last)
            }
            _ => return Err("write ranks like 0,3 or 0-7"),
        }
    }
    Ok(RankList(ranks))
}

impl Check {
    /// `others` are the options that only some subcommands have.
    pub fn request(
        self,
        others: CheckOptions,
        known: &Known,
        tools: &Tools,
        config: &Config,
    ) -> Result<Request> {
        let mut typed_options: Vec<OsString> = std::env::args_os().skip(1).collect();
        typed_options.truncate(typed_options.len().saturating_sub(self.command.len()));
        let check = CheckOptions {
            sanitizer_args: self.sanitizer_arg,
            blocking: self.launch_blocking,
            python_hook: self.python_hook,
            keep_cache: self.keep_cache,
            ranks: self.ranks.map(|ranks| ranks.0),
            ..others
        };
        Ok(Request {
            typed_options: Some(typed_options),
            ..request(self.command, check, known, tools, config)?
        })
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
    let width = console::width(std::io::stderr());
    let text = render::render(report, Format::Text, View { all, width })?;
    console::to_stderr(&format!("\n{text}"));
    let shown = crate::base::text::quote(rundir::shown(folder));
    let is_named_already = report
        .next
        .as_ref()
        .is_some_and(|next| next.contains(&shown));
    if !is_named_already {
        console::to_stderr(&format!("{0}Saved in   {shown}{0:#}\n", console::DIM));
    }
    Ok(())
}
