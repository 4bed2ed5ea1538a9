//! A subcommand that runs the job several times, such as `hunt` or `explain`. Each run has a folder of its own.

use super::runner::Runner;
use super::{consent, runner};
use crate::base::{console, text};
use crate::diagnose::ReadOptions;
use crate::keeping::{GuardedAttempt, RerunObstacle};
use crate::launch::plan;
use crate::launch::plan::Planned;
use crate::model::{Note, NoteCode};
use crate::report::Report;
use crate::rundir::{FolderKind, SeriesNotes};
use crate::supervise::job;
use crate::supervise::job::{JobEvents, Limits};
use crate::{analysis, keeping, rundir};
use anyhow::{Result, ensure};
use std::path::{Path, PathBuf};
use std::time::Duration;

pub struct Series {
    pub folder: PathBuf,
    pub options: ReadOptions,
    /// The user's, for each run of the job.
    pub limits: Limits,
    events: JobEvents,
    warnings: Vec<Note>,
    /// A run failed in a way that the next would too.
    is_broken: bool,
    files: FileSafety,
}

/// What the user has been told about the job's files.
#[derive(PartialEq)]
enum FileSafety {
    Guarded,
    /// The last run turned out not to be guarded, for this reason. The user is asked before the next.
    FoundUnguarded(String),
    KnownUnguarded,
}

/// Tries the sanitizer that a later run needs. Without one, the series can still do `what_remains`.
pub fn try_sanitizer(mut later: Planned, what_remains: &str) -> Result<()> {
    let is_named = later.plan.tool.is_some();
    match later.prove_tool() {
        Err(error) if !is_named => {
            console::warn(format!("{what_remains}, but not the address: {error:#}"))
        }
        other => other?,
    }
    Ok(())
}

impl Series {
    /// `first` is the plan of the first run, which has passed the preflight.
    pub fn start(
        kind: FolderKind,
        out: Option<&Path>,
        first: &Planned,
        options: ReadOptions,
    ) -> Result<Series> {
        // An `explain` may have moved to the last run's working folder.
        keeping::finish_earlier_attempts();
        let unguarded = keeping::why_unprotected(&first.plan.command, first.plan.python_hook);
        if let Some(why) = unguarded {
            ensure!(
                consent::to_unguarded_rerun(why, || false),
                "the job was not run. Copy its files somewhere safe, and answer yes"
            );
        }
        let events = job::catch_signals()?;
        let folder = rundir::claim(out, kind, None)?;
        rundir::remember_as_last(&folder);
        runner::print_warnings(first);
        let mut files = FileSafety::KnownUnguarded;
        if unguarded.is_none() {
            files = FileSafety::Guarded;
            console::say(format!(
                "after each run, the checkpoints and other files that the job's Python changed are put back, \
                 and what it wrote is set aside in {}",
                text::quote(rundir::shown(&folder.join(rundir::KEPT)))
            ));
        }
        Ok(Series {
            folder,
            options,
            limits: Limits::of(&first.plan.check),
            events,
            warnings: Vec::new(),
            is_broken: false,
            files,
        })
    }

    pub fn folder_of(&self, stage: &str, number: u32) -> PathBuf {
        self.folder.join(stage).join(number.to_string())
    }

    /// Runs the job, and once more if it turns out to need PyTorch's cache.
    pub fn run(&mut self, planned: &mut Planned, stage: &str, number: u32) -> Result<Report> {
        let report = self.run_once(planned, self.limits, stage, number)?;
        if !report.runs().any(|run| run.needs_cache) || self.is_over() {
            return Ok(report);
        }
        console::say("the job failed with PyTorch's cache off, so it now runs with the cache on");
        rundir::set_aside_uncached(&self.folder_of(stage, number))?;
        plan::keep_cache(&mut planned.plan);
        self.run_once(planned, self.limits, stage, number)
    }

    pub fn run_once(
        &mut self,
        planned: &mut Planned,
        limits: Limits,
        stage: &str,
        number: u32,
    ) -> Result<Report> {
        rundir::make_private(&self.folder.join(stage))?;
        let folder = rundir::claim(Some(&self.folder_of(stage, number)), FolderKind::Run, None)?;
        let runner = Runner {
            options: &self.options,
            events: &self.events,
            limits,
            // A quiet run is of a script of ours, on a machine that the job's own run has recorded.
            records_machine: !limits.quiet,
            interactive: false,
        };
        let (whole, options, warnings) = (&self.folder, &self.options, &self.warnings);
        let guarded = GuardedAttempt::begin(whole, &format!("{stage}-{number}"), &folder)?;
        let report = runner.run_as_step(planned, &folder, |stopping| {
            let signal = stopping.runs().find_map(|run| run.signal);
            save(whole, signal, warnings, options).map(drop)
        });
        let obstacle = guarded.finish();
        let report = report?;
        self.is_broken = obstacle.is_some()
            || report.has_gap(NoteCode::WrapperError)
            || report.has_gap(NoteCode::NotStarted);
        self.note_files(planned, &folder, obstacle);
        Ok(report)
    }

    fn note_files(
        &mut self,
        planned: &Planned,
        run_folder: &Path,
        obstacle: Option<RerunObstacle>,
    ) {
        let mut problems = Vec::new();
        if let Some(RerunObstacle::NoRoom(store)) = obstacle {
            problems.push(format!(
                "the job is not run again, since there is no room for its files beside {}",
                text::quote(store)
            ));
        }
        if let Some(change) = keeping::stopped_change(run_folder) {
            problems.push(format!(
                "cutriage made a change of the job's fail, since it could not have undone it: {change}"
            ));
        }
        if self.files == FileSafety::Guarded
            && !self.is_broken
            && let Some(why) = keeping::why_was_unprotected(run_folder)
        {
            problems.push(format!(
                "cutriage could not keep the job's files safe, since {why}"
            ));
            self.files = FileSafety::FoundUnguarded(why);
        }
        for problem in problems {
            let message = planned.secrets.mask_text(&problem);
            self.warn(Note::new(NoteCode::FilesNotKept, message));
        }
    }

    /// Also notices a signal that came between two runs, and asks whether a job whose files are not safe may go on.
    pub fn is_over(&mut self) -> bool {
        // What is left in the queue was meant for a run that has ended.
        while self.events.next(Duration::ZERO).is_some() {}
        let events = &self.events;
        let was_signalled = || events.first_ending_signal().is_some();
        if let FileSafety::FoundUnguarded(why) = &self.files
            && !was_signalled()
        {
            self.is_broken |= !consent::to_unguarded_rerun(why, was_signalled);
            self.files = FileSafety::KnownUnguarded;
        }
        was_signalled() || self.is_broken
    }

    /// For something that happened between the runs.
    pub fn warn(&mut self, note: Note) {
        self.warnings.push(note);
    }

    pub fn save(&self) -> Result<Report> {
        save(
            &self.folder,
            self.events.first_ending_signal(),
            &self.warnings,
            &self.options,
        )
    }
}

/// Puts all that is known in the folder, and then makes its report as `cutriage report` would.
fn save(
    folder: &Path,
    signal: Option<i32>,
    warnings: &[Note],
    options: &ReadOptions,
) -> Result<Report> {
    let notes = SeriesNotes {
        signal,
        warnings: warnings.to_vec(),
    };
    rundir::write_json(&folder.join(rundir::SERIES), &notes)?;
    let report = analysis::read(&[folder.to_owned()], options)?;
    rundir::write_json(&folder.join(rundir::REPORT), &report)?;
    Ok(report)
}
