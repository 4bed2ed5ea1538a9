//! The command and the variables that one rank is started with.

use super::Rank;
use crate::exit::NotStarted;
use crate::knowledge::LAUNCHERS;
use crate::model::Setting;
use crate::os::{self, raw};
use crate::plan::{self, PART_VARIABLE};
use crate::privacy::Secrets;
use crate::rundir::{self, Engine, Plan};
use crate::supervise::events::{self, Events};
use crate::supervise::link::{self, Heard, News};
use crate::supervise::{debugger, dumps, keeper};
use crate::toolkit::{self, Sanitizer, python};
use anyhow::{Context, Result};
use rustix::process::Signal;
use std::ffi::OsString;
use std::fs::File;
use std::os::fd::AsRawFd;

/// Set for everything that runs inside a rank.
pub const INSIDE: &str = "CUTRIAGE_RANK_FOLDER";

/// The Python that the launcher would have started: its own, which is our parent.
pub fn python_for(plan: &Plan, as_python_exec: bool) -> OsString {
    let parent = || python::of_process(std::os::unix::process::parent_id());
    let users = plan
        .python_exec
        .as_ref()
        .filter(|_| as_python_exec)
        .map(Into::into);
    users
        .or_else(parent)
        .or(plan.python.clone())
        .or_else(python::active)
        .map_or("python3".into(), OsString::from)
}

/// srun and mpirun look in the working folder for a program that is not on the PATH.
pub(super) fn find_as_launcher_would(plan: &Plan, program: &mut OsString) {
    let innermost = plan.launchers.last().and_then(|name| LAUNCHERS.named(name));
    let looks_here = innermost.is_some_and(|launcher| launcher.looks_in_working_folder);
    let here = std::path::Path::new(".").join(&*program);
    if looks_here && which::which(&*program).is_err() && which::which(&here).is_ok() {
        *program = here.into();
    }
}

impl Rank<'_> {
    /// The file that comes with the command must stay open while it runs.
    pub(super) fn command(
        &mut self,
        program: &[OsString],
        events: &Events<Heard<News>>,
        secrets: &Secrets,
    ) -> Result<(duct::Expression, Option<File>)> {
        if self.runs_under(Engine::Gdb) && which::which(&program[0]).is_ok() {
            let (words, log) = self.under_debugger(program, false)?;
            // With no terminal to control, gdb does not take it from the other ranks.
            let setup = raw::Setup {
                own_session: true,
                when_orphaned: Some(Signal::TERM),
                ..raw::Setup::default()
            };
            return Ok((
                self.with_settings(setup.apply(&events::command(&words)), secrets),
                Some(log),
            ));
        }
        let socket = link::listen(events.sender.clone()).context("cannot open a local socket")?;
        let mut words = keeper::words(&socket, program)?;
        if self.runs_under(Engine::Sanitizer) {
            let sanitizer = Sanitizer::choose(self.plan.tool.as_deref())?;
            let flags = sanitizer.arguments(&self.plan.flags)?;
            let front = [sanitizer.path.clone().into()]
                .into_iter()
                .chain(flags.iter().map(OsString::from))
                .chain(sanitizer.output_flags(&self.folder));
            words.splice(0..0, front);
            (self.status.sanitizer, self.status.sanitizer_flags) = (Some(sanitizer.version), flags);
        }
        // Any of these would end the sanitizer before it has finished its log. The keeper undoes it for the program.
        let shield = raw::Setup {
            ignore: raw::SHIELDED.to_vec(),
            ..raw::Setup::default()
        };
        Ok((
            self.with_settings(
                os::in_own_group(&shield.apply(&events::command(&words))),
                secrets,
            ),
            None,
        ))
    }

    pub(super) fn under_debugger(
        &self,
        program: &[OsString],
        interactive: bool,
    ) -> Result<(Vec<OsString>, File)> {
        which::which(&program[0])
            .map_err(|_| NotStarted::new(&program[0], &std::io::ErrorKind::NotFound.into()))?;
        let path = self.folder.join(rundir::GDB_LOG);
        let log = rundir::append(&path).with_context(|| rundir::cannot_write(&path))?;
        let name = format!("/proc/{}/fd/{}", std::process::id(), log.as_raw_fd());
        Ok((
            debugger::words(
                &toolkit::required_cuda_gdb(self.plan.tool.as_deref())?,
                &name,
                program,
                interactive,
            ),
            log,
        ))
    }

    pub(super) fn with_settings(
        &mut self,
        mut command: duct::Expression,
        secrets: &Secrets,
    ) -> duct::Expression {
        let current =
            |name: &str| std::env::var_os(name).map(|value| value.to_string_lossy().into_owned());
        let variables = self
            .plan
            .variables
            .iter()
            .filter(|_| self.is_selected() || self.plan.engine == Engine::Sanitizer);
        let mut settings: Vec<_> = variables
            .filter_map(|variable| {
                plan::setting(
                    variable,
                    current(&variable.name).as_deref(),
                    &self.status.place,
                )
            })
            .collect();
        self.status.settings = settings
            .iter()
            .map(|setting| Setting {
                value: secrets.mask_text(&setting.value),
                ..setting.clone()
            })
            .collect();
        settings.extend(
            self.runs_under(Engine::Coredump)
                .then(|| dumps::settings(&self.folder))
                .into_iter()
                .flatten(),
        );
        for setting in settings {
            command = if setting.value.is_empty() {
                command.env_remove(&setting.name)
            } else {
                command.env(&setting.name, &setting.value)
            };
        }
        // Our PYTHON_EXEC is for the launcher. A torchrun that the rank starts must get the user's.
        if current(PART_VARIABLE).is_some() {
            let users = self.plan.python_exec.as_ref();
            command = users
                .map_or_else(
                    || command.env_remove("PYTHON_EXEC"),
                    |users| command.env("PYTHON_EXEC", users),
                )
                .env_remove(PART_VARIABLE);
        }
        if self.plan.python_hook
            && let Ok(folder) = crate::python::install(self.part.run_folder())
        {
            let users = std::env::var_os(crate::python::SEARCH_PATH);
            let path = crate::python::search_path(&folder, users.as_deref());
            command = command.env(crate::python::SEARCH_PATH, path);
        }
        command.env(INSIDE, &self.folder)
    }
}
