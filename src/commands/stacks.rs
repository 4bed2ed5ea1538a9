//! `cutriage stacks`.

use crate::base::{console, exit};
use crate::diagnose::hang::JobContext;
use crate::render::View;
use crate::supervise::silence;
use crate::supervise::silence::LookResult;
use crate::{analysis, diagnose, render, rundir};
use anyhow::{Context, Result, bail};
use std::path::{Path, PathBuf};

#[derive(clap::Args)]
pub struct StacksArgs {
    /// The running job's folder [default: the last run from this folder]
    #[arg(value_name = "DIR")]
    folder: Option<PathBuf>,
    /// Show every group of ranks, with its whole stack
    #[arg(long)]
    all: bool,
    /// Print the `hang` object of report.json instead
    #[arg(long)]
    json: bool,
}

/// A hunt keeps each of its runs in a folder of its own, and only the latest can be running.
fn latest_run_in(folder: &Path) -> PathBuf {
    for stage in [rundir::RERUNS, rundir::ATTEMPTS] {
        if let Some(latest) = rundir::list(&folder.join(stage)).pop() {
            return latest;
        }
    }
    folder.to_owned()
}

pub fn main(args: StacksArgs) -> Result<i32> {
    let given = args.folder.or_else(|| rundir::last_run(None));
    let given =
        given.context("no run has been made from this folder. Name the running job's folder")?;
    let shown = rundir::shown(&given);
    let manifest =
        rundir::Manifest::read(&given).with_context(|| format!("{shown} is not a run folder"))?;
    if manifest.kind == rundir::FolderKind::Batch {
        bail!(
            "{shown} is a batch. Name one job's folder, under {shown}/{}",
            rundir::JOBS
        );
    }
    let folder = latest_run_in(&given);
    let options = diagnose::ReadOptions {
        live: true,
        ..diagnose::ReadOptions::default()
    };
    let report = analysis::read(std::slice::from_ref(&folder), &options)?;
    let hang = match silence::look(&folder, &JobContext::of(&report))? {
        LookResult::Seen(hang) => hang,
        LookResult::NotRunning => {
            bail!("no rank of {shown} is running. `cutriage report {shown}` says how it ended")
        }
        LookResult::NoStacks => bail!(
            "no rank of {shown} gave a stack. That needs a Python that has cutriage's hook, \
             which --python-hook off and Python's -I, -E and -S leave out"
        ),
    };
    if args.json {
        console::to_stdout(&(serde_json::to_string_pretty(&hang)? + "\n"))?;
    } else {
        let view = View {
            all: args.all,
            width: console::width(std::io::stdout()),
        };
        console::to_stdout(&render::hang_as_text(&report, &hang, view)?)?;
    }
    Ok(exit::CLEAN)
}
