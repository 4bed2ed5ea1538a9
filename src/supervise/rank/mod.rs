//! The rank wrapper: it starts one rank's sanitizer, shields it from signals, and ends as the program did.

mod setup;
mod watch;

pub use setup::{INSIDE, python_for};

use super::events::{self, Events};
use super::relay::Relay;
use super::saved::{self, SavedOutput};
use super::{Part, dumps};
use crate::os::{self, process, raw};
use crate::privacy::Secrets;
use crate::rundir::{self, Engine, Plan, Status};
use crate::toolkit::environment::Recorder;
use crate::toolkit::{gpu, python};
use crate::{console, exit, launcher};
use anyhow::Result;
use std::ffi::OsString;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::PathBuf;
use std::time::{Duration, Instant};

struct Rank<'a> {
    part: &'a Part,
    plan: &'a Plan,
    folder: PathBuf,
    status: Status,
    /// Someone asked this rank to end.
    ended: bool,
    pids: Vec<u32>,
}

/// Runs `program` as one rank. If a signal killed the program, the same signal ends us.
pub fn run(part: &Part, plan: &Plan, mut program: Vec<OsString>) -> Result<i32> {
    let place = launcher::place(&plan.rank_sources, os::variable);
    for word in program
        .iter_mut()
        .filter(|word| *word == launcher::LOCAL_RANK_ARGUMENT)
    {
        *word = format!("--local_rank={}", place.local_rank.unwrap_or(0)).into();
    }
    setup::find_as_launcher_would(plan, &mut program[0]);
    let folder = rundir::make_fresh(
        &part.run_folder().join(rundir::RANKS),
        &place.rank.map_or("tree".into(), |rank| rank.to_string()),
    )?;
    let status = Status {
        place,
        host: os::host_name(),
        part: part.name(),
        wrapper: process::Identity::own(),
        gpu_visible: gpu::any_visible(),
        ..Status::default()
    };
    let mut rank = Rank {
        part,
        plan,
        folder,
        status,
        ended: false,
        pids: Vec::new(),
    };
    rank.save()?;
    let secrets = Secrets::of_this_process(&program, &[]);
    let outcome = rank
        .supervise(&program, &secrets)
        .and_then(|()| saved::mask_tool_logs(&rank.folder, &secrets));
    rank.status.error = outcome
        .as_ref()
        .err()
        .map(|error| secrets.mask_text(&format!("{error:#}")));
    rank.status.finished = true;
    rank.status.told_to_end = rank.ended;
    outcome.and(rank.save())?;
    if let Some(message) = rank
        .status
        .not_started
        .as_ref()
        .filter(|_| plan.supervisor.is_none())
    {
        console::say(message);
    }
    rank.hold_for_peers();
    if let Some(signal) = rank.status.signal {
        let _ = rustix::process::setrlimit(
            rustix::process::Resource::Core,
            rustix::process::Rlimit {
                current: Some(0),
                maximum: Some(0),
            },
        );
        raw::raise_with_default_action(signal);
    }
    Ok(rank.status.exit_code.unwrap_or(exit::OUR_ERROR))
}

/// Becomes `program` if a sanitizer further up already follows this process, since sanitizers do not nest.
pub fn step_aside_if_inside(program: &[OsString]) -> Result<()> {
    if os::variable(INSIDE).is_none() || process::is_injected(std::process::id()) != Some(true) {
        return Ok(());
    }
    let error = std::process::Command::new(&program[0])
        .args(&program[1..])
        .exec();
    Err(exit::NotStarted::new(&program[0], &error).into())
}

