//! One checked run from start to report, as `run`, `hunt` and the self-test make it.

use crate::base::exit::NotStarted;
use crate::base::os::process::Identity;
use crate::base::{console, os, text};
use crate::launch::plan::{Planned, Request};
use crate::launch::profile::Config;
use crate::launch::toolkit::environment::Recorder;
use crate::launch::{plan, toolkit};
use crate::model::{NoteCode, Suppression};
use crate::report::Report;
use crate::rundir::CommandEnd;
use crate::supervise::early_report::StopNews;
use crate::supervise::job::{JobEvents, Limits};
use crate::supervise::{PartFolder, early_report, job, rank, traffic};
use crate::{analysis, diagnose, ingest, python, rundir};
use anyhow::{Context, Result, bail};
use std::ffi::OsStr;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::sync::mpsc::Sender;
use std::time::Duration;

/// The rules in `config`, in its NVIDIA files and in `files`.
pub fn suppressions(config: &Config, files: &[PathBuf]) -> Result<Vec<Suppression>> {
    let mut rules = config.suppressions.clone();
    rules.extend(rules_in(&config.suppression_files)?);
    rules.extend(rules_in(files)?);
    Ok(rules)
}

fn rules_in(files: &[PathBuf]) -> Result<Vec<Suppression>> {
    let mut rules = Vec::new();
    for file in files {
        rules.extend(ingest::xml::read_suppressions(file)?);
    }
    Ok(rules)
}

pub fn plan(request: &Request, config: &Config) -> Result<Planned> {
    let mut planned = plan::make(request, config)?;
    let rules = rules_in(&planned.suppression_files)?;
    planned.plan.suppressions.extend(rules);
    Ok(planned)
}

/// `preflight` found that the profile's tool is missing, or does not work.
#[derive(Debug)]
pub struct NoWorkingTool(anyhow::Error);

impl std::fmt::Display for NoWorkingTool {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "{:#}", self.0)
    }
}

impl std::error::Error for NoWorkingTool {}

/// Everything that can be found wrong before a folder is made or a process started.
pub fn preflight(planned: &mut Planned) -> Result<()> {
    if os::variable(rank::FOLDER_VARIABLE).is_some() {
        bail!(
            "this job already runs under cutriage, and sanitizers do not nest. \
             Keep one cutriage, directly in front of the launcher"
        );
    }
    planned.prove_tool().map_err(NoWorkingTool)?;
    if let Some(program) = planned.program()
        && which::which(program).is_err()
    {
        return Err(why_not_runnable(program).into());
    }
    if let Some(server) = &planned.server {
        traffic::ensure_port_is_free(&server.url, Duration::ZERO)?;
    }
    Ok(())
}

fn why_not_runnable(program: &OsStr) -> NotStarted {
    let is_a_path = program.as_encoded_bytes().contains(&b'/');
    if is_a_path && Path::new(program).exists() {
        return NotStarted::new(program, &ErrorKind::PermissionDenied.into());
    }
    let mut not_started = NotStarted::new(program, &ErrorKind::NotFound.into());
    let suggestion = text::suggestion(&program.to_string_lossy(), crate::model::SUBCOMMANDS);
    if !suggestion.is_empty() {
        not_started.message += &format!(".{suggestion}");
    }
    not_started
}

pub fn print_warnings(planned: &Planned) {
    for note in planned.warnings_before_launch() {
        let fix = note.fix.as_deref().unwrap_or_default();
        console::warn(format!("{}. {fix}", note.message));
    }
    if planned.runs_here && !toolkit::gpu::any_visible() {
        console::warn("no GPU is visible here, so there may be nothing to check");
    }
}

pub struct Runner<'a> {
    pub options: &'a diagnose::ReadOptions,
    pub events: &'a JobEvents,
    pub limits: Limits,
    /// A batch does that once, for all of its jobs.
    pub records_machine: bool,
    /// Hand the terminal to the debugger.
    pub interactive: bool,
}

/// A job that has run to its end, whatever that was.
struct EndedJob {
    end: CommandEnd,
    /// Whether its end could be written down.
    recorded: Result<()>,
}

