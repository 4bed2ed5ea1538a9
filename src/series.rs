//! The runs of one `hunt` or `explain`, each in a folder of its own.

use crate::model::{NoteCode, Report};
use crate::plan::{self, Planned};
use crate::rundir::{self, FolderKind};
use crate::runner::Runner;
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
    /// A run failed in a way that the next would too.
    is_broken: bool,
}

impl<'a> RunSeries<'a> {
    pub fn new(folder: &'a Path, runner: &'a Runner<'a>) -> Self {
        RunSeries {
            folder,
            runner,
            is_broken: false,
        }
    }

    pub fn end(self, report: Report) -> SeriesEnd {
        SeriesEnd {
            report,
            signal: self.runner.events.first_ending_signal(),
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
        let (whole, options) = (self.folder, self.runner.options);
        let report = runner.run_as_step(planned, &folder, || save(whole, options).map(drop))?;
        self.is_broken = report
            .gaps
            .iter()
            .any(|gap| matches!(gap.code, NoteCode::WrapperError | NoteCode::NotStarted));
        Ok(report)
    }

    /// Also notices a signal that came between two runs.
    pub fn is_over(&mut self) -> bool {
        // What is left in the queue was meant for a run that has ended.
        while self.runner.events.next(Duration::ZERO).is_some() {}
        self.runner.events.first_ending_signal().is_some() || self.is_broken
    }

    pub fn save(&self) -> Result<Report> {
        save(self.folder, self.runner.options)
    }
}

fn save(folder: &Path, options: &analysis::ReadOptions) -> Result<Report> {
    let report = analysis::read(&[folder.to_owned()], options)?;
    rundir::write_json(&folder.join(rundir::REPORT), &report)?;
    Ok(report)
}
