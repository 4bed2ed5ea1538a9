//! A batch as it goes: bars on a terminal, a line per event elsewhere, and results saved along the way.

use super::results;
use super::task::Task;
use crate::analysis::{self, ReadOptions};
use crate::{console, text};
use anyhow::Result;
use indicatif::{MultiProgress, ProgressBar};
use std::collections::HashMap;
use std::path::Path;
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
    running: HashMap<String, JobSpinner>,
    has_unsaved_results: bool,
    next_save: Instant,
}

struct JobSpinner {
    bar: ProgressBar,
    since: Instant,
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
        }
    }

    pub fn say(&self, message: String) {
        match &self.bars {
            Some(bars) => bars.suspend(|| console::say(message)),
            None => console::say(message),
        }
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
        let since = Instant::now();
        self.running
            .insert(task.entry.folder.clone(), JobSpinner { bar, since });
    }

    pub fn finished(&mut self, task: &Task) -> Result<()> {
        let mut time = String::new();
        if let Some(spinner) = self.running.remove(&task.entry.folder) {
            spinner.bar.finish_and_clear();
            if let Some(bars) = &self.bars {
                bars.remove(&spinner.bar);
            }
            let seconds = spinner.since.elapsed().as_secs_f64();
            time = format!(" in {}", text::duration(seconds));
        }
        self.overall.inc(1);
        let state = analysis::job_state(&task.folder(self.folder), &task.entry, self.options)?;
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
        if self.has_unsaved_results && now >= self.next_save {
            results::save_progress(self.folder, self.options)?;
            self.has_unsaved_results = false;
            self.next_save = Instant::now() + now.elapsed() * REST_AFTER_SAVING;
        }
        Ok(())
    }
}

impl Drop for Progress<'_> {
    fn drop(&mut self) {
        for spinner in self.running.values() {
            spinner.bar.finish_and_clear();
        }
        self.overall.finish_and_clear();
    }
}