impl Runner<'_> {
    /// Runs the job in a claimed `folder`, and leaves the report to someone else.
    pub fn run_without_report(&self, planned: &mut Planned, folder: &Path) -> Result<()> {
        let part = self.prepare(planned, folder)?;
        let (unheard, _) = mpsc::channel();
        self.supervise(planned, &part, unheard)?.recorded
    }

    /// Runs the job, writes its `report.json`, and returns the report on our own ranks.
    /// If that cannot be written, the report says so in `run.error`.
    pub fn run(&self, planned: &mut Planned, folder: &Path) -> Result<Report> {
        self.run_as_step(planned, folder, |_| Ok(()))
    }

    /// The same, for one run of several. At a signal, `save_whole` writes the report on all of them.
    pub fn run_as_step(
        &self,
        planned: &mut Planned,
        folder: &Path,
        save_whole: impl Fn(&Report) -> Result<()> + Sync,
    ) -> Result<Report> {
        Ok(self.run_to_end(planned, folder, save_whole)?.0)
    }

    /// Also gives the command's end, whether or not that could be saved. An error means that the job was not started.
    pub fn run_to_end(
        &self,
        planned: &mut Planned,
        folder: &Path,
        save_whole: impl Fn(&Report) -> Result<()> + Sync,
    ) -> Result<(Report, CommandEnd)> {
        let part = self.prepare(planned, folder)?;
        let options = self.options;
        let save_early = || {
            let own = analysis::read_part(folder, &part.name(), None, options);
            write_report(folder, &own, options)?;
            save_whole(&own)?;
            Ok(own)
        };
        let ended =
            early_report::alongside(save_early, |news| self.supervise(planned, &part, news))?;
        let own = console::with_reading_bar(|progress| {
            let options = diagnose::ReadOptions {
                progress,
                ..options.clone()
            };
            analysis::read_part(folder, &part.name(), None, &options)
        });
        let saved = ended
            .recorded
            .and_then(|()| write_report(folder, &own, options));
        let report = match saved {
            Ok(()) => own,
            Err(error) => {
                analysis::read_part(folder, &part.name(), Some(format!("{error:#}")), options)
            }
        };
        Ok((report, ended.end))
    }

    /// Writes all that the ranks will read.
    fn prepare(&self, planned: &mut Planned, folder: &Path) -> Result<PartFolder> {
        planned.plan.supervisor = Identity::own();
        let part = PartFolder::create(folder, &planned.plan)?;
        planned.write_files(&part.folder)?;
        if planned.plan.python_hook {
            // Each rank would otherwise race to write it.
            python::install(folder)?;
        }
        Ok(part)
    }

    fn supervise(
        &self,
        planned: &Planned,
        part: &PartFolder,
        news: Sender<StopNews>,
    ) -> Result<EndedJob> {
        let mut recorder = None;
        if self.records_machine {
            recorder = Some(Recorder::start(&planned.secrets, &part.folder));
        }
        let end = match planned.bare_command() {
            Some(command) if self.interactive => CommandEnd {
                exit_code: rank::run_interactively(part, &planned.plan, &command)?,
                ..CommandEnd::default()
            },
            _ => job::run(planned, part, self.limits, self.options, self.events, news)?,
        };
        if let Some(recorder) = recorder {
            recorder.finish();
        }
        let recorded = rundir::write_json(&part.folder.join(rundir::OUTCOME), &end);
        Ok(EndedJob { end, recorded })
    }
}

/// `report.json` is always about the whole job, as `cutriage report` would give it.
fn write_report(folder: &Path, own: &Report, options: &diagnose::ReadOptions) -> Result<()> {
    let path = folder.join(rundir::REPORT);
    let is_shared = rundir::Manifest::read(folder)?.id.is_some();
    let has_other_nodes = own
        .warnings
        .iter()
        .any(|note| note.code == NoteCode::OtherNodes);
    if !is_shared && !has_other_nodes {
        return rundir::write_json(&path, own);
    }
    // Without the lock, a node that read the folder early could overwrite a later, fuller report.
    let lock =
        rundir::append(&folder.join(rundir::LOCK)).with_context(|| rundir::cannot_write(&path))?;
    let _ = lock.lock();
    rundir::write_json(&path, &analysis::read(&[folder.to_owned()], options)?)
}