impl Rank<'_> {
    fn save(&self) -> Result<()> {
        rundir::write_json(&self.folder.join(rundir::STATUS), &self.status)
    }

    fn is_selected(&self) -> bool {
        self.plan.selects(self.status.place.rank.unwrap_or(0))
    }

    fn runs_under(&self, engine: Engine) -> bool {
        self.plan.engine == engine && self.is_selected()
    }

    fn note_exit(&mut self, status: std::process::ExitStatus) {
        (self.status.exit_code, self.status.signal) =
            (Some(os::shell_code(status)), status.signal());
    }

    fn note_python(&mut self, path: Option<PathBuf>) {
        // Reading a site-packages folder once per node is enough.
        let is_new = |path: &PathBuf| {
            self.status
                .python
                .as_ref()
                .is_none_or(|known| path.as_os_str() != known.path.as_str())
        };
        if let Some(path) =
            path.filter(|path| self.status.place.local_rank.unwrap_or(0) == 0 && is_new(path))
        {
            self.status.python = Some(python::describe(&path));
        }
    }

    fn supervise(&mut self, program: &[OsString], secrets: &Secrets) -> Result<()> {
        let events = Events::catching(&[&raw::SHIELDED[..], &[libc::SIGWINCH]].concat())?;
        let started = gpu::uptime();
        let (command, _log) = self.command(program, &events, secrets)?;
        let (command, relay) = Relay::attach(
            command,
            Some(SavedOutput::create(&self.folder, secrets)?),
            true,
        )?;
        process::adopt_orphans();
        let tool = events.start(command)?;
        self.status.tool_group =
            (self.is_selected() && self.plan.engine != Engine::Coredump).then_some(tool);
        self.note_python(python::behind(&program[0]));
        let is_far_from_supervisor = self.plan.spans_nodes || self.plan.supervisor.is_none();
        let records = is_far_from_supervisor && self.status.place.rank.unwrap_or(0) == 0;
        let recorder = records.then(|| Recorder::start(secrets, &self.folder));

        let watched = self.watch(tool, &events, &relay);
        recorder.into_iter().for_each(Recorder::finish);
        end_descendants();
        let fault_at = relay.finish(if self.ended {
            Duration::from_secs(1)
        } else {
            Duration::MAX
        });
        dumps::remove_pipes(&self.folder);
        watched?;
        self.status.first_fault_at = self.status.first_fault_at.or(fault_at?);
        let failed = self.status.exit_code != Some(0) && self.status.gpu_visible && !self.ended;
        if failed || !rundir::dumps(&self.folder).is_empty() {
            dumps::save_xids(&self.folder, &self.pids, started)?;
        }
        Ok(())
    }

    /// A launcher ends the other ranks as soon as one fails, so a failed rank gives them time to leave their evidence.
    fn hold_for_peers(&self) {
        if self.status.exit_code == Some(0)
            || self.ended
            || self.status.place.world_size.unwrap_or(1) < 2
        {
            return;
        }
        std::thread::sleep(Duration::from_secs(1));
        let since = Instant::now();
        while self.plan.engine == Engine::Coredump
            && dumps::in_progress(self.part)
            && since.elapsed() < Duration::from_secs(600)
        {
            std::thread::sleep(Duration::from_millis(250));
        }
    }
}

/// Anything still here has lost its sanitizer, and would spin at its next fork.
fn end_descendants() {
    let since = Instant::now();
    while since.elapsed() < Duration::from_secs(2) {
        let living = process::reap_orphans(0);
        if living.is_empty() {
            return;
        }
        process::signal_all(&living, libc::SIGKILL);
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// Hands the terminal to cuda-gdb, with the program started under it. The session is logged, for the report.
pub fn run_interactively(part: &Part, plan: &Plan, program: &[OsString]) -> Result<Option<i32>> {
    let folder = rundir::make_fresh(&part.run_folder().join(rundir::RANKS), "tree")?;
    let status = Status {
        host: os::host_name(),
        part: part.name(),
        finished: true,
        ..Status::default()
    };
    let mut rank = Rank {
        part,
        plan,
        folder,
        status,
        ended: false,
        pids: Vec::new(),
    };
    let secrets = Secrets::of_this_process(program, &[]);
    let (words, _log) = rank.under_debugger(program, true)?;
    let command = rank.with_settings(events::command(&words), &secrets);
    rank.save()?;
    command.unchecked().run()?;
    let log = std::fs::read(rank.folder.join(rundir::GDB_LOG)).unwrap_or_default();
    super::debugger::status_in_session(&String::from_utf8_lossy(&log))
        .into_iter()
        .for_each(|status| rank.note_exit(status));
    saved::mask_tool_logs(&rank.folder, &secrets)?;
    rank.save().map(|()| rank.status.exit_code)
}
