//! The commands that cutriage starts itself, and the rank wrapper that a user places by hand.

use super::shared::{Check, Known, Scope, Tools};
use super::{batch, doctor, kernel, runner};
use crate::base::exit::NotStarted;
use crate::base::{exit, os, text};
use crate::knowledge::LAUNCHERS;
use crate::launch::plan::{PART_VARIABLE, RANK_COMMAND};
use crate::launch::toolkit::Sanitizer;
use crate::launch::{launcher, notebook, toolkit};
use crate::rundir;
use crate::rundir::{Engine, FolderKind, Plan};
use crate::supervise::debug_log::ProcessRole;
use crate::supervise::{PartFolder, debug_log, empty_variables, keeper, rank};
use anyhow::{Context, Result, ensure};
use std::ffi::{OsStr, OsString};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};

#[derive(clap::Args)]
pub struct RankArgs {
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

/// What the words after the wrapper are.
#[derive(Clone, Copy)]
enum WrappedWords {
    Program,
    /// Arguments for the launcher's Python.
    PythonArguments,
    /// The same, from a launcher that took us for its PYTHON_EXEC, in place of any that the user had set.
    PythonExecArguments,
}

fn plan_in(part: &Path) -> Result<Plan> {
    let plan = rundir::read_json(&part.join(rundir::PLAN));
    if plan.is_err() && rundir::name_of(part).starts_with(rundir::WATCH_PART) {
        // Enough for the rank to start its program unwatched.
        return Ok(Plan {
            is_watch: true,
            engine: Engine::Coredump,
            rank_sources: LAUNCHERS.all_rank_variables(),
            ..Plan::default()
        });
    }
    plan.with_context(|| {
        format!(
            "the run folder is not visible on {}. cutriage and its --out must be on a file system that every node shares",
            os::host_name()
        )
    })
}

fn from_launcher(part: &OsStr, kind: WrappedWords, words: &[OsString]) -> Result<i32> {
    debug_log::start(ProcessRole::Wrapper);
    let part = Path::new(part);
    let plan = plan_in(part)?;
    let mut program = Vec::new();
    match (kind, &plan.python_exec) {
        (WrappedWords::Program, _) => {}
        (WrappedWords::PythonExecArguments, Some(users)) => program.push(users.into()),
        _ => program.push(rank::python_for(&plan)),
    }
    program.extend_from_slice(words);
    ensure!(
        !program.is_empty(),
        "the launcher gave cutriage no program to run"
    );
    let is_a_worker = os::variable(launcher::WORKER_VARIABLE).is_some();
    if is_a_worker
        && plan.engine == Engine::Sanitizer
        && Sanitizer::choose(plan.tool.as_deref()).is_err()
    {
        return become_plain_worker(&program);
    }
    let part = PartFolder {
        folder: part.to_owned(),
    };
    rank::run(&part, &plan, program)
}

/// A cluster may have nodes on which no sanitizer works, and the job must still run there.
fn become_plain_worker(program: &[OsString]) -> Result<i32> {
    let mut command = std::process::Command::new(&program[0]);
    command.args(&program[1..]);
    // Without the variable, the worker reports that it had no sanitizer. On a node with no driver it needs none.
    if os::cuda::Driver::load().is_ok() {
        command.env_remove(launcher::WORKER_VARIABLE);
    }
    Err(NotStarted::new(&program[0], &command.exec()).into())
}

/// What every rank of this launch has in common, and no other launch.
fn launchers_job_id() -> Option<String> {
    if let Some(id) = os::variable("TORCHELASTIC_RUN_ID")
        && id != "none"
    {
        return Some(id);
    }
    if let Some(namespace) = os::variable("PMIX_NAMESPACE") {
        return Some(namespace);
    }
    let job = os::variable("SLURM_JOB_ID")?;
    let step = os::variable("SLURM_STEP_ID")?;
    Some(format!("{job}.{step}"))
}

fn default_run_id() -> String {
    match launchers_job_id() {
        Some(id) => text::digest([id]),
        None => "by-hand".into(),
    }
}

pub fn by_hand(args: RankArgs) -> Result<i32> {
    rank::step_aside_if_inside(&args.check.command)?;
    let config = args.known.config()?;
    let mut request =
        args.check
            .request(args.scope.options(), &args.known, &args.tools, &config)?;
    request.is_a_rank = true;
    let planned = runner::plan(&request, &config)?;
    let command = planned.bare_command().context(
        "`cutriage rank` goes after the launcher, in front of one rank's program. \
         In front of the launcher, use plain `cutriage`",
    )?;
    let run_id = args.run_id.unwrap_or_else(default_run_id);
    let folder = rundir::claim(Some(&args.out), FolderKind::Run, Some(&run_id))?;

    let mut program: Vec<OsString> = Vec::new();
    // Secret variables are not in the saved plan, and there is no launcher to pass them on.
    if !planned.private_variables.is_empty() {
        program.push("/usr/bin/env".into());
        for (name, value) in &planned.private_variables {
            program.push(format!("{name}={value}").into());
        }
    }
    program.extend(command);
    let part = PartFolder::create(&folder, &planned.plan)?;
    rank::run(&part, &planned.plan, program)
}

/// Runs `words`, which follow the program's name, if they are a hidden command.
/// They are read by hand, because a parser would take a `--` out of the program's own words.
pub fn run(words: &[OsString]) -> Option<Result<i32>> {
    let (first, rest) = words.split_first()?;
    let result = match (first.to_str()?, rest) {
        (RANK_COMMAND, [part, mode, program @ ..]) if mode == "python" => {
            from_launcher(part, WrappedWords::PythonArguments, program)
        }
        (RANK_COMMAND, [part, _mode, program @ ..]) => {
            from_launcher(part, WrappedWords::Program, program)
        }
        // torchrun starts its PYTHON_EXEC with this flag first.
        ("-u", _) => {
            let part = std::env::var_os(PART_VARIABLE)?;
            from_launcher(&part, WrappedWords::PythonExecArguments, words)
        }
        (keeper::COMMAND, _) => {
            debug_log::start(ProcessRole::Keeper);
            keeper::run(rest)
        }
        (empty_variables::COMMAND, _) => empty_variables::run(rest),
        (notebook::run::COMMAND, [python, file]) => notebook::run::become_python(python, file),
        (notebook::kernel::COMMAND, _) => notebook::kernel::start(rest),
        (kernel::CELL_COMMAND, [folder, shown @ ..]) => {
            kernel::print_cell_news(folder.as_ref(), shown)
        }
        (toolkit::PROBE, [answer]) => toolkit::report_probe(answer.as_ref()).map(|()| exit::CLEAN),
        (batch::slurm::COMMAND, [file]) => batch::slurm::run_task(file.as_ref()),
        (doctor::selftest::COMMAND, []) => doctor::selftest::overrun(),
        _ => return None,
    };
    Some(result)
}
