//! `cutriage report`.

use super::shared::{self, Known, Tools};
use crate::render::{self, Format, View};
use crate::{analysis, console, exit};
use anyhow::Result;
use std::os::unix::fs::FileTypeExt;
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Args {
    /// Run folders, sanitizer XML, logs, notebooks, core dumps or bundles; - is standard input [default: the last run]
    #[arg(value_name = "PATH")]
    paths: Vec<PathBuf>,
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    /// Also show follow-on, harmless and suppressed records, and whole stacks
    #[arg(long)]
    all: bool,
    /// Exit by the verdict: 0 clean, 98 inconclusive, 99 fault
    #[arg(long)]
    check: bool,
    #[command(flatten)]
    known: Known,
    #[command(flatten)]
    tools: Tools,
}

/// Whether something is being piped in. A script's stdin is often a pipe that nobody writes to, so it must have data.
fn is_piped_in() -> bool {
    use rustix::event::{PollFd, PollFlags, Timespec, poll};
    let stdin = rustix::stdio::stdin();
    let Ok(about) = std::fs::metadata("/dev/stdin") else {
        return false;
    };
    let patience = Timespec {
        tv_sec: 0,
        tv_nsec: 300_000_000,
    };
    let mut watched = [PollFd::new(&stdin, PollFlags::IN)];
    // With no run to fall back on, a slow writer is worth waiting for.
    let mut has_data = || {
        crate::rundir::last_run(None).is_none()
            || (poll(&mut watched, Some(&patience)).is_ok()
                && watched[0].revents().contains(PollFlags::IN))
    };
    about.file_type().is_fifo() && has_data()
}

pub fn main(args: Args) -> Result<i32> {
    let options = args
        .known
        .analysis(&args.tools, args.known.rules(&args.known.config()?)?)?;
    let paths = if args.paths.is_empty() && is_piped_in() {
        vec!["-".into()]
    } else {
        shared::or_last_run(args.paths)?
    };
    let report = console::with_reading_bar(|progress| {
        analysis::read(
            &paths,
            &analysis::ReadOptions {
                progress,
                ..options
            },
        )
    })?;
    console::to_stdout(&render::render(
        &report,
        args.format,
        View {
            all: args.all,
            width: console::width(std::io::stdout()),
        },
    )?)?;
    Ok(if args.check {
        exit::by_verdict(&report)
    } else {
        exit::CLEAN
    })
}
