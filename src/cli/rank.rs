//! The rank wrapper's two ways in: from a launcher that cutriage started, and placed by hand.

use super::shared::{Check, Known, Scope, Tools};
use crate::plan::Request;
use crate::rundir::{self, FolderKind, Plan};
use crate::supervise::{Part, rank};
use crate::{os, runner};
use anyhow::{Context, Result, ensure};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

#[derive(clap::Args)]
pub struct Args {
    /// The folder that every rank writes to; read it afterwards with `cutriage report`
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// Tells this job from an earlier one in the same folder [default: the launcher's job id]
    #[arg(long, value_name = "ID")]
    run_id: Option<String>,
    #[command(flatten)]
    scope: Scope,
    #[command(flatten)]
    check: Check,
    #[command(flatten)]
    known: Known,
    #[command(flatten)]
    tools: Tools,
}

/// With `python`, `words` are arguments for the launcher's Python.
pub fn from_launcher(
    part: &Path,
    python: bool,
    as_python_exec: bool,
    words: &[OsString],
) -> Result<i32> {
    let unseen = || {
        format!(
            "the run folder is not visible on {}. cutriage and its --out must be on a file system that every node shares",
            os::host_name()
        )
    };
    let plan: Plan = rundir::read_json(&part.join(rundir::PLAN)).with_context(unseen)?;
    let program: Vec<OsString> = python
        .then(|| rank::python_for(&plan, as_python_exec))
        .into_iter()
        .chain(words.iter().cloned())
        .collect();
    ensure!(
        !program.is_empty(),
        "the launcher gave cutriage no program to run"
    );
    rank::run(
        &Part {
            folder: part.to_owned(),
        },
        &plan,
        program,
    )
}

/// What every rank of this launch has in common, and no other launch.
fn job_id() -> String {
    let slurm = || {
        Some(format!(
            "{}.{}",
            os::variable("SLURM_JOB_ID")?,
            os::variable("SLURM_STEP_ID")?
        ))
    };
    let torch = || os::variable("TORCHELASTIC_RUN_ID").filter(|id| id != "none");
    torch()
        .or_else(|| os::variable("PMIX_NAMESPACE"))
        .or_else(slurm)
        .map_or("by-hand".into(), |id| crate::text::digest([id]))
}

pub fn by_hand(args: Args) -> Result<i32> {
    rank::step_aside_if_inside(&args.check.command)?;
    let config = args.known.config()?;
    let request = Request {
        is_a_rank: true,
        ..args
            .check
            .request(Some(args.scope), &args.tools, args.known.rules(&config)?)
    };
    let planned = runner::plan(&request, &config)?;
    let program = planned.bare_command().context("`cutriage rank` goes after the launcher, in front of one rank's program. In front of the launcher, use plain `cutriage`")?;
    let folder = rundir::claim(
        Some(&args.out),
        FolderKind::Run,
        Some(&args.run_id.unwrap_or_else(job_id)),
    )?;
    let assignments = planned
        .private_variables()
        .iter()
        .map(|(name, value)| format!("{name}={value}").into());
    let env = (!planned.private_variables().is_empty()).then(|| OsString::from("/usr/bin/env"));
    rank::run(
        &Part::create(&folder, &planned.plan)?,
        &planned.plan,
        env.into_iter().chain(assignments).chain(program).collect(),
    )
}
