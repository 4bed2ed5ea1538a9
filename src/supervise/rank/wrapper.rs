//! A wrapper's life, from its rank's folder to its own exit.

use super::command::DebuggerCommand;
use super::state::WrappedRank;
use super::variables::FOLDER_VARIABLE;
use super::watch::RankWatch;
use super::{command, trimming, variables};
use crate::base::os::{process, raw};
use crate::base::{console, exit, os};
use crate::launch::launcher;
use crate::launch::toolkit::environment::Recorder;
use crate::launch::toolkit::{gpu, python};
use crate::privacy::Secrets;
use crate::rundir;
use crate::rundir::{Engine, Place, Plan};
use crate::supervise::debugger::DebuggerMode;
use crate::supervise::events::Events;
use crate::supervise::part::PartFolder;
use crate::supervise::relay::{OutputDisplay, Relay};
use crate::supervise::saved::SavedOutput;
use crate::supervise::{debug_log, debugger, dumps, events, saved};
use anyhow::Result;
use rustix::process::{Resource, Rlimit};
use std::ffi::OsString;
use std::time::{Duration, Instant};
use tracing::debug;

/// How long a failed rank holds its exit, and how much longer at most while peers write dumps.
const HOLD: Duration = Duration::from_secs(1);
const HOLD_FOR_DUMPS: Duration = Duration::from_secs(600);

/// Runs `program` as one rank. If a signal killed the program, the same signal ends us.
pub fn run(part: &PartFolder, plan: &Plan, mut program: Vec<OsString>) -> Result<i32> {
    debug_log::follow_supervisor(&part.folder);
    let place = launcher::place(&plan.rank_sources, os::variable);
    for word in &mut program {
        if word == launcher::LOCAL_RANK_ARGUMENT {
            *word = format!("--local_rank={}", place.local_rank.unwrap_or(0)).into();
        }
    }
    command::find_as_launcher_would(plan, &mut program[0]);
    let secrets = Secrets::of_this_process(&program, &[]);
    if plan.is_watch {
        raw::outlive_the_file_size_limit();
    }
    let mut rank = match WrappedRank::create(part, plan, place, secrets) {
        Err(_) if plan.is_watch => return run_unwatched(plan, &program),
        created => created?,
    };
    if plan.is_watch {
        trimming::remove_old_starts(&rank);
    }
    debug_log::save_in(&rank.folder);
    debug!("wrapping {:?}", rank.status.place);

    let mut outcome = supervise(&mut rank, &program);
    outcome = outcome.and(saved::mask_tool_logs(&rank.folder, &rank.secrets));
    if let Err(error) = &outcome {
        rank.status.error = Some(rank.secrets.mask_text(&format!("{error:#}")));
    }
    rank.status.evidence_files = Some(rundir::evidence_files_in(&rank.folder));
    rank.status.finished = true;
    let outcome = outcome.and(rank.save());
    if !plan.is_watch {
        outcome?;
    } else if !rank.was_started {
        return run_unwatched(plan, &program);
    }
    if let Some(message) = &rank.status.not_started
        && plan.supervisor.is_none()
    {
        console::say(message);
    }
    hold_for_peers(&rank);
    debug!(
        code = rank.status.exit_code,
        signal = rank.status.signal,
        "ending as the program did"
    );
    if let Some(signal) = rank.status.signal {
        die_without_core(signal);
    }
    Ok(rank.status.exit_code.unwrap_or(exit::OUR_ERROR))
}

/// The supervisor says afterwards that this rank never reported, or what its error was.
fn run_unwatched(plan: &Plan, program: &[OsString]) -> Result<i32> {
    let mut command = events::std_command(program);
    variables::for_unwatched_rank(plan).apply_to(&mut command);
    Err(events::become_program(command).into())
}

