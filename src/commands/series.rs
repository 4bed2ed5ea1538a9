//! A subcommand that runs the job several times, such as `hunt` or `explain`. Each run has a folder of its own.

use super::runner;
use super::runner::Runner;
use crate::base::console;
use crate::diagnose::ReadOptions;
use crate::launch::plan;
use crate::launch::plan::Planned;
use crate::model::{Note, NoteCode};
use crate::report::Report;
use crate::rundir::{FolderKind, SeriesNotes};
use crate::supervise::job;
use crate::supervise::job::{JobEvents, Limits};
use crate::{analysis, rundir};
use anyhow::Result;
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
        let events = job::catch_signals()?;
        let folder = rundir::claim(out, kind, None)?;
        rundir::remember_as_last(&folder);
        runner::print_warnings(first);
        Ok(Series {
            folder,
            options,
            limits: Limits::of(&first.plan.check),
            events,
            warnings: Vec::new(),
            is_broken: false,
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
        let report = runner.run_as_step(planned, &folder, |stopping| {
            let signal = stopping.runs().find_map(|run| run.signal);
            save(whole, signal, warnings, options).map(drop)
        })?;
        self.is_broken =
            report.has_gap(NoteCode::WrapperError) || report.has_gap(NoteCode::NotStarted);
        Ok(report)
    }

    /// Also notices a signal that came between two runs.
    pub fn is_over(&mut self) -> bool {
        // What is left in the queue was meant for a run that has ended.
        while self.events.next(Duration::ZERO).is_some() {}
        self.events.first_ending_signal().is_some() || self.is_broken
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
