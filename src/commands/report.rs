//! `cutriage report`.

use super::shared::{Known, Tools};
use super::{shared, step_summary, ticket};
use crate::analysis::Inputs;
use crate::base::{console, exit, os};
use crate::diagnose::ReadOptions;
use crate::privacy::Survey;
use crate::render::{Format, View};
use crate::report::Report;
use crate::{analysis, judge, render, rundir};
use anyhow::Result;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::FileType;
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct ReportArgs {
    /// Run folders, sanitizer XML, logs, notebooks, core dumps, bundles or archives; - is standard input [default: the last run]
    #[arg(value_name = "PATH")]
    paths: Vec<PathBuf>,
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    /// Also show follow-on, harmless and suppressed records, and whole stacks
    #[arg(long)]
    all: bool,
    /// Exit by the outcome: 0 clean, 98 inconclusive, 99 fault, or the status of a command that failed
    #[arg(long)]
    check: bool,
    #[command(flatten)]
    known: Known,
    #[command(flatten)]
    tools: Tools,
}

pub fn main(args: ReportArgs) -> Result<i32> {
    os::remove_temporary_folders_at_a_signal()?;
    let rules = args.known.rules(&args.known.config()?)?;
    let options = args.known.analysis(&args.tools, rules)?;
    let paths = if args.paths.is_empty() && is_redirected() {
        vec!["-".into()]
    } else {
        shared::or_last_run(args.paths)?
    };
    let report = console::with_reading_bar(|progress| {
        let options = ReadOptions {
            progress,
            ..options
        };
        if args.format.is_for_publishing() || (args.check && step_summary::is_wanted()) {
            read_without_secrets(&paths, &options)
        } else {
            analysis::read(&paths, &options)
        }
    })?;
    let view = View {
        all: args.all,
        width: console::width(std::io::stdout()),
    };
    console::to_stdout(&render::render(&report, args.format, view)?)?;
    if args.check {
        step_summary::add(&report);
        return Ok(judge::judge(&report, None).check_code);
    }
    Ok(exit::CLEAN)
}

/// A secret that a log names, as in a job's settings, may stand with no name in its error.
fn read_without_secrets(paths: &[PathBuf], options: &ReadOptions) -> Result<Report> {
    let mut inputs = Inputs::gather(paths, options)?;
    for file in inputs.files() {
        file.copy_if_piped()?;
    }
    let report = inputs.analyse(options)?;
    let files = ticket::evidence::files_of(&mut inputs);
    let mut survey = Survey::of_only_secrets();
    survey.search_logs(&report, ticket::evidence::logs_among(&files))?;
    render::without_secrets(&report, survey)
}

/// Whether standard input is a file, or a pipe that has something for us.
fn is_redirected() -> bool {
    let Ok(about) = rustix::fs::fstat(rustix::stdio::stdin()) else {
        return false;
    };
    match FileType::from_raw_mode(about.st_mode) {
        FileType::RegularFile => true,
        FileType::Fifo | FileType::Socket => pipe_is_meant_for_us(),
        _ => false,
    }
}

/// A script's standard input is often a pipe that nobody writes to, so where there is a last run, data must come soon.
fn pipe_is_meant_for_us() -> bool {
    const PATIENCE: Timespec = Timespec {
        tv_sec: 0,
        tv_nsec: 300_000_000,
    };
    let Some(last_run) = rundir::last_run(None) else {
        return true;
    };
    let stdin = rustix::stdio::stdin();
    let mut watched = [PollFd::new(&stdin, PollFlags::IN)];
    if poll(&mut watched, Some(&PATIENCE)).is_ok() && watched[0].revents().contains(PollFlags::IN) {
        return true;
    }
    console::say(format!(
        "nothing came on standard input, so this is the last run, {}. To wait for a slow pipe, give - as the path.",
        rundir::shown(&last_run)
    ));
    false
}