fn supervise(rank: &mut WrappedRank, program: &[OsString]) -> Result<()> {
    let events = Events::catching(&[&raw::SHIELDED[..], &[libc::SIGWINCH]].concat())?;
    let uptime_at_start = gpu::uptime();
    let tool = command::for_rank(rank, program, &events)?;
    let mut relay = Relay::new(Some(SavedOutput::create(&rank.folder, &rank.secrets)?));
    process::adopt_orphans();
    let tool_pid = events.start(relay.attach(&tool.command, OutputDisplay::Shown)?)?;
    rank.was_started = true;
    debug!(pid = tool_pid, "started {}", tool.description);
    if rank.is_selected() && rank.plan.engine != Engine::Coredump {
        rank.status.tool_group = Some(tool_pid);
    }
    if let Some(python) = python::behind(&program[0]) {
        rank.note_python(&python);
    }
    let recorder = record_machine_if_far(rank);

    let mut watch = RankWatch::new(rank, tool_pid, &events, &mut relay);
    let watched = watch.until_tool_ends();
    if let Some(recorder) = recorder {
        recorder.finish();
    }
    if !watch.lets_leftovers_run() {
        end_descendants();
    }
    watch.pass_on_last_output();
    let relayed = relay.finish();
    if rank.plan.is_watch {
        trimming::trim(&rank.folder);
    }
    dumps::remove_pipes(&rank.folder);
    rank.note_fault(relayed.fault_at);
    rank.status.output_capped = relayed.lost_error_lines;
    watched.and(relayed.written)?;

    let status = &rank.status;
    let failed_by_itself = status.exit_code != Some(0) && !status.told_to_end;
    if (failed_by_itself && status.gpu_visible) || !rundir::dumps(&rank.folder).is_empty() {
        dumps::save_xids(&rank.folder, &rank.pids, uptime_at_start)?;
    }
    Ok(())
}

/// The supervisor records its own machine, which may be only a login node.
fn record_machine_if_far(rank: &WrappedRank) -> Option<Recorder> {
    let is_far = rank.plan.spans_nodes || rank.plan.supervisor.is_none();
    if is_far && rank.status.place.rank.unwrap_or(0) == 0 {
        Some(Recorder::start(&rank.secrets, &rank.folder))
    } else {
        None
    }
}

/// Anything still here has lost its sanitizer, and would spin at its next fork.
fn end_descendants() {
    let since = Instant::now();
    while since.elapsed() < Duration::from_secs(2) {
        let living = process::reap_orphans(None);
        if living.is_empty() {
            return;
        }
        process::signal_all(&living, libc::SIGKILL);
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// A launcher ends the other ranks as soon as one fails, so a failed rank gives them time to leave their evidence.
fn hold_for_peers(rank: &WrappedRank) {
    let has_peers = rank.status.place.world_size.unwrap_or(1) > 1;
    if rank.status.exit_code == Some(0) || rank.status.told_to_end || !has_peers {
        return;
    }
    debug!("holding the exit, so that the other ranks can leave their evidence");
    std::thread::sleep(HOLD);
    let since = Instant::now();
    while rank.plan.engine == Engine::Coredump
        && dumps::in_progress(rank.part)
        && since.elapsed() < HOLD_FOR_DUMPS
    {
        std::thread::sleep(Duration::from_millis(250));
    }
}

/// A core file of ours would be taken for the program's.
fn die_without_core(signal: i32) {
    let none = Rlimit {
        current: Some(0),
        maximum: Some(0),
    };
    let _ = rustix::process::setrlimit(Resource::Core, none);
    raw::raise_with_default_action(signal);
}

/// Becomes `program` if a sanitizer further up already follows this process, since sanitizers do not nest.
pub fn step_aside_if_inside(program: &[OsString]) -> Result<()> {
    let is_inside = os::variable(FOLDER_VARIABLE).is_some()
        && process::is_injected(std::process::id()) == Some(true);
    if !is_inside {
        return Ok(());
    }
    Err(events::become_program(events::std_command(program)).into())
}

/// Hands the terminal to cuda-gdb, with the program started under it. The session is logged, for the report.
pub fn run_interactively(
    part: &PartFolder,
    plan: &Plan,
    program: &[OsString],
) -> Result<Option<i32>> {
    let secrets = Secrets::of_this_process(program, &[]);
    let mut rank = WrappedRank::create(part, plan, Place::default(), secrets)?;
    rank.status.finished = true;
    let variables = variables::for_rank(&mut rank)?;
    let DebuggerCommand { words, log: _log } =
        command::under_debugger(&rank, program, DebuggerMode::Interactive)?;
    rank.save()?;
    let command = variables.apply(events::command(&words));
    raw::Setup::default().apply(&command).unchecked().run()?;
    let log = std::fs::read(rank.folder.join(rundir::GDB_LOG)).unwrap_or_default();
    if let Some(status) = debugger::status_in_session(&String::from_utf8_lossy(&log)) {
        rank.note_exit(status);
    }
    saved::mask_tool_logs(&rank.folder, &rank.secrets)?;
    rank.save()?;
    Ok(rank.status.exit_code)
}
