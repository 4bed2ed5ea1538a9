//! A batch as it goes: bars on a terminal, a line per event elsewhere, and results saved along the way.

use super::task::Task;
use crate::base::{console, text};
use crate::commands::step_summary;
use crate::diagnose::ReadOptions;
use crate::privacy::Secrets;
use crate::render::{Format, View};
use crate::report::Report;
use crate::rundir::JobResult;
use crate::supervise::events::CaughtSignal;
use crate::supervise::{STACK_ANSWER, early_report, events};
use crate::{analysis, diagnose, render, rundir};
use anyhow::Result;
use indicatif::{MultiProgress, ProgressBar};
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

const REDRAW: Duration = Duration::from_millis(200);
/// The combined report reads every job, so after each save we wait this many times as long as it took.
const REST_AFTER_SAVING: u32 = 50;

pub struct Progress<'a> {
    folder: &'a Path,
    options: &'a ReadOptions,
    /// Only on a terminal.
    bars: Option<MultiProgress>,
    overall: ProgressBar,
    /// By the name of the job's folder.
    running: HashMap<String, RunningJob>,
    has_unsaved_results: bool,
    next_save: Instant,
    /// After a signal, when the jobs will have taken their stacks.
    stacks_due: Option<Instant>,
}

struct RunningJob {
    bar: ProgressBar,
    since: Instant,
    job: String,
    folder: PathBuf,
}

impl<'a> Progress<'a> {
    pub fn new(folder: &'a Path, options: &'a ReadOptions, total: usize, done: usize) -> Self {
        let template = "[{bar:30}] {pos}/{len} jobs, {elapsed}";
        let mut overall = console::bar(template, total as u64).with_position(done as u64);
        let mut bars = None;
        if console::is_watched() {
            overall = bars.insert(MultiProgress::new()).add(overall);
            overall.enable_steady_tick(REDRAW);
        }
        Progress {
            folder,
            options,
            bars,
            overall,
            running: HashMap::new(),
            has_unsaved_results: false,
            next_save: Instant::now(),
            stacks_due: None,
        }
    }

    pub fn say(&self, message: String) {
        self.above_bars(|| console::say(message));
    }

    fn above_bars<T>(&self, print: impl FnOnce() -> T) -> T {
        match &self.bars {
            Some(bars) => bars.suspend(print),
            None => print(),
        }
    }

    /// Saves the results at the first signal, since a KILL may follow before the jobs have stopped.
    pub fn stopping(&mut self, signal: CaughtSignal) -> Result<()> {
        self.say(events::waiting_message(signal, "the running jobs"));
        self.stacks_due = Some(signal.at + STACK_ANSWER);
        save_progress(self.folder, self.options).map(drop)
    }

    /// Prints where the ranks are of each job that has not stopped yet.
    fn print_stacks(&self) -> Result<()> {
        for running in self.running.values() {
            let last_restart = rundir::list(&running.folder.join(rundir::RESTARTS)).pop();
            let folder = last_restart.as_ref().unwrap_or(&running.folder);
            let report = diagnose::read_process(folder, &running.job, self.options);
            if report.runs().any(|run| run.signal.is_some()) {
                self.above_bars(|| early_report::print_stacks(&report))?;
            }
        }
        Ok(())
    }

    /// Does nothing if the task is already shown as running.
    pub fn started(&mut self, task: &Task, gpus: &[String]) {
        if self.running.contains_key(&task.entry.folder) {
            return;
        }
        let mut label = text::printable(&task.entry.id.to_string()).into_owned();
        if !gpus.is_empty() {
            label += &format!(" on GPU {}", gpus.join(","));
        }
        let mut bar = ProgressBar::hidden();
        if let Some(bars) = &self.bars {
            let spinner = console::bar("{spinner} {elapsed:>4} {wide_msg}", 0);
            bar = bars.insert_from_back(1, spinner.with_message(label));
            bar.enable_steady_tick(REDRAW);
        } else {
            console::say(format!("started {label}"));
        }
        let running = RunningJob {
            bar,
            since: Instant::now(),
            job: task.entry.id.name.clone(),
            folder: task.folder(self.folder),
        };
        self.running.insert(task.entry.folder.clone(), running);
    }

    pub fn finished(&mut self, task: &Task) -> Result<()> {
        let mut time = String::new();
        if let Some(running) = self.running.remove(&task.entry.folder) {
            running.bar.finish_and_clear();
            if let Some(bars) = &self.bars {
                bars.remove(&running.bar);
            }
            let seconds = running.since.elapsed().as_secs_f64();
            time = format!(" in {}", text::duration(seconds));
        }
        self.overall.inc(1);
        let state = analysis::job_state(&task.folder(self.folder), &task.entry, self.options);
        self.say(format!(
            "[{}/{}] {}: {}{time}",
            self.overall.position(),
            self.overall.length().unwrap_or(0),
            task.entry.id,
            state.word(),
        ));
        self.has_unsaved_results = true;
        self.save_if_due()
    }

    pub fn save_if_due(&mut self) -> Result<()> {
        let now = Instant::now();
        if self.stacks_due.take_if(|due| now >= *due).is_some() {
            save_progress(self.folder, self.options)?;
            self.print_stacks()?;
        }
        if self.has_unsaved_results && now >= self.next_save {
            save_progress(self.folder, self.options)?;
            self.has_unsaved_results = false;
            self.next_save = Instant::now() + now.elapsed() * REST_AFTER_SAVING;
        }
        Ok(())
    }
}

impl Drop for Progress<'_> {
    fn drop(&mut self) {
        for running in self.running.values() {
            running.bar.finish_and_clear();
        }
        self.overall.finish_and_clear();
    }
}

/// Why a job was not run to its end.
#[derive(Clone, Debug, PartialEq)]
pub struct JobError {
    pub message: String,
    /// 126 or 127, if its command could not be started at all.
    pub exit_code: Option<i32>,
}

impl JobError {
    pub fn new(message: impl Into<String>) -> JobError {
        JobError {
            message: message.into(),
            exit_code: None,
        }
    }
}

impl From<anyhow::Error> for JobError {
    fn from(error: anyhow::Error) -> JobError {
        JobError::new(format!("{error:#}"))
    }
}

/// Marks a job as over.
pub fn write_job_result(task: &Task, batch: &Path, outcome: Result<(), JobError>) -> Result<()> {
    let mut result = JobResult {
        digest: task.entry.digest.clone(),
        ..JobResult::default()
    };
    if let Err(error) = outcome {
        let secrets = Secrets::of_this_process(&task.request().words(), &task.variables());
        result.error = Some(secrets.mask_text(&error.message));
        result.exit_code = error.exit_code;
    }
    rundir::write_json(&task.folder(batch).join(rundir::JOB_RESULT), &result)
}

/// Writes the results so far.
fn save_progress(folder: &Path, options: &ReadOptions) -> Result<Report> {
    let report = analysis::read_batch(folder, options)?;
    rundir::write_json(&folder.join(rundir::REPORT), &report)?;
    let junit = render::render(&report, Format::Junit, View::default())?;
    rundir::write(&folder.join("junit.xml"), junit)?;
    Ok(report)
}

/// Writes the results in every format.
pub fn save_all(folder: &Path, options: &ReadOptions) -> Result<Report> {
    let report = save_progress(folder, options)?;
    let sarif = render::render(&report, Format::Sarif, View::default())?;
    rundir::write(&folder.join("report.sarif"), sarif)?;
    let summary = render::render(&report, Format::Markdown, View::default())?;
    rundir::write(&folder.join("summary.md"), &summary)?;
    step_summary::add(&report);
    Ok(report)
}
