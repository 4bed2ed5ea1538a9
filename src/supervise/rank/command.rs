//! The command that one rank is started with.

use super::state::WrappedRank;
use super::variables;
use super::variables::VariableChanges;
use crate::base::exit::NotStarted;
use crate::base::os;
use crate::base::os::{process, raw};
use crate::knowledge::LAUNCHERS;
use crate::launch::toolkit::{Sanitizer, python};
use crate::launch::{plan, toolkit};
use crate::rundir;
use crate::rundir::{Engine, Plan};
use crate::supervise::debugger::DebuggerMode;
use crate::supervise::events::Events;
use crate::supervise::keeper::ProgramGroup;
use crate::supervise::link::{KeeperMessage, LinkEvent};
use crate::supervise::{debugger, empty_variables, events, keeper, link};
use anyhow::{Context, Result};
use rustix::process::Signal;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::os::fd::AsRawFd;
use std::path::Path;

/// The wrapper's child: the sanitizer, the debugger or the keeper itself.
pub struct ToolCommand {
    pub command: duct::Expression,
    /// For the debug log.
    pub description: String,
    /// Must stay open while the command runs.
    _log: Option<File>,
}

pub struct DebuggerCommand {
    pub words: Vec<OsString>,
    /// The words name it by its descriptor, so it must stay open while they run.
    pub log: File,
}

/// The Python that the launcher would have started: its own, which is our parent.
pub fn python_for(plan: &Plan) -> OsString {
    let parent = python::of_process(std::os::unix::process::parent_id());
    match parent.or(plan.python.clone()).or_else(python::active) {
        Some(python) => python.into(),
        None => "python3".into(),
    }
}

/// srun and mpirun look in the working folder for a program that is not on the PATH.
pub fn find_as_launcher_would(plan: &Plan, program: &mut OsString) {
    let innermost = plan.launchers.last().and_then(|name| LAUNCHERS.named(name));
    let looks_here = innermost.is_some_and(|launcher| launcher.looks_in_working_folder);
    let here = Path::new(".").join(&*program);
    if looks_here && which::which(&*program).is_err() && which::which(&here).is_ok() {
        *program = here.into();
    }
}

pub fn for_rank(
    rank: &mut WrappedRank,
    program: &[OsString],
    events: &Events<LinkEvent<KeeperMessage>>,
) -> Result<ToolCommand> {
    let mut variables = variables::for_rank(rank)?;
    let mut program = program.to_vec();
    keep_hook_on_search_path(&mut program, &variables);
    // The keeper says why a program cannot be started, so such a one always goes to the keeper.
    let is_runnable = which::which(&program[0]).is_ok();

    if rank.runs_under(Engine::Gdb) && is_runnable {
        let debugger = under_debugger(rank, &program, DebuggerMode::Batch)?;
        // With no terminal to control, gdb does not take it from the other ranks.
        let setup = raw::Setup {
            own_session: true,
            when_orphaned: Some(Signal::TERM),
            ..raw::Setup::default()
        };
        return Ok(ToolCommand {
            command: variables.apply(setup.apply(&events::command(&debugger.words))),
            description: describe(rank, &debugger.words),
            _log: Some(debugger.log),
        });
    }

    let mut words = Vec::new();
    if rank.runs_under(Engine::Sanitizer) {
        words = sanitizer_words(rank)?;
        if is_runnable {
            keep_empty_variables(&mut program, &mut variables)?;
        }
    }
    let socket = link::listen(events.sender.clone()).context("cannot open a local socket")?;
    let group = if rank.can_hold_signals() {
        ProgramGroup::Apart
    } else {
        ProgramGroup::Wrappers(process::own_group())
    };
    words.extend(keeper::words(socket, group, rank.plan, &program)?);
    // Any of these would end the sanitizer before it has finished its log. The keeper undoes it for the program.
    let shield = raw::Setup {
        ignore: raw::SHIELDED.to_vec(),
        ..raw::Setup::default()
    };
    let command = os::in_own_group(&shield.apply(&events::command(&words)));
    Ok(ToolCommand {
        command: variables.apply(command),
        description: describe(rank, &words),
        _log: None,
    })
}

fn describe(rank: &WrappedRank, words: &[OsString]) -> String {
    crate::base::text::shell_line(rank.secrets.mask_command(words))
}

/// Also notes the sanitizer and its flags in the rank's status.
fn sanitizer_words(rank: &mut WrappedRank) -> Result<Vec<OsString>> {
    let sanitizer = Sanitizer::choose(rank.plan.tool.as_deref())?;
    let flags = sanitizer.arguments(&plan::with_secrets(&rank.plan.flags)?)?;
    let mut words = vec![OsString::from(&sanitizer.path)];
    words.extend(flags.iter().map(OsString::from));
    words.extend(sanitizer.output_flags(&rank.folder));
    rank.status.sanitizer_flags = sanitizer.arguments(&rank.plan.flags)?;
    rank.status.sanitizer = Some(sanitizer.version);
    Ok(words)
}

/// `env PYTHONPATH=src python` would replace the path that leads to the hook.
fn keep_hook_on_search_path(program: &mut [OsString], variables: &VariableChanges) {
    let Some(hook_folder) = &variables.hook_folder else {
        return;
    };
    let prefix = variables::env_prefix_length(program);
    for word in &mut program[..prefix] {
        if let Some(assignment) = variables::assignment(word)
            && assignment.name == crate::python::SEARCH_PATH
        {
            let mut with_hook = assignment.name.to_owned();
            with_hook.push("=");
            with_hook.push(crate::python::search_path(
                hook_folder,
                Some(assignment.value),
            ));
            *word = with_hook;
        }
    }
}

fn keep_empty_variables(
    program: &mut Vec<OsString>,
    variables: &mut VariableChanges,
) -> Result<()> {
    let prefix = variables::env_prefix_length(program);
    let mut names = variables.inherited_empty();
    for word in &program[..prefix] {
        if let Some(assignment) = variables::assignment(word)
            && assignment.value.is_empty()
        {
            names.push(assignment.name.to_owned());
        }
    }
    if !names.is_empty() {
        variables.set(empty_variables::NAMES_VARIABLE, names.join(OsStr::new("=")));
        program.insert(prefix, os::own_path()?.into());
        program.insert(prefix + 1, empty_variables::COMMAND.into());
    }
    Ok(())
}

pub fn under_debugger(
    rank: &WrappedRank,
    program: &[OsString],
    mode: DebuggerMode,
) -> Result<DebuggerCommand> {
    if which::which(&program[0]).is_err() {
        return Err(NotStarted::new(&program[0], &std::io::ErrorKind::NotFound.into()).into());
    }
    let cuda_gdb = toolkit::required_cuda_gdb(rank.plan.tool.as_deref())?;
    let path = rank.folder.join(rundir::GDB_LOG);
    let log = rundir::append(&path).with_context(|| rundir::cannot_write(&path))?;
    let name = format!("/proc/{}/fd/{}", std::process::id(), log.as_raw_fd());
    let words = debugger::words(&cuda_gdb, &name, program, mode);
    Ok(DebuggerCommand { words, log })
}
