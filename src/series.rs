//! The runs of one `hunt` or `explain`, each in a folder of its own.

use crate::model::{NoteCode, Report};
use crate::plan::{self, Planned};
use crate::rundir::{self, FolderKind};
use crate::runner::Runner;
use crate::supervise::events::{ENDING, Event};
use crate::{analysis, console};
use anyhow::Result;
use std::path::{Path, PathBuf};
use std::time::Duration;

pub struct SeriesEnd {
    pub report: Report,
    /// The signal that stopped the series.
    pub signal: Option<i32>,
}

pub struct RunSeries<'a> {
    folder: &'a Path,
    runner: &'a Runner<'a>,
    signal: Option<i32>,
    /// A run failed in a way that the next would too.
    is_broken: bool,
}

impl<'a> RunSeries<'a> {
    pub fn new(folder: &'a Path, runner: &'a Runner<'a>) -> Self {
        RunSeries {
            folder,
            runner,
            signal: None,
            is_broken: false,
        }
    }

    pub fn end(self, report: Report) -> SeriesEnd {
        SeriesEnd {
            report,
            signal: self.signal,
        }
    }

    pub fn folder_of(&self, stage: &str, number: u32) -> PathBuf {
        self.folder.join(stage).join(number.to_string())
    }

    /// Runs the job, and once more if it turns out to need PyTorch's cache.
    pub fn run(&mut self, planned: &mut Planned, stage: &str, number: u32) -> Result<Report> {
        let report = self.run_with(self.runner, planned, stage, number)?;
        if !report.runs().any(|run| run.needs_cache) || self.is_over() {
            return Ok(report);
        }
        console::say("the job failed with PyTorch's cache off, so it now runs with the cache on");
        rundir::set_aside_uncached(&self.folder_of(stage, number))?;
        plan::keep_cache(&mut planned.plan);
        self.run_with(self.runner, planned, stage, number)
    }

    pub fn run_with(
        &mut self,
        runner: &Runner,
        planned: &mut Planned,
        stage: &str,
        number: u32,
    ) -> Result<Report> {
        rundir::make_private(&self.folder.join(stage))?;
        let out = self.folder_of(stage, number);
        let folder = rundir::claim(Some(&out), FolderKind::Run, None)?;
        let report = runner.run(planned, &folder)?;
        self.signal = report.run.as_ref().and_then(|run| run.signal);
        self.is_broken = report
            .gaps
            .iter()
            .any(|gap| matches!(gap.code, NoteCode::WrapperError | NoteCode::NotStarted));
        Ok(report)
    }

    /// Also notices a signal that came between two runs.
    pub fn is_over(&mut self) -> bool {
        while let Some(event) = self.runner.events.next(Duration::ZERO) {
            if let Event::Signal { number, .. } = event
                && ENDING.contains(&number)
            {
                self.signal.get_or_insert(number);
            }
        }
        self.signal.is_some() || self.is_broken
    }

    pub fn save(&self) -> Result<Report> {
        let report = analysis::read(&[self.folder.to_owned()], self.runner.options)?;
        rundir::write_json(&self.folder.join(rundir::REPORT), &report)?;
        Ok(report)
    }
}
