//! One checked run from start to report, as `run`, `hunt` and the self-test make it.

use crate::exit::NotStarted;
use crate::model::{Note, NoteCode, Report, Suppression};
use crate::os::process::Identity;
use crate::plan::{self, Planned, Request};
use crate::profile::Config;
use crate::rundir::{self, CommandEnd};
use crate::supervise::job::{self, JobEvents, Limits};
use crate::supervise::{Part, rank};
use crate::toolkit;
use crate::toolkit::environment::Recorder;
use crate::{analysis, console, ingest, os};
use anyhow::{Context, Result, bail};
use std::path::{Path, PathBuf};

/// The rules in `config`, in its NVIDIA files and in `files`.
pub fn suppressions(config: &Config, files: &[PathBuf]) -> Result<Vec<Suppression>> {
    let mut rules = config.suppressions.clone();
    for file in config.suppression_files.iter().chain(files) {
        rules.extend(ingest::xml::read_suppressions(file)?);
    }
    Ok(rules)
}

pub fn plan(request: &Request, config: &Config) -> Result<Planned> {
    let mut planned = plan::make(request, config)?;
    planned.plan.suppressions.extend(suppressions(
        &Config::default(),
        &planned.suppression_files,
    )?);
    Ok(planned)
}

/// Finds and tries the profile's tool, if the ranks will run here, and pins it for them.
pub fn prove_tool(planned: &mut Planned) -> Result<()> {
    planned.prove_tool()
}

/// Everything that can be found wrong before a folder is made or a process started.
pub fn preflight(planned: &mut Planned) -> Result<()> {
    if os::variable(rank::INSIDE).is_some() {
        bail!(
            "this job already runs under cutriage, and sanitizers do not nest. Keep one cutriage, directly in front of the launcher"
        );
    }
    prove_tool(planned)?;
    if let Some(program) = planned
        .program()
        .filter(|program| which::which(program).is_err())
    {
        let exists = program.as_encoded_bytes().contains(&b'/') && Path::new(program).exists();
        let kind = if exists {
            std::io::ErrorKind::PermissionDenied
        } else {
            std::io::ErrorKind::NotFound
        };
        let mut not_started = NotStarted::new(program, &kind.into());
        let close = crate::text::suggestion(
            &program.to_string_lossy(),
            plan::SUBCOMMANDS.into_iter().filter(|_| !exists),
        );
        not_started.message += &if close.is_empty() {
            close
        } else {
            format!(".{close}")
        };
        return Err(not_started.into());
    }
    Ok(())
}

pub fn print_warnings(planned: &Planned) {
    for note in planned.warnings_before_launch() {
        console::warn(format!(
            "{}. {}",
            note.message,
            note.fix.as_deref().unwrap_or_default()
        ));
    }
    if planned.runs_here && !toolkit::gpu::any_visible() {
        console::warn("no GPU is visible here, so there may be nothing to check");
    }
}

pub struct Runner<'a> {
    pub options: &'a analysis::ReadOptions,
    pub events: &'a JobEvents,
    pub limits: Limits,
    /// A batch does that once, for all of its jobs.
    pub records_machine: bool,
    /// Hand the terminal to the debugger.
    pub interactive: bool,
}

impl Runner<'_> {
    /// Runs the job in a claimed `folder`. The inner result is whether its end could be recorded.
    pub fn supervise(&self, planned: &mut Planned, folder: &Path) -> Result<(Part, Result<()>)> {
        planned.plan.supervisor = Identity::own();
        let part = Part::create(folder, &planned.plan)?;
        planned.write_files(&part.folder)?;
        let recorder = self
            .records_machine
            .then(|| Recorder::start(&planned.secrets, &part.folder));
        let outcome = match planned.bare_command().filter(|_| self.interactive) {
            Some(command) => CommandEnd {
                exit_code: rank::run_interactively(&part, &planned.plan, &command)?,
                ..CommandEnd::default()
            },
            None => job::run(planned, &part, self.limits, self.options, self.events)?,
        };
        recorder.into_iter().for_each(Recorder::finish);
        let recorded = rundir::write_json(&part.folder.join(rundir::OUTCOME), &outcome);
        Ok((part, recorded))
    }

    /// Runs the job, writes its `report.json`, and returns the report on our own ranks.
    /// If that cannot be written, the report says so in `run.error`.
    pub fn run(&self, planned: &mut Planned, folder: &Path) -> Result<Report> {
        let (part, recorded) = self.supervise(planned, folder)?;
        let mut own = console::with_reading_bar(|progress| {
            analysis::read_part(
                folder,
                &part.name(),
                &analysis::ReadOptions {
                    progress,
                    ..self.options.clone()
                },
            )
        })?;
        if let Err(error) = recorded.and_then(|()| self.write_report(folder, &own)) {
            own.run.get_or_insert_default().error = Some(format!("{error:#}"));
            own.gaps.retain(|gap| gap.code != NoteCode::Interrupted);
            own.gaps
                .insert(0, Note::new(NoteCode::WrapperError, format!("{error:#}")));
            own.decide();
        }
        Ok(own)
    }

    /// `report.json` is always about the whole job, as `cutriage report` would give it.
    fn write_report(&self, folder: &Path, own: &Report) -> Result<()> {
        let path = folder.join(rundir::REPORT);
        let is_shared = rundir::Manifest::read(folder)?.id.is_some();
        if !is_shared
            && !own
                .warnings
                .iter()
                .any(|note| note.code == NoteCode::OtherNodes)
        {
            return rundir::write_json(&path, own);
        }
        // Without the lock, a node that read the folder early could overwrite a later, fuller report.
        let lock = rundir::append(&folder.join(rundir::LOCK))
            .with_context(|| rundir::cannot_write(&path))?;
        let _ = lock.lock();
        rundir::write_json(&path, &analysis::read(&[folder.to_owned()], self.options)?)
    }
}
